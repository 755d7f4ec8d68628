"""The supervisor's loop is quicker to its readers, and otherwise behaves as asyncio's own."""

import asyncio
import os
import threading

import pytest

from mcptop.gateway import loop as prompt
from mcptop.gateway.loop import run_promptly
from mcptop.gateway.polling import EagerPoller
from mcptop.gateway.streams import Reader
from tests.support.waiting import until_async

PATIENCE = 30


@pytest.fixture(autouse=True, params=["this system's", "any selector"])
def polling(request, monkeypatch):
    if request.param == "any selector":
        monkeypatch.setattr(prompt, "HAS_EPOLL", False)


def test_a_reader_waits_for_queued_callbacks_and_its_error_is_only_reported():
    seen = []

    def on_data(data):
        seen.append(data)
        if data == b"bad":
            raise KeyError

    async def main():
        loop, (reading, writing) = asyncio.get_running_loop(), os.pipe()
        loop.set_exception_handler(lambda _, context: seen.append(type(context["exception"])))
        reader = Reader(reading, on_data, lambda: seen.append("EOF"))
        os.write(writing, b"first")
        loop.call_soon(seen.append, "queued")
        await until_async(lambda: len(seen) == 2)
        os.write(writing, b"bad")
        await until_async(lambda: len(seen) == 4)
        os.close(writing)
        await until_async(lambda: not reader.is_open)
        assert reading not in Reader.by_fd

    run_promptly(main())
    assert seen == ["queued", b"first", b"bad", KeyError, "EOF"]


@pytest.mark.parametrize(
    "schedule",
    [
        lambda loop, done: done.set_result(None),
        lambda loop, done: loop.call_soon(done.set_result, None),
        lambda loop, done: loop.call_later(0.001, done.set_result, None),
        lambda loop, done: loop.call_soon_threadsafe(done.set_result, None),
    ],
    ids=["a future", "soon", "later", "as from a thread"],
)
def test_what_a_reader_schedules_runs_with_no_further_wake_up(schedule):
    async def main():
        loop, (reading, writing) = asyncio.get_running_loop(), os.pipe()
        done = loop.create_future()
        reader = Reader(reading, lambda _: schedule(loop, done), lambda: None)
        os.write(writing, b"x")
        patience = loop.call_later(PATIENCE, lambda: None)
        await done
        reader.close()
        os.close(writing)
        return loop.time() < patience.when()

    assert run_promptly(main())


def test_a_reader_that_is_always_ready_starves_no_timer_and_no_thread():
    async def main():
        loop, (reading, writing) = asyncio.get_running_loop(), os.pipe()
        gives_up = loop.time() + PATIENCE
        reader = Reader(
            reading, lambda data: loop.time() > gives_up or os.write(writing, data), lambda: None
        )
        os.write(writing, b"x")
        await asyncio.sleep(0.01)
        done = loop.create_future()
        thread = threading.Timer(0.01, loop.call_soon_threadsafe, (done.set_result, None))
        thread.start()
        await done
        thread.join()
        reader.close()
        os.close(writing)
        return loop.time() < gives_up

    assert run_promptly(main())


@pytest.mark.parametrize("is_call", [True, False])
def test_only_a_call_can_make_the_loop_poll(monkeypatch, is_call):
    awaited, wait_after = [], EagerPoller.wait_after
    monkeypatch.setattr(
        EagerPoller, "wait_after", lambda *given: awaited.append(given[1]) or wait_after(*given)
    )

    async def main():
        done, (reading, writing) = asyncio.Event(), os.pipe()
        Reader(reading, lambda _: os.close(writing) or is_call, done.set)
        os.write(writing, b"x")
        await done.wait()
        return reading

    reading = run_promptly(main())
    assert awaited == ([reading] if is_call else [])
