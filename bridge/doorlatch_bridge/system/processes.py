"""Start a program so that it and all its descendants can be terminated together."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from doorlatch_core.base.errors import DoorlatchError
from doorlatch_core.base.i18n import _


def build_batch_command_line(shell: str, argv: Sequence[str]) -> str:
    """A command line on which a .cmd file, such as npx.cmd, gets its arguments unchanged.

    cmd.exe parses the line itself. Inside quotes only " and % are special, and %cd:~,% expands to nothing,
    which breaks up any %NAME%.
    """
    if any("\n" in argument or "\r" in argument for argument in argv):
        raise DoorlatchError(
            _("Windows cannot pass a line break to this server. Remove it from the server's arguments.")
        )
    return f'"{shell}" /e:ON /v:OFF /d /s /c "{" ".join(map(_quote_batch_argument, argv))}"'


def _quote_batch_argument(argument: str) -> str:
    segments = (segment + "\\" * (len(segment) - len(segment.rstrip("\\"))) for segment in argument.split('"'))
    return '"' + '""'.join(segments).replace("%", "%%cd:~,%") + '"'


if sys.platform == "win32":
    import ctypes
    import os
    from asyncio.windows_utils import Popen
    from typing import Any

    import win32job  # type: ignore[import-untyped]

    CREATE_SUSPENDED = 0x4

    class ProcessTree:
        """A job object, which Windows empties by itself if Doorlatch dies."""

        def __init__(self, argv: Sequence[str], env: Mapping[str, str], cwd: str) -> None:
            self._job = win32job.CreateJobObject(None, "")
            limits = win32job.QueryInformationJobObject(self._job, win32job.JobObjectExtendedLimitInformation)
            limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
            win32job.SetInformationJobObject(self._job, win32job.JobObjectExtendedLimitInformation, limits)
            shell = os.path.join(os.environ["SYSTEMROOT"], "System32", "cmd.exe")
            command = build_batch_command_line(shell, argv) if argv[0].lower().endswith((".cmd", ".bat")) else argv
            pipe, flags = subprocess.PIPE, subprocess.CREATE_NO_WINDOW | CREATE_SUSPENDED
            self.process: Any = Popen(command, pipe, pipe, pipe, env=env, cwd=cwd, creationflags=flags)
            handle = int(self.process._handle)  # type: ignore[attr-defined]
            # It starts suspended so that no child of its own can be born outside the job.
            try:
                win32job.AssignProcessToJobObject(self._job, handle)
            except win32job.error as error:  # not an OSError, and the process would stay suspended for ever
                self.process.kill()
                raise ctypes.WinError(error.winerror) from error
            ctypes.windll.ntdll.NtResumeProcess(ctypes.c_void_p(handle))

        def terminate(self, force: bool) -> None:
            with suppress(win32job.error):
                win32job.TerminateJobObject(self._job, 1)

    def kill_orphaned_tree(pid: int) -> None:
        """Nothing to do: a job ends with the process that owned it."""

else:
    import os
    import resource
    import signal
    from collections.abc import Callable
    from functools import partial

    MAX_SOFT_LIMIT = 1 << 16
    MACOS_OPEN_MAX = 10_240  # macOS may reject a higher soft limit, even though its hard limit is unlimited
    _restore_descriptor_limit: Callable[[], None] | None = None

    def raise_descriptor_limit() -> None:
        """Raise this process's soft RLIMIT_NOFILE. A `ProcessTree` still starts with the original limit."""
        global _restore_descriptor_limit
        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        for limit in (MAX_SOFT_LIMIT, MACOS_OPEN_MAX):
            new_limit = limit if hard_limit == resource.RLIM_INFINITY else min(limit, hard_limit)
            if soft_limit == resource.RLIM_INFINITY or soft_limit >= new_limit:
                return
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (new_limit, hard_limit))
                # It runs between fork and exec, where one C call is safe: it takes no lock that a thread could hold.
                _restore_descriptor_limit = partial(
                    resource.setrlimit, resource.RLIMIT_NOFILE, (soft_limit, hard_limit)
                )
                return

    class ProcessTree:
        """A process group."""

        def __init__(self, argv: Sequence[str], env: Mapping[str, str], cwd: str) -> None:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(
                argv,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                bufsize=0,
                env=env,
                cwd=cwd,
                start_new_session=True,
                preexec_fn=_restore_descriptor_limit,
            )

        def terminate(self, force: bool) -> None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL if force else signal.SIGTERM)

    def kill_orphaned_tree(pid: int) -> None:
        """End the tree of a server whose bridge has died."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
