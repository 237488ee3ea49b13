"""Memory that the shim shares with the bridge, so that it can fail the pending requests if the bridge dies.

The bridge reads the app's pipe directly into `input_buffer`, so no byte is ever held only by the bridge. The layout
must not change, because the shim may be of an older release.
"""

import mmap
import sys

from doorlatch_bridge.protocol.request_ids import EDGE_BYTES, MAX_OPEN_REQUESTS

SLOT_BYTES = 256
INPUT_BUFFER_BYTES = 1 << 18
# Each field is NUL-terminated, because JSON contains no NUL byte.
_WRITING_FLAG_OFFSET = 0
_PARTIAL_FRAME_OFFSET = 1
_INPUT_OFFSET = _PARTIAL_FRAME_OFFSET + 2 * EDGE_BYTES + 2
_SLOTS_OFFSET = _INPUT_OFFSET + INPUT_BUFFER_BYTES + 1
TABLE_BYTES = _SLOTS_OFFSET + MAX_OPEN_REQUESTS * SLOT_BYTES


class SharedRequestTable:
    """The pending request ids and unprocessed input of one connection, in shared memory."""

    def __init__(self, descriptor: int) -> None:
        if sys.platform == "win32":
            self._memory = mmap.mmap(descriptor, TABLE_BYTES)
        else:  # by default mmap keeps a duplicate of `descriptor`
            self._memory = mmap.mmap(descriptor, TABLE_BYTES, trackfd=False)
        self.input_buffer = memoryview(self._memory)[_INPUT_OFFSET : _INPUT_OFFSET + INPUT_BUFFER_BYTES]
        self._free_slots: list[int] = []
        self._next_slot = _SLOTS_OFFSET

    def add_request(self, encoded_id: bytes) -> int:
        if self._free_slots:
            slot = self._free_slots.pop()
        else:
            slot = self._next_slot
            self._next_slot += SLOT_BYTES
        self._memory[slot : slot + len(encoded_id) + 1] = encoded_id + b"\0"
        return slot

    def remove_request(self, slot: int) -> None:
        self._memory[slot] = 0
        self._free_slots.append(slot)

    def set_writing(self, is_writing: bool) -> None:
        self._memory[_WRITING_FLAG_OFFSET] = is_writing

    def read_input(self, byte_count: int) -> bytes:
        return self._memory[_INPUT_OFFSET : _INPUT_OFFSET + byte_count]

    def mark_consumed(self, byte_count: int, unfinished_frame: bytes) -> None:
        if unfinished_frame or self._memory[_PARTIAL_FRAME_OFFSET]:
            self._memory[_PARTIAL_FRAME_OFFSET : _PARTIAL_FRAME_OFFSET + len(unfinished_frame) + 1] = (
                unfinished_frame + b"\0"
            )
        self._memory[_INPUT_OFFSET : _INPUT_OFFSET + byte_count] = b"\0" * byte_count

    def is_writing(self) -> bool:
        return bool(self._memory[_WRITING_FLAG_OFFSET])

    def read_unconsumed_input(self) -> bytes:
        return self._read_string(_PARTIAL_FRAME_OFFSET) + self._read_string(_INPUT_OFFSET)

    def list_pending_ids(self) -> list[bytes]:
        return [self._read_string(slot) for slot in range(_SLOTS_OFFSET, TABLE_BYTES, SLOT_BYTES) if self._memory[slot]]

    def close(self) -> None:
        self.input_buffer.release()
        self._memory.close()

    def _read_string(self, offset: int) -> bytes:
        return self._memory[offset : self._memory.find(b"\0", offset)]
