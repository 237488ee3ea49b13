import pytest

from tests.support.playbook import Playbook


@pytest.fixture
def playbook():
    """A connection to the server `notes`, under the default policy: reads pass and changes need approval."""
    with Playbook() as playbook:
        yield playbook
