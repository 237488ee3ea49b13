import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_core.base.errors import SettingsError
from doorlatch_core.settings.model import ServerSettings, Settings
from doorlatch_core.settings.parse import parse_settings, read_settings_text
from doorlatch_core.settings.placeholders import expand_placeholders, list_placeholder_names

EXAMPLE = """[approvals]
timeout_seconds = 50

[servers.files]
command = "npx"
tools.move_file = "block"

[servers.database]
command = "my-database-server"
env = { DATABASE_URL = "${secret:database}" }
tools.query = { policy = "sql-read-only", sql_arg = "sql", reason = "Reports only." }
"""


def test_a_file_as_people_save_and_type_it_means_the_same(tmp_path):
    typed = EXAMPLE.replace('"block"', '" Block "  # never').replace("\n", "\r\n")
    (tmp_path / "a.toml").write_bytes(typed.encode("utf-8-sig"))
    settings = parse_settings(read_settings_text(tmp_path / "a.toml"))
    assert settings == parse_settings(EXAMPLE)
    assert settings.servers["files"].tools["move_file"].policy == "block"
    assert settings.servers["files"].policy == "approve-writes"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "timeout_seconds",
            "timeout_second",
            'line 2: approvals.timeout_second is not a setting. Did you mean "timeout_seconds"?',
        ),
        pytest.param("= 50", "= " + "9" * 5000, "cannot be understood", id="endless number"),
        pytest.param("= 50", "= 50 " + "#" * (1 << 20), "1 MB", id="huge"),
        pytest.param("= 50", "= " + "9" * 400, "must be 86400 or less", id="long number"),
        ("= 50", "= 0", "line 2: approvals.timeout_seconds must be 1 or more"),
        ("= 50", "= nan", "line 2: approvals.timeout_seconds must be 1 or more"),
        ("= 50", '= "50"', "line 2: approvals.timeout_seconds must be a number"),
        ('"block"', '"blok"', "line 6: servers.files.tools.move_file cannot be 'blok'. Did you mean \"block\"?"),
        ("sql_arg", "sqlArg", 'line 11: servers.database.tools.query.sqlArg is not a setting. Did you mean "sql_arg"?'),
        ('"my-database-server"', "[1]", "line 9: servers.database.command must be text"),
        ('command = "npx"', "", "line 4: servers.files needs exactly one of command, url and builtin"),
        ('command = "npx"', 'url = "example.com"', "line 5: servers.files.url must be a web address"),
        ("[servers.files]", "[server.files]", 'line 4: server is not a setting. Did you mean "servers"?'),
        ('"npx"', '"C:\\Users\\npx"', "single quotation marks"),
        ('"npx"', "“npx”", "straight quotation marks"),
        ("= 50", "=\u00a050", "special kind of space"),
        ("[approvals]", "version = 2\n[approvals]", "newer Doorlatch"),
    ],
)
def test_a_validation_error_has_its_line_and_remediation(old, new, message):
    with pytest.raises(SettingsError) as refusal:
        parse_settings(EXAMPLE.replace(old, new))
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "message"), [(EXAMPLE.encode("utf-16"), "UTF-8"), (b"#" * (2 << 20), "1 MB")], ids=["utf-16", "huge"]
)
def test_a_file_that_cannot_be_settings_is_refused(tmp_path, content, message):
    (tmp_path / "a.toml").write_bytes(content)
    with pytest.raises(SettingsError, match=message):
        read_settings_text(tmp_path / "a.toml")


@given(st.integers(0, len(EXAMPLE)), st.integers(0, 12), st.text('[]{}"=.,#\n 1atrue', max_size=6))
def test_any_damage_gives_settings_or_a_message(start, length, typed):
    try:
        assert isinstance(parse_settings(EXAMPLE[:start] + typed + EXAMPLE[start + length :]), Settings)
    except SettingsError as error:
        assert "line" in str(error)


def test_a_value_from_the_app_cannot_name_a_secret():
    server = ServerSettings(command="a", args=("${app:FOLDER}",), env={"KEY": "${ Secret: key }"})
    filled = expand_placeholders(server, {"key": "hidden"}, {"FOLDER": "${secret:key}"})
    assert (filled.args, filled.env, list_placeholder_names(server, "secret")) == (
        ("${secret:key}",),
        {"KEY": "hidden"},
        {"key"},
    )
