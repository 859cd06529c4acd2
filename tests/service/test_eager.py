import asyncio

import pytest

from latentd_service.transports.eager import start_now


def follow(act):
    """What a coroutine that waits twice sees, when `act` is done to its task and its first future."""
    seen = []

    async def waiting(future):
        try:
            seen.append("started")
            seen.append(await future)
            await asyncio.sleep(0.001)
            seen.append("ended")
        except BaseException as error:
            seen.append(type(error))

    async def main():
        future = asyncio.get_running_loop().create_future()
        task = start_now(waiting(future))
        assert seen == ["started"]
        await act(task, future)
        await asyncio.wait([task])
        assert future.done()

    asyncio.run(main())
    return seen[1:]


def test_a_coroutine_that_never_waits_needs_no_task():
    seen = []

    async def quick():
        seen.append("ran")

    assert start_now(quick()) is None and seen == ["ran"]


@pytest.mark.parametrize("has_stepped", [False, True])
@pytest.mark.parametrize(
    ("action", "wanted"),
    [
        (lambda task, future: future.set_result(7), [7, "ended"]),
        (lambda task, future: future.set_exception(KeyError()), [KeyError]),
        (lambda task, future: task.cancel(), [asyncio.CancelledError]),
    ],
)
def test_it_ends_as_it_would_in_an_ordinary_task(action, wanted, has_stepped):
    async def act(task, future):
        if has_stepped:
            await asyncio.sleep(0)
        action(task, future)

    assert follow(act) == wanted
