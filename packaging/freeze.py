"""Run PyInstaller for the system that this Python is on."""

import PyInstaller.__main__
from layout import PACKAGING, get_build_directory, get_bundle_directory


def freeze_application() -> None:
    directory_options = [
        "--distpath",
        get_bundle_directory().parent,
        "--workpath",
        get_build_directory() / "pyinstaller",
    ]
    arguments = ["--noconfirm", "--log-level", "WARN", *directory_options, PACKAGING / "doorlatch.spec"]
    PyInstaller.__main__.run(list(map(str, arguments)))


if __name__ == "__main__":
    freeze_application()
