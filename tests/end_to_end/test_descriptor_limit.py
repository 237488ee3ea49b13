"""The macOS default of 256 descriptors does not limit the number of connections."""

import sys

import psutil
import pytest

from tests.support import gateway as gateway_module
from tests.support.gateway import build_server_settings
from tests.support.waiting import wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no RLIMIT_NOFILE")

# Answers each request with its soft limit. A shell starts faster than Python.
SERVER = """while read -r line; do printf '{"jsonrpc":"2.0","id":1,"result":{"limit":%s}}\\n' "$(ulimit -Sn)"; done"""


def test_fifty_connections_work_and_release_their_descriptors(gateway, monkeypatch):
    command = ["sh", "-c", 'ulimit -Sn 256; exec "$@"', "sh", *gateway_module.DOORLATCH]
    monkeypatch.setattr(gateway_module, "DOORLATCH", command)
    gateway.start(build_server_settings("notes", ["sh", "-c", SERVER]))
    bridge = psutil.Process(gateway.get_daemon_status().bridge_pid)
    gateway.connect().request("ping")
    initial_count = bridge.num_fds()

    clients = [gateway.connect() for _ in range(50)]
    assert [client.request("ping")["result"] for client in clients] == [{"limit": 256}] * 50
    assert bridge.num_fds() > 256
    for client in clients[:25]:
        client.process.kill()
    for client in clients:
        client.input.close()
    wait_until(lambda: bridge.num_fds() <= initial_count)
