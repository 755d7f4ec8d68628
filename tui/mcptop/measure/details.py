"""Reads the details of one process, which is done only when somebody asks for them."""

import shlex

from mcptop.cmdline.parse import split_title
from mcptop.control.details import ProcessDetails
from mcptop.measure.evidence import thread_count
from mcptop.measure.system import ProcessEntry, System
from mcptop.process.system import backend
from mcptop.redaction import Mask, plain_text, redact_argv

MAX_VARIABLES, MAX_NAME = 1000, 200


def details_of(
    system: System, entry: ProcessEntry, mask: Mask, *, with_variables: bool
) -> ProcessDetails:
    argv = split_title(system.argv(entry.pid) or (f"[{entry.name}]",))
    words = redact_argv([plain_text(word) for word in argv], mask)
    cwd = system.cwd(entry.pid)
    return ProcessDetails(
        pid=entry.pid,
        identity=entry.identity,
        ppid=entry.ppid,
        command=" ".join(shlex.quote(w) if " " in w or not w else w for w in words),
        state=entry.state,
        started=entry.started,
        cwd=cwd and mask(cwd),
        threads=thread_count(entry.pid) or None,
        variables=_variables(entry.pid, mask) if with_variables else None,
    )


def _variables(pid: int, mask: Mask) -> tuple[str, ...]:
    """Returns the names of the process's environment variables.

    A process that sets its title overwrites its environment, and may leave pieces of values there.
    So an entry that does not look like `NAME=` is dropped.
    """
    pairs = (variable.partition(b"=") for variable in backend.system.environment(pid))
    names = {name for name, sign, _ in pairs if sign and 0 < len(name) <= MAX_NAME}
    return tuple(mask(name) for name in sorted(names) if b" " not in name)[:MAX_VARIABLES]
