"""Semantic validation of settings that already match the schema."""

import re
from urllib.parse import urlsplit

import msgspec

from doorlatch_core.base.i18n import _
from doorlatch_core.settings.model import AuditSettings, ServerSettings, Settings, SlackSettings
from doorlatch_core.settings.placeholders import PLACEHOLDER
from doorlatch_core.settings.presets import list_preset_names

KeyPath = tuple[str, ...]
OAUTH_SECRET_PREFIX = "doorlatch/sign-in/"  # of the names under which OAuth tokens are stored
LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost")
# In lower case it needs a digit, to distinguish it from a name such as "wendy".
SLACK_MEMBER_ID = re.compile(r"[UW][A-Z0-9]{2,}|[uw](?=.*\d)[a-z0-9]{8,}")
CLIENT_ID = re.compile(r"[!-~](?:[ -~]*[!-~])?")  # RFC 6749, appendix A.1, without surrounding spaces
LOOPBACK_REDIRECT_URI = re.compile(
    r"http://(?:127\.0\.0\.1|\[::1\]|localhost):(?P<port>\d{1,5})(?:/[\w./~%-]*)?", re.ASCII
)


class SettingValidationError(Exception):
    """The setting at `path` is invalid. `message` completes a sentence that starts with the setting's name."""

    def __init__(self, path: KeyPath, message: str) -> None:
        self.path = path
        self.message = message


def validate_settings(settings: Settings) -> None:
    _reject_oauth_secret_references(msgspec.to_builtins(settings), ())
    validate_audit(settings.audit)
    if settings.slack:
        _validate_slack(settings.slack)
    for name, server in settings.servers.items():
        _validate_server(server, ("servers", name))


def validate_audit(audit: AuditSettings) -> None:
    if audit.file is not None and (not audit.file.strip() or "\0" in audit.file):
        raise SettingValidationError(("audit", "file"), _("names no file. Give the file's path, or remove the line."))
    if audit.otlp_endpoint is not None:
        _validate_url(audit.otlp_endpoint.strip(), ("audit", "otlp_endpoint"))
    elif audit.otlp_headers:
        raise SettingValidationError(
            ("audit", "otlp_headers"), _("applies only with an otlp_endpoint. Add one, or remove this.")
        )
    for name, value in audit.otlp_headers.items():
        if not (re.fullmatch(r"[\w.-]+", name, re.ASCII) and value.isascii() and value.isprintable()):
            raise SettingValidationError(
                ("audit", "otlp_headers", name), _("has a character that a header cannot hold. Remove it.")
            )


def _validate_slack(slack: SlackSettings) -> None:
    if not slack.channel.strip():
        raise SettingValidationError(("slack", "channel"), _("is empty. Give the channel's ID, such as C012AB3CD."))
    if not slack.approvers or not all(SLACK_MEMBER_ID.fullmatch(member_id.strip()) for member_id in slack.approvers):
        advice = _("In Slack, open a person's profile and choose Copy member ID.")
        raise SettingValidationError(
            ("slack", "approvers"), _("must list member IDs, such as U012AB3CD. {advice}").format(advice=advice)
        )
    for key, token in (("bot_token", slack.bot_token), ("app_token", slack.app_token)):
        if not (placeholder := PLACEHOLDER.fullmatch(token.strip())) or placeholder[1].lower() != "secret":
            advice = _("Store the token with `doorlatch secret set NAME`, and write ${secret:NAME} here.")
            raise SettingValidationError(("slack", key), _("must name a stored secret. {advice}").format(advice=advice))
    _validate_url(slack.api_url, ("slack", "api_url"))
    url = urlsplit(slack.api_url)
    if url.scheme != "https" and url.hostname not in LOOPBACK_HOSTS:
        raise SettingValidationError(
            ("slack", "api_url"), _("must start with https://, since your Slack tokens are sent there.")
        )


def _validate_server(server: ServerSettings, path: KeyPath) -> None:
    if sum(bool(source) for source in (server.command, server.url, server.builtin)) != 1:
        raise SettingValidationError(
            path, _("needs exactly one of command, url and builtin. Add one, or remove the others.")
        )
    if server.url and not PLACEHOLDER.match(server.url):
        _validate_url(server.url, (*path, "url"))
    if server.headers and not server.url:
        raise SettingValidationError(
            (*path, "headers"), _("applies only to a server with a url. Remove it, or use env.")
        )
    _validate_oauth_client(server, path)
    validate_rules(server, path)


def _validate_oauth_client(server: ServerSettings, path: KeyPath) -> None:
    if server.client_id is not None:
        if not server.url:
            raise SettingValidationError((*path, "client_id"), _("applies only to a server with a url. Remove it."))
        if not CLIENT_ID.fullmatch(server.client_id) or "${" in server.client_id:
            raise SettingValidationError(
                (*path, "client_id"),
                _("must be the ID exactly as the service shows it, with no ${…} and no space around it. Correct it."),
            )
    if server.redirect_uri is not None:
        if server.client_id is None:
            raise SettingValidationError(
                (*path, "redirect_uri"), _("applies only with a client_id. Add one, or remove this.")
            )
        match = LOOPBACK_REDIRECT_URI.fullmatch(server.redirect_uri)
        if not match or not 0 < int(match["port"]) <= 65_535:
            raise SettingValidationError(
                (*path, "redirect_uri"),
                _("must be an address on this computer with a port, such as http://localhost:8080/callback."),
            )


def validate_rules(server: ServerSettings, path: KeyPath) -> None:
    if server.preset is not None and server.preset not in list_preset_names():
        raise SettingValidationError(
            (*path, "preset"), _("is not known. Use one of: {names}.").format(names=", ".join(list_preset_names()))
        )
    for tool, rules in server.tools.items():
        for argument, rule in rules.arguments.items():
            if rule.inside is None and rule.one_of is None and rule.at_most is None:
                where = (*path, "tools", tool, "arguments", argument)
                raise SettingValidationError(where, _("sets no condition. Add inside, one_of or at_most."))


def _reject_oauth_secret_references(value: object, path: KeyPath) -> None:
    if isinstance(value, dict):
        for key, item in value.items():
            _reject_oauth_secret_references(item, (*path, key))
    elif isinstance(value, list | tuple):
        for item in value:
            _reject_oauth_secret_references(item, path)
    elif isinstance(value, str) and any(
        name.startswith(OAUTH_SECRET_PREFIX) for _kind, name in PLACEHOLDER.findall(value)
    ):
        raise SettingValidationError(
            path, _("names a sign-in, which only its own server may use. Store a token of its own instead.")
        )


def _validate_url(url: str, path: KeyPath) -> None:
    try:
        parts = urlsplit(PLACEHOLDER.sub("0", url))
    except ValueError as error:
        raise SettingValidationError(
            path, _("is not a web address ({error}). Correct it.").format(error=error)
        ) from None
    if parts.scheme not in ("http", "https") or not parts.netloc:
        raise SettingValidationError(path, _("must be a web address that starts with https:// or http://."))
