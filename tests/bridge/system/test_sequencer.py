import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doorlatch_bridge.system.sequencer import FifoSequencer

STEPS = st.integers(0, 6)


async def yield_to_loop(steps):
    for _ in range(steps):
        await asyncio.sleep(0)


@given(st.lists(st.tuples(STEPS, STEPS, st.sampled_from(["passes", "fails", "is cancelled"])), max_size=12))
def test_uncancelled_callers_return_in_fifo_order(visitors):
    line, passed = FifoSequencer(), []

    async def visit(number, needs, fate):
        async def lookup():
            if fate == "is cancelled":
                asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
            await yield_to_loop(needs)
            if fate == "fails":
                raise OSError
            return number

        await line.run_in_order(lookup)
        if fate == "passes":
            passed.append(number)

    async def play():
        tasks = []
        for number, (comes_after, needs, fate) in enumerate(visitors):
            await yield_to_loop(comes_after)
            tasks.append(asyncio.create_task(visit(number, needs, fate)))
        await asyncio.gather(*tasks, return_exceptions=True)

    asyncio.run(play())
    assert passed == [number for number, visitor in enumerate(visitors) if visitor[2] == "passes"]
    assert not line


@pytest.mark.anyio
async def test_the_lookup_is_repeated_after_a_wait():
    line, versions = FifoSequencer(), iter(("old", "new"))

    async def lookup():
        return next(versions)

    assert await asyncio.gather(line.run_in_order(lambda: yield_to_loop(3)), line.run_in_order(lookup)) == [None, "new"]
