"""Records which client each task of a shared server belongs to. No I/O.

The server sees one client, so it would show every task to anyone. A task belongs to the client
whose call created it. In revision 2025-11-25 a task ends with its client. In 2026-07-28 a task
outlives connections, so once its client has gone, any client that knows the task's id may ask for
it. The same goes for a task that no client here created, which a server may have stored in an
earlier run.

A *claim* records a task's owner, and decides who may name the task in a request:

- A claim with an owner admits only that client.
- A claim whose owner is None admits nobody. Its 2025-11-25 client has gone.
- A task with no claim is open to every client that knows its id, but `tasks/list` shows it to none.

At most `tasks.MAX_TASKS` claims are stored. Beyond that the oldest is dropped even if its task
still runs, and that task is then treated like any other with no claim.
"""

from collections.abc import Hashable
from typing import Generic, TypeVar

from msgspec import Raw, Struct

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session import tasks

Owner = TypeVar("Owner")
Process = TypeVar("Process", bound=Hashable)
"""The process that a task runs in. Two processes of one server may hand out the same id."""


class _Claim(Struct, Generic[Owner]):
    owner: Owner | None
    """The client that created the task, or None once that client has gone."""
    call_id: int
    """The request id that the gateway gave the call that created the task. No id is used twice."""
    token: Raw | None
    """The client's own progress token for that call."""
    outlives_owner: bool
    """True for a task of revision 2026-07-28."""
    is_over: bool = False
    """True once a `tasks/result` or a `tasks/cancel` for the task has succeeded."""


class TaskOwners(Generic[Process, Owner]):
    """Holds the claims on one shared server's tasks, by process and task id."""

    def __init__(self) -> None:
        self._claims: dict[tuple[Process, str | None], _Claim[Owner]] = {}
        self._by_call_id: dict[Hashable, _Claim[Owner]] = {}
        """The same claims as in `_claims`, each under its own `call_id`."""

    def owner_of(self, process: Process, message: Message) -> Owner | None:
        """Returns the owner of the task that a server's request or notification is about."""
        claim = self._claims.get((process, tasks.subject_of(message)))
        return claim.owner if claim else None

    def admit(self, process: Process, owner: Owner, request: Message) -> Message | None:
        """Returns a request as the server may see it, or None if it names another client's task."""
        if request.method in tasks.SINGLE_TASK_METHODS:
            return None if self._is_denied(process, owner, tasks.id_in(request.params)) else request
        if request.method == rpc.LISTEN:
            wanted = rpc.members(request.params.get("notifications"))
            ids = rpc.decode(wanted.get("taskIds"))
            if type(ids) is list:
                own = [i for i in ids if type(i) is str and not self._is_denied(process, owner, i)]
                if own != ids:
                    return request.with_param("notifications", {**wanted, "taskIds": own})
        return request

    def on_answer(
        self, process: Process, owner: Owner, call_id: int, request: Message, answer: Message
    ) -> Message:
        """Returns a result as `owner` may see it, and records a task that it creates or ends.

        `call_id` is the request id under which the server got `request`.
        """
        if request.method == tasks.LIST:
            return self._only_own(process, owner, answer)
        if request.method in (tasks.RESULT, tasks.CANCEL):
            if claim := self._claims.get((process, tasks.id_in(request.params))):
                claim.is_over = True
        elif request.method not in tasks.SINGLE_TASK_METHODS and (task := tasks.created_by(answer)):
            token = request.meta.get(rpc.PROGRESS_TOKEN)
            # The token is copied, or it would keep the whole request in memory.
            claim = _Claim(owner, call_id, token and token.copy(), rpc.is_modern(request.revision))
            self._forget((process, task.id))
            self._claims[process, task.id] = self._by_call_id[call_id] = claim
            if len(self._claims) > tasks.MAX_TASKS:
                self._forget(next(iter(self._claims)))
        return answer

    def progress(self, call_id: Hashable, event: Message) -> tuple[Owner, Message] | None:
        """Routes progress that comes after a call was answered with a task's handle.

        Returns the task's owner and the notification with the owner's token, or None. `call_id` is
        the token that the server used, which is the request id that it got with the call.
        """
        claim = self._by_call_id.get(call_id)
        if claim and claim.owner and claim.token and event.method == rpc.PROGRESS:
            return claim.owner, event.with_param(rpc.PROGRESS_TOKEN, claim.token)
        return None

    def remove_owner(self, owner: Owner) -> list[tuple[Process, str | None]]:
        """Forgets a client that has left. Returns the open tasks that nobody can ask about now."""
        abandoned = []
        for key, claim in list(self._claims.items()):
            if claim.owner is owner and claim.outlives_owner:
                self._forget(key)
            elif claim.owner is owner:
                claim.owner = None
                if not claim.is_over:
                    abandoned.append(key)
        return abandoned

    def _is_denied(self, process: Process, owner: Owner, id: str | None) -> bool:
        """True if the task has a claim, and that claim does not admit `owner`."""
        claim = self._claims.get((process, id))
        return claim is not None and claim.owner is not owner

    def _only_own(self, process: Process, owner: Owner, answer: Message) -> Message:
        result = answer.result
        own = [
            Raw(task.rstrip())
            for task in rpc.items(bytes(result.get("tasks", b"[]")))
            if (claim := self._claims.get((process, tasks.id_in(rpc.members(task)))))
            and claim.owner is owner
        ]
        return answer.replace(result={**result, "tasks": own})

    def _forget(self, key: tuple[Process, str | None]) -> None:
        if claim := self._claims.pop(key, None):
            del self._by_call_id[claim.call_id]
