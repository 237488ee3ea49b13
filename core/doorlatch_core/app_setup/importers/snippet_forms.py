"""Parses the snippet formats that READMEs use into app config entries."""

import json
import re
import shlex
import tomllib
from typing import Any
from urllib.parse import urlsplit

from doorlatch_core.app_setup import jsonc
from doorlatch_core.app_setup.documents import Table
from doorlatch_core.app_setup.launch import URL_KEYS
from doorlatch_core.base.errors import SettingsError
from doorlatch_core.base.i18n import _

MAX_SNIPPET_LENGTH = 100_000
MAX_DEPTH = 4
NOT_A_SERVER = _("This does not describe a server. Copy the whole block that the server's page gives for an AI app.")
# Web pages and word processors substitute these for ASCII characters.
TYPOGRAPHIC_REPLACEMENTS = str.maketrans({"\u201c": '"', "\u201d": '"', "\u00a0": " ", "\ufeff": None, "\u200b": None})
RUNNERS = re.compile(
    r"(?:npx|bunx|bun|deno|node|pnpm|pnpx|yarn|uvx?|pipx|python[\d.]*|docker|podman|java|go|dotnet|cmd)"
)
OPTIONS_WITH_VALUE = ("-s", "--scope", "--timeout", "--description", "--bearer-token-env-var")


def extract_entries(text: str) -> dict[str, Any]:
    if len(text) > MAX_SNIPPET_LENGTH:
        raise SettingsError(_("This is far longer than a server's settings. Copy only the block for one server."))
    text = text.translate(TYPOGRAPHIC_REPLACEMENTS).replace("\r\n", "\n")
    if fenced := re.search(r"^[ \t]*```[^\n]*\n(.*?)(?:```|\Z)", text, re.DOTALL | re.MULTILINE):
        text = fenced[1]
    text = re.sub(r"\A(?:\s*(?:#|//).*\n)*", "", text).strip()
    try:
        entries = _find_entries(_parse_text(text), None, 0)
    except RecursionError:
        raise SettingsError(NOT_A_SERVER) from None
    if not entries:
        raise SettingsError(NOT_A_SERVER)
    return entries


def _parse_text(text: str) -> Any:
    try:
        if text.startswith("["):
            return tomllib.loads(text)
        if text.startswith(("{", "/*")):
            return jsonc.loads(text.removesuffix(","))
        if re.match(r'"[^"]*"\s*:', text):
            return jsonc.loads(f"{{{text}\n}}")
        return _parse_command_line(shlex.split(_join_continued_lines(text)))
    except json.JSONDecodeError as error:
        raise SettingsError(
            _("Line {line} has a mistake ({cause}). Copy the whole block again.").format(
                line=error.lineno, cause=error.msg
            )
        ) from None
    except ValueError as error:
        raise SettingsError(
            _("This cannot be understood ({error}). Copy the whole block again.").format(error=error)
        ) from None


def _find_entries(data: Any, name: str | None, depth: int) -> dict[str, Any]:
    """Return every object in `data` that has a command or a URL, whichever keys enclose it."""
    if not isinstance(data, dict) or depth > MAX_DEPTH:
        return {}
    nested = any(isinstance(data.get(key), dict) for key in ("command", "transport"))
    if nested or any(isinstance(data.get(key), str | list) for key in ("command", *URL_KEYS)):
        if isinstance(data.get("command"), list) and data["command"]:
            data = {"env": data.get("environment"), **data, "command": data["command"][0], "args": data["command"][1:]}
        return {name or str(data.get("name") or _guess_name(data)): data}
    return {
        entry_name: entry
        for key, item in data.items()
        for entry_name, entry in _find_entries(item, key, depth + 1).items()
    }


def _join_continued_lines(text: str) -> str:
    text = re.sub(r"\\\n", " ", text.removeprefix("$ "))
    return re.sub(r"""\\(?![ "'\\])""", r"\\\\", text)  # a backslash in a Windows path is literal


def _parse_command_line(argv: list[str]) -> Any:
    if len(argv) == 1 and re.match(r"https?://", argv[0]):
        return {"url": argv[0]}
    if argv[1:3] == ["mcp", "add-json"] or argv[1:2] == ["--add-mcp"]:
        entry = jsonc.loads(next((argument for argument in argv if argument.startswith("{")), "{}"))
        return {argv[3]: entry} if argv[1] == "mcp" and len(argv) > 4 else entry
    if argv[1:3] == ["mcp", "add"]:
        return _parse_mcp_add(argv[3:])
    env: dict[str, str] = {}
    while argv and (argv[0] == "env" or re.match(r"\w+=", argv[0])):
        name, assigned, value = argv.pop(0).partition("=")
        env |= {name: value} if assigned else {}
    # Any sentence parses as a command line, so accept only a known runner, a path, or a name containing "mcp".
    if argv and (RUNNERS.fullmatch(argv[0]) or re.search(r"[/\\]|mcp", argv[0])):
        return {"command": argv[0], "args": argv[1:], "env": env}
    return {}


def _parse_mcp_add(argv: list[str]) -> Table:
    """Parse the arguments of `claude mcp add`, or of the equivalent Codex or Gemini command."""
    entry: Table = {"env": {}, "headers": {}}
    rest: list[str] = []
    while argv:
        argument = argv.pop(0)
        option, _sign, value = argument.partition("=")
        has_command = len(rest) > 1 and "://" not in rest[1]
        if argument == "--":
            rest, argv = rest + argv, []
        elif has_command or not argument.startswith("-"):
            rest.append(argument)
        elif option in ("-e", "--env", "-H", "--header", "-t", "--transport", "--url", *OPTIONS_WITH_VALUE):
            _apply_option(entry, option, value or (argv.pop(0) if argv else ""), argv)
    if len(rest) > 1:
        entry |= {"url": rest[1]} if "://" in rest[1] else {"command": rest[1], "args": rest[2:]}
    return {rest[0]: entry} if rest else {}


def _apply_option(entry: Table, option: str, value: str, remaining_argv: list[str]) -> None:
    if option in ("-e", "--env"):
        entry["env"].update([value.partition("=")[::2]])
        while remaining_argv and re.match(r"\w+=", remaining_argv[0]):
            entry["env"].update([remaining_argv.pop(0).partition("=")[::2]])
    elif option in ("-H", "--header"):
        name, _colon, text = value.partition(":")
        entry["headers"][name.strip()] = text.strip()
    elif option in ("-t", "--transport"):
        entry["type"] = value
    elif option in ("--url", "--bearer-token-env-var"):
        entry[option.removeprefix("--").replace("-", "_")] = value


def _guess_name(entry: Table) -> str:
    """Derive a server name from the URL's host or the package name, without generic words such as "mcp"."""
    if url := next((entry[key] for key in URL_KEYS if isinstance(entry.get(key), str)), None):
        host = re.sub(r"[^\w.:/@-]", "", url)
        name_parts = (urlsplit(host).hostname or "").split(".")
        return name_parts[-2] if len(name_parts) > 1 and not name_parts[-2].isdigit() else "server"
    arguments = entry.get("args") if isinstance(entry.get("args"), list) else []
    texts = [argument for argument in (entry.get("command"), *(arguments or ())) if isinstance(argument, str)]
    package = next(
        (
            argument
            for argument in texts
            if re.fullmatch(r"[\w@.][\w@./:-]*", argument) and re.search("mcp|server", argument)
        ),
        "",
    )
    for part in reversed(re.sub(r"(?<=\w)[@:][^/]*$", "", package).split("/")):
        if name_parts := [
            argument for argument in re.findall(r"[A-Za-z0-9]+", part) if argument not in ("mcp", "server", "js", "py")
        ]:
            return "-".join(name_parts)
    return "server"
