"""Time `init`, `doctor` and `undo` as commands, in a scratch home with no daemon and no keyring."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMANDS = ("init --help", "init --dry-run", "init --yes", "doctor", "undo --yes")
SIZES = ((5, 10), (50, 2_000), (300, 20_000))  # (servers in each of three apps, projects in .claude.json)


def write_app_configs(home, server_count, project_count):
    def build_server_entries(app):
        return {
            f"s{n}": {"command": "sh", "args": [f"{app}{n}"], "env": {"API_KEY": f"key{n}"}}
            for n in range(server_count)
        }

    project_entries = {
        f"/work/{n}": {"history": ["a prompt " * 20] * 5, "mcpServers": {}} for n in range(project_count)
    }
    codex_toml = "".join(f'[mcp_servers.s{n}]\ncommand = "sh"\nargs = ["{n}"]\n' for n in range(server_count))
    files = {
        ".claude.json": json.dumps(
            {"projects": project_entries, "mcpServers": build_server_entries("claude")}, indent=2
        ),
        ".cursor/mcp.json": "// mine\n" + json.dumps({"mcpServers": build_server_entries("cursor")}, indent=2),
        ".codex/config.toml": codex_toml,
    }
    for name, text in files.items():
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text(text)
    return sum(map(len, files.values()))


def measure_seconds(command, home):
    environment = {"HOME": str(home), "USERPROFILE": str(home), "DOORLATCH_HOME": str(home / "doorlatch")}
    environment |= {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
    start_time = time.perf_counter()
    argv = [sys.executable, "-P", "-m", "doorlatch_desktop", *command.split()]
    subprocess.run(argv, env=environment, cwd=home, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start_time


def main():
    print(f"{'servers':>8} {'files':>9}", *(f"{command:>15}" for command in COMMANDS))
    for server_count, project_count in SIZES:
        with tempfile.TemporaryDirectory() as directory:
            total_bytes = write_app_configs(Path(directory), server_count, project_count)
            times = [f"{measure_seconds(command, Path(directory)):13.2f} s" for command in COMMANDS]
            print(f"{3 * server_count:8} {total_bytes / 1e6:6.2f} MB", *times)


if __name__ == "__main__":
    main()
