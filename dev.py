#!/usr/bin/env python3
"""Set up and run Doorlatch from a checkout. Needs only Python 3.14 or later.

demo [--headless]    try Doorlatch in a scratch directory
install              only install what the commands below need; each does that by itself too
test [PYTEST ARGS]   run ruff, mypy, import-linter and pytest
test --quick         run only the unit and in-memory tests
bench [NAME ...]     run the benchmarks; --peer NAME='COMMAND' times another gateway beside ours
faults               the long run of the fault tests
package [--windows]  build the installers into dist/, and launch what was built
lock                 pin the newest versions that pyproject.toml allows
"""

import hashlib
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
BIN = VENV / ("Scripts" if sys.platform == "win32" else "bin")
PYTHON = BIN / "python"
LOCK = ROOT / "requirements.lock"
RUNTIME_LOCK = ROOT / "requirements-runtime.lock"  # without the development tools, for the demo
NODE_TOOLS = ROOT / ".tools" / "node"

QT_PACKAGES = """fonts-dejavu-core libdbus-1-3 libegl1 libfontconfig1 libgl1 libxcb-cursor0 libxcb-icccm4 libxcb-image0
    libxcb-keysyms1 libxcb-render-util0 libxcb-shape0 libxcb-xkb1 libxkbcommon-x11-0""".split()
TEST_PACKAGES = """binutils dbus gnome-keyring imagemagick iproute2 libfaketime openbox pigz postgresql trayer
    xdotool xvfb""".split()
NPM_PACKAGES = [
    "@anthropic-ai/claude-code@2.1.361",
    "@google/gemini-cli@0.74.1",
    "@modelcontextprotocol/server-everything@2026.8.31",
    "@modelcontextprotocol/server-filesystem@2026.8.31",
    "@openai/codex@0.183.0",
]


def run_command(*command: object) -> None:
    if code := subprocess.run([str(argument) for argument in command], cwd=ROOT).returncode:
        sys.exit(code)


def install_system_packages(packages: list[str]) -> None:
    """On Debian and Ubuntu. Elsewhere, a test that lacks a program is skipped and says which."""
    if not shutil.which("apt-get"):
        return
    listing = subprocess.run(["dpkg-query", "-Wf", "${db:Status-Status} ${Package}\n"], capture_output=True, text=True)
    if missing := [name for name in packages if f"installed {name}" not in listing.stdout.splitlines()]:
        print(f"Installing these system packages with apt-get: {' '.join(missing)}", flush=True)
        apt = [*([] if os.geteuid() == 0 else ["sudo"]), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
        run_command(*apt, "update")
        run_command(*apt, "install", "-y", "--no-install-recommends", *missing)


def install_once(stamp: Path, inputs: str, *command: object) -> None:
    """Run an installation, unless it has already run with these inputs."""
    digest = hashlib.sha256(inputs.encode()).hexdigest()
    if not (stamp.exists() and stamp.read_text() == digest):
        print(f"Installing into {stamp.parent.relative_to(ROOT)} ...", flush=True)
        run_command(*command)
        stamp.write_text(digest)


def install_python_packages(lock_path: Path) -> None:
    if not shutil.which("pip", path=BIN):
        if subprocess.run([sys.executable, "-c", "import ensurepip"], capture_output=True).returncode:
            install_system_packages([f"python3.{sys.version_info.minor}-venv"])
        run_command(sys.executable, "-m", "venv", VENV)
    pip_install = [PYTHON, "-m", "pip", "install", "--quiet"]
    stamp = VENV / f"installed-{lock_path.stem}"
    install_once(stamp, lock_path.read_text(), *pip_install, "--require-hashes", "--requirement", lock_path)
    # pip cannot verify the hash of a directory, so the project is installed separately, with nothing downloaded.
    inputs = f"{ROOT}{(ROOT / 'pyproject.toml').read_text()}"
    install_once(
        VENV / "installed-project", inputs, *pip_install, "--no-deps", "--no-build-isolation", "--editable", "."
    )
    # An editable install is not compiled, and with PYTHONDONTWRITEBYTECODE every start would pay for that.
    run_command(PYTHON, "-m", "compileall", "-q", "core", "bridge", "desktop", "resources")


def install_node_packages() -> None:
    if npm := shutil.which("npm"):
        NODE_TOOLS.mkdir(parents=True, exist_ok=True)
        options = ["--prefix", NODE_TOOLS, "--ignore-scripts", "--no-audit", "--no-fund", "--save-exact"]
        install_once(NODE_TOOLS / "installed", str(NPM_PACKAGES), npm, "install", *options, *NPM_PACKAGES)


def install_for_tests() -> None:
    browser = [] if any(map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))) else ["chromium"]
    install_system_packages([] if shutil.which("npm") else ["npm"])
    with ThreadPoolExecutor() as pool:  # the AI clients are almost 900 MB, so npm runs beside apt-get and pip
        node_installation = pool.submit(install_node_packages)
        install_system_packages([*QT_PACKAGES, *TEST_PACKAGES, *browser])
        install_python_packages(LOCK)
        node_installation.result()


def demo(arguments: list[str]) -> None:
    if "--headless" not in arguments and (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        install_system_packages(QT_PACKAGES)
    install_python_packages(RUNTIME_LOCK)
    run_command(BIN / "doorlatch", "demo", *arguments)


def install(arguments: list[str]) -> None:
    install_for_tests()


def test(arguments: list[str]) -> None:
    if "--quick" in arguments:
        install_system_packages(QT_PACKAGES)
        install_python_packages(LOCK)
    else:
        install_for_tests()
        run_command(BIN / "ruff", "check")
        run_command(BIN / "ruff", "format", "--check", "--quiet")
        run_command(BIN / "mypy")
        run_command(BIN / "lint-imports")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # pytest caches the modules whose assertions it rewrites
    run_command(BIN / "pytest", "-q", "--numprocesses", "2", "--dist", "worksteal", *arguments)


def bench(arguments: list[str]) -> None:
    install_for_tests()
    run_command(PYTHON, "-m", "tests.benchmarks.run", *arguments)


def faults(arguments: list[str]) -> None:
    install_for_tests()
    run_command(
        BIN / "pytest", "-q", "-s", "--timeout", "0", "--kills", "1000", "tests/end_to_end/test_kills.py", *arguments
    )


def package(arguments: list[str]) -> None:
    install_for_tests()
    run_command(PYTHON, ROOT / "packaging" / "build.py", *arguments)


def lock(arguments: list[str]) -> None:
    install_python_packages(LOCK)
    options = ["--universal", "--python-version", "3.14", "--generate-hashes", "--no-header", "--no-annotate"]
    compile_command = [BIN / "uv", "pip", "compile", "pyproject.toml", "--quiet", "--upgrade", *options]
    run_command(*compile_command, "--all-extras", "--output-file", LOCK)
    run_command(*compile_command, "--extra", "build", "--constraint", LOCK, "--output-file", RUNTIME_LOCK)


def main() -> None:
    commands = {command.__name__: command for command in (demo, install, test, bench, faults, package, lock)}
    if sys.version_info < (3, 14):  # noqa: UP036 - this is what tells someone with an older one
        sys.exit("Doorlatch needs Python 3.14 or later. Install it, then run this again.")
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        print(__doc__)
        sys.exit(0 if sys.argv[1:] in (["-h"], ["--help"]) else 2)
    commands[sys.argv[1]](sys.argv[2:])


if __name__ == "__main__":
    main()
