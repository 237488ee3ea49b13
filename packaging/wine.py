"""A Windows Python under Wine, with a screen of its own. `wine.py ARGS` runs that Python in the checkout."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from layout import PACKAGING, ROOT, install_system_packages, run_command
from platformdirs import user_cache_path

# Outside the checkout, since a Wine prefix holds a link to the root of the disk.
CACHE_DIRECTORY = user_cache_path("doorlatch-wine")
PYTHON, ICU, PREFIX = CACHE_DIRECTORY / "python", CACHE_DIRECTORY / "icu", CACHE_DIRECTORY / "prefix"
SITE = PYTHON / "Lib" / "site-packages"
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
ICU_VERSION = 78
PACKAGES = "binutils fonts-wine nsis openbox trayer wine wine64 xvfb".split()
SOURCES = ("core", "bridge", "desktop", "resources")


def run_python(*arguments: object) -> None:
    with _start_wine() as environment:
        command = ["wine", PYTHON / "python.exe", *map(str, arguments)]
        # Under Wine, Python cannot start with a file as one of its streams.
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, env=environment) as python:
            copier = subprocess.Popen(["cat"], stdin=python.stdout)
    copier.wait()
    if python.returncode:
        sys.exit(python.returncode)


@contextmanager
def _start_wine() -> Iterator[dict[str, str]]:
    install_system_packages(PACKAGES)
    _install_python()
    with _start_display() as display:
        (CACHE_DIRECTORY / "home").mkdir(exist_ok=True)
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(CACHE_DIRECTORY / "home"),
            "DISPLAY": display,
            "LANG": "C.UTF-8",
            "WINEPREFIX": str(PREFIX),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "mscoree=;mshtml=;winemenubuilder.exe=d",
            "WINEPATH": f"Z:{PYTHON};Z:{PYTHON}/Library/bin",
        }
        try:
            if not (PREFIX / "ready").exists():
                _make_prefix(environment)
            yield environment
        finally:
            subprocess.run(["wineserver", "--kill"], env=environment)  # only this prefix's programs


@contextmanager
def _start_display() -> Iterator[str]:
    quiet = {"stderr": subprocess.DEVNULL}
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1280x800x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **quiet) as server:
        try:
            display = f":{server.stdout.readline().strip()}"
            environment = {"PATH": os.environ["PATH"], "HOME": str(CACHE_DIRECTORY / "home"), "DISPLAY": display}
            manager = ["openbox", "--config-file", PACKAGING / "windows" / "openbox.xml"]
            for program in (manager, ["trayer"]):  # both end with their screen
                subprocess.Popen(program, env=environment, stdout=subprocess.DEVNULL, **quiet)
            yield display
        finally:
            server.terminate()


def _install_python() -> None:
    if not shutil.which("micromamba"):
        sys.exit("Building for Windows on Linux needs micromamba, which fetches a Windows Python. Install it first.")
    for directory, package in ((PYTHON, f"python={PYTHON_VERSION}"), (ICU, f"icu={ICU_VERSION}")):
        if not directory.exists():
            run_command(
                "micromamba", "create", "-qy", "-p", directory, "--platform", "win-64", "-c", "conda-forge", package
            )
            for clash in ("lib", "bin"):  # Windows cannot tell lib from Lib
                shutil.rmtree(directory / clash, ignore_errors=True)
    (PYTHON / "DLLs" / "_wmi.pyd").unlink(missing_ok=True)  # it crashes Wine 8, and `platform` does without it
    lock, stamp = ROOT / "requirements.lock", PYTHON / "installed.lock"
    if not stamp.exists() or stamp.read_text() != lock.read_text():
        # Unlike pip, uv reads each requirement's conditions as the other system would.
        target = [
            "--require-hashes",
            "--python-platform",
            "windows",
            "--python-version",
            PYTHON_VERSION,
            "--target",
            SITE,
        ]
        run_command(
            sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", sys.executable, *target, "-r", lock
        )
        shutil.copy(lock, stamp)
    (SITE / "wine.pth").write_text("import _winapi; vars(_winapi).pop('CopyFile2', 0)\n")  # Wine 8 lacks it
    (SITE / "doorlatch.pth").write_text("".join(f"Z:{ROOT / source}\n" for source in SOURCES), encoding="utf-8")


def _make_prefix(environment: dict[str, str]) -> None:
    for command in (["wineboot", "--init"], ["wine", "winecfg", "-v", "win10"], ["wineserver", "--wait"]):
        run_command(*command, env=environment)
    system = PREFIX / "drive_c" / "windows" / "system32"
    # Qt uses the ICU that is part of Windows and not of Wine, so a stand-in forwards to conda-forge's.
    imports = subprocess.check_output(["objdump", "-p", SITE / "PySide6" / "Qt6Core.dll"], text=True)
    function_names = re.findall(r"(?i)\bucnv_\w+", imports)
    _build_forwarding_dll(
        system / "icuuc.dll", {name: f"icuuc{ICU_VERSION}.{name}_{ICU_VERSION}" for name in function_names}
    )
    # Libraries written in Rust take their random numbers from here, which Wine 8 lacks too.
    _build_forwarding_dll(system / "bcryptprimitives.dll", {"ProcessPrng": "advapi32.SystemFunction036"})
    for name in ("icuuc", "icudt"):
        shutil.copy(ICU / "Library" / "bin" / f"{name}{ICU_VERSION}.dll", system)
    for profile in system.glob("spool/drivers/color/*.icm"):  # with one, Qt calls a function that Wine lacks
        profile.unlink()
    (PREFIX / "ready").touch()


def _build_forwarding_dll(library: Path, functions: dict[str, str]) -> None:
    exports = CACHE_DIRECTORY / "exports.def"
    exports.write_text("EXPORTS\n" + "".join(f"{name} = {target}\n" for name, target in functions.items()))
    run_command("ld", "-m", "i386pep", "--shared", "-e", "0", "-o", library, exports)


if __name__ == "__main__":
    run_python(*sys.argv[1:])
