"""The official filesystem server behind the shim, driven by the SDK's client."""

import json

import anyio
import pytest
from mcp import Client

from tests.support.gateway import build_server_settings, get_node_server_command


@pytest.mark.anyio
async def test_a_read_passes_a_write_waits_and_all_are_recorded(gateway):
    documents = gateway.directory / "Documents"
    documents.mkdir()
    (documents / "Offer.txt").write_text("Price: 100\n")
    gateway.start(build_server_settings("files", [*get_node_server_command("server-filesystem"), str(documents)]))

    async def write(client, name, answer):
        async with anyio.create_task_group() as group:
            group.start_soon(anyio.to_thread.run_sync, gateway.answer_card, answer)
            return await client.call_tool("write_file", {"path": str(documents / name), "content": "Hello"})

    async with Client(gateway.build_sdk_parameters("files")) as client:
        read = await client.call_tool("read_text_file", {"path": str(documents / "Offer.txt")})
        allowed = await write(client, "Allowed.txt", "y")
        denied = await write(client, "Denied.txt", "n Use the other folder")

    assert read.content[0].text == "Price: 100\n"
    assert not allowed.is_error and (documents / "Allowed.txt").read_text() == "Hello"
    assert denied.is_error and "Use the other folder" in denied.content[0].text
    assert denied.structured_content is None and not (documents / "Denied.txt").exists()
    assert "Allowed.txt" in gateway.output
    gateway.read_history()
    calls = [json.loads(line) for line in gateway.run("history", "--json").stdout.splitlines()]
    assert [
        (call["server"], call["tool"], call["outcome"], call["decided_by"]) for call in calls if not call["via"]
    ] == [
        ("files", "read_text_file", "ran", "server policy approve-writes"),
        ("files", "write_file", "ran", "You, in the terminal"),
        ("files", "write_file", "denied", "You, in the terminal"),
    ]
    assert "Price: 100" not in json.dumps(calls)
    assert gateway.run("history", "--verify").returncode == 0
    assert "Denied" in gateway.run("history").stdout
