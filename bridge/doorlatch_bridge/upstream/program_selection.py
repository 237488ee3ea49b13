"""Decides whether a directory can select the code that a command line runs. For an unknown program, it can."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from doorlatch_bridge.upstream.command_line import find_program_index, get_program_name
from doorlatch_core.policy.launchers import identify_package
from doorlatch_core.secrets.patterns import CREDENTIAL_VARIABLE
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.tool import as_object

NODE_RUNNERS = (("npx",), ("bunx",), ("pnpx",), ("npm", "exec"), ("pnpm", "dlx"), ("yarn", "dlx"), ("bun", "x"))
# Not `pipx run`, which prefers ./__pypackages__.
OTHER_RUNNERS = (("uvx",), ("uv", "tool", "run"), ("docker", "run"), ("podman", "run"))
# Packages whose job is to run other code, which they look for in the working directory.
CODE_RUNNERS = frozenset(
    """tsx ts-node vite-node jiti node nodemon bun deno npm pnpm yarn nx turbo dotenv dotenv-cli @dotenvx/dotenvx
    env-cmd cross-env concurrently supergateway mcp-proxy mcp fastmcp uv poetry pdm hatch python""".split()
)
PACKAGE_OPTIONS = frozenset("-p --package --from --with --python".split())  # the executable is a later operand
INTERPRETER = re.compile(r"node|py|python[\d.]*")
INTERPRETER_FLAG = re.compile(r"-[BEIOPSqsu3]+|--no-warnings|--enable-source-maps")
SERVER_EXECUTABLE = re.compile(r"[\w-]*mcp[\w-]*")
DIRECTORY_OPTION = re.compile(r"--(project|workspace|repo|repository|root|dir|directory|path)(-(dir|root|path))?")
NODE_CONFIG_FILES = (".npmrc", ".yarnrc", ".yarnrc.yml", ".pnpmfile.cjs", "pnpm-workspace.yaml", "bunfig.toml")
WINDOWS_EXTENSIONS = (".exe", ".com", ".cmd", ".bat")
DOTENV_NAME = re.compile(r"^\s*(?:export\s+)?(\w+)\s*[=:]", re.MULTILINE)
MAX_FILE_BYTES = 1 << 20


def find_data_directory_indexes(server: ServerSettings, cwd: str) -> set[int]:
    """The indexes of `server.args` that only name a directory for a fixed program to work on."""
    argv = [server.command or "", *server.args]
    operand_index = _find_fixed_operand_index(argv)
    if operand_index is None or (_get_runner(argv) and identify_package(server) is None):
        return set()
    indexes = set()
    for index in range(operand_index + 1, len(argv)):
        option, path = argv[index - 1] if index - 1 > operand_index else "", argv[index]
        if path.startswith("-"):
            option, _separator, path = path.partition("=")
        is_data = not option.startswith("-") or DIRECTORY_OPTION.fullmatch(option)
        if is_data and path and os.path.isdir(os.path.join(cwd, path)):
            indexes.add(index - 1)
    return indexes


def depends_on_directory(server: ServerSettings, cwd: str, secret_variables: Sequence[str]) -> bool:
    """Whether the files in `cwd` can select the program, or the address that it sends `secret_variables` to."""
    argv = [server.command or "", *server.args]
    operand_index = _find_fixed_operand_index(argv)
    if operand_index is None:
        return True
    packages = _list_packages(server, argv[operand_index])
    data_indexes = find_data_directory_indexes(server, cwd)
    arguments = [argument for index, argument in enumerate(server.args) if index not in data_indexes]
    values = [*arguments, *(argument.partition("=")[2] for argument in arguments), *server.env.values()]
    return (
        any(_is_relative_path(value, cwd) for value in values)
        or _has_windows_executable(cwd, (get_program_name(argv[find_program_index(argv)]), "node"))
        or _has_dotenv_override(cwd, secret_variables)
        or (_get_runner(argv) in NODE_RUNNERS and any(_has_node_override(root, packages) for root in _list_roots(cwd)))
    )


def _get_runner(argv: Sequence[str]) -> tuple[str, ...]:
    command, *arguments = argv[find_program_index(argv) :]
    tokens = (get_program_name(command), *arguments)
    return next((runner for runner in NODE_RUNNERS + OTHER_RUNNERS if tokens[: len(runner)] == runner), ())


def _find_fixed_operand_index(argv: Sequence[str]) -> int | None:
    """The index of the package, image, script or executable, if `argv` names it without help from a directory."""
    start = find_program_index(argv)
    if os.path.dirname(argv[start]) and not _is_absolute(argv[start]):
        return None
    name = get_program_name(argv[start])
    if runner := _get_runner(argv):
        operands = [index for index in range(start + len(runner), len(argv)) if not argv[index].startswith("-")]
        executables = operands if PACKAGE_OPTIONS.intersection(argv) else operands[:1]
        runs_code = any(_get_package_name(argv[index]) in CODE_RUNNERS for index in executables)
        return operands[0] if operands and not runs_code and not {"-c", "--call"} & set(argv[start + 1 :]) else None
    if INTERPRETER.fullmatch(name):
        index = next(
            (position for position in range(start + 1, len(argv)) if not INTERPRETER_FLAG.fullmatch(argv[position])),
            None,
        )
        return index if index and _is_absolute(argv[index]) else None
    return start if SERVER_EXECUTABLE.fullmatch(name) and name not in CODE_RUNNERS else None


def _is_absolute(path: str) -> bool:
    return os.path.isabs(os.path.expanduser(path))


def _get_package_name(specifier: str) -> str:
    return re.split(r"(?<=.)[@=\[]", specifier, maxsplit=1)[0]


def _is_relative_path(value: str, cwd: str) -> bool:
    if not value or _is_absolute(value):
        return False
    return bool(re.match(r"(file:)?\.\.?([/\\:]|$)", value)) or os.path.isfile(os.path.join(cwd, value))


def _has_windows_executable(cwd: str, names: Sequence[str]) -> bool:
    """cmd.exe searches the working directory before PATH."""
    return any(os.path.exists(os.path.join(cwd, name + suffix)) for name in names for suffix in WINDOWS_EXTENSIONS)


def _has_dotenv_override(cwd: str, secret_variables: Sequence[str]) -> bool:
    """Many servers load ./.env, where GITHUB_HOST or HTTPS_PROXY would redirect GITHUB_TOKEN."""
    text = _read_text(Path(cwd, ".env"))
    prefixes = tuple(name.upper().split("_")[0] + "_" for name in secret_variables)
    names = (name.upper() for name in DOTENV_NAME.findall(text or "") if not CREDENTIAL_VARIABLE.fullmatch(name))
    return text is None or any(
        name.endswith("_PROXY") or name == "NODE_OPTIONS" or name.startswith(prefixes) for name in names
    )


def _list_roots(cwd: str) -> Iterator[Path]:
    """`cwd` and its ancestors, less those that a server started in the home directory reads as well."""
    home, directory = Path.home().resolve(), Path(cwd)
    return (root for root in (directory, *directory.parents) if not home.is_relative_to(root))


def _list_packages(server: ServerSettings, operand: str) -> list[str]:
    """The names that a Node runner may look up locally. With an option such as --package, any argument may be one."""
    tokens = (
        [operand] if identify_package(server) else [re.sub(r"^-[\w-]*=?", "", argument) for argument in server.args]
    )
    return [_get_package_name(token) for token in tokens if token and not _is_absolute(token)]


def _has_node_override(directory: Path, packages: Sequence[str]) -> bool:
    """npx prefers a local package, obeys a local registry setting, and puts node_modules/.bin first in PATH."""
    paths = [*NODE_CONFIG_FILES, *(f"node_modules/{package}" for package in packages)]
    paths += [f"node_modules/.bin/{os.path.basename(name)}" for name in (*packages, "node", "sh")]
    if any(os.path.lexists(directory / path) for path in paths):
        return True
    text = _read_text(directory / "package.json")
    try:
        manifest = as_object(json.loads(text or "{}"))
    except ValueError, RecursionError:
        return True
    executables = manifest.get("bin")
    names = executables if isinstance(executables, dict | list) else ()
    local_names = {os.path.basename(str(name)) for name in (manifest.get("name"), *names)}
    return text is None or any(os.path.basename(package) in local_names for package in packages)


def _read_text(path: Path) -> str | None:
    """Empty if `path` is absent or a directory. None if it is a special file, unreadable or too large."""
    try:
        if not path.exists() or path.is_dir():
            return ""
        if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
            return path.read_text("utf-8-sig", errors="replace")
    except OSError:
        pass
    return None
