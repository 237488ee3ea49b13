"""Webhooks, Slack and e-mail, against receivers on loopback."""

import base64
import email
import email.policy
import hashlib
import hmac
import json
import sys
from contextlib import contextmanager

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from doorlatch_consent import api, network
from doorlatch_consent.constants import DAY
from doorlatch_consent.operator_settings import SmtpSettings
from tests.support.consent_site import FixtureSite, SitePage
from tests.support.consent_workspace import ConsentAgent, only_sqlite
from tests.support.tls import create_self_signed_context
from tests.support.web import find_free_port


@pytest.fixture
def hook(agent, site):
    agent.workspace.settings.allow_private = ["127.0.0.1"]
    agent.add_site(site.url)
    site.pages["/hook"] = "Thanks"
    return f"http://127.0.0.1:{site.port}/hook"


def is_signed(request, secret):
    """From the Standard Webhooks specification, without the library that signs."""
    signed = f"{request.headers['webhook-id']}.{request.headers['webhook-timestamp']}.".encode() + request.body
    digest = hmac.digest(base64.b64decode(secret.removeprefix("whsec_")), signed, hashlib.sha256)
    return request.headers["webhook-signature"] == f"v1,{base64.b64encode(digest).decode()}"


def test_a_webhook_is_signed_and_its_secret_returned_once(agent, site, hook):
    secret = agent.write("create_webhook", url=hook, name="Deploys", events=["banner.published"])["secret"]
    agent("push_config", environment="production", note="Only a look")
    agent.scan()
    assert site.get_requests_for("/hook") == []
    agent.publish()
    agent.run_pending_jobs()
    (request,) = site.get_requests_for("/hook")
    assert is_signed(request, secret)
    assert (json.loads(request.body)["type"], json.loads(request.body)["data"]["version"]) == ("banner.published", 1)
    assert agent("list_webhooks")["webhooks"][0]["last_result"] == "delivered"
    assert secret not in repr(
        [agent("list_webhooks"), api.read_audit_log(), agent("delete_webhook", webhook="Deploys")]
    )

    newer = agent.write("update_webhook", webhook="Deploys", rotate_secret=True)["secret"]
    agent.publish(environment="preview")
    agent.run_pending_jobs()
    assert is_signed(site.get_requests_for("/hook")[1], newer) and newer != secret


def test_a_delivery_is_retried_with_one_id_and_then_given_up(agent, site, hook, pass_time):
    agent("create_webhook", url=hook, confirm=True)
    site.pages["/hook"] = SitePage(status=307, headers=[("Location", "/elsewhere")])
    agent.publish()
    assert 0 < agent.run_pending_jobs() <= 5
    assert "status 307" in agent("list_webhooks")["webhooks"][0]["last_result"] and not site.get_requests_for(
        "/elsewhere"
    )
    site.pages["/hook"] = "Thanks"
    for _ in range(2):
        pass_time(DAY)
        agent.run_pending_jobs()
    failed, delivered = site.get_requests_for("/hook")
    assert (failed.headers["webhook-id"], failed.body) == (delivered.headers["webhook-id"], delivered.body)

    site.pages["/hook"] = SitePage(status=500)
    agent.publish(environment="preview")
    for _ in range(11):
        agent.run_pending_jobs()
        pass_time(DAY + 1)
    assert (
        len(site.get_requests_for("/hook")) == 12 and "given up" in agent("list_webhooks")["webhooks"][0]["last_result"]
    )


def test_a_webhook_hears_only_of_its_site_and_only_while_it_is_there(agent, site, hook):
    limited = ConsentAgent(agent.workspace, site=agent.add_site("other.localhost"))
    agent("create_webhook", url=hook, name="Everything", confirm=True)
    limited("create_webhook", url=hook, name="Mine", confirm=True)
    assert [row["site"] for row in limited("list_webhooks")["webhooks"]] == ["other.localhost"]
    assert "No webhook" in limited.expect_refusal("delete_webhook", webhook="Everything")
    agent.publish(site=site.url)
    agent.write("delete_webhook", webhook="Everything")
    agent.run_pending_jobs()
    assert site.get_requests_for("/hook") == []


@only_sqlite
def test_private_addresses_are_refused_unless_listed(agent, site, hook):
    agent("create_webhook", url=hook, confirm=True)
    agent.workspace.settings.allow_private = []
    for host in ("127.0.0.1", "localhost", "[::1]", "2130706433", "[::ffff:127.0.0.1]"):
        assert "allow_private" in agent.expect_refusal("create_webhook", url=f"https://{host}:{site.port}/hook")
    assert "allow_private" in agent.expect_refusal("create_alert_channel", kind="slack", target=hook)
    assert "https://" in agent.expect_refusal("create_webhook", url="http://hooks.example/")
    agent.publish()
    agent.run_pending_jobs()
    assert site.requests == [] and "private network" in agent("list_webhooks")["webhooks"][0]["last_result"]


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's context for `localhost`, with a certificate that is trusted for this test."""
    if sys.platform != "linux":
        pytest.skip("only Linux takes its trusted certificates from the environment")
    certificate = tmp_path / "certificate.pem"
    context = create_self_signed_context(certificate, "localhost")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    network.get_tls_context.cache_clear()
    yield context
    network.get_tls_context.cache_clear()


@only_sqlite
def test_a_pinned_request_still_checks_the_certificates_name(agent, hook, tls):
    with FixtureSite(tls=tls) as secure:
        secure.pages["*"] = "Thanks"
        for host in ("localhost", "other.localhost"):
            agent("create_webhook", url=f"https://{host}:{secure.port}/{host}", confirm=True)
        agent.publish()
        agent.run_pending_jobs()
    assert [request.path for request in secure.requests] == ["/localhost"]
    assert "certificate" in agent("list_webhooks")["webhooks"][1]["last_result"]


@contextmanager
def mail_server(**options):
    class Mailbox(list):
        port = find_free_port()

        async def handle_DATA(self, server, session, envelope):
            self.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default)))
            return "250 OK"

    received = Mailbox()
    server = Controller(
        received, hostname="127.0.0.1", port=received.port, server_hostname="localhost", ready_timeout=30, **options
    )
    server.start()
    try:
        yield received
    finally:
        server.stop()


@pytest.fixture
def mailbox():
    with mail_server() as received:
        yield received


@only_sqlite
@pytest.mark.filterwarnings("ignore:Session.login_data")
def test_mail_with_starttls_and_a_password(agent, hook, tls, monkeypatch):
    def check(server, session, envelope, mechanism, given):
        return AuthResult(success=(given.login, given.password) == (b"consent", b"open sesame"))

    monkeypatch.setenv("DOORLATCH_CONSENT_SMTP_PASSWORD", "open sesame")
    with mail_server(tls_context=tls, require_starttls=True, auth_required=True, authenticator=check) as received:
        agent.workspace.settings.smtp = SmtpSettings(
            "localhost", "alerts@shop.example", received.port, username="consent"
        )
        agent("create_alert_channel", kind="email", target="owner@shop.example", confirm=True)
        agent.scan()
    assert "failed" in received[0][1]["Subject"]


@only_sqlite
def test_mail_over_tls(agent, hook, tls):
    with mail_server(ssl_context=tls) as received:
        agent.workspace.settings.smtp = SmtpSettings("localhost", "alerts@shop.example", received.port, "tls")
        agent("create_alert_channel", kind="email", target="owner@shop.example", confirm=True)
        agent.scan()
    assert "failed" in received[0][1]["Subject"]


def test_an_alert_reaches_email_slack_and_a_webhook(agent, site, hook, mailbox):
    assert "No mail server" in agent.expect_refusal("create_alert_channel", kind="email", target="owner@shop.example")
    agent.workspace.settings.smtp = SmtpSettings("127.0.0.1", "alerts@shop.example", mailbox.port, "none")
    assert "not an e-mail" in agent.expect_refusal(
        "create_alert_channel", kind="email", target="a@b.example\nBcc: c@d.example"
    )
    slack = hook.replace("/hook", "/services/SLACK-PASSWORD")
    site.pages |= {"/services/SLACK-PASSWORD": "ok", "/": SitePage(headers=[("Set-Cookie", "<!channel>=1")])}
    agent.write("create_alert_channel", kind="email", target="owner@shop.example")
    agent.write("create_alert_channel", kind="slack", target=slack, name="Team")
    secret = agent.write("create_alert_channel", kind="webhook", target=hook, alerts=["new_issue"])["secret"]
    agent.scan()

    ((recipients, mail),) = mailbox
    assert recipients == ["owner@shop.example"] and "New consent issues" in mail["Subject"]
    assert "cookie <!channel>" in mail.get_content()
    assert "cookie &lt;!channel&gt;" in json.loads(site.get_requests_for("/services/SLACK-PASSWORD")[0].body)["text"]
    assert is_signed(site.get_requests_for("/hook")[0], secret)
    assert "SLACK-PASSWORD" not in repr([agent("list_alert_channels"), api.read_audit_log()])

    agent.write("update_alert_channel", channel="Team", enabled=False)
    agent.write("delete_alert_channel", channel="owner@shop.example")
    sent = len(site.get_requests_for("/services/SLACK-PASSWORD"))
    site.pages["/"] = SitePage(status=500)
    agent.scan()
    assert (
        len(mailbox),
        len(site.get_requests_for("/services/SLACK-PASSWORD")),
        len(site.get_requests_for("/hook")),
    ) == (1, sent, 1)


@only_sqlite
def test_mail_is_not_sent_in_the_clear_by_default(agent, site, hook, mailbox):
    agent.workspace.settings.smtp = SmtpSettings("127.0.0.1", "alerts@shop.example", mailbox.port)
    agent("create_alert_channel", kind="email", target="owner@shop.example", confirm=True)
    agent.scan()
    assert mailbox == [] and "STARTTLS" in agent("list_alert_channels")["channels"][0]["last_result"]
