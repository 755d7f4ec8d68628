"""A row of `VERBS` is enough for the command line, the app and the supervisor to know a command."""

import pytest

from mcptop.cli import parser
from mcptop.control import messages
from mcptop.control.verbs import VERBS
from mcptop.lifecycle.policy import Policy
from mcptop.lifecycle.server import ServerLifecycle


def test_every_server_command_has_a_verb_and_every_verb_a_command():
    ops = {op for op, kind in messages.REQUESTS.items() if issubclass(kind, messages.ServerCommand)}
    assert ops == set(VERBS)


@pytest.mark.parametrize("name", VERBS)
def test_a_verb_leads_from_the_command_line_to_a_lifecycle_event(name):
    args = parser.parse([name, "mail"])
    line = messages.encode(messages.server_command(args.command, args.server))
    command = messages.request_decoder.decode(line)
    assert (command.op, command.server) == (name, "mail")
    events = []
    lifecycle = ServerLifecycle("mail", Policy(), float, float, lambda: events.append(name))
    getattr(lifecycle, command.op)()
    assert events == [name]
