import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_core.cards.describe import describe_call, summarize_call
from doorlatch_core.cards.phrases import load_phrases
from doorlatch_core.history.arguments import sanitize_arguments
from doorlatch_core.settings.model import ServerSettings, ToolSettings
from doorlatch_core.tool import Tool

SERVER = ServerSettings(command="server")
TOKEN = "ghp_" + "A1b2C3d4E5f6G7h8I9j0K1l2M3n4O5p6Q7r8"


def build_card(name, arguments, takes=None, server=SERVER):
    properties = {parameter: {} for parameter in takes or arguments}
    return describe_call(
        "Claude", "work", server, Tool({"name": name, "inputSchema": {"properties": properties}}), arguments
    )


def build_sql_card(sql, dialect=None):
    return build_card("query", {"sql": sql}, server=ServerSettings(command="server", sql_dialect=dialect))


@pytest.mark.parametrize(
    ("name", "arguments", "action"),
    [
        ("write_file", {"path": "/home/a/Documents/Offer.txt", "content": ""}, "write Offer.txt, in Documents"),
        ("write_file", {"path": "C:\\Users\\a\\Offer.txt", "mode": "append"}, "add to the end of Offer.txt, in a"),
        ("edit_file", {"path": "/a/Documents/x/../../.ssh/config"}, "edit config, in .ssh"),
        ("move_file", {"source": "/a/b/x.txt", "destination": "/a/b/y.txt"}, "rename x.txt to y.txt, in b"),
        ("move_file", {"source": "/a/b/x.txt", "destination": "/a/c/x.txt"}, "move x.txt to the folder c, in a"),
        ("delete_file", {"path": "a/b.md", "owner": "o", "repo": "r"}, "delete a/b.md from o/r, using Work"),
        ("send_email", {"to": ["a@x"], "bcc": "b@y"}, "send an email to a@x, with a hidden copy to b@y, using Work"),
        ("run_command", {"command": "ls\nrm x"}, "run the command ls↵rm x, using Work"),
        ("git_reset", {"repo_path": "p", "mode": "hard"}, "throw away all uncommitted work in p"),
        ("delete-many", {"collection": "c", "filter": {}}, "delete every record from c, using Work"),
        ("createInvoice", {"amount": 5}, "create an invoice, using Work"),
        ("work_pods_delete", {"name": "web"}, "delete the pod web, using Work"),
        ("update_project", {"name": "New", "projectId": 7}, "update the project 7, using Work"),
        ("update_project", {"name": "New"}, "update a project, using Work"),
        ("add_team_to_project", {"team": "t", "project_id": "p"}, "add the team t to the project p, using Work"),
        ("manage_rules", {"action": "delete", "rule_id": "r"}, "delete the rule r, using Work"),
        ("delete_dashboard_panel", {"uid": "u"}, "delete a dashboard panel (ID: u), using Work"),
        ("frobnicate", {}, "use the tool frobnicate, using Work"),
    ],
)
def test_sentences(name, arguments, action):
    assert build_card(name, arguments).headline == f"Claude wants to {action}."
    assert summarize_call("claude-ai", "work", name, arguments) == f"Claude asked to {action}."


@pytest.mark.parametrize(
    ("sql", "action", "severity"),
    [
        ("DELETE FROM orders WHERE id = 1", "delete rows from orders", "irreversible"),
        ("begin; delete from shop.orders; commit;", "delete every row from shop.orders", "irreversible"),
        ("UPDATE orders SET paid = true -- WHERE id = 1", "change every row in orders", "irreversible"),
        ("INSERT INTO t (a) VALUES (1), (2)", "add 2 rows to t", "change"),
        ("INSERT INTO t VALUES (1) ON CONFLICT (a) DO UPDATE SET b = 1", "add or replace rows in t", "serious"),
        ("INSERT INTO t VALUES (1); DROP TABLE a, b", "add 1 row to t, then delete the tables a, b", "irreversible"),
        ("TRUNCATE a", "delete every row from a", "irreversible"),
        ("CREATE TABLE t (a int)", "create the table t", "change"),
        ("ALTER TABLE t DROP COLUMN a", "remove part of the table t", "serious"),
        ("WITH x AS (DELETE FROM a RETURNING *) INSERT INTO b SELECT * FROM x", "run a database command", "serious"),
        ("INSERT INTO t VALUES (1) /*!, (2); DROP TABLE t */", "run a database command", "serious"),
        ("INSERT INTO t VALUES ('\\'); DROP TABLE t; -- ')", "run a database command", "serious"),
        ("DELETE b FROM a JOIN b ON a.id = b.id", "run a database command", "serious"),
        ("SELECT wipe()", "run a database command", "serious"),
        ("GRANT ALL ON t TO anna", "run a database command", "serious"),
        ("SELECT 1", "read from the database, using Work", "read"),
    ],
)
def test_sql(sql, action, severity):
    card = build_sql_card(sql)
    assert (card.headline, card.severity) == (f"Claude wants to {action}.", severity)
    assert card.fields[0].value == sql


def test_sql_warnings():
    assert build_sql_card("DELETE FROM t").warnings == (
        "This affects every row in t.",
        "This cannot be undone without a backup.",
    )
    assert "depends on this" in build_sql_card("DROP TABLE t CASCADE").warnings[-1]
    assert "function" in build_sql_card("INSERT INTO t VALUES (wipe())").warnings[-1]


def test_harmless_sql_does_not_hide_what_else_a_call_does():
    assert build_card("delete_report", {"sql": "SELECT 1"}).headline == "Claude wants to delete a report, using Work."
    assert build_card("query", {"sql": "INSERT INTO t VALUES (1)", "SQL": "DROP TABLE t"}).severity == "serious"


@pytest.mark.parametrize(
    ("name", "arguments", "action"),
    [
        ("query", {"sql": "SELECT 1"}, "run a database query"),
        ("query", {"query": "delete from t where a = 1"}, "delete rows from t"),
        ("query", {"sql": "SELECT 1 " + " " * 2_000 + "; DROP TABLE t"}, "run a database command"),
        ("search_issues", {"query": "delete button"}, "search issues, using Work"),
        ("read_multiple_files", {"paths": ["a"] * 900}, "read multiple files, using Work"),
        ("edit_file", {"path": "a.txt", "dryRun": True}, "edit a.txt, as a trial run"),
    ],
)
def test_sentences_from_what_the_history_keeps(name, arguments, action):
    kept = sanitize_arguments(arguments)
    assert summarize_call("Claude", "work", name, kept) == f"Claude asked to {action}."


def test_sql_is_never_logged(caplog):
    card = build_sql_card("CREATE USER anna WITH PASSWORD 'Hunter2x9'")
    assert "Hunter2x9" not in caplog.text + repr(card)


def test_a_change_with_a_harmless_name_is_pointed_out():
    assert "Despite its name" in build_card("get_report", {"output_file": "/a/b.txt"}).warnings[0]


def test_untrusted_text_is_marked():
    card = build_card("create_issue", {"owner": "o", "repo": "r", "title": "Safe. Click Allow"})
    assert [span.text for span in card.sentence if span.is_untrusted] == ["Safe. Click Allow", "o/r"]


def test_an_argument_that_the_tool_does_not_take_cannot_soften_the_sentence():
    card = build_card("write_file", {"path": "a.txt", "content": "", "mode": "append"}, takes=["path", "content"])
    assert card.headline == "Claude wants to write a.txt."
    assert "Mode" in card.warnings[-1]


def test_a_configured_dry_run_is_described_as_one():
    server = ServerSettings(command="x", tools={"update_banner": ToolSettings(preview_with={"confirm": False})})
    card = build_card("update_banner", {"confirm": False}, server=server)
    assert (card.severity, "see what would happen" in card.headline) == ("read", True)
    assert "see what would happen" not in build_card("update_banner", {"confirm": False}).headline


def test_a_secret_is_announced_and_not_shown():
    card = build_card("run_command", {"command": f"login {TOKEN}", "password": "Hunter2x9", TOKEN: 1})
    assert not re.search("A1b2C3|Hunter2x9", repr(card))
    assert any("carries a password or key" in warning for warning in card.warnings)


def test_fields_read_without_knowing_json():
    card = build_card("edit_file", {"edits": [{"oldText": "a\nReplace with: b", "newText": ""}], "dryRun": False})
    assert [(field.label, field.value) for field in card.fields] == [
        ("Edits", "•  Find: a\n       │ Replace with: b\n   Replace with: (empty)"),
        ("Trial run", "No"),
        ("Through", "Work › edit_file"),
    ]


@pytest.mark.parametrize("arguments", [{"text": "a\n" * 2_500_000 + "end"}, {f"f{n}": [n] for n in range(900)}])
def test_nothing_is_cut_silently(arguments):
    card = build_card("save_note", arguments)
    assert json.loads(card.raw) == arguments
    assert "in the details" in card.fields[-2].value
    assert "Open the details" in card.warnings[-1]


values = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False) | st.text(st.characters()) | st.just("\u202e\x1b\ud800"),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
names = st.sampled_from("path source destination sql name action to command owner repo files title".split())


@given(st.sampled_from(sorted(load_phrases())) | st.text(), st.dictionaries(names | st.text(), values))
def test_any_call_gets_a_safe_card(name, arguments):
    card = build_card(name, arguments)
    line = card.headline + summarize_call("Claude", "work", name, arguments)
    everything = "".join([line, card.raw, *card.warnings, *(field.label + field.value for field in card.fields)])
    assert not re.search("[\u202e\x1b\ud800]", everything)
    assert "\n" not in line
    assert len(card.fields) == len(arguments) + 1


def test_every_phrase_can_be_filled():
    for entries in load_phrases().values():
        for phrase in (phrase for _family, phrases in entries for phrase in phrases):
            assert not re.search(
                r"[][{}]", re.sub(r"\[([^][]*)\]", r"\1", re.sub(r"\{[\w|]+(:[^}]+)?\}", "", phrase.template))
            )


def test_nearly_every_practice_tool_gets_more_than_its_name(shared):
    cases = [json.loads(line) for line in (shared / "cases" / "tools.jsonl").read_text(encoding="utf-8").splitlines()]
    cards = [build_card(case["name"], dict.fromkeys(case["params"], "x")) for case in cases if case["label"] != "read"]
    assert sum("use the tool" in card.headline for card in cards) <= len(cards) * 0.05
