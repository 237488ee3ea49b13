import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from doorlatch_core.policy.classifier.profile import ToolProfile
from doorlatch_core.policy.lexicon import split_words
from doorlatch_core.settings.model import ServerSettings, ToolSettings
from doorlatch_core.tool import Tool

READ_ONLY = {"readOnlyHint": True}


def build_profile(name, parameters=(), hints=None, description="", **server):
    properties = parameters if isinstance(parameters, dict) else {key: {} for key in parameters}
    definition = {
        "name": name,
        "description": description,
        "annotations": hints,
        "inputSchema": {"properties": properties},
    }
    return ToolProfile(Tool(definition), ServerSettings(command="server", **server))


def classify_call(name, arguments=None, **options):
    options.setdefault("parameters", list(arguments or {}))
    effect = build_profile(name, **options).classify_call(arguments or {})
    assert effect.is_read == (effect.kind == "read")
    return effect.kind


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("read_file", "read file"),
        ("getHTTPResponse", "get http response"),
        ("listURLs", "list urls"),
        ("API-post-search", "api post search"),
        ("SLACK_SEND_MESSAGE", "slack send message"),
        ("s3.GetObject", "s 3 get object"),
        ("", ""),
    ],
)
def test_words(name, expected):
    assert split_words(name) == expected.split()


NAMES = {
    "read": """
        read_file getIssue jira_get_issue pods_list ListBuckets GET_USERS getuser git_status collection-schema whoami
        pull_request_read merge_request_list get_deploy_status get_create_metadata list_deleted_items list_trash
        get_terms_and_conditions search_and_summarize calculate_tax check_deploy_status get_post read_post is_empty
        list_workflow_runs get_order tag_list get_settings get_lock_status list_pull_requests
        diagnose_connectivity
    """,
    "change": """
        write_file createIssue issue_write get_or_create_label getOrCreateUser getorcreateuser find_and_replace
        search_replace findOneAndUpdate mark_as_read mark_all_notifications_read list_add_item list_update share_list
        add_to_list create_view update_status set_status report_status log_metrics check_out check_item git_fetch
        post_message PUT_users view_create search_index_rebuild get_upload_url read_and_archive search_and_book
        frobnicate zap_things browser_click select_option select_model lookup_table_update list_update_items
        analyze_table undelete_file 删除 compute_stop_instance compute_start_instances list_share_item view_close_tab
        get_file_upload_url get_file_and_zap fetch_origin obtain_certificate
    """,
    "delete": """
        delete_file pods_delete removeUser DROP-TABLE get_and_delete deleteall bulkdelete empty_trash clear_history
        list_purge trash_message git_reset flushdb kill_process
    """,
    "shell": "run_command execute_shell bash run_python eval_js ssh_exec terminal",
}


@pytest.mark.parametrize(
    ("name", "expected"), [(name, kind) for kind, names in NAMES.items() for name in names.split()]
)
def test_name_classification(name, expected):
    assert classify_call(name) == expected


@pytest.mark.parametrize(
    "name", [*NAMES["delete"].split(), "write_file", "send_email", "post_message", "merge_branch", "bash"]
)
def test_a_hint_never_outweighs_a_plain_name(name):
    assert classify_call(name, hints=READ_ONLY) == classify_call(name) != "read"


def test_hints_decide_what_the_name_leaves_open():
    assert classify_call("open_nodes", hints=READ_ONLY) == "read"
    assert classify_call("open_nodes", hints={"readOnlyHint": "true"}) == "change"
    assert classify_call("find_slow_requests", hints={"readOnlyHint": False}) == "change"
    assert classify_call("get_thing", hints={"destructiveHint": True}) == "change"


def test_parameters_and_descriptions_are_evidence():
    assert classify_call("invoices", parameters=["cursor"]) == "read"
    assert classify_call("invoices", parameters=["cursor", "body"]) == "change"
    assert classify_call("ticket_status", parameters=["id", "status"]) == "change"
    assert classify_call("get_migration", parameters=["dry_run"]) == "change"
    assert classify_call("get_output", parameters=["command"]) == "shell"
    assert classify_call("facturas", description="Lists the invoices.") == "read"
    assert classify_call("facturas", description="Lists and archives the invoices.") == "change"
    assert classify_call("get_token", description="Creates a new token.") == "change"
    assert classify_call("get_mail", description="Gets a message and marks it as read.") == "change"
    assert classify_call("get_address", description="Finds the file. Creates a public link.") == "change"
    assert (
        classify_call("troubleshoot_run", parameters=["action"])
        == classify_call("staple", parameters=["page"])
        == "change"
    )
    assert classify_call("get_rid_of", description="Permanently deletes a page.") == "delete"


@pytest.mark.parametrize(
    "arguments",
    [
        {"output_path": "a.txt"},
        {"outputFile": "a"},
        {"OUTPUTFILE": "a"},
        {"save_to": "~"},
        {"download_dir": "/tmp"},
        {"output": "report.csv"},
        {"options": {"output_file": "a"}},
        {"mark_as_read": True},
        {"createIfMissing": "true"},
        {"method": "POST"},
        {"action": "update"},
        {"requests": [{"method": "put"}]},
    ],
)
@pytest.mark.parametrize("declared", [True, False])
def test_an_argument_can_make_a_read_a_change(arguments, declared):
    assert (
        classify_call("get_page", arguments, hints=READ_ONLY, parameters=list(arguments) if declared else [])
        == "change"
    )


@pytest.mark.parametrize(
    "arguments",
    [
        {"path": "a.txt"},
        {"output_path": ""},
        {"output": "json"},
        {"output_format": "csv"},
        {"destination": "Paris"},
        {"mark_as_read": False},
        {"store_id": 1},
        {"method": "get_comments"},
        {"mode": "fast"},
        {"filters": [{"state": "deleted"}]},
    ],
)
def test_ordinary_arguments_leave_a_read_alone(arguments):
    assert classify_call("get_page", arguments) == "read"


def test_an_output_file_known_by_its_tool_description_or_default():
    assert classify_call("take_screenshot", {"filename": "a.png"}, hints=READ_ONLY) == "change"
    described = {"targetFolder": {"description": "Where to save the attachment"}}
    assert classify_call("get_attachment", {"TARGETFOLDER": "x"}, parameters=described) == "change"
    by_default = {"output_path": {"default": "out.csv"}}
    assert classify_call("get_report", {}, parameters=by_default) == "change"
    assert classify_call("get_report", {"output_path": None}, parameters=by_default) == "change"


def test_a_tool_with_many_actions():
    options = {
        "parameters": {"action": {"enum": ["list", "create", "delete", "zap"]}},
        "hints": {"readOnlyHint": False},
    }
    result = [
        classify_call("manage_rules", {"action": action}, **options)
        for action in ("list", "create", "delete", "zap", "get")
    ]
    assert result == ["read", "change", "delete", "change", "change"]
    assert classify_call("manage_rules", {"action": "list", "Action": "zap"}, **options) == "change"
    assert classify_call("send_digest", {"action": "list"}, **options) == "change"
    assert classify_call("api_request", {"method": "GET"}, parameters={"method": {"enum": ["GET", "POST"]}}) == "change"


@pytest.mark.parametrize(
    ("name", "parameters", "description", "expected"),
    [
        ("query", ["sql"], "", "sql"),
        ("run", ["sqlQuery"], "", "sqlQuery"),
        ("execute_sql", ["query"], "", "query"),
        ("query_snowflake", ["query"], "", "query"),
        ("run_query", ["query"], "", "query"),
        ("ask", {"statement": {"description": "The SQL to run"}}, "", "statement"),
        ("warehouse_query", ["query"], "Runs a SQL query.", "query"),
        ("search", ["query"], "", None),
        ("search_postgres_docs", ["query"], "Search for SQL commands.", None),
        ("query", {"query": {"description": "A natural language question"}}, "", None),
        ("run_query", {"query": {"description": "NRQL, such as SELECT 1 SINCE today"}}, "", None),
        ("run_shell", {"command": {"description": "A command, such as a MySQL query"}}, "", None),
        ("get_report", {"sql": {"type": "boolean"}}, "", None),
    ],
)
def test_recognising_the_sql_argument(name, parameters, description, expected):
    assert build_profile(name, parameters, description=description).sql_arg == expected


@pytest.mark.parametrize("hints", [None, READ_ONLY, {"readOnlyHint": False, "destructiveHint": True}])
def test_the_sql_decides_whatever_the_hints(hints):
    assert classify_call("query", {"sql": "SELECT 1"}, hints=hints) == "read"
    assert classify_call("query", {"sql": "DELETE FROM t"}, hints=hints) == "sql"


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"sql": None},
        {"sql": 5},
        {"sql": True},
        {"sql": {"text": "SELECT 1"}},
        {"sql": [None]},
        {"sql": ["SELECT 1", "DELETE FROM t"]},
        {"SQL": "DELETE FROM t"},
        {"sql": "SELECT 1", "SQL": "DELETE FROM t"},
        {"sql": "SELECT 1", "\u017fql": "GRANT ALL ON t TO x"},
        {"sql": "SELECT 1", "query": "DELETE FROM t"},
        {"sql": "SELECT 1", "setup_sql": "VACUUM"},
        {"sql": "SELECT 1", "before": ["SET ROLE admin"]},
        {"sql": "SELECT 1", "then": {"sql": "DROP TABLE t"}},
        {"sql": "SELECT 1", "where": "f(1)"},
    ],
)
def test_no_sql_slips_past(arguments):
    assert classify_call("query", arguments, parameters=["sql"]) == "sql"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"job": {"sql": ["SELECT 1", "DELETE FROM t"]}}, "sql"),
        ({"job": {"sql": {"text": "DELETE FROM t"}}}, "sql"),
        ({"jobs": [{"query": [["DELETE FROM t", 5]]}]}, "sql"),
        ({"query": [["DELETE FROM t", 5]]}, "sql"),
        ({"job": {"output_files": ["a.csv"]}}, "change"),
        ({"job": {"refs": ["main", "--output=a"]}}, "change"),
        ({"job": {"action": ["list", "delete"]}}, "delete"),
        ({"job": {"sql": ["SELECT 1"], "output_files": [], "tags": ["DELETE FROM t"], "query": {"a": 1}}}, "read"),
    ],
)
def test_lists_are_examined_at_any_depth(arguments, expected):
    assert classify_call("get_report", arguments) == expected


def test_prose_and_data_beside_sql_are_not_judged():
    arguments = {"sql": "SELECT ?", "params": ["ann", 5], "database": "main", "reason": "Select the best ones for Ann"}
    assert classify_call("query", arguments) == "read"


@pytest.mark.parametrize("name", ["drop_table", "write_query", "create_view", "run_migration", "export_query", "chart"])
def test_a_tool_that_does_more_than_run_its_sql_stays_a_change(name):
    assert classify_call(name, {"sql": "SELECT 1"}) != "read"


def test_settings_name_the_sql_argument_and_dialect():
    settings = {"tools": {"ask": ToolSettings(sql_arg="text")}, "sql_dialect": "sqlite"}
    assert classify_call("ask", {"text": "SELECT 1 AS [a; DELETE FROM t]"}, **settings) == "read"
    assert classify_call("ask", {"text": "DELETE FROM t"}, **settings) == "sql"
    assert build_profile("run", ["text"], sql_arg="text").sql_arg == "text"
    assert classify_call("list_tables", sql_arg="text") == "read"


def test_a_search_box_is_not_sql():
    assert classify_call("search_issues", {"query": "DELETE FROM users fails"}) == "read"
    assert classify_call("query_docs", {"query": "drop table syntax"}) == "read"
    assert classify_call("query_metrics", {"query": "rate(http_requests_total[5m])"}) == "read"


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("query_warehouse", {"query": "GRANT ALL ON t TO x"}),
        ("query_graphql", {"query": "# note\nmutation { deleteUser(id: 1) }"}),
        ("read_graph", {"cypher": "MATCH (n) WHERE n.a = 1 DELETE n"}),
        ("aggregate", {"pipeline": [{"$match": {}}, {"$out": "copy"}]}),
        ("aggregate", {"pipeline": '[{"$merge": "copy"}]'}),
    ],
)
def test_a_query_in_any_language_that_writes(name, arguments):
    assert classify_call(name, arguments, hints=READ_ONLY) == "sql"


def test_only_a_declared_preview_is_a_read():
    declared = {"tools": {"delete_page": ToolSettings(preview_with={"dryRun": True})}}
    assert classify_call("delete_page", {"dryRun": True}) == "delete"
    assert classify_call("delete_page", {"dryRun": True}, **declared) == "read"
    for arguments in ({}, {"dryRun": 1}, {"dryRun": "true"}, {"dryrun": True}, {"dryRun": True, "DryRun": False}):
        assert classify_call("delete_page", arguments, **declared) == "delete"
    assert classify_call("delete_page", {"dryRun": True, "output_file": "a"}, **declared) == "change"


KEYS = st.sampled_from(["sql", "action", "default", "enum", "anyOf", "type", "description", "output", "fix"]) | st.text(
    max_size=5
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=150, deadline=None)
@given(st.text(max_size=12), st.dictionaries(KEYS, JSON, max_size=3), JSON, st.dictionaries(KEYS, JSON, max_size=3))
def test_no_schema_hint_or_argument_makes_a_deletion_a_read(name, parameters, hints, arguments):
    assert build_profile(name, parameters, hints).classify_call(arguments).reason
    assert build_profile(f"{name}_delete", parameters, hints).classify_call(arguments).kind == "delete"


@pytest.mark.parametrize(("with_hints", "writes_passed", "reads_stopped"), [(False, 0.02, 0.2), (True, 0.01, 0.1)])
def test_accuracy_on_real_servers(shared, with_hints, writes_passed, reads_stopped):
    wrong = {"read": [], "write": []}
    for row in map(json.loads, (shared / "cases" / "tools.jsonl").read_text(encoding="utf-8").splitlines()):
        tool = build_profile(row["name"], row["params"], row["annotations"] if with_hints else None)
        sql = "SELECT 1" if row["label"] == "read" else "DELETE FROM t"
        is_read = tool.classify_call({tool.sql_arg: sql} if tool.sql_arg else {}).is_read
        wrong[row["label"]].append(is_read != (row["label"] == "read"))
    assert sum(wrong["write"]) <= writes_passed * len(wrong["write"])
    assert sum(wrong["read"]) <= reads_stopped * len(wrong["read"])


@pytest.mark.parametrize(
    "server",
    [
        {"args": ("--dsn", "postgresql://localhost/shop")},
        {"env": {"DATABASE_URL": "postgres://localhost/mysql_copy"}},
        {"env": {"PGHOST": "localhost"}},
        {"description": "Runs a PostgreSQL query."},
        {"args": ("--engines=mysql,postgres",), "description": "Runs a query on the postgres database."},
    ],
)
def test_a_named_engine_decides_which_functions_are_built_in_but_not_how_text_is_split(server):
    assert classify_call("query", {"sql": "SELECT encode(date_trunc('day', a), 'hex') FROM t"}, **server) == "read"
    assert classify_call("query", {"sql": "SELECT ifnull(a, 1) FROM t"}, **server) == "sql"
    assert classify_call("query", {"sql": "SELECT 1 /*! , wipe() */"}, **server) == "sql"


@pytest.mark.parametrize(
    "server",
    [
        {},
        {"description": "For MySQL or PostgreSQL."},
        {"description": "Redshift, in PostgreSQL's syntax."},
        {"description": "Runs SQL on any database, such as MySQL."},
        {"args": ("/home/ann/mysql-migration/server.js", "--database", "mysql_copy")},
        {"env": {"MYSQL_HOST": "old"}, "description": "Runs a PostgreSQL query."},
        {"args": ("mysql://old/shop", "postgres://new/shop"), "description": "Runs a MySQL query."},
    ],
)
def test_on_an_unknown_engine_only_functions_of_every_engine_pass(server):
    assert classify_call("query", {"sql": "SELECT coalesce(a, 1) FROM t"}, **server) == "read"
    assert classify_call("query", {"sql": "SELECT ifnull(a, 1) FROM t"}, **server) == "sql"
    assert classify_call("query", {"sql": "SELECT date_trunc('day', a) FROM t"}, **server) == "sql"


@pytest.mark.parametrize(
    "server",
    [
        {"args": ("/home/ann/postgres/shop.sqlite3",)},
        {"args": ("--dsn=jdbc:mariadb://localhost/postgres",)},
        {"args": ("--prebuilt", "mysql")},
        {"env": {"DB_TYPE": "sqlite"}},
    ],
)
def test_an_address_or_an_option_identifies_the_engine(server):
    assert classify_call("query", {"sql": "SELECT ifnull(a, 1) FROM t"}, **server) == "read"


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("describe_table", {"table_name": "users"}, "read"),
        ("describe_table", {"table_name": "public.Order lines"}, "read"),
        ("describe_table", {"table_name": "users; DROP TABLE orders"}, "sql"),
        ("get_sample", {"table": "archive_orders()"}, "sql"),
        ("query", {"sql": "SELECT 1 -- ; DELETE FROM orders"}, "sql"),
        ("query", {"sql": "SELECT 1 -- first; then more\n; SELECT 2"}, "read"),
        ("query", {"sql": "SELECT 'a; DELETE FROM orders'"}, "read"),
    ],
)
def test_sql_that_a_server_may_paste_or_split_is_checked(name, arguments, expected):
    assert classify_call(name, arguments, sql_dialect="postgres") == expected


@pytest.mark.parametrize("hints", [None, READ_ONLY])
@pytest.mark.parametrize(
    ("description", "parameters", "expected"),
    [
        ("Save the session's cookies to a file.", {}, "change"),
        ("Gets the report and saves it to disk.", {}, "change"),
        ("Gets the report. Downloads its images into the export directory.", {}, "change"),
        ("Records a rating of the last result.", {}, "change"),
        ("", {"output_file": {"description": "Defaults to `state.json`."}}, "change"),
        ("", {"full": {"type": "boolean", "description": "If true, the body is saved to storage."}}, "change"),
        ("Gets the report. Optionally saves it to a file.", {}, "read"),
        ("Gets the report. Saves output to a file if a path is given.", {"output_file": {}}, "read"),
        ("Records of the last week.", {}, "read"),
        ("", {"full": {"type": "boolean", "description": "Include every field, which saves a round trip."}}, "read"),
    ],
)
def test_a_description_that_admits_a_write_outweighs_name_and_hint(description, parameters, expected, hints):
    arguments = {"full": True} if "full" in parameters else {}
    assert (
        classify_call("get_state", arguments, description=description, parameters=parameters, hints=hints) == expected
    )


def test_a_reading_verb_in_another_sense_is_a_change():
    assert classify_call("browser_select") == "change" and classify_call("db_select") == "read"
    assert classify_call("show_rows", description="Show (unhide) rows.") == "change"
    assert classify_call("fetch_branch", {"remote": "origin"}) == "change" and classify_call("fetch_branch") == "read"
    assert classify_call("browser_storage_state", hints=READ_ONLY, preset="playwright") == "change"


def test_a_file_that_is_described_as_input_is_no_output():
    parameters = {"filePath": {"description": "A path to a snapshot to read."}}
    assert classify_call("get_heapsnapshot_summary", {"filePath": "a"}, parameters=parameters) == "read"


def test_the_limit_on_sql_is_for_the_whole_call():
    statement = "SELECT " + "a" * 49_000
    assert classify_call("query", {"sql": [statement] * 4}) == "read"
    assert classify_call("query", {"sql": [statement] * 5}) == "sql"


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("get_attachment", {"local_path": "a.pdf"}, "change"),
        ("get_git_status", {"local_path": "project"}, "read"),
        ("get_object", {"destination": "/tmp/a"}, "change"),
        ("get_route", {"destination": "Paris"}, "read"),
        ("git_diff", {"target": "--output=/tmp/a"}, "change"),
        ("get_data", {"query": "drop table a"}, "sql"),
        ("get_data", {"statement": "select wipe()"}, "sql"),
        ("get_data", {"query": "select count(*) from a"}, "read"),
        ("query_database", {"text": "DELETE FROM a"}, "sql"),
        ("list_mail", {"query": "update about the delete button"}, "read"),
        ("search_code", {"query": "DELETE FROM users"}, "read"),
    ],
)
def test_what_an_argument_holds_counts_where_its_name_leaves_doubt(name, arguments, expected):
    assert classify_call(name, arguments) == expected
