"""The per-user installer."""

import os
import shutil
import sys
from pathlib import Path

from layout import PACKAGING, VERSION, get_build_directory, get_bundle_directory, get_release_path, run_command


def build_installers() -> list[Path]:
    makensis = shutil.which("makensis") or shutil.which("makensis", path=rf"{os.getenv('PROGRAMFILES(X86)')}\NSIS")
    if not makensis:
        sys.exit("The Windows installer is made by NSIS, which was not found. Install it, then run this again.")
    target = get_release_path("windows-setup.exe")
    names = {
        "VERSION": VERSION,
        "BUNDLE": get_bundle_directory("win32"),
        "ICON": get_build_directory("win32") / "doorlatch.ico",
        "OUTPUT": target,
        # NSIS for Windows comes with no 64-bit parts, and Wine without its 32-bit half runs no others.
        "TARGET": "x86-unicode" if sys.platform == "win32" else "amd64-unicode",
    }
    definitions = (f"-D{name}={value}" for name, value in names.items())
    run_command(makensis, "-V2", "-WX", *definitions, PACKAGING / "windows" / "installer.nsi")
    return [target]
