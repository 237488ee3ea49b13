import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_core.base.errors import SettingsError
from doorlatch_core.settings.edit import add_server, remove_server, remove_value, set_value
from doorlatch_core.settings.model import ServerSettings, ToolSettings
from doorlatch_core.settings.parse import parse_settings

TEXT = """# top
[approvals]
timeout_seconds = 50  # short

[servers.files]  # mine
command = "npx # not a comment"
tools.move_file = "block"  # never

# about the database
[servers.db]
command = "x"
tools.query = { policy = "sql-read-only" }

[audit]
file = "x"
"""
COMMENTS = ["# top", "# short", "# mine", "# never", "# about the database"]


def test_a_value_changes_and_nothing_else():
    assert set_value(TEXT, ("approvals", "timeout_seconds"), 9) == TEXT.replace("50", "9")


def test_line_ends_and_mark_are_kept():
    edited = add_server("\ufeff" + TEXT.replace("\n", "\r\n"), "new", ServerSettings(command="y"))
    assert edited.startswith("\ufeff# top\r\n")
    assert not re.search("[^\r]\n", edited)


def test_a_tools_short_form_keeps_its_policy():
    edited = set_value(TEXT, ("servers", "files", "tools", "move_file", "reason"), "No.")
    assert parse_settings(edited).servers["files"].tools["move_file"] == ToolSettings(policy="block", reason="No.")


def test_removing_what_is_absent_changes_nothing():
    assert remove_value(TEXT, ("servers", "gone", "policy")) == TEXT


def test_broken_text_is_refused():
    with pytest.raises(SettingsError, match="line 1"):
        set_value("[oops", ("version",), 1)


names = st.sampled_from(["files", "db", "a b", "a.b"])
steps = st.tuples(st.sampled_from(["add", "remove", "rule", "forget", "limit"]), names, st.text('a"\\\n#é', max_size=3))


@given(st.lists(steps, max_size=5))
def test_any_series_of_edits_is_applied_and_keeps_comments(series):
    text = TEXT
    expected = {name: dict(server.tools) for name, server in parse_settings(text).servers.items()}
    for step, name, word in series:
        if step == "add":
            expected[name] = {"t": ToolSettings(reason=word)}
            text = add_server(text, name, ServerSettings(command="y", env={"A": word}, tools=expected[name]))
        elif step == "remove":
            expected.pop(name, None)
            text = remove_server(text, name)
        elif step == "rule" and name in expected:
            expected[name][word] = ToolSettings(policy="allow")
            text = set_value(text, ("servers", name, "tools", word, "policy"), "allow")
        elif step == "forget" and expected.get(name):
            text = remove_value(text, ("servers", name, "tools", expected[name].popitem()[0]))
        elif name in expected:
            text = set_value(text, ("servers", name, "calls_per_minute"), 5)
        assert {name: server.tools for name, server in parse_settings(text).servers.items()} == expected
    assert [comment for comment in COMMENTS if comment not in text] == []


def test_a_new_section_among_dotted_keys_takes_in_none_of_them():
    text = add_server('servers.a.command = "x"  # mine\ncalls_per_minute = 3\n', "c", ServerSettings(command="z"))
    settings = parse_settings(text)
    assert settings.calls_per_minute == 3 and "# mine" in text
    assert settings.servers == {"a": ServerSettings(command="x"), "c": ServerSettings(command="z")}
