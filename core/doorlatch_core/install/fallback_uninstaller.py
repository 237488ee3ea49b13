"""A copy of the command line program that restores the apps' settings after apt has removed Doorlatch.

The tokens are encrypted, so a plain script could not do it.
"""

import shlex
import shutil
import sys
from pathlib import Path

from doorlatch_core.base import directories
from doorlatch_core.base.files import write_atomically
from doorlatch_core.install import locations

EXCLUDED_FILES = shutil.ignore_patterns("PySide6", "shiboken6", "libQt6*", "libicu*", "playwright", "uvloop", "*-shim")


def get_fallback_directory() -> Path:
    return Path(directories.get_home_directory(), "spare")


def install_fallback_uninstaller() -> None:
    """Create the copy, or update it after an upgrade. Windows has its uninstaller, and macOS its disk image."""
    if sys.platform != "linux" or not locations.is_frozen():
        return
    program, fallback_directory = Path(locations.build_command()[0]), get_fallback_directory()
    copy = fallback_directory / program.name
    if not copy.exists() or _get_size_and_mtime(copy) != _get_size_and_mtime(program):
        staging_directory = fallback_directory.with_suffix(".new")
        shutil.rmtree(staging_directory, ignore_errors=True)
        shutil.copytree(program.parent, staging_directory, symlinks=True, ignore=EXCLUDED_FILES)
        shutil.rmtree(fallback_directory, ignore_errors=True)
        staging_directory.rename(fallback_directory)
    home = directories.get_home_override()
    lines = [
        "#!/bin/sh",
        "# Gives the AI apps their servers and tokens back, even when Doorlatch itself has been removed.",
        f"export {directories.HOME_VARIABLE}={shlex.quote(home)}" if home else f"unset {directories.HOME_VARIABLE}",
        f'exec {shlex.quote(str(copy))} uninstall --yes "$@"\n',
    ]
    write_atomically(Path(locations.get_fallback_uninstaller_path()), "\n".join(lines).encode(), mode=0o700)


def remove_fallback_uninstaller() -> None:
    Path(locations.get_fallback_uninstaller_path()).unlink(missing_ok=True)
    shutil.rmtree(get_fallback_directory(), ignore_errors=True)


def _get_size_and_mtime(program: Path) -> tuple[int, int]:
    status = program.stat()
    return status.st_size, int(status.st_mtime)
