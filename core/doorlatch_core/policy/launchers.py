"""Identifies the package, image or host that a server's settings run.

Only what is executed counts. A well-known name elsewhere on the command line, or an option that could substitute other
code for that name (a registry, an alias, an entry point), gives None.
"""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from doorlatch_core.settings.model import ServerSettings

_PACKAGE_RUNNERS = (
    ("npx",),
    ("bunx",),
    ("pnpx",),
    ("uvx",),
    ("npm", "exec"),
    ("pnpm", "dlx"),
    ("yarn", "dlx"),
    ("bun", "x"),
    ("pipx", "run"),
    ("uv", "tool", "run"),
)
_RUNNER_SWITCHES = frozenset({"-y", "--yes", "-q", "--quiet", "--silent", "--", "--offline", "--prefer-offline"})
_CONTAINER_SWITCHES = frozenset({"-i", "-t", "-it", "--rm", "--init", "--interactive", "--read-only"})
_CONTAINER_OPTIONS = frozenset(
    {"-e", "--env", "--env-file", "-v", "--volume", "--mount", "--name", "--network", "-p", "-u", "--user", "--pull"}
)
_PACKAGE = re.compile(r"(@?[\w.-]+(?:/[\w.-]+)?)(?:(?:@|==)(?:[\^~]?\d[\w.+-]*|latest))?")
_IMAGE = re.compile(r"(?:docker\.io/)?([\w./-]+)(?::[\w.-]+)?(?:@sha256:\w+)?")
_INSTALLED = re.compile(r".*/node_modules/((?:@[\w.-]+/)?[\w-][\w.-]*)/(?:[\w-][\w.-]*/)*[\w.-]+")


def identify_package(server: ServerSettings) -> str | None:
    """Return a package name, "image:NAME" or "host:NAME"."""
    if server.url:
        return _identify_host(server.url)
    return _identify_command([server.command, *server.args]) if server.command else None


def _identify_host(url: str) -> str | None:
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    return f"host:{parts.hostname}" if parts.scheme == "https" and "\\" not in parts.netloc else None


def _identify_command(command_line: Sequence[str]) -> str | None:
    program = re.sub(r"\.(exe|cmd)$", "", re.split(r"[/\\]", command_line[0])[-1].lower())
    command_line = [program, *command_line[1:]]
    if program == "cmd" and len(command_line) > 2 and command_line[1].lower() == "/c":
        return _identify_command(command_line[2:])
    for runner in _PACKAGE_RUNNERS:
        if tuple(command_line[: len(runner)]) == runner:
            return _parse_package(
                [argument for argument in command_line[len(runner) :] if argument not in _RUNNER_SWITCHES]
            )
    if program in ("docker", "podman") and command_line[1:2] == ["run"]:
        return _parse_image(command_line[2:])
    if re.fullmatch(r"py|python[\d.]*", program) and len(command_line) > 2 and command_line[1] == "-m":
        return command_line[2].replace("_", "-")
    if program == "node" and len(command_line) > 1:
        installed = _INSTALLED.fullmatch(command_line[1].replace("\\", "/"))
        return installed[1] if installed else None
    return program


def _parse_package(arguments: list[str]) -> str | None:
    match = _PACKAGE.fullmatch(arguments[0]) if arguments else None
    if match and match[1] == "mcp-remote" and len(arguments) > 1:
        return _identify_host(arguments[1])
    return match[1] if match else None


def _parse_image(arguments: Sequence[str]) -> str | None:
    remaining = iter(arguments)
    for argument in remaining:
        if argument in _CONTAINER_OPTIONS:
            next(remaining, None)
        elif argument not in _CONTAINER_SWITCHES and argument.partition("=")[0] not in _CONTAINER_OPTIONS:
            match = _IMAGE.fullmatch(argument)
            return f"image:{match[1]}" if match and not argument.startswith("-") else None
    return None
