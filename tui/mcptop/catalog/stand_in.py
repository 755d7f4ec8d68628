"""Answers the opening of a session that has no generation, so that the server need not start.

An opening is a client's handshake and its lists, and a generation is one spawn of the server. The
answers come from the catalog, which stores earlier openings.
"""

from collections.abc import Callable

from mcptop.catalog.lookup import Hit, Miss
from mcptop.gateway.jsonrpc.message import Message
from mcptop.gateway.session.client_state import own_client_state
from mcptop.gateway.session.lists import RESOURCES
from mcptop.gateway.session.opening import ClientIdentity, identity_of, question_of, state_at
from mcptop.gateway.session.session import Session

Lookup = Callable[[ClientIdentity, str], Hit | Miss]


def stand_in(session: Session, request: Message, lookup: Lookup) -> Miss | None:
    """Answers a request that the session holds and returns None, or else returns the miss."""
    question = question_of(request)
    if question is None or "cursor" in request.params:
        return Miss()
    # A shared session greets the server itself, and its switchboard greets the clients.
    must_greet = session.client_state.is_settled and session.client_state.protocol is None
    if must_greet and (miss := _greet(session, lookup)):
        return miss
    if session.offer_downstream(request):
        return None
    holder, asker = session.holder_of(request), state_at(request, session.client_state)
    if asker is None or (identity := identity_of(asker)) is None:
        return Miss()
    if question == RESOURCES and holder is not None and holder.client_state.has_listed_resources:
        # Resources change by themselves, so a client that asks again wants the news.
        return Miss()
    found = lookup(identity, question)
    if isinstance(found, Miss):
        return found
    if session.client_state.has_other_list(question, asker, found.content):
        # The catalog may be the older of the two, as under a supervisor with another environment.
        return Miss("its client has already had another list")
    session.answer_held(request, found.answer)
    return None


def _greet(session: Session, lookup: Lookup) -> Miss | None:
    """Completes a shared session's own handshake from the catalog, or returns the miss."""
    state, greetings = session.client_state, {}
    for _ in range(2 if session.may_change_era else 1):
        method, identity = state.greeting()[0], identity_of(state)
        found = lookup(identity, method) if identity else Miss()
        if isinstance(found, Miss):
            return found
        greetings[method] = found.answer
        if not found.answer.is_error:
            session.assume_greeted(state, greetings)
            return None
        state = own_client_state(state.other_era())
    return Miss()
