import pytest

from tests.support.waiting import wait_until, wait_until_async


def get_timeout_lines(condition, **options):
    with pytest.raises(AssertionError) as raised:
        wait_until(condition, 0, **options)
    return str(raised.value).splitlines()


def test_the_first_true_result_is_returned():
    results, pauses = iter([None, [], "ready", "later"]), []
    assert wait_until(lambda: next(results), sleep=pauses.append) == "ready"
    assert len(pauses) == 2


def test_a_timeout_reports_the_last_result_and_the_description():
    lines = get_timeout_lines(dict, describe=lambda: "context")
    assert lines == ["Timed out after 0 s: dict", "  last result = {}", "context"]


def test_a_timeout_reports_the_operands_of_a_lambda():
    rows = [{"outcome": "ran"}]
    conditions = [lambda: len(rows) == 2, lambda key="outcome": rows and [row[key] for row in rows] == ["denied"]]
    assert get_timeout_lines(conditions[0])[1:] == ["  last result = False", "  len(rows) = 1"]
    assert "  [row[key] for row in rows] = ['ran']" in get_timeout_lines(conditions[1])


@pytest.mark.anyio
async def test_an_awaitable_result_is_awaited():
    results = iter([0, 7, 0])

    async def get_next():
        return next(results)

    assert await wait_until_async(get_next) == 7
    with pytest.raises(AssertionError, match="last result = 0"):
        await wait_until_async(lambda: get_next(), 0)
