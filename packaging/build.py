"""Build this system's installers into dist/, then install and run them: a broken bundle builds without error."""

import argparse
import hashlib
import sys
from importlib import import_module
from pathlib import Path

from layout import PACKAGING, ROOT, install_system_packages, run_command

MAX_BYTES = 150_000_000
BUILDERS = {"linux": "for_linux", "win32": "for_windows", "darwin": "for_macos"}
CHECKS = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "--timeout", "900", "tests/packaging/check_installer.py"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="dev.py package", description=__doc__)
    parser.add_argument("--windows", action="store_true", help="on Linux, build and run the Windows installer in Wine")
    parser.add_argument("--clean-root", action="store_true", help="as root, try the .deb in a bare Debian")
    options = parser.parse_args()
    system = "win32" if options.windows else sys.platform
    if system == sys.platform:
        run_python = _run_python
    elif sys.platform == "linux":
        from wine import run_python
    else:
        parser.error("the Windows installer is built on Windows or on Linux")
    if system == "linux" and options.clean_root:
        install_system_packages(["bubblewrap", "debootstrap"])

    print("Freezing ...", flush=True)
    run_python(PACKAGING / "freeze.py")
    for installer in import_module(BUILDERS[system]).build_installers():
        _check_size_and_write_checksum(installer)
        if installer.suffix != ".deb" or options.clean_root:  # a .deb is never installed on the builder itself
            run_python(*CHECKS, f"--installer={installer}")


def _run_python(*arguments: object) -> None:
    run_command(sys.executable, *arguments, cwd=ROOT)


def _check_size_and_write_checksum(installer: Path) -> None:
    size = installer.stat().st_size
    print(f"{installer.relative_to(ROOT)}: {size / 1e6:.0f} MB", flush=True)
    if size > MAX_BYTES:
        sys.exit(f"That is over the limit of {MAX_BYTES / 1e6:.0f} MB. See packaging/contents.py for what goes in.")
    with installer.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    Path(f"{installer}.sha256").write_bytes(f"{digest}  {installer.name}\n".encode())


if __name__ == "__main__":
    main()
