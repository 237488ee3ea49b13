"""`dev.py bench [NAME ...] [--peer NAME=COMMAND ...]`: run the named benchmarks, or all, each in a separate process."""

import argparse
import subprocess
import sys
from pathlib import Path

NAMES = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))


def main():
    parser = argparse.ArgumentParser(prog="dev.py bench")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(NAMES)}")
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=COMMAND", help="for `overhead`")
    options = parser.parse_args()
    if unknown_names := set(options.names) - set(NAMES):
        parser.error(f"there is no benchmark called {', '.join(unknown_names)}; use any of: {', '.join(NAMES)}")
    has_failed = False
    for name in options.names or NAMES:
        print(f"\n== {name} ==", flush=True)
        peers = [f"--peer={peer}" for peer in options.peer if name == "overhead"]
        has_failed |= subprocess.run([sys.executable, "-m", f"tests.benchmarks.bench_{name}", *peers]).returncode != 0
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
