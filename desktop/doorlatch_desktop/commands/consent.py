"""`doorlatch consent`: the cookie-consent workspace."""

import argparse
import os
import sys

from doorlatch_consent.constants import ENVIRONMENTS, SCOPES
from doorlatch_core.base.display_text import sanitize_line

AUDIT_SOURCE = "the command line"


def main(argv: list[str]) -> int:
    options = _build_parser().parse_args(argv)
    _restore_session_bus()
    options.run(options)
    return 0


def _restore_session_bus() -> None:
    """Set the D-Bus session bus address, which the Linux keyring needs and which AI apps and cron do not pass on."""
    from doorlatch_bridge.system.daemon_launcher import find_desktop_environment
    from doorlatch_core.secrets.keys import SESSION_BUS

    if sys.platform == "linux" and (address := find_desktop_environment().get(SESSION_BUS)):
        os.environ[SESSION_BUS] = address


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="doorlatch consent", description="Run the cookie-consent workspace.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    mcp = commands.add_parser("mcp", help="be an MCP server, with the token in DOORLATCH_CONSENT_TOKEN")
    mcp.set_defaults(run=_serve_stdio)

    serve = commands.add_parser(
        "serve", help="serve banners, take consent records, run schedules, and offer MCP over HTTP"
    )
    serve.add_argument("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    serve.add_argument("--port", type=int, default=7788, help="0 picks a free one (default: %(default)s)")
    serve.add_argument("--public-url", metavar="URL", help="where visitors reach this server")
    serve.add_argument(
        "--database-url", metavar="URL", help="use PostgreSQL; every command also reads DOORLATCH_CONSENT_DATABASE_URL"
    )
    serve.set_defaults(run=_serve_http)

    actions = commands.add_parser("token", help="create, list or revoke tokens").add_subparsers(required=True)
    create = actions.add_parser(
        "create",
        help="print a new token; it cannot be shown again",
        epilog="scopes:\n" + "\n".join(f"  {scope:15} {meaning}" for scope, meaning in SCOPES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    create.add_argument("--name", required=True, help="shown beside every change that the token makes")
    create.add_argument("--scope", required=True, action="append", choices=SCOPES, metavar="SCOPE", help="can repeat")
    create.add_argument("--site", help="limit it to this site (a domain, name or id)")
    create.add_argument("--environment", choices=ENVIRONMENTS, help="limit it to this environment")
    create.set_defaults(run=_create_token)
    actions.add_parser("list", help="list the tokens").set_defaults(run=_list_tokens)
    revoke = actions.add_parser("revoke", help="make a token stop working, at once")
    revoke.add_argument("token", help="its name or id")
    revoke.set_defaults(run=_revoke_token)

    secret = commands.add_parser("secret", help="store a mail or storage password, or erase every stored secret")
    actions = secret.add_subparsers(required=True)
    store = actions.add_parser("set", help="store a password, typed unseen or piped in")
    store.add_argument("variable", help="the variable that it stands in for, such as DOORLATCH_CONSENT_SMTP_PASSWORD")
    store.set_defaults(run=_store_password)
    erase = actions.add_parser("erase", help="for a lost or leaked key: erase every secret, turning webhooks off")
    erase.add_argument("--yes", action="store_true", required=True, help="this cannot be undone")
    erase.set_defaults(run=_erase_secrets)

    trackers = commands.add_parser("trackers", help="update the table of trackers from the Open Cookie Database")
    trackers.add_argument("source", nargs="?", metavar="FILE", help="its CSV, as a file or URL; by default, downloaded")
    trackers.set_defaults(run=_update_trackers)
    return parser


def _serve_stdio(_: argparse.Namespace) -> None:
    from doorlatch_bridge.builtin_servers.consent.stdio import serve_stdio

    serve_stdio()


def _serve_http(options: argparse.Namespace) -> None:
    from doorlatch_bridge.builtin_servers.consent.web import serve_http
    from doorlatch_consent.operator_settings import load_settings

    settings = load_settings(public_url=options.public_url, database_url=options.database_url)
    serve_http(settings, options.host, options.port)


def _create_token(options: argparse.Namespace) -> None:
    from doorlatch_consent import api

    print(api.create_token(options.name, options.scope, options.site, options.environment, via=AUDIT_SOURCE))
    print("Keep this token now: it cannot be shown again.", file=sys.stderr)


def _list_tokens(_: argparse.Namespace) -> None:
    from doorlatch_consent import api

    tokens = api.list_tokens()
    for token in tokens:
        limits = f"{token.site or 'all sites'}, {token.environment or 'both environments'}"
        print(
            token.id, token.name, "revoked" if token.revoked_at else "active", limits, " ".join(token.scopes), sep="  "
        )
    if not tokens:
        print("There are no tokens. Make one with `doorlatch consent token create`.", file=sys.stderr)


def _revoke_token(options: argparse.Namespace) -> None:
    from doorlatch_consent import api

    print(f"Revoked {api.revoke_token(options.token, via=AUDIT_SOURCE)}.")


def _store_password(options: argparse.Namespace) -> None:
    from getpass import getpass

    from doorlatch_consent import api

    password = getpass("Paste the password (it stays hidden): ") if sys.stdin.isatty() else sys.stdin.readline(10_000)
    api.store_password(options.variable, password.removeprefix("\ufeff").rstrip("\r\n"), via=AUDIT_SOURCE)
    print("Stored.")


def _erase_secrets(_: argparse.Namespace) -> None:
    from doorlatch_consent import api

    disabled_webhooks = api.erase_secrets(via=AUDIT_SOURCE)
    print("Erased every stored secret. If a key in DOORLATCH_CONSENT_KEY or secrets.key has leaked, replace it now.")
    if disabled_webhooks:
        print(f"These are off until their addresses are given again: {sanitize_line(', '.join(disabled_webhooks))}")


def _update_trackers(options: argparse.Namespace) -> None:
    from doorlatch_consent import api
    from doorlatch_consent.trackers import open_database

    table, skipped_count = open_database.parse_table(
        open_database.read_source(options.source or open_database.DOWNLOAD_URL)
    )
    api.replace_tracker_table(table, via=AUDIT_SOURCE)
    print(f"Imported {len(table.rows)} rows from the {table.source} ({table.licence}, {table.url}).")
    if skipped_count:
        print(f"Left out {skipped_count}, whose names any site might use and which give no domain.")
