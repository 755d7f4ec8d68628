"""Turns the HTTP front on and off as the flag and the config say. While off, none of it loads."""

from collections.abc import Callable

from mcptop.supervisor.supervisor import Supervisor


class HttpSwitch:
    def __init__(self, port: int | None, *, auth: bool) -> None:
        pass

    def reserve(self, configured: int | None) -> None:
        pass

    async def start(self, supervisor: Supervisor, say: Callable[[str], None]) -> None:
        pass

    async def close(self) -> None:
        pass
