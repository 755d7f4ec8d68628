"""Lists a server's latest requests for the app, and cancels one that is in flight."""

import heapq
from collections.abc import Iterator
from functools import cache
from itertools import islice

from msgspec.structs import replace

from mcptop.control import status
from mcptop.control.messages import Done, Refusal, Refused
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.session.calls import is_call, record_of
from mcptop.gateway.session.requests import OpenRequest
from mcptop.supervisor.control.clients import describe_client
from mcptop.supervisor.pacing import paced
from mcptop.supervisor.servers.instance import Instance
from mcptop.supervisor.servers.server import Server
from mcptop.units import format_duration

MAX_PENDING = 200


async def describe_calls(server: Server) -> tuple[status.Call, ...]:
    """Returns the server's recent and pending calls, oldest first.

    If too many are pending, the oldest are listed, because those may be hung.
    """
    # The offset is rounded, so that a finished call has the same time in every answer.
    now, offset = server.services.clock.now(), round(server.services.clock.wall_offset(), 2)
    calls = [record.described(offset) for record in server.monitor.calls.recent]
    for instance, entry in heapq.nsmallest(
        MAX_PENDING, _open_requests(server), key=lambda e: e[1].began
    ):
        request, generation = entry.request, instance.record.generation
        number = generation.number if generation else None
        record = record_of(request, entry.began, now, number, status.Outcome.PENDING)
        report, client = instance.session.progress.of(request), instance.sender_of(request)
        # A client may reuse a progress token, so an older report is another request's.
        is_its_own = report.time >= entry.began
        heard = instance.monitor.liveness.last_heard_of(entry) if instance.monitor else entry.began
        silent, limit = now - heard, instance.policy.slow_call
        calls.append(
            replace(
                record.described(offset),
                id=_id_of(instance, entry) if is_call(request.method) else None,
                client=describe_client(client) if client else None,
                silent=silent,
                is_hung=limit is not None and silent >= limit,
                progress=report.progress if is_its_own else None,
                total=report.total if is_its_own else None,
            )
        )
    calls.sort(key=lambda call: call.time)
    mask = cache(server.monitor.mask)
    return await paced(
        replace(call, method=mask(call.method), tool=call.tool and mask(call.tool))
        for call in calls
    )


async def tools_in_flight(server: Server) -> tuple[str, ...]:
    """Returns the tool's name for each pending tool call."""
    now, pending = server.services.clock.now(), status.Outcome.PENDING
    entries = islice(_open_requests(server), MAX_PENDING)
    records = [record_of(entry.request, entry.began, now, None, pending) for _, entry in entries]
    return await paced(server.monitor.mask(record.tool) for record in records if record.tool)


def cancel_call(server: Server, id: str) -> Done | Refused:
    """Cancels the pending call with this id from `describe_calls`. Its client gets an error."""
    for instance, entry in _open_requests(server):
        request = entry.request
        if is_call(request.method) and _id_of(instance, entry) == id:
            now = server.services.clock.now()
            record = record_of(request, entry.began, now, None, status.Outcome.CANCELLED)
            name = server.monitor.mask(record.tool or record.method)
            what = f"{name} after {format_duration(record.duration)}"
            text = server.driver.context.describe(
                f"had this call cancelled by the user, in mcptop: {what}"
            )
            instance.session.cancel(request, rpc.CANCELLED_BY_USER, text)
            number = instance.latest.number if instance.latest else None
            kind = status.EventKind.WARNING
            server.services.journal.record(kind, f"the user cancelled {what}", server.name, number)
            return Done(message=f"{server.name}: cancelled {what}")
    message = f"{server.name}: that call has ended already, so nothing was cancelled"
    return Refused(code=Refusal.UNKNOWN, message=message)


def _open_requests(server: Server) -> Iterator[tuple[Instance, OpenRequest]]:
    """Yields the server's unanswered requests, except pings and subscriptions."""
    for instance in server.instances.values():
        for entry in instance.session.requests:
            if entry.request.method not in (rpc.LISTEN, rpc.PING):
                yield instance, entry


def _id_of(instance: Instance, entry: OpenRequest) -> str:
    """Returns an id for a pending call that does not reveal the client's own request id.

    The start time is part of it, because a client may reuse a request id.
    """
    return f"{instance.record.id}:{entry.began!r}:{hash(repr(entry.request.key)):x}"
