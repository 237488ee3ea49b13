"""A Gateway in a temporary home directory, for benchmarks."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from tests.support.gateway import Gateway


@contextmanager
def open_scratch_gateway():
    with tempfile.TemporaryDirectory() as directory:
        home_variables = {
            "HOME": directory,
            "USERPROFILE": directory,
            "DOORLATCH_HOME": str(Path(directory, "doorlatch")),
        }
        inherited_variables = {
            name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "DBUS_"))
        }
        with mock.patch.dict(os.environ, inherited_variables | home_variables, clear=True):
            gateway = Gateway(Path(directory))
            try:
                yield gateway
            finally:
                gateway.close()
