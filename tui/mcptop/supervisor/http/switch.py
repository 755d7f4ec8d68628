"""Turns the HTTP front on and off as --http and the config say.

Its code loads only when needed.
"""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from mcptop import home
from mcptop.lifecycle.problems import ProblemKind
from mcptop.supervisor.http.port import LOOPBACK, Port, PortError, is_held_by_a_supervisor
from mcptop.supervisor.lock import CannotStart
from mcptop.supervisor.supervisor import Supervisor
from mcptop.supervisor.upgrade import is_outdated

if TYPE_CHECKING:
    from mcptop.gateway.http.front import HttpFront

RETRY_SECONDS = 2.0


def _token_path() -> str:
    return os.path.join(home.state_folder(), "token")


class HttpSwitch:
    def __init__(self, port: int | None, *, auth: bool) -> None:
        """`port` comes from --http, and wins over the port in the config."""
        self._flag = port
        self._auth = auth
        self._port: Port | None = None
        self._front: HttpFront | None = None
        self._reloaded = asyncio.Event()
        self._follower: asyncio.Task[None] | None = None

    def reserve(self, configured: int | None) -> None:
        """Binds the port early, or raises CannotStart.

        A port that this state folder's supervisor holds is left for later, because it comes free
        when that supervisor leaves.
        """
        if (number := self._flag or configured) is None or is_held_by_a_supervisor(number):
            return
        try:
            self._port = Port(number)
        except PortError as error:
            raise CannotStart(str(error)) from None

    async def start(self, supervisor: Supervisor, say: Callable[[str], None]) -> None:
        await self._apply(supervisor, say)
        supervisor.on_reload.append(self._reloaded.set)
        supervisor.on_repair.append(self._write_files_again)
        supervisor.on_ending.append(lambda _: self._free_port())
        self._follower = supervisor.tasks.start(self._follow(supervisor, say))

    async def close(self) -> None:
        if (follower := self._follower) is not None:
            self._follower = None
            follower.cancel()
            await asyncio.wait([follower])
        await self._turn_off("the supervisor has stopped")

    async def _follow(self, supervisor: Supervisor, say: Callable[[str], None]) -> None:
        """Applies the setting after each reload, and retries regularly while that fails."""
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(
                    RETRY_SECONDS if supervisor.problems.text_of(ProblemKind.HTTP) else None
                ):
                    await self._reloaded.wait()
            self._reloaded.clear()
            if supervisor.ending is not None:
                return
            await self._apply(supervisor, say)

    async def _apply(self, supervisor: Supervisor, say: Callable[[str], None]) -> None:
        """Serves HTTP on the wanted port or not at all, and reports a failure as a warning."""
        number = self._flag or supervisor.registry.config.settings.http
        before = supervisor.http
        try:
            if number is None:
                supervisor.http = None
                await self._turn_off("HTTP was turned off")
            else:
                await self._turn_on(supervisor, number)
        except PortError as error:
            supervisor.set_problem(ProblemKind.HTTP, str(error))
            if supervisor.http is None:
                # Clients would wait for ever on a port that is only reserved.
                self._free_port()
            return
        if supervisor.problems.clear(ProblemKind.HTTP) or number != before:
            access = f"with the token in {_token_path()}" if self._auth else "without a token"
            say(
                f"serving HTTP at http://{LOOPBACK}:{number}/mcp/SERVER, {access}"
                if number
                else "HTTP is off"
            )
            supervisor.journal.note_change()

    async def _turn_on(self, supervisor: Supervisor, number: int) -> None:
        """Serves on this port.

        Sessions outlive a change of port, and a failure keeps the old one.
        """
        if self._front is None and is_outdated():
            raise PortError("HTTP stays off until this supervisor has made way for the newer one")
        from mcptop.supervisor.http.backend import make_front

        token = self._read_token()
        if self._front is None:
            self._front = make_front(supervisor, token)
        self._front.require(token)
        if supervisor.http == number:
            return
        if self._port is None or self._port.number != number:
            port = Port(number)
            self._free_port()
            self._port = port
        self._port.announce()
        await self._front.listen(self._port.socket)
        supervisor.http = number

    def _read_token(self) -> bytes | None:
        from mcptop.gateway.http.access import load_token

        path = _token_path()
        try:
            return load_token(path) if self._auth else None
        except OSError as error:
            raise PortError(f"cannot use the HTTP token in {path}: {error.strerror}") from None

    def _write_files_again(self) -> None:
        """Writes the deleted token and lock files again.

        The token is the same, as clients have it.
        """
        if self._front is not None and self._front.token and not os.path.exists(_token_path()):
            with open(os.open(_token_path(), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(self._front.token)
        if self._port is not None:
            self._port.announce()

    def _free_port(self) -> None:
        if self._front is not None:
            self._front.listener.stop_listening()
        if self._port is not None:
            self._port.close()
            self._port = None

    async def _turn_off(self, reason: str) -> None:
        self._free_port()
        if self._front is not None:
            await self._front.close(reason)
            self._front = None
