"""`doorlatch bridge`: the entry point of the daemon's bridge process."""

from doorlatch_bridge import main as bridge


def main(argv: list[str]) -> int:
    return bridge.main()
