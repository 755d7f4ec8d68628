"""Defines what a demo scenario is, with helpers that the scenarios share."""

from abc import ABC, abstractmethod

from mcptop.control.status import Generation, GenerationState, Server
from mcptop.demo.stage import Stage


class Scenario(ABC):
    """A scenario sets up some misbehaviour, waits for mcptop's response, and explains it."""

    name: str
    summary: str
    server = ""
    """This names the supervised server that the scenario is about, if there is one."""
    tab = "Servers"
    pane = "t"
    """This is the hotkey of the pane that shows the scenario best."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage

    @abstractmethod
    def prepare(self) -> None:
        """Writes the scenario's programs and config, before the supervisor starts."""

    @abstractmethod
    async def play(self) -> str:
        """Acts, waits until the outcome has really been seen, and returns a description of it."""

    @abstractmethod
    def hint(self, server: Server | None) -> str | None:
        """Returns a line on what is happening and what to press, short enough for 80 columns."""


def offering(**tools: str) -> list[str]:
    """Returns the flags that give the demo server only these tools, as `name=built_in_tool`."""
    return ["--only-aliases", *(f"--alias={name}={tool}" for name, tool in tools.items())]


def newest_ready(server: Server) -> Generation | None:
    ready = [each for each in server.generations if each.state == GenerationState.READY]
    return ready[-1] if ready else None


def ended(server: Server, number: int | None = None) -> list[Generation]:
    """Returns the server's generations that have ended, or only the generation `number`."""
    return [
        each
        for each in server.generations
        if each.state == GenerationState.ENDED and number in (None, each.number)
    ]
