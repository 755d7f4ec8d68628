"""Holds the few facts about a process that containment needs."""


class Stat:
    """Describes one process.

    `start` orders processes by age, and never moves with the wall clock.
    """

    __slots__ = ("pid", "ppid", "session", "start", "stopped", "zombie")

    def __init__(
        self, pid: int, ppid: int, session: int, start: int, zombie: bool, stopped: bool = False
    ) -> None:
        self.pid = pid
        self.ppid = ppid
        self.session = session
        self.start = start
        self.zombie = zombie
        self.stopped = stopped
        """True if a signal such as STOP has stopped the process."""
