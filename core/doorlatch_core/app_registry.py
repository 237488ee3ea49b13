"""One row for each AI app: where it keeps its MCP servers, and how it reads an entry."""

import glob
import os
import sys
from pathlib import Path
from typing import NamedTuple

BRACED = r"\$\{[^{}]+\}"
SHELL_STYLE = r"\$\{[A-Za-z_]\w*(?::-[^{}]*)?\}"


class AppDefinition(NamedTuple):
    """Where one AI app stores its MCP servers, and how it interprets an entry."""

    name: str
    # A path starts with ~ (home), APP (the system's directory for settings) or $VARIABLE, and may hold a *.
    user_files: tuple[str, ...]
    project_files: tuple[str, ...] = ()
    servers_key: str = "mcpServers"
    # Matches the text that the app itself replaces before it starts a server.
    placeholder: str | None = None
    # Whether the app drops any $word in a variable's value that it cannot expand.
    blanks_dollars: bool = False
    # Whether the user's file also has servers for single projects, under projects.<directory>.
    has_project_sections: bool = False
    # Whether a server starts in the project that is open, unless its entry names a directory.
    starts_in_project: bool = True
    # Whether the app obeys an entry's "cwd".
    reads_cwd: bool = False
    # Variables that the app itself gives every server.
    injected_variables: tuple[str, ...] = ()
    # Whether the app connects to the URLs in its file.
    supports_urls: bool = True
    # Whether the app takes servers from an account too, where Doorlatch cannot reach them.
    has_connectors: bool = False
    # The directory of extensions beside the user's file, which the app starts by itself.
    extensions_directory: str | None = None
    # Whether the app expands a leading ~ in an argument.
    expands_home: bool = False
    # Whether the app appends an entry's PATH to its own, instead of replacing it.
    appends_path: bool = False
    # Matches the names of the variables that the app refuses to set from an entry's env.
    ignored_variables: str | None = None
    # Whether the app tries Streamable HTTP and then SSE, whatever an entry's type says.
    detects_transport: bool = False
    # The redirect URI that the app uses with a pre-registered OAuth client; {port} is the entry's callback port.
    redirect_uri: str | None = None
    # Whether the app merges entries of the same name from several files key by key.
    merges_entries: bool = False
    # Whether the app refuses its whole file if a local entry has an authentication key.
    rejects_remote_keys: bool = False
    # Whether VS Code's Settings Sync can copy the user's file to other computers.
    has_settings_sync: bool = False


CLAUDE_DESKTOP = "Claude/claude_desktop_config.json"
CLINE = "settings/cline_mcp_settings.json"
GEMINI_IGNORED_VARIABLES = (
    r"(?i)NODE_(?:OPTIONS|CLI_FLAGS|PATH)|_FORCE_NODE_OPTIONS|ELECTRON_RUN_AS_NODE|PYTHON(?:PATH|STARTUP)"
    r"|RUBY(?:OPT|LIB)|PERL5(?:OPT|LIB|DB)|LD_(?:PRELOAD|AUDIT|DEBUG|PROFILE|LIBRARY_PATH)|(?:BASH_)?ENV"
    r"|DYLD_(?:INSERT_LIBRARIES|FORCE_FLAT_NAMESPACE|(?:FALLBACK_)?(?:LIBRARY|FRAMEWORK)_PATH)"
    r"|JAVA_TOOL_OPTIONS|_JAVA_OPTIONS|CLASSPATH|DOTNET_STARTUP_HOOKS|CORECLR_(?:PROFILER_PATH|ENABLE_PROFILING)"
)

APPS = (
    AppDefinition(
        "Claude Desktop",
        (f"APP/{CLAUDE_DESKTOP}", f"$LOCALAPPDATA/Packages/Claude_*/LocalCache/Roaming/{CLAUDE_DESKTOP}"),
        starts_in_project=False,
        supports_urls=False,
        has_connectors=True,
        extensions_directory="Claude Extensions",
    ),
    AppDefinition(
        "Claude Code",
        ("~/.claude.json", "$CLAUDE_CONFIG_DIR/.claude.json"),
        (".mcp.json",),
        placeholder=SHELL_STYLE,
        has_project_sections=True,
        injected_variables=("CLAUDE_PROJECT_DIR",),
        redirect_uri="http://localhost:{port}/callback",
        has_connectors=True,
    ),
    AppDefinition("Cursor", ("~/.cursor/mcp.json",), (".cursor/mcp.json",), placeholder=BRACED, reads_cwd=True),
    AppDefinition(
        "VS Code",
        ("APP/Code/User/mcp.json", "APP/Code/User/profiles/*/mcp.json"),
        (".vscode/mcp.json",),
        servers_key="servers",
        placeholder=BRACED,
        reads_cwd=True,
        expands_home=True,
        appends_path=True,
        detects_transport=True,
        redirect_uri="http://127.0.0.1:33418/",
        has_settings_sync=True,
    ),
    AppDefinition(
        "GitHub Copilot",
        ("~/.copilot/mcp-config.json",),
        placeholder=SHELL_STYLE,
        reads_cwd=True,
        appends_path=True,
        detects_transport=True,
    ),
    AppDefinition(
        "Windsurf",
        ("~/.codeium/windsurf/mcp_config.json", "~/.config/devin/mcp_config.json", "APP/devin/mcp_config.json"),
        (".devin/mcp_config.json",),
        placeholder=BRACED,
    ),
    AppDefinition(
        "Codex",
        ("~/.codex/config.toml", "$CODEX_HOME/config.toml"),
        (".codex/config.toml",),
        servers_key="mcp_servers",
        reads_cwd=True,
        merges_entries=True,
        rejects_remote_keys=True,
    ),
    AppDefinition(
        "Gemini CLI",
        ("~/.gemini/settings.json", "$GEMINI_CLI_HOME/.gemini/settings.json"),
        (".gemini/settings.json",),
        placeholder=rf"{SHELL_STYLE}|\$[A-Za-z_]\w*",
        reads_cwd=True,
        blanks_dollars=True,
        extensions_directory="extensions",
        ignored_variables=GEMINI_IGNORED_VARIABLES,
        redirect_uri="http://localhost:{port}/oauth/callback",
    ),
    AppDefinition(
        "Zed",
        ("~/.config/zed/settings.json", "$XDG_CONFIG_HOME/zed/settings.json", "$APPDATA/Zed/settings.json"),
        (".zed/settings.json",),
        servers_key="context_servers",
    ),
    AppDefinition(
        "Cline",
        (f"~/.cline/data/{CLINE}", f"APP/Code/User/globalStorage/saoudrizwan.claude-dev/{CLINE}"),
        placeholder=r"\$\{env:[^{}]+\}",
        reads_cwd=True,
    ),
    AppDefinition(
        "LM Studio", ("~/.lmstudio/mcp.json", "~/.cache/lm-studio/mcp.json"), starts_in_project=False, reads_cwd=True
    ),
)

# Reads a file that the user named and that matches no entry of APPS.
OTHER_APP = AppDefinition("Another app", (), placeholder=BRACED, reads_cwd=True)

PROJECT_FILES = tuple(name for app in APPS for name in app.project_files)


def get_app(name: str) -> AppDefinition:
    return next((app for app in APPS if app.name == name), OTHER_APP)


def list_all_user_files() -> list[Path]:
    """Every user-level file from which an app may take MCP servers, whether or not it exists."""
    return [path for app in APPS for path in list_user_files(app)]


def list_user_files(app: AppDefinition) -> list[Path]:
    paths: list[Path] = []
    for pattern in app.user_files:
        start, _, rest = pattern.partition("/")
        if root := _resolve_root(start):
            paths += _expand_pattern(Path(root), rest)
    return list(dict.fromkeys(paths))


def _expand_pattern(root: Path, pattern: str) -> list[Path]:
    """The directories that a * stands for must exist; the file in them need not."""
    if "*" not in pattern:
        return [root / pattern]
    before, _, after = pattern.partition("*/")
    return [root / directory / after for directory in sorted(glob.glob(f"{before}*/", root_dir=root))]


def _resolve_root(start: str) -> str | None:
    if start == "~":
        return os.path.expanduser("~")
    if start != "APP":
        return os.environ.get(start.removeprefix("$"))
    variable, default_root = {
        "darwin": ("", "~/Library/Application Support"),
        "win32": ("APPDATA", "~/AppData/Roaming"),
    }.get(sys.platform, ("XDG_CONFIG_HOME", "~/.config"))
    return os.environ.get(variable) or os.path.expanduser(default_root)
