"""The supervisor stays awake only for what has been coming at once, and loses no event by it."""

from hypothesis import given
from hypothesis import strategies as st

from mcptop.gateway.polling import MAX_CREDIT, PRICE, WINDOW, EagerPoller

CLIENT, SERVER = 3, 4
PROMPT, LATE = WINDOW / 4, WINDOW * 4
LOOK = WINDOW / 20
"""How long one poll takes."""
TIMEOUT = 1.0


class Peers:
    """A client and a server on a simulated clock."""

    def __init__(self):
        self.time = self.due = 0.0
        self.fd = CLIENT
        self.timeouts = []
        self._poller = EagerPoller(self._poll, lambda: self.time)

    def _poll(self, timeout, _most):
        self.timeouts.append(timeout)
        self.time = max(self.time + LOOK, min(self.due, self.time + timeout))
        return [(self.fd, 1)] if self.time >= self.due else []

    def wait(self, fd, gap):
        """`fd` becomes ready after `gap`. Returns how that was waited for."""
        last, self.fd, self.due, self.timeouts = self.fd, fd, self.time + gap, []
        assert self._poller.wait_after(last, TIMEOUT) == ([(fd, 1)] if gap < TIMEOUT else [])
        assert self.timeouts.count(0) * LOOK <= WINDOW + LOOK
        if self.timeouts[0]:
            return "slept"
        return "in vain" if self.timeouts[-1] else "polled"

    def call(self, pause, work):
        return self.wait(SERVER, work), self.wait(CLIENT, pause)


def test_a_quick_server_is_polled_for_while_its_slow_client_is_not():
    peers = Peers()
    calls = [peers.call(LATE, PROMPT) for _ in range(PRICE + 10)]
    assert calls == [("slept", "slept")] * PRICE + [("polled", "slept")] * 10


def test_a_peer_that_only_keeps_talking_is_never_polled_for():
    peers = Peers()
    assert {peers.wait(CLIENT, PROMPT) for _ in range(10 * PRICE)} == {"slept"}


def test_polling_soon_ends_however_long_it_has_paid():
    peers = Peers()
    for _ in range(10 * MAX_CREDIT):
        peers.call(PROMPT, PROMPT)
    calls, misses = [peers.call(LATE, LATE) for _ in range(10)], MAX_CREDIT // PRICE
    assert calls == [("in vain", "in vain")] * misses + [("slept", "slept")] * (10 - misses)


gaps = st.sampled_from([0, PROMPT, LATE, 2 * TIMEOUT])


@given(st.lists(st.tuples(gaps, gaps, st.integers(1, 2 * PRICE)), max_size=8))
def test_each_vain_wait_has_been_earned_by_prompt_ones(stretches):
    peers, waits, prompt = Peers(), [], 0
    for pause, work, calls in stretches:
        waits += [how for _ in range(calls) for how in peers.call(pause, work)]
        prompt += calls * ((pause < WINDOW) + (work < WINDOW))
        assert waits.count("in vain") * PRICE <= prompt
