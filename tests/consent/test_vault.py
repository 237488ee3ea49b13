"""Secrets are in the database only under a key that is not."""

import subprocess
import sys

import pytest

from doorlatch_consent import api
from doorlatch_consent.store import vault
from doorlatch_consent.store.key_storage import get_key_path
from tests.support.consent_workspace import DOORLATCH, dump_tables, only_sqlite

only_postgres = pytest.mark.parametrize("database", ["postgresql"], indirect=True)


@pytest.fixture
def receiver(agent, site):
    agent.workspace.settings.allow_private = ["127.0.0.1"]
    agent.add_site(site.url)
    site.pages["*"] = "Thanks"
    return f"http://127.0.0.1:{site.port}"


def run_consent_command(*arguments, input=""):
    return subprocess.run([*DOORLATCH, "consent", *arguments], input=input, capture_output=True, text=True, timeout=90)


def test_no_table_and_no_answer_holds_a_secret(agent, site, receiver):
    paths = ["/in?key=PASSWORD", "/catch/1/PASSWORD0123456789"]
    answers = [agent.write("create_webhook", url=receiver + path, name=str(len(path))) for path in paths]
    signing_secrets = [answer.pop("secret") for answer in answers]
    answers += [
        agent.write("create_alert_channel", kind="slack", target=f"{receiver}/PASSWORD", name="Team"),
        agent.write("update_alert_channel", channel="Team", target=f"{receiver}/PASSWORD-2"),
        agent("list_webhooks"),
        agent("delete_alert_channel", channel="Team"),
    ]
    agent.publish()
    agent.run_pending_jobs()
    assert sorted(request.path for request in site.requests) == sorted(paths)
    everything = repr([answers, dump_tables(agent.workspace)])
    assert not [secret for secret in ("PASSWORD", *signing_secrets) if secret in everything]


@only_sqlite
def test_a_desktop_makes_its_key_and_can_recover_from_losing_it(agent, site, receiver):
    agent.write("create_webhook", url=f"{receiver}/hook", name="Deploys")
    assert sys.platform == "win32" or get_key_path().stat().st_mode & 0o077 == 0
    get_key_path().unlink()
    agent.publish()
    agent.run_pending_jobs()
    assert site.requests == [] and "Restore the keyring" in agent("list_webhooks")["webhooks"][0]["last_result"]
    refusal = agent.expect_refusal("create_webhook", url=f"{receiver}/other")
    assert "Restore the keyring" in refusal and "erase" not in refusal

    assert api.erase_secrets(via="a test") == ["Deploys"]
    assert "Give it again" in agent.expect_refusal("update_webhook", webhook="Deploys", enabled=True)
    assert agent.write("update_webhook", webhook="Deploys", url=f"{receiver}/hook", enabled=True)["secret"]
    agent.publish(environment="preview")
    agent.run_pending_jobs()
    assert site.get_requests_for("/hook")


@only_postgres
def test_instances_must_share_one_key(agent, receiver, monkeypatch):
    monkeypatch.delenv(vault.KEY_VARIABLE)
    assert vault.KEY_VARIABLE in agent.expect_refusal("create_webhook", url=receiver)
    monkeypatch.setenv(vault.KEY_VARIABLE, "a" * 31)
    assert "under 32 characters" in agent.expect_refusal("create_webhook", url=receiver)
    monkeypatch.setenv(vault.KEY_VARIABLE, "a" * 32)
    agent.write("create_webhook", url=receiver)
    assert not get_key_path().exists()

    monkeypatch.setenv(vault.KEY_VARIABLE, "b" * 32)
    second = run_consent_command("serve", "--port", "0")
    assert second.returncode == 2 and "need the key that they were stored with" in second.stderr


@only_sqlite
def test_a_password_can_be_stored_instead_of_its_variable(workspace, monkeypatch):
    variable = "DOORLATCH_CONSENT_SMTP_PASSWORD"
    (workspace.directory / "settings.toml").write_text('smtp = { host = "localhost", sender = "a@shop.example" }')
    assert variable in run_consent_command("secret", "set", "SMTP_PASSWORD", input="open sesame").stderr
    assert run_consent_command("secret", "set", variable, input="open sesame\r\n").returncode == 0
    assert "sesame" not in repr(dump_tables(workspace))
    with workspace.begin_read() as session:
        assert vault.get_password(session, variable) == "open sesame"
        monkeypatch.setenv(variable, "newer")
        assert vault.get_password(session, variable) == "newer"
