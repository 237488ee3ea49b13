import pytest

from tests.support.gateway import Gateway, is_error
from tests.support.selection import fail_unexpected_skip, uses_integration_name


def create_gateway(directory):
    return Gateway(directory)


SAMPLE_FUNCTIONS = [(lambda: create_gateway("."), True), (lambda: is_error({}), False)]


@pytest.mark.parametrize(("function", "expected"), SAMPLE_FUNCTIONS)
def test_a_process_is_detected_through_helpers_and_classes(function, expected):
    assert uses_integration_name(function) == expected


@pytest.mark.parametrize(
    ("no_skips", "reason", "expected"),
    [
        (True, "PostgreSQL is not installed", "failed"),
        (True, "it needs Windows, or Wine", "skipped"),
        (True, "the optional data directory beside the checkout is absent", "skipped"),
        (False, "PostgreSQL is not installed", "skipped"),
    ],
)
def test_no_skips_fails_a_test_that_lacks_a_tool(pytestconfig, monkeypatch, no_skips, reason, expected):
    report = pytest.TestReport("test", ("test.py", 1, "test"), {}, "skipped", ("test.py", 1, reason), "setup")
    with monkeypatch.context() as patch:
        patch.setattr(pytestconfig.option, "no_skips", no_skips)
        assert fail_unexpected_skip(report, pytestconfig).outcome == expected
