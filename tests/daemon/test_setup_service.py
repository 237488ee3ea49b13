"""The set-up service as the window uses it."""

import pytest

from doorlatch_core.app_setup.importers.snippet import parse_snippet
from doorlatch_core.base.errors import DoorlatchError
from doorlatch_daemon.bootstrap import open_daemon
from doorlatch_daemon.messages import DaemonRole
from tests.support.apps import (
    FILESYSTEM_ENTRY,
    TOKEN,
    find_home_files_containing,
    read_server_entries,
    write_app_config,
)

pytestmark = pytest.mark.anyio
SNIPPET = '{"github": {"command": "npx", "env": {"GITHUB_TOKEN": "<YOUR_TOKEN>"}}}'


async def add_pasted_server(daemon):
    [server] = parse_snippet(SNIPPET, daemon.settings.current, daemon.keys.vault)
    tokens = dict.fromkeys(server.required_tokens, TOKEN)
    return await daemon.app_setup.add_server(server.name, server.settings, tokens, ["Cursor"], "You")


async def test_a_pasted_server_is_added_to_an_app_and_removed_again(keyring):
    path = write_app_config("Cursor", {"files": FILESYSTEM_ENTRY})
    original = path.read_bytes()
    async with open_daemon(DaemonRole.ONE_SHOT) as daemon:
        setup, changes = daemon.app_setup, []
        setup.statuses_changed.connect(lambda: changes.append(True))
        await setup.apply_plan(await setup.build_plan(), "You")
        assert (await add_pasted_server(daemon)).changed == {"Cursor": ["github"]}
        assert list(daemon.keys.vault.values.values()) == [TOKEN]
        assert find_home_files_containing(TOKEN) == []
        assert [server.state for server in (await setup.get_statuses())[0].servers] == ["waiting", "waiting"]

        await setup.remove_server("files", "You")
        assert list(read_server_entries("Cursor")) == list(daemon.settings.current.servers) == ["github"]
        await setup.undo("You")
        assert path.read_bytes() == original
        assert len(changes) == 4


async def test_with_no_keyring_a_pasted_token_is_refused_and_nothing_is_added():
    write_app_config("Cursor", {})
    async with open_daemon(DaemonRole.ONE_SHOT) as daemon:
        with pytest.raises(DoorlatchError, match="no keyring"):
            await add_pasted_server(daemon)
        assert (daemon.settings.current.servers, read_server_entries("Cursor"), find_home_files_containing(TOKEN)) == (
            {},
            {},
            [],
        )
