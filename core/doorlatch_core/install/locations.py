"""The paths of this installation, and the shim launcher at a stable path that starts it.

The shim imports this module, so everything except os and sys is imported lazily.
"""

import os
import sys

from doorlatch_core.base import directories

PACKAGES = (
    "doorlatch_core",
    "doorlatch_consent",
    "doorlatch_bridge",
    "doorlatch_daemon",
    "doorlatch_desktop",
    "doorlatch_resources",
)
SHIM_NAME = "doorlatch-shim"
LAUNCHER_OPTION = "--launcher"


def build_command(*args: str) -> list[str]:
    """Return the command line that runs `doorlatch ARGS` from this installation."""
    if is_frozen():
        return [_get_bundled_executable("doorlatch"), *args]
    return [sys.executable, "-P", "-m", "doorlatch_desktop", *args]


def get_windowed_executable(executable: str) -> str:
    """On Windows, return the variant that opens no console window, such as pythonw.exe for python.exe."""
    windowed = executable.removesuffix(".exe") + "w.exe"
    return windowed if os.path.exists(windowed) else executable


def list_installation_directories() -> list[str]:
    """Return the directories that hold Doorlatch's code and none of the user's files."""
    if is_frozen():
        directory = os.path.dirname(_get_bundled_executable("doorlatch"))
        return [directory.removesuffix("/Contents/MacOS")]
    environment = os.path.dirname(os.path.dirname(sys.executable))
    is_virtual = os.path.exists(os.path.join(environment, "pyvenv.cfg"))
    return [*_list_package_directories(), *([environment] if is_virtual else [])]


def is_temporary_location() -> bool:
    """macOS runs a downloaded app from its disk image, or from a random directory, until the user moves it."""
    return "/AppTranslocation/" in sys.executable or sys.executable.startswith("/Volumes/Doorlatch")


def require_permanent_location() -> None:
    from doorlatch_core.base.errors import DoorlatchError
    from doorlatch_core.base.i18n import _

    if is_temporary_location():
        raise DoorlatchError(_("Move Doorlatch to the Applications folder and open it from there, then try again."))


def get_shim_path() -> str:
    return os.path.join(directories.get_home_directory(), "bin", _get_executable_name(SHIM_NAME))


def get_fallback_uninstaller_path() -> str:
    return os.path.join(directories.get_home_directory(), "put-apps-back")


def install_shim() -> None:
    """Write the shim launcher, or update it if this installation has moved or been upgraded."""
    if is_temporary_location():
        return
    _write_shim(_build_windows_launcher() if sys.platform == "win32" else _build_shell_script())


def get_shim_arguments() -> list[str]:
    """The arguments that the app gave, without the two that the Windows launcher puts before a frozen shim's."""
    return sys.argv[3:] if sys.argv[1:2] == [LAUNCHER_OPTION] else sys.argv[1:]


def is_frozen() -> bool:
    return bool(getattr(sys, "frozen", False))


def _get_executable_name(name: str) -> str:
    return f"{name}.exe" if sys.platform == "win32" else name


def _get_bundled_executable(name: str) -> str:
    return os.path.join(os.path.dirname(os.path.realpath(sys.executable)), _get_executable_name(name))


def _list_package_directories() -> list[str]:
    from importlib.util import find_spec

    return [os.path.dirname(spec.origin) for name in PACKAGES if (spec := find_spec(name)) and spec.origin]


def _build_bootstrap_code() -> str:
    """Python started with -I -S finds only the standard library, so the code extends `sys.path`."""
    roots = list(dict.fromkeys(os.path.dirname(directory) for directory in _list_package_directories()))
    home = directories.get_home_override()
    home_assignment = f"os.environ[{directories.HOME_VARIABLE!r}] = {home!a}; " if home else ""
    return (
        f"import os, sys; sys.path += {roots!a}; {home_assignment}"
        "from doorlatch_bridge.shim.main import main; sys.exit(main())"
    )


def _build_shell_script() -> bytes:
    import shlex

    from doorlatch_core.base.i18n import _

    command = (
        [_get_bundled_executable(SHIM_NAME)]
        if is_frozen()
        else [sys.executable, "-I", "-S", "-c", _build_bootstrap_code()]
    )
    home = directories.get_home_override()
    missing_message = _("Doorlatch has been moved or removed. Open Doorlatch once, then restart this app.")
    if sys.platform == "linux" and is_frozen():
        missing_message += " " + _("To go without Doorlatch, run {file}").format(file=get_fallback_uninstaller_path())
    lines = [
        "#!/bin/sh",
        "# AI apps start this file. Doorlatch writes it again whenever it starts.",
        f"[ -x {shlex.quote(command[0])} ] || {{ echo {shlex.quote(missing_message)} >&2; exit 1; }}",
        *([f"export {directories.HOME_VARIABLE}={shlex.quote(home)}"] if home and is_frozen() else []),
        f'exec {shlex.join(command)} "$@"\n',
    ]
    return os.fsencode("\n".join(lines))


def _build_windows_launcher() -> bytes:
    """Build a windowed script as pip does: distlib's launcher, a shebang line and a zip of the script."""
    import io
    import sysconfig
    import zipfile
    from importlib.resources import files

    script = io.BytesIO()
    with zipfile.ZipFile(script, "w") as archive:
        archive.writestr(zipfile.ZipInfo("__main__.py"), "" if is_frozen() else _build_bootstrap_code())
    launcher = {"win32": "w32.exe", "win-arm64": "w64-arm.exe"}.get(sysconfig.get_platform(), "w64.exe")
    if is_frozen():
        interpreter = f'#!"{_get_bundled_executable(SHIM_NAME)}" {LAUNCHER_OPTION}\n'
    else:
        interpreter = f'#!"{get_windowed_executable(sys.executable)}" -I -S\n'
    return files("distlib").joinpath(launcher).read_bytes() + interpreter.encode() + script.getvalue()


def _write_shim(content: bytes) -> None:
    from pathlib import Path

    from doorlatch_core.base.files import write_atomically

    shim = Path(get_shim_path())
    if shim.is_file() and shim.read_bytes() == content and os.access(shim, os.X_OK):
        return
    if sys.platform == "win32" and shim.exists():
        _rename_running_executable(str(shim))
    write_atomically(shim, content, mode=0o700)


def _rename_running_executable(path: str) -> None:
    """Windows lets a running program be renamed, but not replaced or deleted."""
    import contextlib
    import glob

    os.rename(path, f"{path}.{os.urandom(4).hex()}.old")
    for old_path in glob.glob(f"{glob.escape(path)}.*.old"):
        with contextlib.suppress(PermissionError):
            os.unlink(old_path)
