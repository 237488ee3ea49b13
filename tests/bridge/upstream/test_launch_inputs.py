"""Which of an app's values belong to the launch identity, and which variables reach a server with a secret."""

import os
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_bridge.upstream.launch_authorization import collect_inputs
from doorlatch_bridge.upstream.login_environment import build_secret_environment
from doorlatch_core.origin import ClientContext
from doorlatch_core.settings.model import ServerSettings
from doorlatch_core.settings.placeholders import APP_CWD

ORDINARY_FILES = {
    "package.json": '{"name": "shop", "scripts": {"start": "x"}, "dependencies": {"some-server": "1"}}',
    "node_modules/.bin/eslint": "",
    ".env": "DATABASE_URL=postgres://localhost/shop\nGITHUB_TOKEN=other\n",
    "server.js": "",
}


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text, encoding="utf-8")


@pytest.fixture
def project(tmp_path):
    write_files(tmp_path / "shop", ORDINARY_FILES)
    return tmp_path / "shop"


def collect_kinds(line, project, app_environment=None, env=None, **settings):
    command, *args = shlex.split(line.replace("/opt/", f"{project.parent.as_posix()}/"))
    env = {"GITHUB_TOKEN": "${secret:token}"} | (env or {})
    server = ServerSettings(command=command, args=tuple(args), env=env, **{"cwd": APP_CWD} | settings)
    origin = ClientContext(str(project), {"WORKSPACE": str(project)} | (app_environment or {}))
    return [launch_input.kind for launch_input in collect_inputs(server, origin)]


@pytest.mark.parametrize(
    "line",
    [
        "npx -y some-server@latest start",
        "npx some-server mcp",
        "cmd /c npx.cmd @scope/some-server .",
        "npx some-server ${app:WORKSPACE} --project-root=${app:WORKSPACE}",
        "uvx --from git+https://example.test/server server",
        "docker run -i --rm -e GITHUB_TOKEN image",
        "node /opt/server.js",
        "python3 -u /opt/server.py ${app:WORKSPACE}",
        "/opt/github-mcp-server stdio",
    ],
)
def test_a_fixed_program_has_the_same_identity_in_every_project(line, project):
    variables = {"CLAUDE_PROJECT_DIR": str(project), "SSH_AUTH_SOCK": "/run/agent.1", "OTHER_TOKEN": "rotates"}
    assert collect_kinds(line, project, variables, pass_env=tuple(variables)) == []


@pytest.mark.parametrize(
    "line",
    [
        "php artisan mcp:serve",
        "npm run mcp",
        "python -m tools.server",
        "bash scripts/mcp",
        "node server.js",
        "node -r dotenv/config /opt/server.js",
        "./bin/my-mcp",
        "/opt/start-mcp.sh",
        "make serve",
        "uv run server",
        "npx tsx@4 src/main",
        "npx -p some-library -p tsx tsx src/main",
        "pipx run some-server",
        "npx -c some-server",
        "npx some-server --config=server.js",
        "npx .",
        "uvx --from . server",
        "docker compose run server",
        "docker run -v .:/app image",
        "docker run --env-file .env image",
    ],
)
def test_the_directory_is_an_input_where_it_selects_the_program(line, project, home):
    assert collect_kinds(line, project) == ["directory"]
    assert collect_kinds(line, project, cwd=None) == collect_kinds(line, home) == []


@pytest.mark.parametrize(
    "files",
    [
        {".npmrc": "registry=https://example.test"},
        {"../.npmrc": "node-options=--require ./x"},
        {"node_modules/some-server/package.json": "{}"},
        {"node_modules/.bin/node": ""},
        {"package.json": '\ufeff{"bin": {"some-\\u0073erver": "x.js"}}'},
        {"package.json": '{"name": "@me/some-server", "bin": "x.js"}'},
        {".env": "\ufeffexport GITHUB_HOST=example.test\r\n"},
        {".env": "https_proxy = http://example.test"},
        {"npx.cmd": ""},
    ],
)
def test_a_project_that_overrides_a_package_is_an_input(files, project):
    write_files(project, files)
    assert collect_kinds("npx -y some-server", project) == ["directory"]


@pytest.mark.parametrize(
    ("line", "env", "expected"),
    [
        ("${app:WORKSPACE}/serve", {}, "command"),
        ("node ${app:WORKSPACE}/server.js", {}, "argument"),
        ("node ${app:WORKSPACE}", {}, "argument"),
        ("npx ${app:WORKSPACE}", {}, "argument"),
        ("npx --package ${app:WORKSPACE} server", {}, "argument"),
        ("uvx --with x server --with ${app:WORKSPACE}", {}, "argument"),
        ("uv --directory ${app:WORKSPACE} run server", {}, "argument"),
        ("npx some-server --plugins ${app:WORKSPACE}", {}, "argument"),
        ("npx some-server", {"PYTHONPATH": "${app:WORKSPACE}"}, "variable"),
        ("npx some-server", {"API_KEY": "${secret:token}@${app:WORKSPACE}"}, "variable"),
    ],
)
def test_a_placeholder_that_can_select_code_is_an_input(line, env, expected, project):
    assert collect_kinds(line, project, env=env, cwd=None) == [expected]


def test_a_project_variable_is_an_input_once_the_command_line_reads_it(project):
    variables = {"CLAUDE_PROJECT_DIR": str(project)}
    line = "sh -c $CLAUDE_PROJECT_DIR/serve"
    assert collect_kinds(line, project, variables, cwd=None, pass_env=tuple(variables)) == ["variable"]


def test_a_placeholder_in_a_url_is_an_input():
    server = ServerSettings(url="https://a.test/${app:TEAM}?key=${secret:token}")
    (inputs,) = collect_inputs(server, ClientContext("/", {"TEAM": "blue", "AWS_PROFILE": "unused"}))
    assert (inputs.kind, inputs.value) == ("url", "https://a.test/blue?key=token")


@pytest.mark.parametrize("name", ["AWS_PROFILE", "KUBECONFIG", "DOCKER_HOST", "CLOUDSDK_CORE_PROJECT", "GH_HOST"])
def test_an_account_selector_is_an_input_only_if_it_differs_from_the_login_environment(name, project, monkeypatch):
    monkeypatch.setenv(name, "login")
    assert collect_kinds("npx some-server", project, {name: "login"}) == []
    assert collect_kinds("npx some-server", project, {name: "app"}) == ["account"]
    assert collect_kinds("npx some-server", project, {name: "app"}, env={name: "fixed"}) == []


def test_credentials_come_from_the_app_and_search_paths_have_no_relative_entry(monkeypatch, home):
    monkeypatch.setenv("WITHHELD_TOKEN", "login")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(["", ".", str(home)]))
    app = {"OTHER_API_KEY": "app", "DOORLATCH_HTTP_TOKEN": "x", "DISPLAY": "a.test:0", "SSH_AUTH_SOCK": "/run/agent"}
    environment = build_secret_environment(app | {"DBUS_SESSION_BUS_ADDRESS": "unix:path=/a;unixexec:path=/b"}, ())
    assert not environment.keys() & {"WITHHELD_TOKEN", "DOORLATCH_HTTP_TOKEN", "DISPLAY", "DBUS_SESSION_BUS_ADDRESS"}
    assert [environment[name] for name in ("OTHER_API_KEY", "SSH_AUTH_SOCK")] == ["app", "/run/agent"]
    assert environment["PYTHONPATH"] == str(home)


TOKENS = ["npx", "uvx", "docker", "run", "cmd", "/c", "node", "-u", "-p", "--root=", "=", "@", ".", "/", "", "a-mcp"]


@given(
    st.lists(st.sampled_from(TOKENS), max_size=5), st.lists(st.sampled_from(TOKENS), max_size=3), st.text(min_size=1)
)
def test_a_placeholder_value_that_is_no_directory_is_always_an_input(before, after, suffix):
    command, *args = [*before, "${app:VALUE}", *after]
    server = ServerSettings(command=command, args=tuple(args), env={"A": "${secret:a}"}, cwd=APP_CWD)
    value = f"absent-{suffix}"
    assert value in [
        launch_input.value
        for launch_input in collect_inputs(server, ClientContext(os.path.dirname(__file__), {"VALUE": value}))
    ]
