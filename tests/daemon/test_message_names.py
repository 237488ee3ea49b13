"""During an upgrade, a new command sends its request to the running daemon of an earlier release."""

import json

import pytest

from doorlatch_bridge.ipc.rpc import RpcEndpoint
from doorlatch_daemon.messages.setup import ProtectApps, UndoSetup


@pytest.mark.parametrize(("message", "released_name"), [(ProtectApps([]), "Protect"), (UndoSetup(False), "PutBack")])
def test_a_request_has_its_released_name(message, released_name):
    lines, received = [], []
    endpoint = RpcEndpoint(lines.append, {type(message): received.append})
    endpoint.send_notification(message)
    assert json.loads(lines[0])[1] == released_name
    endpoint.receive(lines[0])
    assert received == [message]
