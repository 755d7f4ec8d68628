"""Gives a request another id, and translates the server's replies back. No I/O.

The ids of several clients would collide on one connection. So each request gets a *number*, which
is its id and its progress token as far as the server knows. Whatever the server says about that
number is restored to the id and the token of the original request.
"""

from msgspec import Raw

from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.jsonrpc.message import Message


def numbered(request: Message, number: int | str) -> Message:
    """Returns the request as the server is to see it."""
    renamed = request.with_id(number)
    return (
        renamed.with_meta(rpc.PROGRESS_TOKEN, number)
        if rpc.PROGRESS_TOKEN in request.meta
        else renamed
    )


def number_in(notification: Message) -> Raw | None:
    """Returns the number of the request that a server's notification is about, or else None."""
    if notification.method == rpc.PROGRESS:
        return notification.params.get(rpc.PROGRESS_TOKEN, rpc.NULL)
    if notification.method == rpc.CANCELLED:
        return notification.params.get("requestId", rpc.NULL)
    return notification.meta.get(rpc.META_SUBSCRIPTION)


def restored_answer(answer: Message, request: Message) -> Message:
    """Returns the server's answer as the sender of the original `request` is to see it."""
    if request.method == rpc.LISTEN and rpc.META_SUBSCRIPTION in answer.meta:
        answer = answer.with_meta(rpc.META_SUBSCRIPTION, request.id)
    return answer.with_id(request.id)


def restored_notification(notification: Message, request: Message) -> Message | None:
    """Returns the notification as the sender of the original `request` is to see it.

    Returns None for progress that the sender did not ask for, and for the cancellation of anything
    but a listen.
    """
    if notification.method == rpc.PROGRESS:
        token = request.meta.get(rpc.PROGRESS_TOKEN)
        return notification.with_param(rpc.PROGRESS_TOKEN, token) if token else None
    if notification.method == rpc.CANCELLED:
        is_listen = request.method == rpc.LISTEN
        return notification.with_param("requestId", request.id) if is_listen else None
    return notification.with_meta(rpc.META_SUBSCRIPTION, request.id)
