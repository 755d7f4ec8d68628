"""Tells the user of the processes that tools have left running, without asking a supervisor."""

from mcptop import home
from mcptop.control.status import how_to_end


def show(socket: str | None = None, server: str | None = None) -> None:
    """Prints what one server's tools, or any tools, have left running, and how to end it.

    Nothing is printed for a socket other than the default, which may lead to another machine.
    """
    if socket not in (None, home.socket_path()):
        return
    from mcptop.measure.left_running import present_jobs

    if jobs := [job for job in present_jobs() if server in (None, job.server)]:
        sentences = (job.shown.sentence(job.server) for job in jobs)
        print(*sentences, how_to_end(job.shown for job in jobs), sep="\n", flush=True)
