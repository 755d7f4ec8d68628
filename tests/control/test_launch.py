import pytest

from mcptop.config.model import ConfigError
from mcptop.control import messages
from mcptop.control.client import RefusedError
from mcptop.control.launch import embedded
from tests.support.fixtures import server_entry
from tests.support.supervised import ready, survivors
from tests.support.waiting import until


async def test_an_embedded_supervisor_stays_for_its_app_and_goes_with_it(sandbox):
    sandbox.write_config([server_entry("s")])
    async with embedded(sandbox.socket, None) as started:
        assert started
        ready(sandbox, "s")
        with pytest.raises(RefusedError, match="still in use"):
            sandbox.ask(messages.Shutdown(if_unused=True))
    assert sandbox.descendants() == []


async def test_one_that_gives_up_before_a_slow_app_arrives_is_started_again(sandbox):
    gone = []

    def dawdle():
        if not gone:
            gone.append(until(sandbox.supervisor_pid))
            sandbox.ask(messages.Shutdown(if_unused=True))
            until(lambda: not survivors(gone))

    async with embedded(sandbox.socket, None, dawdle):
        assert sandbox.supervisor_pid() not in (None, *gone)


async def test_a_supervisor_with_another_config_is_named_and_left_running(sandbox):
    supervisor = sandbox.serve()
    with pytest.raises(ConfigError, match=f"{sandbox.config}, not /other.toml"):
        async with embedded(sandbox.socket, "/other.toml"):
            pass
    assert sandbox.supervisor_pid() == supervisor.pid
