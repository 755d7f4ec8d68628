import signal
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcptop.process import darwin, identity, wire
from mcptop.process.container import find_run
from mcptop.process.launch import Launch
from tests.support.waiting import until


def test_a_reused_pid_is_never_signalled(sandbox, backend):
    process = sandbox.spawn(["sleep", "60"])
    real = identity.identify(process.pid)
    pid, start, boot = real.split(":")
    for impostor in (f"{pid}:{int(start) - 1}:{boot}", f"{pid}:{start}:another-boot"):
        assert not identity.is_alive(impostor)
        assert not identity.send_signal(impostor, signal.SIGKILL)
    assert identity.send_signal(real, signal.SIGTERM)
    until(lambda: not identity.is_alive(real), "a zombie to count as dead")
    assert process.wait() == -signal.SIGTERM
    assert not identity.send_signal(real, signal.SIGTERM)


@given(
    st.lists(st.binary(), min_size=1),
    st.dictionaries(st.binary(min_size=1).filter(lambda name: b"=" not in name), st.binary()),
    st.binary(),
)
def test_a_launch_travels_unchanged(argv, env, cwd):
    sent = Launch(argv, env, cwd, 256)
    assert vars(Launch.from_fields(wire.decode(sent.encode())[1])) == vars(sent)


@pytest.mark.parametrize(
    ("line", "where"),
    [
        ("docker run -i image", (1, 2)),
        ("/usr/bin/podman container run image", (1, 3)),
        ("docker --context run -D run image", (4, 5)),
        ("docker compose run service", None),
        ("docker exec -i name run", None),
        ("npm run docker", None),
    ],
)
def test_only_a_containers_run_is_recognised(line, where):
    assert find_run(line.encode().split()) == where


def test_macos_process_arguments_are_split_as_the_kernel_packs_them():
    block = struct.pack("=i", 3) + b"/bin/tool\0\0\0tool\0\0last\0A=1\0B=2\0"
    arguments, environment = darwin.split_process_arguments(block)
    assert (arguments, environment[:2]) == ([b"tool", b"", b"last"], [b"A=1", b"B=2"])
    assert darwin.BSD_INFO.size == 136
