"""A container is stopped, or else named as left running. The engines are stand-ins."""

import shlex
import signal

import psutil
import pytest

from mcptop.control import messages
from mcptop.process.spawning.container import Container
from mcptop.process.spawning.launch import Launch
from tests.support.fixtures import entry, install_docker
from tests.support.signals import kill
from tests.support.supervised import messages_of, ready, wrapped
from tests.support.waiting import until


@pytest.fixture
def engines(sandbox, monkeypatch):
    """Their folder. `op` passes a secret on, without which no engine answers."""
    folder = sandbox.path / "bin"
    docker = install_docker(folder, "--on-eof", "ignore")
    scripts = {
        "op": 'shift 2; SECRET=1 exec "$@"',
        "nerdctl": f'[ "$SECRET" ] && exec {docker} "$@"',
        "docker-compose": f'exec {docker} compose "$@"',
        "podman": f'[ "$1" = run ] && exec {docker} "$@"; exit 125',
        # As a real client does, it stays while its container runs.
        "finch": f'{docker} "$@"; exit',
        "start-it": "finch run -i image; exit",
    }
    for name, text in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:/usr/bin:/bin")
    return folder


def run_and_pin(sandbox, engines, line):
    """The containers that are left, and what was said of them."""
    sandbox.write_config([entry("s", shlex.split(line), stop_timeout=0.2)])
    sandbox.serve()
    ready(sandbox, "s")
    assert len(list(engines.glob("*.running"))) == 1
    sandbox.ask(messages.Pin(server="s"))
    warnings = [text for text in messages_of(sandbox, "warning") if "container" in text]
    return [file.stem for file in engines.glob("*.running")], warnings


@pytest.mark.parametrize(
    "line",
    [
        "env A=1 finch run -i image",
        "op run -- nice -n 1 nerdctl run -i image",
        "docker compose run --rm -T service",
        "docker-compose run --rm -T service",
    ],
)
def test_a_container_behind_a_launcher_is_stopped(sandbox, backend, engines, line):
    assert run_and_pin(sandbox, engines, line) == ([], [])


@pytest.mark.parametrize("line", ["start-it", "finch compose run --name mine service"])
def test_one_that_cannot_be_known_is_reported(sandbox, backend, engines, line):
    left, (warning,) = run_and_pin(sandbox, engines, line)
    assert len(left) == 1
    assert "may be left running" in warning
    assert "`finch ps`" in warning


def test_one_that_its_engine_fails_to_stop_is_named(sandbox, engines):
    (left,), (warning,) = run_and_pin(sandbox, engines, "podman run -i image")
    assert warning.startswith(f"container {left} may be left running")


def test_a_wrapped_one_is_stopped_when_its_client_leaves(sandbox, engines):
    sandbox.write_config(defaults={"stop_timeout": 0.2})
    sandbox.serve()
    client = wrapped(sandbox, argv=["env", "A=1", "docker", "run", "-i", "image"]).open()
    assert list(engines.glob("*.running"))
    client.close()
    until(lambda: not list(engines.glob("*.running")), "the container to be stopped")


@pytest.mark.parametrize("line", ["env A=1 finch -H x run -i image", "start-it"])
def test_a_wrapped_one_is_reported_when_its_keeper_is_killed(sandbox, engines, line):
    (engines / "finch").write_text('#!/bin/sh\n[ "$1" = -H ] && shift 2\ndocker "$@"; exit\n')
    sandbox.write_config(defaults={"stop_timeout": 0.2, "max_crashes": 1})
    sandbox.serve()
    wrapped(sandbox, name="s", argv=line.split()).open()
    server = psutil.Process(ready(sandbox, "s").pid)
    until(lambda: len(sandbox.server("s").generations[-1].processes) > 1, "a sample")
    kill(server.ppid(), signal.SIGKILL)
    warnings = until(lambda: [t for t in messages_of(sandbox, "warning") if "container" in t])
    assert any("may be left running" in text and "`finch ps`" in text for text in warnings)
    assert not list(sandbox.state.glob("container-*"))


@pytest.mark.parametrize(
    ("line", "becomes"),
    [
        ("env -u A B=1 docker -H x run i", "env -u A B=1 docker -H x run --cidfile FILE i"),
        ("timeout -s 9 5 nerdctl -n x run i", "timeout -s 9 5 nerdctl -n x run --cidfile FILE i"),
        ("docker compose -f run run s", "docker compose -f run run --name mcptop-m s"),
        ("ssh host docker run i", None),
        ("sudo docker run i", None),
        ("env A=1 proxy docker run i", None),
        ("op read -- docker run i", None),
        ("docker exec -i box run", None),
        ("docker mcp gateway run", None),
        ("env -u", None),
        ("op run --", None),
    ],
)
def test_a_command_is_changed_only_where_its_engine_is_sure_to_run_here(sandbox, line, becomes):
    sandbox.state.mkdir()
    container = Container.of(Launch(line.encode().split(), {}), b"m")
    changed = container and b" ".join(container.argv).decode()
    assert changed == (becomes and becomes.replace("FILE", f"{sandbox.state}/container-m"))
