"""A keeper leaves what is in use to a warden, whoever holds its lifeline."""

import socket

import pytest

from mcptop.process.spawning import wire
from mcptop.process.spawning.launch import Launch
from mcptop.process.spawning.lifeline import Orders, start_keeper
from tests.support import sharing
from tests.support.leftovers import is_live
from tests.support.waiting import until


@pytest.mark.parametrize("kill_after", [1, 0], ids=["stop", "forced"])
def test_the_orders_of_a_released_supervisor_are_enough(sandbox, backend, kill_after):
    keeper, lifeline = start_keeper()
    argv = sharing.sharing_argv(sandbox.path, ["/bin/sleep", "100"])
    with lifeline, socket.socket(socket.AF_UNIX) as stdio:
        orders = Orders(lifeline.sendall)
        orders.start(lifeline, [stdio.fileno()] * 3, "c0ffee", 1)
        orders.launch(Launch.inheriting(tuple(argv), {}, None))
        daemon = until(lambda: sharing.pid_of(sandbox.path))
        with sharing.dial(sandbox.path) as link:
            orders.stop(0, kill_after)
            *_, last = iter(wire.Lines(lifeline).read, None)
            assert (last[0], keeper.wait(30)) == ("empty", 0)
            assert sharing.echoes(link) == is_live(daemon) == bool(kill_after)
    until(lambda: not sandbox.descendants(), "the daemon and its warden to go")
