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
        self.kept, self.remember = {}, {}
        self.clients = Clients(self)

    def open(self):
        client = self.clients.open_session("fin", "host").client
        self.remember[client](ClientState(protocol="2025-11-25", initialize={}))
        return client

    def connect(self, server, client, script, remember):
        self.remember[client] = remember
        return SimpleNamespace(policy=Policy(), close=lambda reason: None)

    def release(self, client):
        del self.remember[client]

    def keep(self, server, session, kept):
        self.kept[session] = kept

    def recall(self, server, session):
        return self.kept.get(session)


def test_a_silent_session_is_released_after_an_hour_and_expires_a_day_later():
    notes = Notes()
    returning, abandoned, now = notes.open(), notes.open(), time.monotonic()
    notes.clients.tick(now + HOUR - 60)
    assert len(notes.remember) == 2
    notes.clients.tick(now + HOUR)
    assert not notes.remember
    notes.clients.find_session("fin", returning.session)
    notes.clients.tick(now + HOUR + EXPIRY)
    assert notes.clients.find_session("fin", returning.session).revision == "2025-11-25"
    with pytest.raises(HttpError, match="expired"):
        notes.clients.find_session("fin", abandoned.session)


def test_only_so_many_released_sessions_are_kept():
    notes = Notes()
    for _ in range(MAX_CLIENTS + 10):
        notes.open()
        notes.clients.tick(time.monotonic() + HOUR)
    assert sum(kept is not None for kept in notes.kept.values()) == MAX_CLIENTS


def test_at_the_cap_no_session_in_a_call_is_taken():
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
