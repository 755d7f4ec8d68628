"""Recognises tasks: calls that are answered at once with a handle, and go on working. No I/O.

                  2025-11-25                       the 2026-07-28 extension
the handle        result.task                      result, whose resultType is "task"
its outcome       tasks/result                     in tasks/get, and in the notification
its life in ms    ttl                              ttlMs
notification      notifications/tasks/status       notifications/tasks, on a listen
"""

from msgspec import Struct

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Members, Message

GET, RESULT, UPDATE, CANCEL = "tasks/get", "tasks/result", "tasks/update", "tasks/cancel"
LIST = "tasks/list"
SINGLE_TASK_METHODS = (GET, RESULT, UPDATE, CANCEL)
NOTIFICATIONS = ("notifications/tasks/status", "notifications/tasks")
META_RELATED = rpc.META_PREFIX + "related-task"
NO_SUCH_TASK = rpc.INVALID_PARAMS

MAX_TASKS = 4096
MAX_ID = 1024
UNLIMITED_LIFE = 86400.0
"""A task without a ttl counts as open for this many seconds after it was last asked about."""
SEARCHED = 4096
"""A handle is looked for in this many bytes at each end of an answer, so that no large result is
parsed. A handle is small, apart from one long message or `_meta`.
"""
_TASK_ID = b'"taskId"'


class Task(Struct, frozen=True):
    id: str
    ttl: float | None
    """The seconds for which the server retains the task after its creation."""
    is_over: bool
    """True if the task has ended, and the server holds no outcome that is yet to be fetched."""


def created_by(answer: Message) -> Task | None:
    """Returns the task whose handle this answer is, or None for any other answer."""
    if _TASK_ID not in answer.line[:SEARCHED] and _TASK_ID not in answer.line[-SEARCHED:]:
        return None
    result = answer.result
    is_flat = rpc.text_of(result.get("resultType")) == "task"
    return _read(result if is_flat else rpc.members(result.get("task")))


def id_in(fields: Members) -> str | None:
    id = rpc.text_of(fields.get("taskId"))
    return id if id is not None and len(id) <= MAX_ID else None


def subject_of(message: Message) -> str | None:
    """Returns the id of the task that a request or a notification is about, or belongs to."""
    if message.method in SINGLE_TASK_METHODS or message.method in NOTIFICATIONS:
        return id_in(message.params)
    return id_in(rpc.members(message.meta.get(META_RELATED)))


def _read(fields: Members) -> Task | None:
    if (id := id_in(fields)) is None:
        return None
    status = rpc.text_of(fields.get("status"))
    ttl = rpc.decode(fields.get("ttlMs", fields.get("ttl")))
    is_over = status in ("failed", "cancelled") or (status == "completed" and "result" in fields)
    is_limited = type(ttl) in (int, float) and 0 <= ttl < 2**53
    return Task(id, ttl / 1000 if is_limited else None, is_over)


class OpenTasks:
    """The tasks that a generation's end would lose: those at work, or with an outcome to fetch."""

    def __init__(self) -> None:
        self._open: dict[str, tuple[float, float]] = {}
        """When each task was first seen and when it expires, oldest first."""

    def record_answer(self, request: Message, answer: Message, now: float) -> None:
        if request.method not in SINGLE_TASK_METHODS:
            if task := created_by(answer):
                self._open.pop(task.id, None)
                self._update(task, now)
        elif request.method == GET and not answer.is_error:
            if task := _read(answer.result):
                self._update(task, now)
        elif _closes(request, answer):
            self._open.pop(id_in(request.params) or "", None)

    def record_notification(self, message: Message) -> None:
        if message.method in NOTIFICATIONS and (task := _read(message.params)) and task.is_over:
            self._open.pop(task.id, None)

    def any_open(self, now: float) -> bool:
        while self._open:
            oldest = next(iter(self._open))
            if self._open[oldest][1] > now:
                return True
            del self._open[oldest]
        return False

    def clear(self) -> None:
        self._open.clear()

    def _update(self, task: Task, now: float) -> None:
        if task.is_over:
            self._open.pop(task.id, None)
            return
        created = self._open.get(task.id, (now,))[0]
        expires = now + UNLIMITED_LIFE if task.ttl is None else created + task.ttl
        self._open[task.id] = (created, expires)
        if len(self._open) > MAX_TASKS:
            del self._open[next(iter(self._open))]


def _closes(request: Message, answer: Message) -> bool:
    """True if the answer to a request about a task shows that the task is no longer open."""
    if request.method == GET:
        # Any other error may be temporary.
        return rpc.error_code(answer) == NO_SUCH_TASK
    return request.method == RESULT or (request.method == CANCEL and not answer.is_error)
