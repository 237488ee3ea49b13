import threading

import pytest

from doorlatch_core.base.threads import submit_to_daemon_thread


def test_the_operation_runs_on_a_daemon_thread():
    assert submit_to_daemon_thread(lambda: threading.current_thread().daemon).result(10) is True


def test_an_exception_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        submit_to_daemon_thread(lambda: 1 / 0).result(10)
