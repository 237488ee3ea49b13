"""The POSIX shim transport: pass the app's pipes to the bridge, and fail pending requests if the bridge dies."""

import sys

assert sys.platform != "win32"

import _socket
import os
import select
import stat

from doorlatch_bridge.protocol.request_ids import encode_id, extract_edges, identify_frame
from doorlatch_bridge.shim.request_table import TABLE_BYTES, SharedRequestTable
from doorlatch_bridge.shim.session import STDIN, STDOUT, ShimSession, fail_requests, write_to_app
from doorlatch_bridge.system.addresses import Connection


def can_pass_descriptors() -> bool:
    """Whether stdin and stdout are two distinct pipes or sockets, which the bridge's event loop can watch."""
    stream_stats = (os.fstat(STDIN), os.fstat(STDOUT))
    return all(
        stat.S_ISFIFO(stream_stat.st_mode) or stat.S_ISSOCK(stream_stat.st_mode) for stream_stat in stream_stats
    ) and not os.path.samestat(*stream_stats)


class FdPassingTransport:
    """Passes stdin, stdout and a `SharedRequestTable` to the bridge, so that the shim copies no frames."""

    def __init__(self, session: ShimSession) -> None:
        self._session = session

    def serve(self, connection: Connection) -> None:
        memory_descriptor = _create_shared_memory()
        descriptors = b"".join(
            descriptor.to_bytes(4, sys.byteorder) for descriptor in (STDIN, STDOUT, memory_descriptor)
        )
        try:
            connection.sendmsg([b" "], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
            connection.sendall(self._session.build_hello())
        except OSError:
            pass  # the bridge has died; the read below then returns nothing
        next(self._session.read_frames(connection), None)
        os.set_blocking(STDIN, True)
        os.set_blocking(STDOUT, True)
        if self._session.exit_code is None:
            _fail_open_requests(SharedRequestTable(memory_descriptor))
        os.close(memory_descriptor)

    def wait_for_input(self, timeout: float | None) -> bool:
        poll = select.poll()
        poll.register(STDIN, select.POLLIN)
        events = poll.poll(timeout and timeout * 1000)
        if events and _is_at_eof():
            self._session.exit_code = 0
        return bool(events)


def _is_at_eof() -> bool:
    import fcntl
    import termios

    return not any(fcntl.ioctl(STDIN, termios.FIONREAD, bytes(4)))


def _create_shared_memory() -> int:
    if hasattr(os, "memfd_create"):
        descriptor: int = os.memfd_create("doorlatch-ledger")
    else:  # macOS, and Pythons built for an old C library, such as conda's
        # This is what multiprocessing.shared_memory calls, which would take longer to load than the whole shim.
        import _posixshmem  # type: ignore[import-not-found]

        name = f"/doorlatch-{os.urandom(8).hex()}"
        descriptor = _posixshmem.shm_open(name, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
        _posixshmem.shm_unlink(name)
    os.ftruncate(descriptor, TABLE_BYTES)
    return descriptor


def _fail_open_requests(request_table: SharedRequestTable) -> None:
    if request_table.is_writing():
        write_to_app(b"\n")  # terminates the partly written frame
    failed_ids = set(request_table.list_pending_ids())
    fail_requests(failed_ids)
    unread = request_table.read_unconsumed_input()
    request_table.close()
    # A frame that the bridge partly read is read to its end and failed too, never reassembled.
    while unread:
        *frames, unfinished = unread.split(b"\n")
        encoded_ids = (
            encode_id(request_id)
            for request_id, is_request in map(identify_frame, frames)
            if is_request and request_id is not None
        )
        fail_requests(request_id for request_id in encoded_ids if request_id not in failed_ids)
        next_chunk = os.read(STDIN, 1 << 18) if unfinished else b""
        unread = extract_edges(unfinished) + next_chunk if next_chunk else b""
