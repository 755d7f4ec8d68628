"""Answers the opening of a session that has no generation, so that the server need not start."""

from collections.abc import Callable

from mcptop.catalog.lookup import Hit, Miss
from mcptop.gateway.lists import RESOURCES
from mcptop.gateway.message import Message
from mcptop.gateway.opening import Caller, caller_of, question_of, script_for
from mcptop.gateway.replay import own_script
from mcptop.gateway.session import Session

Lookup = Callable[[Caller, str], Hit | Miss]


def stand_in(session: Session, request: Message, lookup: Lookup) -> Miss | None:
    """Answers a request that the session holds, or returns why the server has to start."""
    if (question := question_of(request)) is None or "cursor" in request.params:
        return Miss()
    # A shared session greets the server itself, and its switchboard greets the clients.
    must_greet = session.script.is_settled and session.script.protocol is None
    if must_greet and (miss := _greet(session, lookup)):
        return miss
    if session.offer_downstream(request):
        return None
    party, asker = session.party_of(request), script_for(request, session.script)
    if asker is None or (caller := caller_of(asker)) is None:
        return Miss()
    if question == RESOURCES and party is not None and party.script.has_listed_resources:
        # Resources change by themselves, so a client that asks again wants the news.
        return Miss()
    found = lookup(caller, question)
    if isinstance(found, Miss):
        return found
    session.answer_held(request, found.answer)
    return None


def _greet(session: Session, lookup: Lookup) -> Miss | None:
    script, greetings = session.script, {}
    for _ in range(2 if session.may_change_era else 1):
        method, caller = script.greeting()[0], caller_of(script)
        found = lookup(caller, method) if caller else Miss()
        if isinstance(found, Miss):
            return found
        greetings[method] = found.answer
        if not found.answer.is_error:
            session.assume_greeted(script, greetings)
            return None
        script = own_script(script.other_era())
    return Miss()
