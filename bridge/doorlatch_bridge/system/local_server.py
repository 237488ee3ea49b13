"""Listen on a Unix socket or a named pipe that only this user can open. The daemon's lock must be held."""

import asyncio
import os
import sys
from collections.abc import Callable

from doorlatch_bridge.system.addresses import get_socket_path
from doorlatch_bridge.system.tasks import create_background_task
from doorlatch_core.base.i18n import _

# A client begins with a space, which on POSIX may carry descriptors. The factory gets those.
ProtocolFactory = Callable[[list[int]], asyncio.Protocol]

if sys.platform == "win32":
    from asyncio.windows_utils import PipeHandle
    from typing import Any

    from doorlatch_bridge.system.retry import retry_until_success
    from doorlatch_bridge.system.windows_pipes import create_pipe

    def listen(name: str, factory: ProtocolFactory) -> asyncio.Task[None]:
        """Accept clients until the returned task is cancelled."""
        socket_path = get_socket_path(name)
        return create_background_task(
            _accept(socket_path, PipeHandle(create_pipe(socket_path, is_first=True)), factory)
        )

    async def _accept(socket_path: str, pipe: PipeHandle, factory: ProtocolFactory) -> None:
        # asyncio's public start_serving_pipe gives its pipes default security, so its parts are used directly.
        loop: Any = asyncio.get_running_loop()

        async def create_next_pipe() -> PipeHandle:
            return PipeHandle(create_pipe(socket_path, is_first=False))

        try:
            while True:
                try:
                    await loop._proactor.accept_pipe(pipe)
                    loop._make_duplex_pipe_transport(pipe, factory([]))
                except OSError:  # the client left at once
                    loop.call_soon(pipe.close)
                pipe = await retry_until_success(create_next_pipe, _("AI apps cannot connect."))
        finally:
            pipe.close()

else:
    import socket
    from contextlib import suppress
    from pathlib import Path

    from doorlatch_bridge.system.addresses import require_owned_directory
    from doorlatch_bridge.system.retry import FailureTracker
    from doorlatch_core.base.files import make_private_directory

    MAX_DESCRIPTORS = 3

    def listen(name: str, factory: ProtocolFactory) -> asyncio.Task[None]:
        """Accept clients until the returned task is cancelled."""
        socket_path = Path(get_socket_path(name))
        require_owned_directory(str(make_private_directory(socket_path.parent)))
        socket_path.parent.chmod(0o700)
        socket_path.unlink(missing_ok=True)
        server = socket.socket(socket.AF_UNIX)
        server.bind(str(socket_path))
        socket_path.chmod(0o600)
        server.listen(256)
        server.setblocking(False)
        return create_background_task(_accept(server, factory))

    async def _accept(server: socket.socket, factory: ProtocolFactory) -> None:
        failures = FailureTracker(_("AI apps cannot connect."), max_delay_seconds=0.1)
        with server:
            while True:
                try:
                    client, _address = await asyncio.get_running_loop().sock_accept(server)
                except OSError as error:  # such as EMFILE
                    await asyncio.sleep(failures.record_failure(error))
                else:
                    failures.record_success()
                    create_background_task(_receive_descriptors(client, factory))

    async def _receive_descriptors(client: socket.socket, factory: ProtocolFactory) -> None:
        loop = asyncio.get_running_loop()
        readable = asyncio.Event()
        loop.add_reader(client.fileno(), readable.set)
        await readable.wait()
        loop.remove_reader(client.fileno())
        with suppress(OSError):
            first_byte, descriptors, flags, _address = socket.recv_fds(client, 1, MAX_DESCRIPTORS)
            if flags & socket.MSG_CTRUNC:  # at the descriptor limit, only some were received; the shim reconnects
                for descriptor in descriptors:
                    os.close(descriptor)
                await asyncio.sleep(0.1)
            elif first_byte:
                for descriptor in descriptors:
                    os.set_inheritable(descriptor, False)
                await loop.connect_accepted_socket(lambda: factory(descriptors), client)
                return
        client.close()
