"""The app offers `sleep` and `stateless` with the memory that each frees, and asks first."""

from tests.support.supervised import generations, wrapped
from tests.ui.viewer import LARGE, viewing


async def test_z_lists_what_it_will_end_and_ends_nothing_else(sandbox):
    sandbox.serve()
    wrapped(sandbox, name="notes").open().text("leak", megabytes=50)
    async with viewing(sandbox) as viewer:
        await viewer.sees("sleep frees ")
        await viewer.press("z")
        await viewer.sees("Put 1 instance to sleep?", "notes #1", "frees up to ")
        wrapped(sandbox, name="later").open()
        assert generations(sandbox, "notes", "ready")
        await viewer.press("y")
        await viewer.sees("put 1 instance to sleep")
    assert [each.cause for each in generations(sandbox, "notes")] == ["slept"]
    assert generations(sandbox, "later", "ready")


async def test_a_server_that_is_marked_stateless_sleeps_and_tells_nobody(sandbox):
    sandbox.write_config(defaults={"unused_timeout": "1s"})
    sandbox.serve()
    client = wrapped(sandbox, name="notes").open()
    pid = client.whoami()["pid"]
    async with viewing(sandbox, LARGE) as viewer:
        await viewer.sees("stateless frees ")
        await viewer.press("L")
        await viewer.sees("keeps nothing between calls", " up to ")
        await viewer.press("y")
        await viewer.sees("1 asleep")
    assert client.whoami()["pid"] != pid
