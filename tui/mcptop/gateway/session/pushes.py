"""Tells from what a server says that it works unasked, and so would be missed if it slept."""

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session import tasks

QUESTIONS = ("roots/list", rpc.PING)
"""A server that only asks these is not at work."""
ROUTINE = frozenset(
    (
        *(*QUESTIONS, rpc.CANCELLED, rpc.LISTENING, *tasks.NOTIFICATIONS),
        *("notifications/message", "notifications/progress", "notifications/resources/updated"),
        *("notifications/elicitation/complete", rpc.INITIALIZED),
    )
)
"""These follow from a start, a call or a subscription, each of which is known by itself."""
PUSHES = "pushes messages"
PUSH_CAPABILITIES = ("claude/channel",)


def is_push(message: Message) -> bool:
    """Of a request or a notification that comes while no call is in flight."""
    return message.method not in ROUTINE and not message.method.endswith("/list_changed")


def declared_in(greeting: Message) -> str | None:
    capabilities = rpc.members(greeting.result.get("capabilities"))
    offered = {
        name
        for kind in ("experimental", "extensions")
        for name in rpc.members(capabilities.get(kind))
    }
    return next((f"declares {name}" for name in PUSH_CAPABILITIES if name in offered), None)
