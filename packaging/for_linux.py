"""The .deb and the tarball."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

from layout import (
    LOGO,
    MACHINE,
    PACKAGING,
    VERSION,
    get_build_directory,
    get_bundle_directory,
    get_release_path,
    run_command,
)
from notices import NOTICES_FILE_NAME as NOTICES

DEPENDS = """ca-certificates fonts-dejavu-core libatomic1 libdbus-1-3 libegl1 libfontconfig1 libfreetype6 libgl1
    libglib2.0-0 libstdc++6 libx11-6 libx11-xcb1 libxcb1 libxcb-randr0 libxcb-render0 libxcb-shape0 libxcb-shm0
    libxcb-sync1 libxcb-xfixes0 libxcb-xkb1 libxkbcommon0 libxkbcommon-x11-0 libzstd1 zlib1g""".split()
WITH_DEBUG_DATA = ("libpython*", "python3*/lib-dynload/*.so", "uvloop/*.so", "sqlalchemy/**/*.so")
LINKS = {
    "usr/bin/doorlatch": "/opt/doorlatch/doorlatch",
    "usr/bin/doorlatch-shim": "/opt/doorlatch/doorlatch-shim",
    "usr/share/doc/doorlatch/copyright": f"/opt/doorlatch/{NOTICES}",
}


def build_installers() -> list[Path]:
    os.umask(0o022)
    libraries = get_bundle_directory() / "_internal"
    run_command("strip", "--strip-debug", *(file for pattern in WITH_DEBUG_DATA for file in libraries.glob(pattern)))
    run_command("chmod", "-R", "u=rwX,go=rX", get_bundle_directory())
    return [_build_tarball(), _build_deb()]


def _build_tarball() -> Path:
    target, bundle = get_release_path(f"linux-{MACHINE}.tar.gz"), get_bundle_directory()
    run_command(
        "tar", "--owner=0", "--group=0", "--use-compress-program=pigz", "-cf", target, "-C", bundle.parent, bundle.name
    )
    return target


def _build_deb() -> Path:
    root = get_build_directory() / "deb"
    shutil.rmtree(root, ignore_errors=True)
    shutil.copytree(get_bundle_directory(), root / "opt/doorlatch", symlinks=True, copy_function=os.link)
    copies = {
        "usr/share/applications/doorlatch.desktop": PACKAGING / "linux/doorlatch.desktop",
        "usr/share/icons/hicolor/scalable/apps/doorlatch.svg": LOGO,
        "DEBIAN/postrm": PACKAGING / "linux/postrm",
    }
    for name in (*copies, *LINKS):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
    for name, source in copies.items():
        shutil.copyfile(source, root / name)
    for name, destination in LINKS.items():
        (root / name).symlink_to(destination)
    (root / "DEBIAN/postrm").chmod(0o755)
    architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    control = (PACKAGING / "linux/control").read_text(encoding="utf-8")
    (root / "DEBIAN/control").write_text(
        control.format(
            version=VERSION,
            architecture=architecture,
            kibibytes=sum(file.lstat().st_size for file in root.rglob("*")) // 1024,
            glibc=platform.libc_ver()[1],  # the bundled Python needs the C library that it was built with
            depends=", ".join(DEPENDS),
        )
    )
    target = get_release_path(f"linux-{architecture}.deb")
    run_command("dpkg-deb", "--root-owner-group", "-Zzstd", "-z9", "--build", root, target)
    return target
