"""`doorlatch secret`: store, list and remove tokens. No command prints one."""

import argparse
import sys
from getpass import getpass

from doorlatch_core.base.errors import SettingsError
from doorlatch_core.base.i18n import _


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="doorlatch secret", description="Tokens that settings name as ${secret:NAME}."
    )
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("set", help="store a token, typed unseen or piped in").add_argument("name", metavar="NAME")
    actions.add_parser("list", help="list the names of the stored tokens")
    actions.add_parser("remove", help="remove a token").add_argument("name", metavar="NAME")
    options = parser.parse_args(argv)

    from doorlatch_daemon.client import call_daemon
    from doorlatch_daemon.messages import DaemonRole, ListSecrets, RemoveSecret, SetSecret

    if options.action == "list":
        sys.stdout.writelines(f"{name}\n" for name in call_daemon(ListSecrets(), list[str], DaemonRole.READ_ONLY))
    elif options.action == "set":
        call_daemon(SetSecret(options.name, _read_token().strip()), type(None), DaemonRole.ONE_SHOT)
        print(_("Stored. Settings can name it as ${{secret:{name}}}.").format(name=options.name))
    else:
        call_daemon(RemoveSecret(options.name), type(None), DaemonRole.ONE_SHOT)
        print(_("Removed."))
    return 0


def _read_token() -> str:
    if sys.stdin.isatty():
        return getpass(_("Paste the token (it stays hidden): "))
    try:
        return sys.stdin.buffer.read(1 << 20).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SettingsError(_("The token is not saved as UTF-8. Save it again as UTF-8, or paste it.")) from None
