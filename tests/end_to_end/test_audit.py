"""Exports of the history from a real daemon. The collector here decodes with OpenTelemetry's own protobuf classes."""

import asyncio
import gzip
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse

from doorlatch_core.history.exporters.otlp import OMITTED_ARGUMENTS, REQUEST_TIMEOUT_SECONDS, OtlpExporter
from doorlatch_core.history.exporters.records import NO_CALL, ExportError, build_note_record
from doorlatch_core.settings.edit import set_value
from doorlatch_daemon.services.audit_export import exporter
from tests.support.gateway import get_result_text, is_error
from tests.support.threaded_daemon import run_threaded_daemon
from tests.support.tls import create_self_signed_context, run_tls_proxy
from tests.support.waiting import wait_until


def read_attributes(part):
    return {
        attribute.key: getattr(attribute.value, attribute.value.WhichOneof("value")) for attribute in part.attributes
    }


class CollectorHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        collector = self.server
        body = gzip.decompress(self.rfile.read(int(self.headers["Content-Length"])))
        collector.requests.append((self.path, dict(self.headers)))
        collector.is_answering.wait()
        status, headers, reply = collector.refusal(body) or collector.reply
        if status == 200 and "Content-Type" not in headers:
            (sent,) = ExportLogsServiceRequest.FromString(body).resource_logs
            collector.resource = read_attributes(sent.resource)
            collector.records += [
                read_attributes(record) | {"log": record} for record in sent.scope_logs[0].log_records
            ]
        self.send_response(status)
        for name, value in ({"Content-Type": "application/x-protobuf"} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


@pytest.fixture
def collector():
    with ThreadingHTTPServer(("127.0.0.1", 0), CollectorHandler) as server:
        server.requests, server.records, server.reply = [], [], (200, {}, b"")
        server.refusal = lambda body: None
        server.is_answering = threading.Event()
        server.is_answering.set()
        server.address = f"http://127.0.0.1:{server.server_port}"
        server.ran = lambda: [record for record in server.records if record.get("doorlatch.outcome") == "ran"]
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.is_answering.set()
        server.shutdown()


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(exporter, "RETRY_DELAYS_SECONDS", (0.02,))
    monkeypatch.setattr(exporter, "BATCH_DELAY_SECONDS", 0.02)
    monkeypatch.setattr(exporter, "MAX_RETRY_SECONDS", 0.05)


def read_exported_calls(file, outcome="ran"):
    lines = file.read_text().split("\n")[:-1] if file.is_file() else []
    return [record for record in map(json.loads, lines) if record.get("outcome") == outcome]


def test_retries_come_at_least_every_15_seconds():
    assert max(*exporter.RETRY_DELAYS_SECONDS, exporter.MAX_RETRY_SECONDS, REQUEST_TIMEOUT_SECONDS) < 15


def test_both_copies_are_masked_and_lose_nothing_to_an_outage_a_rotation_or_a_kill(gateway, collector):
    file = gateway.directory / "logs" / "audit.jsonl"
    settings = (
        f'[audit]\nfile = "logs/audit.jsonl"\notlp_endpoint = "{collector.address}/"\n'
        + gateway.build_scripted_settings()
    )
    client = gateway.start(settings).connect().initialize()
    client.call("get_echo", {"text": "first \ud83d", "password": "hunter2-hunter2"})
    assert "own files" in get_result_text(client.call("get_echo", {"path": str(file)}))
    wait_until(lambda: read_exported_calls(file) and read_exported_calls(file, "blocked") and collector.ran())
    (line,), (sent,), stored = read_exported_calls(file), collector.ran(), gateway.read_history()[0]
    for key in ("id", "app", "server", "tool", "outcome", "decided_by", "duration_ms"):
        assert line[key] == sent[f"doorlatch.{key}"] == getattr(stored, key)
    assert line["arguments"] == json.loads(sent["doorlatch.arguments"]) == stored.arguments
    assert "hunter2" not in file.read_text() + str(collector.records) and sent["log.record.uid"] == line["record"]
    assert abs(sent["log"].time_unix_nano / 1e9 - stored.time) < 60 and "get_echo" in sent["log"].body.string_value
    assert collector.resource["service.name"] == "doorlatch" and collector.resource["host.name"] == line["computer"]
    assert {(path, headers["Content-Type"]) for path, headers in collector.requests} == {
        ("/v1/logs", "application/x-protobuf")
    }

    collector.reply, asked = (503, {}, b""), len(collector.requests)
    collector.is_answering.clear()
    file.rename(file.with_suffix(".1"))
    client.call("get_echo", {"text": "second"})
    wait_until(lambda: len(collector.requests) > asked)
    assert not is_error(client.call("get_echo", {"text": "third"}))  # while the collector hangs
    gateway.read_history()
    client.close()
    gateway.daemon_process.kill()
    gateway.daemon_process.wait()
    gateway.daemon_process.stdin.close()
    collector.is_answering.set()
    gateway.start(settings)
    collector.reply = (200, {}, b"")
    wait_until(
        lambda: len({record["doorlatch.id"] for record in collector.ran()}) == 3 and len(read_exported_calls(file)) == 2
    )
    assert [record["arguments"]["text"] for record in read_exported_calls(file)] == ["second", "third"]


def test_a_fresh_start_during_retention_loses_nothing_of_the_new_history(gateway):
    async def both(daemon):
        await daemon.history.sign_checkpoint()
        await asyncio.gather(daemon.history.remove_older_than(0), daemon.history.rotate_history())

    def call(times):
        client = gateway.connect().initialize()
        for _ in range(times):
            client.call("get_echo")
        gateway.read_history()

    gateway.write_default_settings(gateway.build_scripted_settings())
    with run_threaded_daemon() as desktop:
        call(20)
        desktop.run_on_daemon(both)
        wait_until(desktop.daemon.bridge.ready.is_set)
        call(3)
        desktop.run_on_daemon(lambda daemon: daemon.history.sign_checkpoint())
        desktop.run_on_daemon(lambda daemon: daemon.history.remove_older_than(365))
        assert (
            len(gateway.read_history()) == 3 and desktop.run_on_daemon(lambda daemon: daemon.history.verify()) is None
        )


def test_retention_and_a_fresh_start_keep_what_is_not_yet_copied(gateway, collector, quick):
    file = gateway.directory / "audit.jsonl"
    file.mkdir()
    collector.reply = (503, {"Retry-After": "3600"}, b"")
    gateway.write_default_settings(
        f"[audit]\nfile = '{file}'\notlp_endpoint = '{collector.address}'\n{gateway.build_scripted_settings()}"
    )
    with run_threaded_daemon() as desktop:

        def prune():
            desktop.run_on_daemon(lambda daemon: daemon.history.sign_checkpoint())
            desktop.run_on_daemon(lambda daemon: daemon.history.remove_older_than(0))
            return len(gateway.read_history())

        client = gateway.connect().initialize()
        for text in "ab":
            client.call("get_echo", {"text": text})
        gateway.read_history()
        assert prune() == 2
        wait_until(lambda: len(desktop.get_view().health_issues) == 2)
        assert [
            "ordinary file" in export.error_message or "503" in export.error_message
            for export in desktop.get_team_view().exports
        ] == [1, 1]
        desktop.run_on_daemon(lambda daemon: daemon.history.rotate_history())
        wait_until(desktop.daemon.bridge.ready.is_set)
        gateway.connect().initialize().call("get_echo", {"text": "c"})
        gateway.read_history()
        file.rmdir()
        wait_until(lambda: len(read_exported_calls(file)) == 3)
        assert prune() == 1
        collector.reply = (200, {}, b"")
        wait_until(lambda: len(collector.ran()) == 3 and not desktop.get_view().health_issues)
        wait_until(lambda: prune() == 0)
        assert desktop.run_on_daemon(lambda daemon: daemon.history.verify()) is None
        desktop.run_on_daemon(lambda daemon: daemon.history.record_note("The last word."))
    assert [record["arguments"]["text"] for record in read_exported_calls(file)] == list("abc")
    assert collector.records[-1]["doorlatch.note"] == "The last word." and "The last word." in file.read_text()


def test_a_token_a_sign_in_page_a_size_limit_and_dropped_records(keyring, gateway, collector, quick):
    headers = 'otlp_headers = { Authorization = "Bearer ${secret:logs}" }'
    gateway.write_default_settings(
        f"[audit]\notlp_endpoint = '{collector.address}/v1/logs'\n{headers}\n{gateway.build_scripted_settings()}"
    )
    collector.reply = (200, {"Content-Type": "text/html"}, b"<p>Sign in to the hotel's network")
    with run_threaded_daemon() as desktop:
        desktop.run_on_daemon(lambda daemon: daemon.keys.set_secret("logs", "collector-token"))
        client = gateway.connect().initialize()
        client.call("get_echo", {"text": "collector-token"})
        client.call("get_echo", {"texts": ["x" * 1000] * 10})
        wait_until(lambda: "not accepted" in " ".join(desktop.get_view().health_issues))
        assert not collector.requests
        desktop.answer_prompt(True, "question")
        wait_until(lambda: "not a collector" in " ".join(desktop.get_view().health_issues))
        collector.reply, collector.refusal = (200, {}, b""), lambda body: len(body) > 3000 and (413, {}, b"")
        wait_until(lambda: len(collector.ran()) == 2 and not desktop.get_view().health_issues)
        assert collector.ran()[1]["doorlatch.arguments"] == OMITTED_ARGUMENTS
        assert "collector-token" not in str(collector.records)
        assert {(path, sent["Authorization"]) for path, sent in collector.requests} == {
            ("/v1/logs", "Bearer collector-token")
        }
        dropped = ExportLogsServiceResponse(partial_success={"rejected_log_records": 1})
        collector.reply = (200, {}, dropped.SerializeToString())
        desktop.run_on_daemon(lambda daemon: daemon.history.record_note("Something."))
        wait_until(lambda: "dropped 1 " in " ".join(desktop.notices))

        settings_path = gateway.default_settings_path
        desktop.run_on_daemon(
            lambda daemon: daemon.settings.replace(
                set_value(daemon.settings.text, ("audit",), {"file": str(settings_path)})
            )
        )
        wait_until(lambda: "own files" in " ".join(desktop.get_view().health_issues))
        assert settings_path.read_bytes().decode() == desktop.daemon.settings.text


@pytest.mark.anyio
async def test_refused_arguments_hold_up_nothing_and_a_refused_batch_repeats_nothing(collector):
    call = NO_CALL | {"event": "call", "time": 1.0, "record": "b", "arguments": {"text": "too long"}}
    records = [
        build_note_record("a", 1.0, ""),
        call,
        build_note_record("c", 1.0, "too old"),
        build_note_record("d", 1.0, "last"),
    ]
    collector.refusal = lambda body: (b"too long" in body or b"too old" in body) and (400, {}, b"")
    sender = OtlpExporter()
    for _ in range(2):
        with pytest.raises(ExportError, match="error 400"):
            await sender.send(collector.address, {"content-type": "text/plain"}, records)
    collector.refusal = lambda body: None
    await sender.send(collector.address, {}, records)
    await sender.close()
    assert [record["log.record.uid"] for record in collector.records] == list("abcd")
    assert collector.records[1]["doorlatch.arguments"] == OMITTED_ARGUMENTS
    assert {headers["Content-Type"] for _, headers in collector.requests} == {"application/x-protobuf"}


@pytest.mark.skipif(sys.platform != "linux", reason="only the real user's store could vouch for the certificate")
def test_a_token_goes_only_over_tls_and_through_the_systems_proxy(gateway, collector, quick, monkeypatch):
    certificate = gateway.directory / "certificate.pem"
    with run_tls_proxy(
        create_self_signed_context(certificate, "logs.test"), {"logs.test:443": collector.server_port}
    ) as proxy:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        for name, value in (("http_proxy", proxy.url), ("https_proxy", proxy.url), ("no_proxy", "")):
            monkeypatch.setenv(name, value)
        gateway.write_default_settings('[audit]\notlp_endpoint = "http://logs.test"\notlp_headers.api-key = "abc123"')
        with run_threaded_daemon() as desktop:
            desktop.run_on_daemon(lambda daemon: daemon.history.record_note("Something."))
            wait_until(lambda: "unencrypted" in " ".join(desktop.get_view().health_issues))
            assert proxy.asked == []
            path = ("audit", "otlp_endpoint")
            desktop.run_on_daemon(
                lambda daemon: daemon.settings.replace(set_value(daemon.settings.text, path, "https://logs.test"))
            )
            wait_until(lambda: "Something." in [record.get("doorlatch.note") for record in collector.records])
            assert collector.requests[0][1]["api-key"] == "abc123" and not desktop.get_view().health_issues
