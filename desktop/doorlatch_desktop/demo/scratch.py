"""A temporary home directory that isolates the demo from the user's settings, apps and keyring."""

import os
import site
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from doorlatch_core.base.directories import HOME_VARIABLE
from doorlatch_core.secrets.keys import DISABLED_BACKENDS

CONFIG_DIRECTORY_VARIABLES = ("XDG_CONFIG_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME")


@contextmanager
def use_scratch_home() -> Iterator[Path]:
    with TemporaryDirectory(prefix="doorlatch-demo-", ignore_cleanup_errors=True) as directory:
        home = Path(directory).resolve()
        # These default to paths under the real home directory, and are still needed.
        os.environ.setdefault("XAUTHORITY", os.path.expanduser("~/.Xauthority"))
        os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
        for name in CONFIG_DIRECTORY_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(dict.fromkeys(("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"), str(home)))
        os.environ.update({HOME_VARIABLE: str(home / "doorlatch"), "PYTHON_KEYRING_BACKEND": DISABLED_BACKENDS[0]})
        yield home
