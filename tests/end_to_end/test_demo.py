"""The demo, from the checkout and from a wheel."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

from tests.support.gateway import ROOT


def test_the_demo_answers_for_itself_from_a_wheel_and_touches_nothing_of_the_users(home, tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    venv.create(tmp_path / "venv", symlinks=sys.platform != "win32")
    directories = sysconfig.get_paths("venv", vars={"base": tmp_path / "venv"})
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(directories["purelib"])
    # Our libraries, but not the checkout: a path in a .pth file does not bring its own .pth files along.
    libraries = (directory for directory in sys.path if directory.startswith(sysconfig.get_path("purelib")))
    Path(directories["purelib"], "libraries.pth").write_text("\n".join(libraries))
    if sys.platform == "win32":
        Path(directories["purelib"], "pywin32.pth").write_text("import pywin32_bootstrap")
    command = [os.path.join(directories["scripts"], "python"), "-m", "doorlatch_desktop", "demo"]

    done = subprocess.run([*command, "--headless"], cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("\nok ") == 10 and "+ The price is 45 euros" in done.stdout and done.stderr == ""
    assert not list(home.iterdir())
