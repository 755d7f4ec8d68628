"""The requests of several clients on one connection, where their ids would collide. No I/O.

Each request gets a number, which is its id and its progress token as far as the server knows.
Whatever the server says about that number goes back in the terms of the original request.
"""

from msgspec import Raw

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message

PROGRESS = "notifications/progress"
TOKEN = "progressToken"


def numbered(request: Message, number: int | str, meta: rpc.Members) -> Message:
    """`meta` is the request's, which the caller may have read already."""
    renamed = request.with_id(number)
    return renamed.with_meta(TOKEN, number) if TOKEN in meta else renamed


def number_in(notification: Message) -> Raw | None:
    """Of the request that a server's notification is about. None if it is about no request."""
    if notification.method == PROGRESS:
        return notification.params.get(TOKEN, rpc.NULL)
    if notification.method == rpc.CANCELLED:
        return notification.params.get("requestId", rpc.NULL)
    return notification.meta.get(rpc.META_SUBSCRIPTION)


def restored_answer(answer: Message, request: Message) -> Message:
    if request.method == rpc.LISTEN and rpc.META_SUBSCRIPTION in answer.meta:
        answer = answer.with_meta(rpc.META_SUBSCRIPTION, request.id)
    return answer.answering(request)


def restored_notification(notification: Message, request: Message) -> Message | None:
    """None for what that request cannot get: progress unasked, or the cancellation of a call."""
    if notification.method == PROGRESS:
        token = request.meta.get(TOKEN)
        return notification.with_param(TOKEN, token) if token else None
    if notification.method == rpc.CANCELLED:
        is_listen = request.method == rpc.LISTEN
        return notification.with_param("requestId", request.id) if is_listen else None
    return notification.with_meta(rpc.META_SUBSCRIPTION, request.id)
