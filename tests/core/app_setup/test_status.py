from doorlatch_core.app_setup import formatting
from doorlatch_core.app_setup.status import get_app_statuses, record_connection, take_unreported_servers
from tests.support.apps import FILESYSTEM_ENTRY, GITHUB_ENTRY, SetupHarness, read_server_entries, write_app_config


def test_an_app_is_protected_only_once_its_shim_has_connected():
    computer = SetupHarness()
    for app in ("Cursor", "Zed"):
        write_app_config(app, {"files": FILESYSTEM_ENTRY})
    write_app_config("Cline", {})
    assert computer.get_app_states() == {"Cursor": "unprotected", "Zed": "unprotected", "Cline": "no servers"}
    computer.protect()
    assert record_connection("Cursor", "files")
    assert computer.get_app_states() == {"Cursor": "protected", "Zed": "waiting", "Cline": "no servers"}

    write_app_config("Cursor", {**read_server_entries("Cursor"), "github": GITHUB_ENTRY})
    assert computer.get_app_states()["Cursor"] == "partly protected"
    computer.protect()
    assert not record_connection("Cursor", "files")  # the app is still running with what it read before
    assert computer.get_app_states()["Cursor"] == "waiting"


def test_an_entry_whose_server_is_gone_is_broken():
    computer = SetupHarness()
    write_app_config("Cursor", {"files": FILESYSTEM_ENTRY})
    computer.protect()
    assert [server.state for server in get_app_statuses([])[0].servers] == ["broken"]


def test_extensions_and_connectors_are_named_as_out_of_reach():
    (write_app_config("Claude Desktop", {}).parent / "Claude Extensions" / "notes").mkdir(parents=True)
    extensions, connectors = get_app_statuses([])[0].coverage_notes
    assert extensions.endswith("not protected: notes.")
    assert "account" in connectors


def test_each_new_or_reverted_server_is_reported_once():
    computer = SetupHarness()
    write_app_config("Cursor", {"files": FILESYSTEM_ENTRY})
    assert take_unreported_servers() == []
    computer.protect()
    assert take_unreported_servers() == []
    protected = read_server_entries("Cursor")

    write_app_config("Cursor", {**protected, "github": GITHUB_ENTRY})
    assert (
        formatting.format_unprotected_servers(take_unreported_servers())
        == "Cursor has a new server, github, which is not protected."
    )
    for half_saved in ("", '{"mcpSer'):
        write_app_config("Cursor", half_saved)
        assert take_unreported_servers() == []
    write_app_config("Cursor", {"files": FILESYSTEM_ENTRY, "github": GITHUB_ENTRY})
    assert "files in Cursor is no longer protected" in formatting.format_unprotected_servers(take_unreported_servers())
    assert take_unreported_servers() == []

    computer.protect()
    computer.undo()
    assert take_unreported_servers() == []
