"""`doorlatch sample DIRECTORY`: the entry point of the demo's sample server."""

from pathlib import Path

from doorlatch_desktop.demo.sample_server import serve_directory


def main(argv: list[str]) -> int:
    serve_directory(Path(argv[0]))
    return 0
