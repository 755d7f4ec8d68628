"""Records which client each task of a shared server belongs to. No I/O.

The server sees one client, so it would show every task to anyone. A task belongs to the client
whose call created it. In revision 2025-11-25 a task ends with its client. In 2026-07-28 a task
outlives connections, so once its client has gone, any client that knows the task's id may ask for
it. The same goes for a task that no client here created, which a server may have stored in an
earlier run.
"""

from collections.abc import Hashable
from typing import Generic, TypeVar

from msgspec import Raw, Struct

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session import tasks

Owner = TypeVar("Owner")
Place = TypeVar("Place", bound=Hashable)
"""The process that a task runs in. Two processes of one server may hand out the same id."""


class _Claim(Struct, Generic[Owner]):
    owner: Owner | None
    """The client that created the task, or None once that client has gone."""
    number: int
    """The number under which the server got the call that created the task."""
    token: Raw | None
    """The client's own progress token for that call."""
    outlives_owner: bool
    is_over: bool = False


class TaskOwners(Generic[Place, Owner]):
    def __init__(self) -> None:
        self._claims: dict[tuple[Place, str | None], _Claim[Owner]] = {}
        self._by_number: dict[Hashable, _Claim[Owner]] = {}

    def owner_of(self, place: Place, message: Message) -> Owner | None:
        """Returns the owner of the task that a server's request or notification is about."""
        claim = self._claims.get((place, tasks.subject_of(message)))
        return claim.owner if claim else None

    def admit(self, place: Place, owner: Owner, request: Message) -> Message | None:
        """Returns a request as the server may see it, or None if it names another client's task."""
        if request.method in tasks.ABOUT_ONE:
            return None if self._is_anothers(place, owner, tasks.id_in(request.params)) else request
        if request.method == rpc.LISTEN:
            wanted = rpc.members(request.params.get("notifications"))
            ids = rpc.decode(wanted.get("taskIds"))
            if type(ids) is list:
                own = [i for i in ids if type(i) is str and not self._is_anothers(place, owner, i)]
                if own != ids:
                    return request.with_param("notifications", {**wanted, "taskIds": own})
        return request

    def on_answer(
        self, place: Place, owner: Owner, number: int, request: Message, answer: Message
    ) -> Message:
        """Records a task that a result creates or ends, and returns the result as `owner` may see
        it.
        """
        if request.method == tasks.LIST:
            return self._only_own(place, owner, answer)
        if request.method in (tasks.RESULT, tasks.CANCEL):
            if claim := self._claims.get((place, tasks.id_in(request.params))):
                claim.is_over = True
        elif request.method not in tasks.ABOUT_ONE and (task := tasks.created_by(answer)):
            token = request.meta.get(rpc.PROGRESS_TOKEN)
            # The token is copied, or it would keep the whole request in memory.
            claim = _Claim(owner, number, token and token.copy(), rpc.is_modern(request.revision))
            self._forget((place, task.id))
            self._claims[place, task.id] = self._by_number[number] = claim
            if len(self._claims) > tasks.MAX_TASKS:
                self._forget(next(iter(self._claims)))
        return answer

    def progress(self, number: Hashable, event: Message) -> tuple[Owner, Message] | None:
        """Routes progress that comes after a call was answered with a task's handle.

        Returns the task's owner and the notification with the owner's token, or None.
        """
        claim = self._by_number.get(number)
        if claim and claim.owner and claim.token and event.method == rpc.PROGRESS:
            return claim.owner, event.with_param(rpc.PROGRESS_TOKEN, claim.token)
        return None

    def release(self, owner: Owner) -> list[tuple[Place, str | None]]:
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

    def _is_anothers(self, place: Place, owner: Owner, id: str | None) -> bool:
        claim = self._claims.get((place, id))
        return claim is not None and claim.owner is not owner

    def _only_own(self, place: Place, owner: Owner, answer: Message) -> Message:
        result = answer.result
        own = [
            Raw(task.rstrip())
            for task in rpc.items(bytes(result.get("tasks", b"[]")))
            if (claim := self._claims.get((place, tasks.id_in(rpc.members(task)))))
            and claim.owner is owner
        ]
        return answer.replace(result={**result, "tasks": own})

    def _forget(self, key: tuple[Place, str | None]) -> None:
        if claim := self._claims.pop(key, None):
            del self._by_number[claim.number]
