"""Replaces the tokens in a launch, and the expressions that only the app can expand, with Doorlatch's placeholders."""

import os
import re
from collections.abc import Callable, Iterator

from doorlatch_core.app_registry import OTHER_APP, AppDefinition
from doorlatch_core.app_setup.documents import Table
from doorlatch_core.app_setup.launch import HEADER_KEYS, URL_KEYS, CannotProtectError
from doorlatch_core.base.i18n import _
from doorlatch_core.secrets.token_detection import TokenSpan, find_tokens
from doorlatch_core.settings.placeholders import PLACEHOLDER

VARIABLE_PREFIX = "DOORLATCH_VALUE_"
MAX_VALUE_LENGTH = 100_000
MAX_PLACEHOLDERS = 100  # in one value
# Takes a token's label and value, and returns the secret name to store it under.
SecretNamer = Callable[[str, str], str]


class LaunchTemplate:
    """Launch keys with tokens and app expressions replaced by placeholders.

    Without `name_secret`, tokens stay in the app's file.
    """

    def __init__(
        self, launch: Table, placeholder: str | None, name_secret: SecretNamer | None, app: AppDefinition = OTHER_APP
    ) -> None:
        self._app = app
        self._placeholder = placeholder
        self._name_secret = name_secret
        # A server such as mcp-remote expands ${NAME} in its arguments itself, from the entry's own variables.
        self._env_references = {f"${{{name}}}" for name in launch.get("env") or ()}
        self.variables: dict[str, str] = {}
        self.secrets: set[str] = set()
        self.has_tokens = False
        self.launch = {key: self._convert_field(key, value) for key, value in launch.items()}

    @property
    def moved_texts(self) -> dict[str, str]:
        """Maps each text that was moved from an argument, a header or a URL to the variable that now holds it."""
        return {text: name for name, text in self.variables.items() if name.startswith(VARIABLE_PREFIX)}

    def _convert_field(self, key: str, value: object) -> object:
        if key == "args" and isinstance(value, list):
            labels = [item if isinstance(item, str) and re.fullmatch(r"--?[\w-]+", item) else "" for item in value]
            return [self._convert_value(label, item) for label, item in zip(["", *labels], value, strict=False)]
        if key == "env" and isinstance(value, dict):
            return dict(self._convert_variables(value))
        if key in HEADER_KEYS and isinstance(value, dict):
            return {name: self._convert_value(name, item) for name, item in value.items()}
        if key == "bearer_token":
            return self._convert_value("token", value)
        return self._convert_value("", value) if key in ("command", *URL_KEYS) else value

    def _convert_variables(self, env: Table) -> Iterator[tuple[str, object]]:
        """A variable that the app treats specially stays in the entry, so that the app still applies its own rule."""
        for name, value in env.items():
            if isinstance(value, str) and re.fullmatch(self._app.ignored_variables or r"(?!)", name):
                self.variables[name] = value
            elif isinstance(value, str) and self._app.appends_path and name.upper() == "PATH":
                self.variables[name] = value
                yield name, f"${{app:{name}}}"
            else:
                yield name, self._convert_value(name, value, is_variable=True)

    def _convert_value(self, name: str, value: object, is_variable: bool = False) -> object:
        text = str(value) if type(value) is int else value
        if not isinstance(text, str):
            return value
        if len(text) > MAX_VALUE_LENGTH:
            raise CannotProtectError(_("One of its values is longer than 100,000 characters. Shorten it in the app."))
        if PLACEHOLDER.search(text):
            raise CannotProtectError(
                _("It asks for something that Doorlatch stores, by name. Remove that from its entry.")
            )
        spans = list(self._iter_spans(name, text, is_variable))
        if len(spans) > MAX_PLACEHOLDERS:
            raise CannotProtectError(
                _("One of its values holds more than 100 tokens or placeholders. Shorten it in the app.")
            )
        if not spans:
            return value
        # A shell, which starts the shim, drops a variable whose name has a dash or a dot.
        if (
            is_variable
            and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)
            and not any(is_stored for _span, is_stored in spans)
        ):
            self.variables[name] = text
            return f"${{app:{name}}}"
        pieces, position = [], 0
        for span, is_stored in spans:
            pieces += [
                text[position : span.start],
                self._create_placeholder(span.label, text[span.start : span.end], is_stored),
            ]
            position = span.end
        return "".join(pieces) + text[position:]

    def _iter_spans(self, name: str, text: str, is_variable: bool) -> Iterator[tuple[TokenSpan, bool]]:
        """Yield, in order, each span of `text` that becomes a placeholder, and whether it is stored as a secret."""
        placeholders = [
            TokenSpan(*match.span(), "")
            for match in re.finditer(self._placeholder or r"(?!)", text)
            if _is_expanded(match[0]) and (is_variable or match[0] not in self._env_references)
        ]
        masked_text = text
        for start, end, _label in placeholders:
            masked_text = masked_text[:start] + "0" * (end - start) + masked_text[end:]
        tokens = find_tokens(name, masked_text, keep_urls_whole=not placeholders)
        current, stored = None, False
        for span in sorted([*placeholders, *tokens]):
            if current and span.start < current.end:
                # Part of this token is an app expression, so the whole token stays in the app's file.
                current, stored = current._replace(end=max(current.end, span.end)), False
                continue
            if current:
                yield current, self._track_token(stored)
            current, stored = span, span not in placeholders
        if current:
            yield current, self._track_token(stored)

    def _track_token(self, is_token: bool) -> bool:
        self.has_tokens |= is_token
        return is_token and self._name_secret is not None

    def _create_placeholder(self, label: str, text: str, is_stored: bool) -> str:
        if is_stored and self._name_secret:
            self.secrets.add(name := self._name_secret(label, text))
            return f"${{secret:{name}}}"
        moved = self.moved_texts
        variable = moved.get(text, f"{VARIABLE_PREFIX}{len(moved) + 1}")
        self.variables[variable] = text
        return f"${{app:{variable}}}"


def _is_expanded(placeholder: str) -> bool:
    """An app does not expand $name if the variable is unset, as in a password or a shell variable."""
    return placeholder.startswith("${") or placeholder.isupper() or placeholder[1:] in os.environ
