"""Imports a Cordon config, which is a TypeScript program: the user's Node.js runs it, and the result is translated."""

import json
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct, structs

from doorlatch_core.app_setup.documents import KeyPath
from doorlatch_core.app_setup.launch import CannotProtectError, build_server_settings
from doorlatch_core.app_setup.template import LaunchTemplate
from doorlatch_core.base.errors import SettingsError
from doorlatch_core.base.i18n import _
from doorlatch_core.secrets.masking import mask_text
from doorlatch_core.secrets.token_detection import find_tokens
from doorlatch_core.settings.model import Policy, ServerSettings, ToolSettings
from doorlatch_core.settings.placeholders import PLACEHOLDER
from doorlatch_resources import RESOURCES

SUFFIXES = (".ts", ".mts", ".js", ".mjs")
RUN_TIMEOUT_SECONDS = 30


class _Section(Struct, rename="camel"):
    pass


class _Tool(_Section):
    action: Policy
    reason: str | None = None
    sql_arg: str | None = None


class _Server(_Section):
    name: str
    command: str
    args: list[str] | None = None
    env: dict[str, str | None] | None = None
    policy: Policy | None = None
    tools: dict[str, Policy | _Tool] | None = None
    known_tools: list[str] | None = None
    on_unknown_tool: Literal["allow", "block"] | None = None


class _Rates(_Section):
    max_calls_per_minute: int | None = None
    per_server: dict[str, int] = {}
    per_tool: dict[str, int] = {}


class _Audit(_Section):
    enabled: bool = True
    output: str | list[str] = "stdout"
    file_path: str | None = None
    webhook_url: str | None = None


class _Approvals(_Section):
    channel: str = "terminal"
    timeout_ms: float | None = None


class CordonConfig(_Section):
    """The subset of an evaluated Cordon config that Doorlatch imports."""

    servers: list[_Server]
    audit: _Audit = msgspec.field(default_factory=_Audit)
    approvals: _Approvals = msgspec.field(default_factory=_Approvals)
    rate_limit: _Rates = msgspec.field(default_factory=_Rates)


@dataclass
class CordonImport:
    """The Doorlatch settings translated from a Cordon config."""

    servers: dict[str, ServerSettings] = field(default_factory=dict)
    other_settings: dict[KeyPath, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    skipped_servers: list[str] = field(default_factory=list)  # those with a token, when no keyring is available


def evaluate_config(path: Path) -> CordonConfig:
    node = shutil.which("node")
    if node is None:
        raise SettingsError(
            _("{path} is a program that needs Node.js, which was not found. Install it, then try again.").format(
                path=path
            )
        )
    script = (RESOURCES / "importers" / "cordon.mjs").read_bytes()
    try:
        command = [node, "--no-warnings", "--input-type=module", "-", str(path)]
        result = subprocess.run(
            command, input=script, capture_output=True, cwd=path.parent, timeout=RUN_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise SettingsError(
            _("{path} did not finish in {seconds} seconds. Check what it waits for.").format(
                path=path, seconds=RUN_TIMEOUT_SECONDS
            )
        ) from None
    if result.returncode:
        cause = mask_text(result.stderr.decode(errors="replace").strip().rpartition("\n")[2])
        raise SettingsError(
            _("Node could not run {path}: {cause}. Correct it, and check that you have Node 26.").format(
                path=path, cause=cause
            )
        )
    try:
        return msgspec.convert(json.loads(result.stdout.rpartition(b"\n")[2]), CordonConfig)
    except (ValueError, msgspec.ValidationError) as error:
        raise SettingsError(
            _("{path} is not a Cordon config that Doorlatch knows: {error}. Correct it.").format(path=path, error=error)
        ) from None


def translate_config(
    config: CordonConfig, directory: Path, name_secret: Callable[[str, str, str], str] | None
) -> CordonImport:
    imported = CordonImport()
    for server in config.servers:
        launch = {"command": server.command, "args": server.args, "env": server.env}
        try:
            template = LaunchTemplate(launch, None, partial(name_secret, server.name) if name_secret else None)
        except CannotProtectError as reason:
            raise SettingsError(
                _("{name} cannot be imported. {reason}").format(name=server.name, reason=reason)
            ) from None
        if template.variables:
            imported.skipped_servers.append(server.name)
            continue
        unset = tuple(name for name, value in (server.env or {}).items() if value is None)
        base = structs.replace(build_server_settings(template.launch), cwd=str(directory), pass_env=unset)
        imported.servers[server.name] = _apply_rules(base, server, config.rate_limit)
        if server.policy is None:
            imported.notes.append(
                _("{name} had no policy, so Cordon allowed all. Doorlatch asks before a change.").format(
                    name=server.name
                )
            )
    _translate_global_settings(config, directory, imported)
    return imported


def _apply_rules(base: ServerSettings, server: _Server, rates: _Rates) -> ServerSettings:
    tools = {}
    for name, rule in (server.tools or {}).items():
        tool = rule if isinstance(rule, _Tool) else _Tool(rule)
        tools[name] = ToolSettings(policy=tool.action, reason=tool.reason, sql_arg=tool.sql_arg)
    known_tools = None
    if server.known_tools is not None and server.on_unknown_tool != "allow":
        known_tools = tuple(dict.fromkeys([*server.known_tools, *tools]))
    for name, rate in rates.per_tool.items():
        if known_tools is None or name in known_tools:
            tools[name] = structs.replace(tools.get(name, ToolSettings()), calls_per_minute=rate)
    rate_limit = rates.per_server.get(server.name)
    policy = server.policy or base.policy
    return structs.replace(base, policy=policy, tools=tools, known_tools=known_tools, calls_per_minute=rate_limit)


def _translate_global_settings(config: CordonConfig, directory: Path, imported: CordonImport) -> None:
    audit, approvals, settings = config.audit, config.approvals, imported.other_settings
    outputs = ({audit.output} if isinstance(audit.output, str) else set(audit.output)) if audit.enabled else set()
    if config.rate_limit.max_calls_per_minute:
        settings["calls_per_minute",] = config.rate_limit.max_calls_per_minute
    if approvals.timeout_ms:
        settings["approvals", "timeout_seconds"] = max(1, round(approvals.timeout_ms / 1000))
    if "file" in outputs:
        settings["audit", "file"] = str(directory / (audit.file_path or "cordon-audit.log"))
    url = audit.webhook_url
    # An imported URL must contain neither a literal token nor a reference to a stored secret.
    if "otlp" in outputs and url and not find_tokens("", url) and not PLACEHOLDER.search(url):
        settings["audit", "otlp_endpoint"] = url
        outputs.remove("otlp")
    for output in sorted(outputs - {"file", "stdout"}):
        imported.notes.append(
            _('Cordon\'s "{output}" audit output is not carried over. Doorlatch keeps its own history.').format(
                output=output
            )
        )
    if approvals.channel != "terminal":
        imported.notes.append(
            _('Approvals by "{channel}" are not carried over. Doorlatch asks on this screen.').format(
                channel=approvals.channel
            )
        )
