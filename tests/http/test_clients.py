"""Expiry and the cap, with time as an argument and a supervisor that only takes notes."""

import time
from types import SimpleNamespace

import pytest

from mcptop.gateway.http.clients import EXPIRY, MAX_CLIENTS, Clients
from mcptop.gateway.http.errors import HttpError
from mcptop.gateway.session.client_state import ClientState
from mcptop.lifecycle.policy import Policy

HOUR = 3600


class Notes:
    is_ending = False

    def __init__(self):
        self.stored, self.remember = {}, {}
        self.clients = Clients(self)

    def open(self):
        client = self.clients.open_session("fin", "host").client
        self.remember[client](ClientState(protocol="2025-11-25", initialize={}))
        return client

    def connect(self, server, client, state, remember):
        self.remember[client], self.given = remember, state
        return SimpleNamespace(policy=Policy(), close=lambda reason: None)

    def disconnect(self, client):
        del self.remember[client]

    def store(self, server, session, stored):
        self.stored[session] = stored

    def load(self, server, session):
        return self.stored.get(session)


async def test_a_silent_session_is_released_after_an_hour_and_expires_a_day_later():
    notes = Notes()
    returning, abandoned, now = notes.open(), notes.open(), time.monotonic()
    notes.clients.tick(now + HOUR - 60)
    assert len(notes.remember) == 2
    notes.clients.tick(now + HOUR)
    assert not notes.remember
    notes.clients.find_session("fin", returning.session_id)
    notes.clients.tick(now + HOUR + EXPIRY)
    assert notes.clients.find_session("fin", returning.session_id).revision == "2025-11-25"
    with pytest.raises(HttpError, match="expired"):
        notes.clients.find_session("fin", abandoned.session_id)


@pytest.mark.parametrize(("silence", "is_remembered"), [(HOUR, True), (HOUR + EXPIRY, False)])
async def test_what_a_stateless_host_expects_outlives_its_release_for_a_day(silence, is_remembered):
    notes, expected = Notes(), {"called": 3, "tools": {"key": "signature"}, "instructions": "a"}
    client = notes.clients.find_stateless("fin", "host").client
    notes.remember[client](ClientState(meta={}, listens=({"id": 1},), **expected))
    now = time.monotonic()
    notes.clients.tick(now + HOUR)
    notes.clients.tick(now + silence)
    assert client.is_closed
    notes.clients.find_stateless("fin", "another host")
    assert notes.given == ClientState()
    notes.clients.find_stateless("fin", "host")
    found = {name: getattr(notes.given, name) for name in expected}
    assert (found == expected, notes.given.listens) == (is_remembered, ())
    with pytest.raises(HttpError, match="expired"):
        notes.clients.find_session("fin", b"stateless host")


async def test_only_so_many_released_sessions_are_kept():
    notes = Notes()
    for _ in range(MAX_CLIENTS + 10):
        notes.open()
        notes.clients.tick(time.monotonic() + HOUR)
    assert sum(stored is not None for stored in notes.stored.values()) == MAX_CLIENTS


async def test_at_the_cap_no_session_in_a_call_is_taken():
    notes = Notes()
    *busy, idle = [notes.open() for _ in range(MAX_CLIENTS)]
    for client in busy:
        client.backlog = 1
    notes.open().backlog = 1
    assert idle.is_closed
    with pytest.raises(HttpError) as refused:
        notes.open()
    assert refused.value.status == 503
    assert not any(client.is_closed for client in busy)
