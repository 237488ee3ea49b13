"""Previews as the user sees them in the terminal, from the real filesystem server and a real PostgreSQL."""

import sys

import pytest

from tests.support.gateway import (  # noqa: F401
    ROOT,
    build_server_settings,
    gateway,
    get_node_server_command,
    get_result_text,
    is_error,
)
from tests.support.postgres import postgres  # noqa: F401

# ruff: noqa: F811
OFFER = "Dear Anna,\nSalary: 50,000\nStart: May\nPlace: Bonn\nYours, Ben\n"
REVISED = "Dear Anna,\nSalary: 55,000\nStart: June\nPlace: Köln\nYours, Ben\n"


@pytest.fixture
def offer(tmp_path):
    path = tmp_path / "Documents" / "Offer.txt"
    path.parent.mkdir()
    path.write_text(OFFER, encoding="utf-8")
    return path


def start_files(gateway, offer, rules=""):
    gateway.start(
        build_server_settings("files", [*get_node_server_command("server-filesystem"), str(offer.parent)], rules)
    )
    return gateway.connect("files").initialize()


def test_a_write_shows_before_and_after_and_asks_again_if_the_file_changes(gateway, offer):
    client = start_files(gateway, offer)
    call = client.begin_call("write_file", {"path": str(offer), "content": REVISED})
    gateway.wait_for_card()
    preview = gateway.expect_output("+ Salary: 55,000")
    assert "Claude wants to replace 3 lines in Offer.txt, in Documents." in preview.replace('"', "")
    assert "- Salary: 50,000" in preview

    offer.write_text(OFFER + "P.S. Added meanwhile\n", encoding="utf-8")
    gateway.submit_choice("y")
    assert "- P.S. Added meanwhile" in gateway.wait_for_card()
    assert "Added meanwhile" in offer.read_text(encoding="utf-8")

    gateway.submit_choice("y")
    response = client.wait_for_response(call)
    assert not is_error(response)
    assert offer.read_text(encoding="utf-8") == REVISED
    assert "50,000" not in repr([response, client.server_messages])
    assert {"write_file", "read_text_file"} <= {entry.tool for entry in gateway.read_history()}


def test_a_blocked_tool_is_not_used_for_a_preview(gateway, offer):
    client = start_files(gateway, offer, 'tools.read_text_file = "block"\ntools.read_file = "hidden"')
    call = client.begin_call("write_file", {"path": str(offer), "content": REVISED})
    gateway.wait_for_card()
    gateway.submit_choice("n")
    assert is_error(client.wait_for_response(call))
    assert "50,000" not in gateway.output
    assert [entry.tool for entry in gateway.read_history()] == ["write_file"]
    assert offer.read_text(encoding="utf-8") == OFFER


def test_a_delete_shows_its_rows(gateway, postgres):
    url = postgres.create_database()
    with postgres.connect(url.rpartition("/")[2]) as database:
        database.run("CREATE TABLE orders AS SELECT n AS id, 'Item ' || n AS item FROM generate_series(1, 2000) n")
        server = [sys.executable, str(ROOT / "tests/core/previews/postgres_server.py"), url]
        client = gateway.start(build_server_settings("shop", server)).connect("shop").initialize(name="cursor-vscode")

        call = client.begin_call("query", {"sql": "DELETE FROM orders WHERE id <= 1204"})
        assert "Cursor wants to delete 1,204 rows from" in gateway.expect_output("Item 3")
        gateway.submit_choice("y")
        assert get_result_text(client.wait_for_response(call)) == "[]"

        call = client.begin_call("query", {"sql": "UPDATE orders SET item = '' WHERE id > 0"})
        assert "change 796 rows in" in gateway.expect_output("! This affects every row in orders.")
        gateway.submit_choice("n")
        assert is_error(client.wait_for_response(call))
        assert database.run("SELECT count(*) FROM orders WHERE item <> ''") == [[796]]
