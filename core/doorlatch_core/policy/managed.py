"""The schema of managed.toml, and the matching of its rules to a server."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated
from urllib.parse import unquote

from msgspec import Meta, Struct, structs

from doorlatch_core.policy.launchers import identify_package
from doorlatch_core.settings.model import (
    FORMAT_VERSION,
    AuditSettings,
    Dialect,
    Policy,
    ServerSettings,
    SettingsSection,
    ToolSettings,
    is_fully_blocked,
)
from doorlatch_core.settings.placeholders import expand_placeholders, list_placeholder_names


class ManagedServerRule(SettingsSection, frozen=True):
    """A managed rule for a server. The user chooses server names, so it matches on the command or URL."""

    match: tuple[str, ...] = ()
    policy: Policy = "allow"
    reason: str | None = None
    tools: dict[str, ToolSettings] = {}  # by name, or by a pattern such as delete_*
    known_tools: tuple[str, ...] | None = None
    preset: str | None = None
    sql_arg: str | None = None
    sql_dialect: Dialect | None = None


class ManagedRules(SettingsSection, frozen=True):
    """The whole of managed.toml."""

    version: Annotated[int, Meta(ge=1)] = FORMAT_VERSION
    organisation: str | None = None
    contact: str | None = None
    policy: Policy = "allow"  # this, `reason` and `tools` apply to every server
    reason: str | None = None
    tools: dict[str, ToolSettings] = {}
    other_servers: Policy = "allow"  # for those that no entry of `servers` names exactly
    servers: dict[str, ManagedServerRule] = {}
    audit: AuditSettings = AuditSettings()


class ManagedPolicy(Struct, frozen=True):
    """An administrator's minimum policy for one server, expressed as that server's settings."""

    settings: ServerSettings
    organisation: str | None = None

    @property
    def is_fully_blocked(self) -> bool:
        return is_fully_blocked(self.settings)

    def list_tool_settings(self, name: str) -> list[ServerSettings]:
        """An entry with the exact `name` takes precedence over patterns. Every matching pattern applies."""
        tools, folded = self.settings.tools, name.casefold()
        named = [entry for key, entry in tools.items() if key.strip().casefold() == folded]
        entries = named or [entry for key, entry in tools.items() if fnmatchcase(folded, key.strip().casefold())]
        return [structs.replace(self.settings, tools={name: entry}) for entry in entries or [ToolSettings()]]


def match_managed_policies(
    managed: ManagedRules, name: str, server: ServerSettings, secrets: Mapping[str, str], variables: Mapping[str, str]
) -> list[ManagedPolicy]:
    """Placeholders are expanded first, so that a URL in a secret or in the app's entry also matches."""
    expanded = expand_placeholders(
        server,
        {key: secrets.get(key, "") for key in list_placeholder_names(server, "secret")},
        {key: variables.get(key, "") for key in list_placeholder_names(server, "app")},
    )
    parts = (expanded.command, *expanded.args, expanded.url, expanded.builtin, expanded.cwd, *expanded.env.values())
    launch_text = _normalize_match_text(" ".join(filter(None, parts)))
    rules = [ManagedServerRule(policy=managed.policy, reason=managed.reason, tools=managed.tools)]
    rules += [
        rule
        for label, rule in managed.servers.items()
        if _normalize_match_text(label) == _normalize_match_text(name)
        or any(_normalize_match_text(text) in launch_text for text in rule.match)
    ]
    if managed.other_servers != "allow" and not _is_allowlisted(managed, expanded):
        rules.append(ManagedServerRule(policy=managed.other_servers, reason="this server is not on its list"))
    return [
        ManagedPolicy(build_server_settings(rule, server), managed.organisation)
        for rule in rules
        if rule != ManagedServerRule()
    ]


def build_server_settings(rule: ManagedServerRule, server: ServerSettings) -> ServerSettings:
    """Only the launch settings of `server` are kept: the user's preset, sql_arg and preview_with are not trusted."""
    rule_fields = {key: value for key, value in structs.asdict(rule).items() if key != "match"}
    return ServerSettings(
        command=server.command, args=server.args, url=server.url, builtin=server.builtin, **rule_fields
    )


def _is_allowlisted(managed: ManagedRules, server: ServerSettings) -> bool:
    """A match here loosens the policy, so a substring of the command line is not enough."""
    package = server.builtin or (identify_package(server) or "").removeprefix("host:").removeprefix("image:")
    names = {_normalize_match_text(text) for text in (package, server.url) if text}
    return any(_normalize_match_text(pattern) in names for rule in managed.servers.values() for pattern in rule.match)


def _normalize_match_text(text: str) -> str:
    """Return one form for the variants that reach the same package, path or URL."""
    return unquote(text).strip().casefold().replace("\\", "/").replace("_", "-").replace(":443/", "/").rstrip("/")
