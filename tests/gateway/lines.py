"""Builds the two line readers without pipes. An error in a handler fails the test."""

from mcptop.gateway.stdio.checkpoint import Checkpoint
from mcptop.gateway.stdio.client_lines import ClientLines
from mcptop.gateway.stdio.lines import ignore
from mcptop.gateway.stdio.server_lines import ServerLines


def reraise(error):
    raise error


def client_lines(send, write, report=reraise, checkpoint=None):
    checkpoint = checkpoint or Checkpoint()

    def close_and_write(line, answered):
        for key in answered:
            checkpoint.close(key)
        write(line)

    return ClientLines(send, close_and_write, report, checkpoint)


def server_lines(receive, reply, report=reraise):
    return ServerLines(receive, reply, report, strays=ignore)
