"""Converts a snippet from a server's README to Doorlatch settings and tokens."""

import re
from functools import partial
from typing import Any, NamedTuple

from msgspec import structs

from doorlatch_core.app_registry import OTHER_APP
from doorlatch_core.app_setup.documents import Table
from doorlatch_core.app_setup.importers.snippet_forms import extract_entries
from doorlatch_core.app_setup.launch import CannotProtectError, build_server_settings, parse_launch
from doorlatch_core.app_setup.naming import SecretNameAllocator, generate_name_candidates, sanitize_name
from doorlatch_core.app_setup.oauth_settings import read_oauth_client
from doorlatch_core.app_setup.shim_entry import refuse_other_shim
from doorlatch_core.app_setup.stores import SetupSecretStore
from doorlatch_core.app_setup.template import LaunchTemplate
from doorlatch_core.base.errors import SettingsError
from doorlatch_core.base.i18n import _
from doorlatch_core.settings.model import ServerSettings, Settings
from doorlatch_core.settings.placeholders import PLACEHOLDER, list_placeholder_names
from doorlatch_core.settings.validation import SettingValidationError, validate_settings

# Text in a README that the reader must replace with a real value.
README_PLACEHOLDER = re.compile(
    r"\$\{[^{}]+\}|\$[A-Z][A-Z0-9_]{2,}\b|\{\{[^{}]+\}\}|<[\w][\w .'/-]*>"
    r"|(?<![\w/@.-])(?:[a-z]{2,6}[_-]){0,2}"
    r"(?i:your[_ -][\w-]+(?: (?:key|token|here))*|[\w-]+[_-]here|x{6,}|\.\.\.)(?![\w/@.])"
)
EXAMPLE = re.compile(r"(?i)path[/\\]+to\b|[/\\]username[/\\]|\bexample\.com\b|\byour[_-]")
SENTINEL_FORMAT = "a-value-to-come-{}"


class PastedServer(NamedTuple):
    """A server parsed from a pasted snippet, with its tokens and the values that the user must still supply."""

    name: str  # unique in the settings
    settings: ServerSettings
    tokens: dict[str, str]  # secret name to the token that the snippet contains
    required_tokens: dict[str, str]  # tokens that the user must enter: secret name to the README's label
    examples: tuple[str, ...]  # other text in `settings` that the user must replace, such as /path/to/dir


def parse_snippet(text: str, settings: Settings, secrets: SetupSecretStore) -> list[PastedServer]:
    """Parse `text`: a whole or partial JSON or TOML config of any app, a command line, or a URL."""
    names, used_names, pasted = (
        SecretNameAllocator(secrets, settings),
        {name.casefold() for name in settings.servers},
        [],
    )
    for requested_name, entry in extract_entries(text).items():
        name = next(
            name
            for name in generate_name_candidates(sanitize_name(requested_name))
            if name.casefold() not in used_names
        )
        used_names.add(name.casefold())
        try:
            pasted.append(_convert_entry(name, entry, names))
        except CannotProtectError as reason:
            raise SettingsError(_("{name} cannot be added. {reason}").format(name=name, reason=reason)) from None
        except SettingValidationError as error:
            raise SettingsError(
                _("{name} cannot be added. Its {setting} {problem}").format(
                    name=name, setting=error.path[-1], problem=error.message
                )
            ) from None
    return pasted


def _convert_entry(name: str, entry: Any, names: SecretNameAllocator) -> PastedServer:
    launch = parse_launch(entry)
    refuse_other_shim(launch)
    LaunchTemplate(launch, None, None)  # refuses a snippet that names a stored token
    mask = _PlaceholderMask(launch)
    name_secret = partial(_allocate_secret_name, name, names, mask)
    server = build_server_settings(mask.restore_placeholders(LaunchTemplate(mask.launch, None, name_secret).launch))
    if server.url:
        server = structs.replace(server, **read_oauth_client(entry, OTHER_APP)._asdict())
    validate_settings(Settings(servers={name: server}))
    secret_names = sorted(list_placeholder_names(server, "secret"))
    texts = (server.command, *server.args, *server.env.values(), server.url, *server.headers.values())
    return PastedServer(
        name,
        server,
        {secret: names.values[secret] for secret in secret_names if names.values[secret]},
        {secret: mask.prompts[secret] for secret in secret_names if not names.values[secret]},
        tuple(text for text in texts if text and mask.is_example(PLACEHOLDER.sub("", text))),
    )


def _allocate_secret_name(
    server: str, names: SecretNameAllocator, mask: _PlaceholderMask, label: str, value: str
) -> str:
    label, original_value = mask.restore_placeholders(label), mask.restore_placeholders(value)
    name = names.allocate_name(server, label, value if original_value == value else "")
    mask.prompts[name] = label.lstrip("-") if original_value == value or label.isupper() else original_value
    return name


class _PlaceholderMask:
    """Replaces each README placeholder with a sentinel, so that token detection can classify it."""

    def __init__(self, launch: Table) -> None:
        self.prompts: dict[str, str] = {}
        self._originals: dict[str, str] = {}
        self._env_references = {f"${{{name}}}" for name in launch.get("env") or ()}
        self.launch = {
            key: _map_strings(value, partial(self._mask_placeholders, key == "env"))
            for key, value in _inline_codex_variables(launch).items()
        }

    def restore_placeholders(self, value: Any) -> Any:
        sentinel_pattern = re.compile(SENTINEL_FORMAT.format(r"\d{4}"))
        return _map_strings(
            value, lambda text: sentinel_pattern.sub(lambda match: self._originals.get(match[0], match[0]), text)
        )

    def is_example(self, text: str) -> bool:
        return bool(EXAMPLE.search(text)) or any(
            placeholder not in self._env_references for placeholder in README_PLACEHOLDER.findall(text)
        )

    def _mask_placeholders(self, is_variable: bool, text: str) -> str:
        def substitute_sentinel(match: re.Match[str]) -> str:
            if match[0] in self._env_references and not is_variable:
                return match[0]
            sentinel = SENTINEL_FORMAT.format(f"{len(self._originals):04}")
            self._originals[sentinel] = match[0]
            return sentinel

        return README_PLACEHOLDER.sub(substitute_sentinel, text or ("<value>" if is_variable else ""))


def _inline_codex_variables(launch: Table) -> Table:
    """Convert Codex's header variables to README placeholders, because no app will supply their values."""
    headers = {name: f"<{variable}>" for name, variable in (launch.get("env_http_headers") or {}).items()}
    if variable := launch.get("bearer_token_env_var"):
        headers["Authorization"] = f"Bearer <{variable}>"
    plain = {key: value for key, value in launch.items() if key not in ("env_http_headers", "bearer_token_env_var")}
    return {**plain, "headers": {**(launch.get("headers") or {}), **headers}}


def _map_strings(value: Any, transform: Any) -> Any:
    if isinstance(value, dict):
        return {key: _map_strings(item, transform) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, transform) for item in value]
    return transform(value) if isinstance(value, str) else value
