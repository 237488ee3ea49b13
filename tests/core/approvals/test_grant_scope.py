"""No grant and no suggested rule covers a home directory, a start-up file, a deferred program or a credential."""

import itertools
import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_core.approvals.grants import can_grant, create_grant, format_scope
from doorlatch_core.approvals.request import ApprovalRequest
from doorlatch_core.origin import ClientContext
from doorlatch_core.policy.argument_rules import is_excluded_from_allow_rule
from doorlatch_core.policy.decision import PolicyDecision, RuleKind
from doorlatch_core.policy.paths import sensitive
from doorlatch_core.policy.paths.patterns import get_path_patterns, load_pattern_file, normalize_path
from doorlatch_core.policy.paths.resolver import PathContext, resolve_argument_paths
from doorlatch_core.settings.model import ArgumentRule, ToolSettings

CALL_IDS = itertools.count(1)
needs_links = pytest.mark.skipif(sys.platform == "win32", reason="creating a symbolic link needs a privilege")


def build_request(tool="write_file", env=None, **arguments):
    arguments = {key: str(value) for key, value in arguments.items()}
    origin = ClientContext(os.path.expanduser("~"), env or {})
    paths = tuple(sorted(resolve_argument_paths(arguments, PathContext([origin.cwd], origin.env))))
    decision = PolicyDecision("ask", RuleKind.SERVER_POLICY, "reason", grantable=True)
    return ApprovalRequest(
        next(CALL_IDS), "scope", "Claude", "files", {"name": tool}, arguments, decision, origin, "", paths
    )


def create_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


@pytest.fixture
def project(home):
    return create_file(home.resolve() / "project" / "README.md").parent


def is_covered(project, **arguments):
    """Assert that the offer, an existing grant and a suggested rule agree, and return their answer."""
    grant = create_grant(build_request(path=project / "README.md"), "15 minutes", 0)
    request = build_request(**arguments)
    settings = ToolSettings(
        policy="allow", arguments={"path": ArgumentRule(inside=(str(project),), otherwise="approve")}
    )
    path_context = PathContext([request.origin.cwd], request.origin.env)
    is_excluded = is_excluded_from_allow_rule("write_file", settings, request.arguments, path_context)
    assert grant.covers(request, 1) == can_grant(request) != is_excluded
    return not is_excluded


def test_a_grant_for_a_file_in_the_home_directory_covers_only_that_file(home):
    request = build_request(path=home / "notes.txt")
    assert can_grant(request) and f"on the single file {request.paths[0]}" in format_scope(request)
    grant = create_grant(request, "15 minutes", 0)
    assert grant.covers(build_request(path="~/notes.txt"), 1)
    for name in (".bashrc", ".ssh/authorized_keys", "other.txt", "Documents/a.txt", "notes.txt/a", "notes.txt2", ""):
        assert not grant.covers(build_request(path=home / name), 1)


def test_no_grant_is_offered_for_the_home_directory_or_above(home):
    for directory in (home, home.parent):
        assert not can_grant(build_request(path=directory))
        assert not can_grant(build_request(repo_path=directory))
        assert not can_grant(build_request(source=directory / "a" / "x", destination=directory / "b" / "x"))
    grant = create_grant(build_request(path=home.parent / "a.txt"), "15 minutes", 0)
    assert not grant.covers(build_request(path=home / "a.txt"), 1)


@pytest.mark.parametrize(
    "name",
    [
        *(".env", ".ENV.local", "deploy/server.pem", ".npmrc", ".envrc", "sub/.Bashrc", ".ssh/config"),
        *(".git/hooks/pre-commit", ".GIT/config", ".git./config", ".g\u200cit/config", ".env::$DATA", ".git"),
        *("hooks/pre-push", ".husky/x", ".vscode/tasks.json", ".github/workflows/ci.yml", ".github", ".*"),
        *(".claude/settings.local.json", "a/../.env", "lib/site-packages/a.pth"),
    ],
)
def test_a_sensitive_file_in_a_granted_directory_is_not_covered(project, name):
    assert not is_covered(project, path=project / name)


@pytest.mark.parametrize(
    "name", ["a.txt", "src/env.py", ".gitignore", "bin/run", "Library/a.md", "etc/a", ".github/README.md", "[id].tsx"]
)
def test_an_ordinary_file_is_covered(project, name):
    assert is_covered(project, path=project / name, content="Copy .env to\n~/.bashrc")


@pytest.mark.parametrize(
    "path",
    [
        "/home/ann/.config/autostart/a",
        "/home/ann/.config/anything/a",
        "/var/spool/cron/crontabs/ann",
        "/private/etc/periodic/daily/a",
        "/System/Volumes/Data/Users/ann/bin/ls",
        "/users/ANN/library/launchagents/a.plist",
        r"C:\Users\Ann\AppData\Roaming\Microsoft\Windows\Start Menu\Programs\Startup\a.bat",
        r"D:\Users\Ann\OneDrive\Documents\PowerShell\Modules\a.psm1",
        r"C:\Windows\System32\Tasks\a",
        "/mnt/c/Users/Ann/.wslconfig",
    ],
)
def test_every_platforms_locations_are_listed(path):
    assert get_path_patterns({}).is_listed(normalize_path(path))


def test_documents_are_not_listed_and_credentials_are_a_separate_category():
    for path in (
        "/Users/ann/Library/Mobile Documents/a.txt",
        r"C:\Users\Ann\Documents\a.txt",
        "/private/var/folders/a",
    ):
        assert not get_path_patterns({}).is_listed(normalize_path(path))
    credentials = get_path_patterns({}, ["credentials"])
    assert credentials.is_listed("/home/ann/.aws/credentials/") and not credentials.is_listed("/home/ann/.bashrc/")


PATTERNS = [pattern for group in load_pattern_file().categories.values() for pattern in group if pattern[0] != "$"]


@given(st.sampled_from(PATTERNS), st.sampled_from([str.upper, str.lower]), st.sampled_from(["/", "\\", "//", "/./"]))
def test_every_pattern_matches_in_any_case_and_with_any_separator(pattern, change_case, separator):
    path = {"~": "/home/ann" + pattern[1:], "/": pattern}.get(pattern[0], f"/work/{pattern}")
    variant = change_case(path.replace("*", "x").replace("?", "x")).replace("/", separator)
    assert get_path_patterns({}).is_listed(normalize_path(variant))


@needs_links
@pytest.mark.parametrize(
    "link", [".bashrc", ".anyrc", ".ssh/config", ".config/fish/conf.d/a.fish", "project/.git/hooks/pre-commit"]
)
def test_the_target_of_a_sensitive_link_is_not_covered(home, project, link):
    target = create_file(project / "scripts" / "setup")
    assert is_covered(project, path=target)
    (home / link).parent.mkdir(parents=True, exist_ok=True)
    (home / link).symlink_to(target)
    for path in (target, home / link, target.parent):
        assert not is_covered(project, path=path)
    assert is_covered(project, path=target.with_name("other"))


@needs_links
def test_a_link_to_a_sensitive_file_is_not_covered(home, project):
    (project / "symbolic").symlink_to(create_file(home / ".zshrc"))
    (project / "hard").hardlink_to(home / ".zshrc")
    assert not is_covered(project, path=project / "symbolic") and not is_covered(project, path=project / "hard")


@needs_links
def test_a_rule_does_not_follow_its_directory_to_the_home_directory(home):
    (home / "Notes").symlink_to(home)
    settings = ToolSettings(
        policy="allow", arguments={"path": ArgumentRule(inside=(str(home / "Notes"),), otherwise="approve")}
    )
    assert is_excluded_from_allow_rule("write", settings, {"path": str(home / "a.txt")}, PathContext([str(home)], {}))


def test_a_directory_is_moved_only_if_nothing_in_it_is_sensitive(project, monkeypatch):
    create_file(project / "plain" / "a" / "b.txt")
    create_file(project / "app" / "a" / ".env")
    assert is_covered(project, source=project / "plain", destination=project / "new")
    assert not is_covered(project, source=project / "app", destination=project / "new")
    assert not is_covered(project, source=project / "plain", destination=project / ".vscode")
    assert is_covered(project, repo_path=project)
    monkeypatch.setattr(sensitive, "MAX_DIRECTORY_ENTRIES", 1)
    assert not is_covered(project, source=project / "plain", destination=project / "new")


def test_a_name_or_a_patch_that_the_server_resolves_is_checked(project):
    directory = project / "new"
    assert is_covered(project, directory=directory, name="a.txt", patch="--- /dev/null\n+++ b/a.txt\n")
    for arguments in ({"name": ".env"}, {"name": "a/../../b"}, {"patch": "--- /dev/null\n+++ b/.git/hooks/a\n"}):
        assert not is_covered(project, directory=directory, **arguments)
    assert not create_grant(build_request(name="a"), "15 minutes", 0).covers(build_request(name=".ssh/config"), 1)
    assert not can_grant(build_request("unzip_file", path=project / "a.zip"))


@pytest.mark.parametrize("variable", ["PATH", "XDG_CONFIG_HOME", "KUBECONFIG"])
def test_a_location_from_the_apps_environment_is_not_covered(project, variable):
    assert not is_covered(project, path=project / "tools" / "a", env={variable: str(project / "tools")})
