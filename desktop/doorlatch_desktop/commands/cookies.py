"""`doorlatch cookies`: the cookie audit, with the flags and exit codes of CookieGuard's command line."""

import argparse
import json
import os
import re
import sys
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from doorlatch_core import __version__
from doorlatch_core.cookies.errors import CookieAuditError

if TYPE_CHECKING:
    from doorlatch_core.cookies.observation import CookieCollection
    from doorlatch_core.cookies.settings import CookiePolicy

OPTIONS_VARIABLE = "DOORLATCH_BUILTIN_OPTIONS"
COMMANDS = ("scan", "explain", "capabilities", "mcp")
# The flag for each key of the policy.
POLICY_FLAGS = {
    "authCookies": "--auth-cookie",
    "failOn": "--fail-on",
    "allowedSameSite": "--allowed-samesite",
    "requireExplicitSameSite": "--require-explicit-samesite",
    "requireHostOnly": "--require-host-only",
    "maxLifetimeDays": "--max-lifetime-days",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Raise `AuditError` with only the flag's name: argparse's `message` quotes the input, which may be a URL with
        a password.
        """
        flag = re.match(r"(?:argument|unrecognized arguments:) (--[a-z-]+)", message)
        cause = f"{flag[1]} is unknown, or its value is wrong" if flag else "An argument is missing or unknown"
        raise CookieAuditError("CONFIG", f"{cause}. See `{self.prog} --help`.")


def main(argv: list[str]) -> int:
    try:
        options = _build_parser().parse_args(_move_command_first(argv))
        exit_code: int = options.run(options)
    except CookieAuditError as error:
        if "--json" in argv or "--format=json" in argv or ("--format", "json") in pairwise(argv):
            error_details = {"code": error.code, "message": str(error)}
            print(
                json.dumps(
                    {"schemaVersion": 1, "status": "incomplete", "exitCode": 2, "error": error_details}, indent=2
                )
            )
        print(f"{error.code}: {error}", file=sys.stderr)
        return error.exit_code
    return exit_code


def _move_command_first(argv: list[str]) -> list[str]:
    """CookieGuard takes flags before the command too."""
    for index, argument in enumerate(argv):
        if argument in COMMANDS:
            return [argument, *argv[:index], *argv[index + 1 :]]
    return argv


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="doorlatch cookies", description="Audit a site's cookies against a local policy.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    output = _Parser(add_help=False)
    output.add_argument("--format", choices=("text", "json"), help="default: text")
    output.add_argument("--json", action="store_true", help="the same as --format json")

    scan = commands.add_parser(
        "scan",
        parents=[output],
        help="audit a page or a file",
        epilog="Exit codes: 0 passed, 1 failed, 2 incomplete or an error.",
    )
    scan.set_defaults(run=_run_scan)
    scan.add_argument("url", nargs="?", metavar="URL", help="a page on this computer or on an allowed origin")
    scan.add_argument("--input", type=Path, metavar="FILE", help="judge a report or a JSON list of cookies instead")
    scan.add_argument("--allow-origin", action="append", default=[], metavar="ORIGIN", help="a site to allow; repeats")
    scan.add_argument("--timeout-ms", type=int, default=10_000, metavar="N", help="100 to 60000; default: 10000")
    scan.add_argument("--baseline", type=Path, metavar="FILE", help="fail on protections lost since this JSON report")
    scan.add_argument("--output", type=Path, metavar="FILE", help="also save the report there")
    policy = scan.add_argument_group("policy")
    policy.add_argument("--auth-cookie", action="append", metavar="NAME", help="a sign-in cookie's name; repeats")
    policy.add_argument("--fail-on", metavar="LEVEL", help="info, low, medium, high (the default) or critical")
    policy.add_argument(
        "--allowed-samesite", type=lambda text: text.split(","), metavar="LIST", help="default: lax,strict"
    )
    policy.add_argument("--require-explicit-samesite", action="store_true", help="SameSite must be declared")
    policy.add_argument("--require-host-only", action="store_true", help="Domain must be left out")
    policy.add_argument("--max-lifetime-days", type=float, metavar="N", help="default: 30")

    explain = commands.add_parser("explain", parents=[output], help="explain a rule, issue, error code or status")
    explain.set_defaults(run=_run_explain)
    explain.add_argument("id", metavar="ID", help="such as CG001")

    capabilities = commands.add_parser("capabilities", help="describe the checks and result formats, as JSON")
    capabilities.set_defaults(run=_print_capabilities)
    capabilities.add_argument("--format", choices=("json",))
    capabilities.add_argument("--json", action="store_true", help="the default")

    server = commands.add_parser("mcp", help="run as an MCP server on standard input and output")
    server.set_defaults(run=_serve_stdio)
    server.add_argument("--config", metavar="FILE", help="the full path of a JSON settings file")
    return parser


def _is_json_requested(options: argparse.Namespace) -> bool:
    if options.json and options.format == "text":
        raise CookieAuditError("CONFIG", "--json and --format text disagree. Give one of them.")
    return bool(options.json or options.format == "json")


def _run_scan(options: argparse.Namespace) -> int:
    from doorlatch_core.cookies.evidence import read_baseline
    from doorlatch_core.cookies.report import build_report, format_json
    from doorlatch_core.cookies.text import format_report

    render = format_json if _is_json_requested(options) else format_report
    policy = _build_policy(options)
    baseline = read_baseline(options.baseline) if options.baseline else None
    report = build_report(_collect_cookies(options, policy), policy, baseline)
    text = render(report)
    if options.output:
        _save_report(options.output, text)
    sys.stdout.write(text)
    return report.exit_code


def _build_policy(options: argparse.Namespace) -> CookiePolicy:
    from doorlatch_core.cookies.settings import validate_policy

    values = {key: getattr(options, flag.removeprefix("--").replace("-", "_")) for key, flag in POLICY_FLAGS.items()}
    try:
        return validate_policy(values)
    except CookieAuditError as error:
        message = re.sub("|".join(POLICY_FLAGS), lambda key: POLICY_FLAGS[key[0]], str(error))
        raise CookieAuditError(error.code, message) from None


def _collect_cookies(options: argparse.Namespace, policy: CookiePolicy) -> CookieCollection:
    from doorlatch_core.cookies.evidence import read_input
    from doorlatch_core.cookies.settings import validate_origins

    if (options.url is None) == (options.input is None):
        raise CookieAuditError("CONFIG", "Give either a URL or --input FILE, and not both.")
    if not 100 <= options.timeout_ms <= 60_000:
        raise CookieAuditError("CONFIG", "--timeout-ms must be between 100 and 60000.")
    if options.input:
        if options.allow_origin:
            raise CookieAuditError("CONFIG", "--allow-origin applies only to a URL. Leave it out with --input.")
        return read_input(options.input, policy)

    import anyio

    from doorlatch_core.cookies.scan import scan_url, validate_target

    url = validate_target(options.url, validate_origins(options.allow_origin, "--allow-origin"), any_loopback=True)
    return anyio.run(scan_url, url, policy, options.timeout_ms)


def _save_report(path: Path, text: str) -> None:
    from doorlatch_core.base.files import write_atomically

    try:
        # A link in a checkout that CI audits must not redirect the report onto another file.
        if path.is_symlink() or not path.parent.is_dir() or (path.exists() and not path.is_file()):
            raise CookieAuditError(
                "OUTPUT", "--output must name an ordinary file, not a link, in a folder that exists."
            )
        write_atomically(path, text.encode())
    except OSError as error:
        raise CookieAuditError(
            "OUTPUT", f"The report was not saved ({error.strerror}). Choose another place."
        ) from None


def _run_explain(options: argparse.Namespace) -> int:
    from doorlatch_core.cookies import catalog
    from doorlatch_core.cookies.report import format_json
    from doorlatch_core.cookies.text import format_explanation

    explanation = catalog.find_explanation(options.id)
    if explanation is None:
        raise CookieAuditError("CONFIG", f"Nothing has that id. Use one of: {', '.join(catalog.load_explanations())}.")
    sys.stdout.write(format_json(explanation) if _is_json_requested(options) else format_explanation(explanation))
    return 0


def _print_capabilities(_: argparse.Namespace) -> int:
    from doorlatch_core.cookies.capabilities import build_command_line_capabilities
    from doorlatch_core.cookies.report import format_json

    sys.stdout.write(format_json(build_command_line_capabilities()))
    return 0


def _serve_stdio(options: argparse.Namespace) -> int:
    from doorlatch_core.cookies.settings import load_settings, validate_options

    if options.config is not None:
        settings = load_settings(options.config)
    elif OPTIONS_VARIABLE in os.environ:
        try:
            settings = validate_options(json.loads(os.environ[OPTIONS_VARIABLE]))
        except json.JSONDecodeError:
            raise CookieAuditError(
                "CONFIG", f"{OPTIONS_VARIABLE} is not JSON. Unset it, and give --config FILE."
            ) from None
    else:
        raise CookieAuditError(
            "CONFIG", 'Give --config FILE, a file such as {"allowedOrigins": ["https://example.com"]}.'
        )

    from doorlatch_bridge.builtin_servers.cookies.server import serve_stdio

    serve_stdio(settings)
    return 0
