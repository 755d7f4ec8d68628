"""Measuring processes, and forecasting their fds."""

import itertools
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcptop.control.status import Fds
from mcptop.measure import meter as meter_module
from mcptop.measure.backend import current_system
from mcptop.measure.meter import Meter
from mcptop.measure.trend import Trend
from tests.census.stage import alive
from tests.support.waiting import until


def forecasts(counts, interval=1.5):
    trend = Trend()
    for step, count in enumerate(counts):
        trend.add(step * interval, {"file": 3, "pipe": count - 3})
        yield trend.forecast(step * interval, 256)


@given(st.integers(2, 20), st.integers(3, 100))
def test_a_steady_leak_is_forecast_by_the_fifth_sample(rise, start):
    *_, forecast = forecasts(range(start, start + 5 * rise, rise))
    assert (forecast.fd_type, forecast.per_minute) == ("pipe", pytest.approx(rise * 40))
    assert forecast.seconds_to_limit == pytest.approx((256 - start - 4 * rise) / rise * 1.5)


def test_a_slow_leak_under_noise_is_forecast():
    seen = list(forecasts(20 + step // 13 + 5 * (step % 7 == 3) for step in range(200)))
    assert all(forecast.per_minute == pytest.approx(3, rel=0.5) for forecast in seen[-30:])


@pytest.mark.parametrize(
    "counts",
    [
        [3, 40, 41, 42, 43, 43, 43],
        [3, 12, 19, 21, 22, 22, 22],
        [10, 10, 10, 60, 60, 60, 60],
        [10, 11, 12, 13, 80, 80, 80],
        [10, 14, 18, 10, 14, 18, 10, 14, 18],
    ],
)
def test_a_burst_is_no_leak(counts):
    assert not any(forecasts(counts))


def test_a_forecast_ends_with_the_rise():
    seen = list(forecasts(itertools.chain(range(10, 60, 5), [55] * 4)))
    assert seen[9] and not seen[-1]


def test_fds_are_counted_by_type_against_the_limit(plain_stage, any_backend):
    host, meter = plain_stage.host(), Meter()
    host.order("limit_fds", 512)
    before = meter.measure([host.pid])[host.pid].fds
    host.order("leak_pipes", 10)
    fds = meter.measure([host.pid])[host.pid].fds
    assert (fds.open, fds.by_type["pipe"]) == (23, before.by_type["pipe"] + 20)
    portable = any_backend == "portable"
    assert (fds.limit, fds.limit_assumed) == ((256, True) if portable else (512, False))

    host.order("leak_pipes", 120)
    fds = meter.measure([host.pid])[host.pid].fds
    assert (fds.open, fds.limit, fds.limit_assumed) == (263, None if portable else 512, False)


def test_cpu_is_unknown_at_first_and_the_command_holds_no_secret(plain_stage, any_backend):
    argv = plain_stage.program("fin", "--token", "abc123XYZ", "from-the-env", "\x1b[31mred")
    pid = plain_stage.spawn(argv, {"spin": True}).pid
    meter = Meter(secrets=["from-the-env"])
    first = meter.measure([pid])[pid]
    assert (first.cpu, first.ppid) == (None, os.getpid())
    assert first.memory > 2**20
    assert first.command.endswith("fin --token *** *** red")
    until(lambda: (meter.measure([pid])[pid].cpu or 0) > 5, "its CPU to show")
    meter.measure([])
    assert meter.measure([pid])[pid].cpu is None


GROWS_AND_FORKS = """import os, signal, sys
signal.alarm(60)
print(flush=True); input()
ballast = b"x" * 50_000_000
if child := os.fork():
    print(child, flush=True)
sys.stdin.read()
child and os.wait()
"""


@pytest.mark.linux
def test_a_footprint_counts_shared_pages_once_and_is_read_only_when_due(
    sandbox, any_backend, monkeypatch
):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    process = sandbox.spawn([sys.executable, "-I", "-S", "-c", GROWS_AND_FORKS], **pipes)
    process.stdout.readline()
    system, reads, clock = current_system(), [], [0.0]
    read = system.unshared_memory
    monkeypatch.setattr(system, "unshared_memory", lambda pid: reads.append(pid) or read(pid))
    monkeypatch.setattr(meter_module, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    meter, pids = Meter(system=system), [process.pid]
    assert meter.measure(pids)[process.pid].footprint < 20e6 and reads == pids

    process.stdin.write(b"\n")
    pids.append(int(process.stdout.readline()))
    until(lambda: all(p.state == "sleeping" for p in meter.measure(pids).values()))
    reads.clear()
    both = meter.measure(pids).values()
    assert sum(p.memory for p in both) > 100e6 and 50e6 < sum(p.footprint for p in both) < 70e6
    assert not reads
    clock[0] += meter_module.MAX_FOOTPRINT_AGE
    meter.measure(pids)
    assert reads == pids


def test_a_stopped_process_says_so(sandbox, any_backend):
    process, meter = sandbox.spawn(["sleep", "60"]), Meter()
    until(lambda: meter.measure([process.pid])[process.pid].state == "sleeping")
    process.send_signal(signal.SIGSTOP)
    until(lambda: meter.measure([process.pid])[process.pid].state == "stopped")


def test_a_zombie_has_unknown_fds_and_a_vanished_process_is_left_out(sandbox, any_backend):
    process, meter = sandbox.spawn(["true"]), Meter()
    until(lambda: not alive([process.pid]), "the zombie")
    zombie = meter.measure([process.pid])[process.pid]
    assert (zombie.fds, zombie.state, zombie.footprint) == (Fds(), "zombie", None)
    process.wait()
    assert meter.measure([process.pid]) == {}


@pytest.mark.linux
def test_the_supervisor_loads_neither_psutil_nor_the_census_nor_http(sandbox):
    code = (
        "import os, sys; import mcptop.supervisor.main; "
        "from mcptop.census import hosts; from mcptop.measure import meter; "
        "meter.Meter().measure([os.getpid()]); hosts.host_of(os.getpid()); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"mcptop.supervisor.supervisor", "mcptop.measure.linux"} <= set(modules)
    heavy = ("psutil", "textual", "rich", "mcp.", "pydantic", "starlette", "uvicorn")
    unneeded = ("mcptop.census.recognise", "mcptop.config.adopt", "mcptop.gateway.http")
    assert not [name for name in modules if name.startswith(heavy + unneeded)]


@pytest.mark.linux
def test_measuring_brings_neither_psutil_nor_config_readers(sandbox):
    code = (
        "import os, sys; from mcptop.census import hosts; from mcptop.measure import meter; "
        "meter.Meter().measure([os.getpid()]); hosts.host_of(os.getpid()); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "mcptop.measure.linux" in modules
    # Hosts are rows of the clients' table, which reads no file.
    table = {f"mcptop.config.{name}" for name in ("clients", "client_row", "places", "layout")}
    assert {name for name in modules if name.startswith(("psutil", "mcptop.config."))} <= table
