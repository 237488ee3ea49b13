"""`doorlatch login`: sign in to a remote server, in the browser."""

import argparse


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="doorlatch login", description="Sign in to a remote server, in the browser.")
    parser.add_argument("server", metavar="SERVER", help="its name in Doorlatch's settings")
    options = parser.parse_args(argv)

    from doorlatch_daemon.client import sign_in_with_browser

    def print_url(url: str) -> None:
        print(f"Finish signing in in your browser. If it does not open, go to: {url}", flush=True)

    sign_in_with_browser(options.server, print_url)
    print("Signed in. If an AI app does not show this server yet, restart that app.")
    return 0
