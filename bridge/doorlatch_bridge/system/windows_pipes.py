"""Named pipes that only this user can open. Standard library only."""

import sys

assert sys.platform == "win32"

import _winapi
import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import wintypes

ERROR_PIPE_BUSY = 231
PIPE_REJECT_REMOTE_CLIENTS = 0x8
IDENTIFY_ONLY = 0x0011_0000  # SECURITY_SQOS_PRESENT | SECURITY_IDENTIFICATION: the server may not act as us
CURRENT_PROCESS = wintypes.HANDLE(-1)
TOKEN_DUPLICATE, TOKEN_QUERY, TOKEN_USER = 0x2, 0x8, 1
SE_KERNEL_OBJECT, OWNER_SECURITY_INFORMATION = 6, 1
BUFFER_BYTES = 1 << 16

_security = ctypes.WinDLL("advapi32", use_last_error=True)
_kernel = ctypes.WinDLL("kernel32", use_last_error=True)


class _SecurityAttributes(ctypes.Structure):
    _fields_ = (("length", wintypes.DWORD), ("descriptor", wintypes.LPVOID), ("inherit", wintypes.BOOL))


def create_pipe(pipe_name: str, is_first: bool) -> int:
    """One instance for one client. The first fails if anybody already holds the name."""
    user, descriptor = _get_current_user_sid(), wintypes.LPVOID()
    rules = f"O:{user}D:P(A;;GA;;;{user})"
    require_success(
        _security.ConvertStringSecurityDescriptorToSecurityDescriptorW(rules, 1, ctypes.byref(descriptor), None)
    )
    attributes = _SecurityAttributes(ctypes.sizeof(_SecurityAttributes), descriptor, False)
    access = _winapi.PIPE_ACCESS_DUPLEX | _winapi.FILE_FLAG_OVERLAPPED
    try:
        return _winapi.CreateNamedPipe(
            pipe_name,
            access | (_winapi.FILE_FLAG_FIRST_PIPE_INSTANCE if is_first else 0),
            PIPE_REJECT_REMOTE_CLIENTS,
            _winapi.PIPE_UNLIMITED_INSTANCES,
            BUFFER_BYTES,
            BUFFER_BYTES,
            0,
            ctypes.addressof(attributes),
        )
    finally:
        _kernel.LocalFree(descriptor)


class PipeClient:
    """Like a socket. Overlapped, since a plain handle deadlocks when one thread reads while another writes."""

    def __init__(self, pipe_name: str) -> None:
        access, flags = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE, _winapi.FILE_FLAG_OVERLAPPED | IDENTIFY_ONLY
        while True:
            try:
                self._handle = _winapi.CreateFile(pipe_name, access, 0, 0, _winapi.OPEN_EXISTING, flags, 0)
                break
            except OSError as error:
                if error.winerror != ERROR_PIPE_BUSY:
                    raise
                _winapi.WaitNamedPipe(pipe_name, 5000)
        # Pipe names are shared by all users, so another one could have taken ours.
        if _get_owner_sid(self._handle) != _get_current_user_sid():
            self.close()
            raise PermissionError(f"{pipe_name} belongs to another user")

    def sendall(self, data: bytes) -> None:
        _winapi.WriteFile(self._handle, data, overlapped=True)[0].GetOverlappedResult(True)

    def recv(self, size: int) -> bytes:
        try:
            operation, _ = _winapi.ReadFile(self._handle, size, overlapped=True)
            operation.GetOverlappedResult(True)
        except BrokenPipeError:
            return b""
        return operation.getbuffer() or b""

    def close(self) -> None:
        _winapi.CloseHandle(self._handle)


@contextmanager
def open_process_token() -> Iterator[wintypes.HANDLE]:
    token = wintypes.HANDLE()
    require_success(_security.OpenProcessToken(CURRENT_PROCESS, TOKEN_QUERY | TOKEN_DUPLICATE, ctypes.byref(token)))
    try:
        yield token
    finally:
        _kernel.CloseHandle(token)


def _get_current_user_sid() -> str:
    size = wintypes.DWORD()
    user = (wintypes.LPVOID * 32)()  # TOKEN_USER begins with a pointer to the SID, which follows it
    with open_process_token() as token:
        require_success(_security.GetTokenInformation(token, TOKEN_USER, user, ctypes.sizeof(user), ctypes.byref(size)))
    return _format_sid(wintypes.LPVOID(user[0]))


def _get_owner_sid(handle: int) -> str:
    owner, descriptor = wintypes.LPVOID(), wintypes.LPVOID()
    query = (wintypes.HANDLE(handle), SE_KERNEL_OBJECT, OWNER_SECURITY_INFORMATION)
    if code := _security.GetSecurityInfo(*query, ctypes.byref(owner), None, None, None, ctypes.byref(descriptor)):
        raise ctypes.WinError(code)
    try:
        return _format_sid(owner)
    finally:
        _kernel.LocalFree(descriptor)


def _format_sid(sid: wintypes.LPVOID) -> str:
    text = wintypes.LPWSTR()
    require_success(_security.ConvertSidToStringSidW(sid, ctypes.byref(text)))
    try:
        return text.value or ""
    finally:
        _kernel.LocalFree(text)


def require_success(succeeded: int) -> None:
    if not succeeded:
        raise ctypes.WinError(ctypes.get_last_error())
