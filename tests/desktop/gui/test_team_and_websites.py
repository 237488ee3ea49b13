"""The forms for teams and for the two built-in servers."""

from doorlatch_consent import api
from doorlatch_consent.jobs import queue
from doorlatch_core.policy import managed_file
from tests.desktop.gui.driver import wait_until
from tests.support.apps import find_home_files_containing, read_server_entries, write_app_config
from tests.support.fake_slack import APP_TOKEN, BOT_TOKEN, DANA, slack  # noqa: F401
from tests.support.gateway import is_error


def test_slack_and_a_copy_of_the_history(keyring, slack, start, gateway):  # noqa: F811
    app = start(slack.build_slack_settings() + gateway.build_scripted_settings())
    app.click("Accept these settings", app.wait_for_card("stored tokens"))
    app.open_page("team")
    app.click("Change…", description="Slack")
    app.type_text("Bot User OAuth Token", APP_TOKEN)
    app.click("Save")
    app.wait_for_text("starts with xoxb-")
    app.type_text("Bot User OAuth Token", BOT_TOKEN)
    app.type_text("App-Level Token", APP_TOKEN)
    app.type_text("Who may answer", f"{DANA}; U0OTHER0003,")
    app.submit_dialog("Save")
    app.wait_for_text("Connected")
    assert app.settings.slack.approvers == (DANA, "U0OTHER0003") and find_home_files_containing(BOT_TOKEN) == []
    app.click("Turn off")
    app.wait_for_text("Let colleagues answer")

    app.click("Set up…", description="Copies")
    app.type_text("A file", str(copy := gateway.directory / "copy.jsonl"))
    app.submit_dialog("Save")
    gateway.connect().initialize().call("get_echo")
    wait_until(lambda: copy.exists() and "get_echo" in copy.read_text())


def test_managed_rules_are_shown_as_the_organisations(start, gateway, monkeypatch):
    (file := gateway.directory / "managed.toml").write_text('organisation = "Acme"\ntools."delete_*" = "block"\n')
    monkeypatch.setattr(managed_file, "MANAGED_FILE", file)
    monkeypatch.setattr(managed_file, "find_user_writable_path", lambda path: None)
    app = start(gateway.build_scripted_settings())
    app.open_page("team")
    app.wait_for_text("Set by Acme")
    app.frontend.window.open_page("server", "notes")
    app.wait_for_text("Set by your organisation: delete_note: Switched off")
    controls = {item.accessibleName(): item for item in app.page.findChildren(type(app.find_control("Its usual rule")))}
    assert not controls["The rule for Delete note"].isEnabled() and controls["The rule for Write note"].isEnabled()


def test_the_cookie_audit_form(start):
    write_app_config("Cursor", {})
    app = start("")
    app.open_page("websites")
    app.click("Set up…", description="Cookie audit")
    app.type_text("Sites that may be audited", "localhost:3000/login")
    app.click("Save")
    app.wait_for_text("Entry 1 of the list of sites is not a site's address")
    app.type_text("Sites that may be audited", "http://localhost:3000\r\n\r\n shop.localhost ")
    app.type_text("Sign-in cookies", "session, id")
    app.submit_dialog("Save")
    app.click("Change…", description="Cookie audit")
    app.type_text("Longest life", "7")
    app.submit_dialog("Save")
    wait_until(lambda: app.settings.servers["cookies"].options["policy"].get("maxLifetimeDays") == 7)
    options = app.settings.servers["cookies"].options
    assert options["allowedOrigins"] == ["http://localhost:3000", "https://shop.localhost"]
    assert options["policy"]["authCookies"] == ["session", "id"] and "cookies" in read_server_entries("Cursor")


def test_the_consent_workspace_from_set_up_to_a_revoked_token(keyring, start, gateway):
    app = start("")
    app.open_page("websites")
    app.click("Set up…", description="Consent workspace")
    app.submit_dialog("Set it up")
    client = gateway.connect("consent").initialize()
    call = client.begin_call("create_site", {"domain": "shop.localhost", "confirm": True})
    wait_until(lambda: app.popup.prompt and app.popup.prompt.card.preview.state == "ready")
    app.click("Allow once", app.popup)
    assert not is_error(app.run_in_thread(client.wait_for_response, call))
    app.click("Refresh")
    app.wait_for_text("Not scanned yet")
    app.wait_for_text("via MCP · Doorlatch")

    app.click("Revoke…", description="Doorlatch")
    app.submit_dialog("Revoke it")
    assert is_error(client.call("list_sites"))
    app.click("Create a token…")
    app.type_text("Name", "Reader")
    app.submit_dialog("Create it")
    app.wait_for_text("cannot be shown again")
    assert [(token.name, bool(token.revoked_at)) for token in api.list_tokens()] == [
        ("Doorlatch", True),
        ("Reader", False),
    ]


def test_the_daemon_runs_due_consent_jobs(start):
    def waiting():
        with workspace.begin_read() as session:
            return [job.attempts for job in queue.list_pending_jobs(session, "domain_check", "gone")]

    with api.open_workspace() as workspace:
        with workspace.begin_write() as session:
            queue.add_job(session, "domain_check", "gone")
        app = start("")
        assert waiting() == [0]
        app.run_on_daemon(lambda daemon: daemon.consent_scheduler.poll_task.schedule_within(0))
        wait_until(lambda: waiting() != [0])
