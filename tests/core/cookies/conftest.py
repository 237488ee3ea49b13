import pytest

from tests.core.cookies.fixtures import run_site


@pytest.fixture
def site():
    with run_site() as site:
        yield site
