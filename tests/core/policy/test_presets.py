import pytest

from doorlatch_consent.tools.registry import TOOLS as CONSENT_TOOLS
from doorlatch_core.base.errors import SettingsError
from doorlatch_core.policy.classifier.presets import find_preset
from doorlatch_core.policy.classifier.profile import ToolProfile
from doorlatch_core.policy.lexicon import load_word_lists
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.settings.presets import list_preset_names
from doorlatch_core.tool import Tool

FILES = "@modelcontextprotocol/server-filesystem"


def find_preset_name(line):
    command, *args = line.split()
    preset = find_preset(
        ServerSettings(url=line) if "://" in command else ServerSettings(command=command, args=tuple(args))
    )
    return preset.name if preset else None


def classify_call(preset, tool, **arguments):
    return ToolProfile(Tool({"name": tool}), ServerSettings(preset=preset)).classify_call(arguments).kind


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"npx -y {FILES} ~/Documents", "filesystem"),
        (f"/usr/local/bin/npx {FILES}@2025.8.21", "filesystem"),
        (f"cmd /c C:\\node\\NPX.CMD --yes {FILES}@latest", "filesystem"),
        (f"pnpm dlx {FILES}", "filesystem"),
        (f"node /opt/node_modules/{FILES}/dist/index.js", "filesystem"),
        ("uvx mcp-server-git==1.0 --repository .", "git"),
        ("python3 -m mcp_server_git", "git"),
        ("/home/ann/.local/bin/mcp-server-fetch", "fetch"),
        ("docker run -i --rm -e TOKEN ghcr.io/github/github-mcp-server:v1", "github"),
        ("https://api.githubcopilot.com/mcp/", "github"),
        ("npx mcp-remote https://mcp.supabase.com/mcp", "supabase"),
    ],
)
def test_a_well_known_server_is_recognised(line, expected):
    assert find_preset_name(line) == expected


@pytest.mark.parametrize(
    "line",
    [
        "npx",
        f"npx {FILES}-plus",
        f"npx other {FILES}",
        f"npx {FILES}@npm:other",
        f"npx -p other {FILES}",
        f"npx --registry=https://example.com {FILES}",
        f"node other.js {FILES}",
        f"node /opt/node_modules/{FILES}/../../other/index.js",
        "uvx --from other mcp-server-git",
        "docker run -e mcp/git other",
        "docker run --entrypoint sh mcp/git",
        "docker run example.com/mcp/git",
        "https://api.githubcopilot.com.example.com/",
        "https://api.githubcopilot.com@example.com/",
        "http://api.githubcopilot.com/",
        "https://[broken/",
    ],
)
def test_a_similar_package_name_gets_no_preset(line):
    assert find_preset_name(line) is None


def test_every_preset_loads_and_every_known_server_has_one():
    assert [find_preset(ServerSettings(preset=name)).name for name in list_preset_names()] == list_preset_names()
    assert set(load_word_lists("known_servers")) <= set(list_preset_names())


@pytest.mark.parametrize("name", ["nonsense", "../rules/sql"])
def test_an_unknown_preset_is_refused(name):
    with pytest.raises(SettingsError, match="Use one of"):
        find_preset(ServerSettings(preset=name))


@pytest.mark.parametrize("preset", ["consent", "cookiecrumbs"])
@pytest.mark.parametrize(("tool", "confirmed"), [("update_banner", "change"), ("delete_service", "delete")])
def test_the_first_of_two_steps_is_a_read(preset, tool, confirmed):
    assert classify_call(preset, tool) == classify_call(preset, tool, confirm=False) == "read"
    for arguments in ({"confirm": True}, {"confirm": "false"}, {"confirm": 0}, {"confirm": None}, {"Confirm": True}):
        assert classify_call(preset, tool, **arguments) == confirmed


@pytest.mark.parametrize("tool", ["scan_site", "check_install", "logs_export", "create_something_new"])
def test_a_tool_with_one_step_has_no_preview(tool):
    assert classify_call("cookiecrumbs", tool, confirm=False) == "change"
    assert classify_call("consent", tool, confirm=False) == (
        "read" if tool in ("scan_site", "check_install") else "change"
    )


def test_the_cookie_audit_reads_only_when_it_visits_no_site():
    assert find_preset(ServerSettings(builtin="cookies")).name == "cookies"
    assert (
        classify_call("cookies", "cookieguard_policy")
        == classify_call("cookies", "cookieguard_audit", evidenceFile="a.json")
        == "read"
    )
    assert classify_call("cookies", "cookieguard_scan", url="https://example.com") == "change"
    assert classify_call("cookies", "cookieguard_audit", url="https://example.com", evidenceFile="a.json") == "change"


def test_corrections():
    assert classify_call("filesystem", "edit_file", dryRun=True) == "read"
    assert classify_call("filesystem", "edit_file") == "change"
    assert classify_call("git", "git_branch") == "read"
    assert classify_call("playwright", "browser_console_messages") == "read"
    assert classify_call("playwright", "browser_console_messages", filename="log.txt") == "change"
    assert classify_call("desktop-commander", "interact_with_process", input="ls") == "shell"
    assert classify_call("sqlite", "read_query", query="PRAGMA table_info(t)") == "read"
    assert classify_call("sqlite", "read_query", query="DELETE FROM t") == "sql"
    assert classify_call("supabase", "apply_migration", query="SELECT 1") == "sql"


@pytest.mark.parametrize("name", CONSENT_TOOLS)
def test_the_consent_preset_agrees_with_the_servers_tool_table(name):
    job = "change" if name == "logs_export" else "read"
    expected = {"READ": ("read", "read"), "JOB": (job, job), "WRITE": ("read", "change")}
    unconfirmed, confirmed = classify_call("consent", name), classify_call("consent", name, confirm=True)
    if CONSENT_TOOLS[name].effect.name == "DESTROY":
        assert (unconfirmed, confirmed) == ("read", "delete")
    else:
        assert (unconfirmed, confirmed) == expected[CONSENT_TOOLS[name].effect.name]
