"""The paths and the subprocess helper that the build scripts share."""

import platform
import runpy
import subprocess
import sys
from pathlib import Path
from typing import Any

from doorlatch_core import __version__ as VERSION
from doorlatch_resources import RESOURCES

PACKAGING = Path(__file__).resolve().parent
ROOT = PACKAGING.parent
DIST = ROOT / "dist"
LOGO = RESOURCES / "icons" / "logo.svg"
MACHINE = platform.machine().lower()

install_system_packages = runpy.run_path(str(ROOT / "dev.py"))["install_system_packages"]


def get_build_directory(system: str = sys.platform) -> Path:
    return ROOT / "build" / system


def get_bundle_directory(system: str = sys.platform) -> Path:
    return get_build_directory(system) / "frozen" / ("Doorlatch.app" if system == "darwin" else "doorlatch")


def get_release_path(suffix: str) -> Path:
    DIST.mkdir(exist_ok=True)
    return DIST / f"doorlatch-{VERSION}-{suffix}"


def run_command(*command: object, **options: Any) -> None:
    if code := subprocess.run([str(argument) for argument in command], **options).returncode:
        sys.exit(f"{command[0]} failed with exit code {code}. Its own message is above.")
