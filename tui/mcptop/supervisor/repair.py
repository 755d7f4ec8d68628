"""Makes the socket, the lock and the store again from memory when somebody has deleted them."""

import asyncio

from mcptop import home
from mcptop.lifecycle.problems import ProblemKind
from mcptop.supervisor.control.listener import ControlServer
from mcptop.supervisor.lock import AlreadyRunning, CannotStart, SupervisorLock
from mcptop.supervisor.supervisor import Ending, Supervisor


class Repair:
    def __init__(
        self, supervisor: Supervisor, lock: SupervisorLock, control: ControlServer
    ) -> None:
        self._supervisor = supervisor
        self._lock = lock
        self._control = control
        self._work: asyncio.Task[None] | None = None

    def check(self) -> None:
        """Starts a repair if a file is missing. It is called at each tick."""
        supervisor = self._supervisor
        is_about_to_leave = supervisor.on_demand and not supervisor.users
        if is_about_to_leave or (self._work is not None and not self._work.done()):
            return
        if missing := [*self._lock.missing(), *supervisor.store.missing()]:
            self._work = supervisor.tasks.start(self._repair(missing))

    async def _repair(self, missing: list[str]) -> None:
        """Makes the files again, or hands over if another supervisor has taken the folder for
        good.
        """
        supervisor = self._supervisor
        try:
            if self._lock.missing():
                self._control.close()
                self._control.listen_on(await self._lock.retake())
        except AlreadyRunning:
            supervisor.store.give_up_to_another()
            supervisor.end(Ending.HANDOVER, "its files were deleted, and another one has started")
            return
        except CannotStart as error:
            supervisor.set_problem(ProblemKind.SOCKET, f"its socket was deleted, and {error}")
            return
        supervisor.problems.clear(ProblemKind.SOCKET)
        supervisor.store.make_again()
        for listener in supervisor.on_repair:
            listener()
        names = ", ".join(missing)
        supervisor.journal.alert(
            f"made again from memory: {names}, deleted in {home.state_folder()}"
        )
