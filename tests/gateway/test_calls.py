"""The figures of a server's traffic."""

from mcptop.control.status import Outcome
from mcptop.gateway.jsonrpc import message as rpc
from mcptop.gateway.session.calls import CallLog, record_of


def test_the_time_that_a_server_takes_to_start_is_not_its_latency():
    log = CallLog()
    for method, seconds in ((rpc.DISCOVER, 3), (rpc.INITIALIZE, 2), ("tools/call", 0.25)):
        log.add(record_of(rpc.request(1, method), 0, seconds, 1, Outcome.OK))
    traffic = log.traffic(3, 0)
    assert (traffic.calls, traffic.latency_p50, traffic.latency_p99) == (1, 0.25, 0.25)


def test_handshakes_lists_and_pings_are_neither_calls_nor_errors():
    log = CallLog()
    for method in (rpc.DISCOVER, rpc.INITIALIZE, rpc.PING, rpc.SET_LEVEL, "prompts/list"):
        log.add(record_of(rpc.request(1, method), 0, 1, 1, Outcome.ERROR))
    log.add(record_of(rpc.request(1, "resources/read"), 0, 1, 1, Outcome.ERROR))
    traffic = log.traffic(1, 0)
    assert (traffic.calls, traffic.errors, traffic.per_minute) == (1, 1, 1)
