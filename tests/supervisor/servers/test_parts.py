"""An instance and a server, each built in this process with no supervisor around it."""

import asyncio
import gc
import sys
import weakref
from types import SimpleNamespace

import pytest

from mcptop.catalog.store import CatalogStore
from mcptop.config.model import ServerSpec
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.session.client_state import ClientState
from mcptop.lifecycle.definition import Definition
from mcptop.lifecycle.effects import Obstacle
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.states import Cause
from mcptop.supervisor.clock import Clock
from mcptop.supervisor.generations.children import Children
from mcptop.supervisor.generations.keepers import Keepers
from mcptop.supervisor.servers.clients.kept_start import PrivateClient
from mcptop.supervisor.servers.context import Services
from mcptop.supervisor.servers.driver import Driver
from mcptop.supervisor.servers.instance import Instance
from mcptop.supervisor.servers.launchers import Configured, Inheritance
from mcptop.supervisor.servers.server import Server
from mcptop.supervisor.servers.slots import StartSlots
from mcptop.supervisor.state.journal import Journal
from mcptop.supervisor.state.store import Store
from mcptop.supervisor.tasks import Tasks

ONE_ANSWER = """import json, signal, sys
signal.alarm(60)
for line in sys.stdin:
    if (request := json.loads(line))["params"]["name"] == "die":
        sys.exit("no more")
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": {}}), flush=True)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a test's coroutine with real services, and fails it on any isolated error."""
    monkeypatch.setenv("MCPTOP_HOME", str(tmp_path))

    async def main(test):
        errors, clock, tasks, store = [], Clock(), Tasks(), Store(str(tmp_path))
        asyncio.get_running_loop().set_exception_handler(lambda _, error: errors.append(error))
        journal, catalog = Journal(store), CatalogStore(str(tmp_path))
        keepers = Keepers(clock, Children(), store, tasks, journal)
        async with asyncio.timeout(50):
            await test(Services(clock, store, journal, keepers, StartSlots(4), catalog, tasks))
        await tasks.end_all()
        store.close()
        assert not errors

    return lambda test: asyncio.run(main(test))


def spec(*args):
    definition = Definition(sys.executable, ("-c", ONE_ANSWER, *args))
    return ServerSpec(name="s", definition=definition, policy=Policy(), origin="config.toml:1")


def private_instance(driver):
    """Returns a new instance, and the queue of what its client is sent."""
    inbox = asyncio.Queue()
    client = SimpleNamespace(
        host="h",
        backlog=0,
        deliver=inbox.put_nowait,
        hang_up=lambda: None,
        after_delivery=lambda callback: callback(),
    )
    launcher = Configured(spec(), Inheritance(by_shim=False))
    downstream = PrivateClient(client, lambda state: None)
    instance = Instance(driver.context, launcher, downstream, ClientState(), client)
    driver.add(instance)
    return instance, inbox


def call(instance, tool):
    instance.session.from_client(rpc.request(tool, "tools/call", {"name": tool}))


def test_only_the_user_is_told_which_tool_ran_when_a_generation_crashed(run):
    async def test(services):
        driver = Driver("s", Policy(), services, lambda: None)
        instance, inbox = private_instance(driver)
        call(instance, "echo")
        assert not (await inbox.get()).is_error
        call(instance, "die")
        error = (await inbox.get()).error_text
        assert "exit 1: no more" in error and "while running" not in error
        await services.journal.until(lambda: instance.monitor is None)
        assert driver.context.saved.ended[-1].reason == "exit 1: no more (while running die)"

    run(test)


def test_a_closed_instance_is_freed_without_the_cycle_collector(run):
    async def test(services):
        driver = Driver("s", Policy(), services, lambda: None)
        instance, inbox = private_instance(driver)
        call(instance, "echo")
        await inbox.get()
        parts = [weakref.ref(part) for part in (instance, instance.monitor, instance.generation)]
        driver.lifecycle.close(instance.record, Cause.RELEASED, "its client left")
        del instance
        await services.journal.until(lambda: not driver.instances)
        async with asyncio.timeout(10):
            while any(part() for part in parts):
                await asyncio.sleep(0.02)

    gc.disable()
    try:
        run(test)
    finally:
        gc.enable()


def test_a_servers_pin_outlives_it_and_refuses_calls(run):
    async def test(services):
        first = Server("s", Policy(), services)
        first.lifecycle.pin()
        first.driver.advance()
        instance, inbox = private_instance(Server("s", Policy(), services).driver)
        call(instance, "echo")
        assert rpc.error_code(await inbox.get()) == Obstacle.PINNED
        assert instance.latest is None

    run(test)


def test_a_server_names_what_changed_in_its_definition(run):
    async def test(services):
        server, inheritance = Server("s", Policy(), services), Inheritance(by_shim=False)
        specs = spec(), spec(), spec("--more")
        changes = [server.configure(each, inheritance, resident=False) for each in specs]
        assert changes == [None, None, "args changed"]

    run(test)
