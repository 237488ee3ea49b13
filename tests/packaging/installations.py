"""Each kind of installer, used as its own system would, in a scratch place."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from doorlatch_core.install import locations
from tests.support.waiting import wait_until

LISTING = r"Software\Microsoft\Windows\CurrentVersion\Uninstall\Doorlatch"


def run_command(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8", input="", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class TarballInstallation:
    has_python = True

    def __init__(self, installer, scratch):
        self.installer, self.scratch = installer.resolve(), scratch
        self.directory = scratch / "Doorlatch's café" / "doorlatch"

    def command(self, *argv):
        """A command line of that system's, as one that can be started here."""
        return list(map(str, argv))

    def program(self, *arguments):
        return self.command(self.directory / "doorlatch", *arguments)

    def app(self, *arguments):
        return self.program(*arguments)

    def is_present(self):
        return self.directory.exists()

    def install(self):
        """Also upgrades."""
        run_command("tar", "-xf", self.installer, "-C", self.scratch)
        self._replace_directory(self.scratch / "doorlatch")

    def remove(self):
        """Without asking Doorlatch, and then by the documented way back."""
        self.discard()
        run_command(*self.command(locations.get_fallback_uninstaller_path()))

    def discard(self):
        shutil.rmtree(self.directory, ignore_errors=True)

    def _replace_directory(self, new):
        self.directory.parent.mkdir(exist_ok=True)
        if self.directory.exists():
            self.directory.rename(self.scratch / "old")
        new.rename(self.directory)
        shutil.rmtree(self.scratch / "old", ignore_errors=True)


class DebInstallation(TarballInstallation):
    """In a new Debian that has only what the package depends on. It shares the scratch directories, screen and bus."""

    has_python = False

    def __init__(self, installer, scratch):
        super().__init__(installer, scratch)
        self.root, self.directory = scratch / "root", Path("/opt/doorlatch")
        run_command("debootstrap", "--variant=minbase", "bookworm", self.root)

    def command(self, *argv):
        shared = [
            argument for directory in {"/tmp", tempfile.gettempdir()} for argument in ("--bind", directory, directory)
        ]
        return super().command("bwrap", "--bind", self.root, "/", "--dev", "/dev", "--proc", "/proc", *shared, *argv)

    def is_present(self):
        return (self.root / "opt/doorlatch").exists()

    def install(self):
        shutil.copy(self.installer, self.root / "doorlatch.deb")
        self._apt("install", "--reinstall", "--no-install-recommends", "/doorlatch.deb")
        assert not list(self.root.glob("usr/bin/python*"))
        assert (self.root / "usr/share/applications/doorlatch.desktop").is_file()
        assert run_command(*self.command("/usr/bin/doorlatch", "--version")).startswith("Doorlatch ")
        assert run_command(*self.command(self.directory / "_internal/playwright/driver/node", "--version")).startswith(
            "v"
        )

    def discard(self):
        if self.is_present():
            assert "put-apps-back" in self._apt("remove", "doorlatch")

    def _apt(self, *arguments):
        environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "DEBIAN_FRONTEND": "noninteractive"}
        return run_command("chroot", self.root, "apt-get", "-y", *arguments, env=environment)


class DiskImageInstallation(TarballInstallation):
    def __init__(self, installer, scratch):
        super().__init__(installer, scratch)
        self.directory = scratch / "Applications" / "Doorlatch.app"

    def program(self, *arguments):
        return self.command(self.directory / "Contents/MacOS/doorlatch", *arguments)

    def install(self):
        self._with_image("ditto", self.scratch / "image/Doorlatch.app", self.scratch / "Doorlatch.app")
        self._replace_directory(self.scratch / "Doorlatch.app")

    def remove(self):
        self.discard()
        self._with_image("sh", "-c", 'echo y | "$0"', self.scratch / "image/Remove Doorlatch.command")

    def _with_image(self, *command):
        run_command(
            "hdiutil", "attach", "-nobrowse", "-readonly", "-mountpoint", self.scratch / "image", self.installer
        )
        try:
            run_command(*command)
        finally:
            run_command("hdiutil", "detach", "-force", self.scratch / "image")


class WindowsInstallation(TarballInstallation):
    def __init__(self, installer, scratch):
        super().__init__(installer, scratch)
        if self.is_listed():
            pytest.exit("Doorlatch is installed for this user, and these checks would remove it. Use another user.", 1)

    @staticmethod
    def is_listed():
        import winreg

        try:
            winreg.OpenKey(winreg.HKEY_CURRENT_USER, LISTING).Close()
        except FileNotFoundError:
            return False
        return True

    @staticmethod
    def shortcut():
        from win32com.shell import shell, shellcon

        return Path(shell.SHGetFolderPath(0, shellcon.CSIDL_PROGRAMS, None, 0), "Doorlatch.lnk")

    def program(self, *arguments):
        return self.command(self.directory / "doorlatch.exe", *arguments)

    def app(self, *arguments):
        return self.command(self.directory / "doorlatchw.exe", *arguments)

    def install(self):
        subprocess.run(f'"{self.installer}" /S /D={self.directory}', check=True)  # NSIS wants no quotes there

    def remove(self):
        """The uninstaller hands over to a copy of itself, so its end has to be waited for."""
        subprocess.run([self.directory / "uninstall.exe", "/S"], check=True)
        wait_until(lambda: not self.is_listed(), 120)

    def discard(self):
        if self.is_listed():
            self.remove()


def create_installation(installer, scratch):
    assert (os.name == "nt") == (installer.suffix == ".exe"), f"{installer} is not for {sys.platform}"
    return {
        ".gz": TarballInstallation,
        ".deb": DebInstallation,
        ".dmg": DiskImageInstallation,
        ".exe": WindowsInstallation,
    }[installer.suffix](installer, scratch)
