"""`doorlatch logout`: sign out of a remote server."""

import argparse


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="doorlatch logout", description="Sign out of a remote server.")
    parser.add_argument("server", metavar="SERVER", help="its name in Doorlatch's settings")
    options = parser.parse_args(argv)

    from doorlatch_daemon.client import call_daemon
    from doorlatch_daemon.messages import DaemonRole, SignOut

    if call_daemon(SignOut(options.server), bool, DaemonRole.ONE_SHOT):
        print("Signed out.")
    else:
        print("Signed out here. The service did not confirm it, so also remove Doorlatch from your account there.")
    return 0
