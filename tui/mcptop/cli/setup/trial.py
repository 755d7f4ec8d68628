"""Proves that a wrapped server works on this machine, before `adopt` writes anything.

A wrapped server is one that its client launches through `mcptop run`.

A small server is started as a client would start it, through a copy of the launcher script. It gets
a supervisor of its own in a temporary folder, so the user's supervisor and history see nothing.
"""

import asyncio
import json
import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mcptop import home
from mcptop.cli.errors import CommandError
from mcptop.config.adopt import launcher
from mcptop.control import messages
from mcptop.control.client import ControlClient, NoSupervisor
from mcptop.process.system import identity
from mcptop.redaction import plain_text

TIMEOUT = 30.0
"""This is as long as hosts wait for a server to start."""
EXIT_TIMEOUT = 10.0
NAME = "mcptop-trial"

_SERVER = """
import json, signal, sys
signal.alarm(60)
for line in sys.stdin:
    request = json.loads(line)
    result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "trial"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
_INITIALIZE = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "mcptop adopt", "version": "1"},
    },
}


def require_working(program: Sequence[str]) -> None:
    """Raises CommandError unless a server that `program` wraps answers, under a supervisor."""
    with tempfile.TemporaryDirectory(prefix="mcptop-") as folder:
        fault = asyncio.run(_fault(program, folder))
        said = Path(folder, "stderr").read_text(errors="replace").strip().splitlines()
    if fault:
        last_words = f" Its last message was: {plain_text(said[-1])}" if said else ""
        raise CommandError(
            f"nothing was written, because a small test server {fault} when it was started "
            f"through mcptop on this machine. Please report this.{last_words}"
        )


async def _fault(program: Sequence[str], folder: str) -> str | None:
    """Runs the server with `folder` as mcptop's state folder. Returns what went wrong, or None."""
    script, content = Path(folder, "launcher"), launcher.script(program)
    script.write_bytes(content)
    # The shell is named, because a temporary folder may not allow programs to run.
    shell = os.fsdecode(content.splitlines()[0]).removeprefix("#!").split()
    socket = home.socket_path(folder)
    with open(os.path.join(folder, "stderr"), "wb") as stderr:
        shim = await asyncio.create_subprocess_exec(
            *(*shell, str(script), "run", "--name", NAME, "--home", folder, "--"),
            *(sys.executable, "-I", "-S", "-c", _SERVER),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=stderr,
        )
    assert shim.stdin and shim.stdout
    client = ControlClient(socket)
    try:
        async with asyncio.timeout(TIMEOUT):
            shim.stdin.write(json.dumps(_INITIALIZE).encode() + b"\n")
            answer = json.loads(await shim.stdout.readline())
            if "result" not in answer:
                return f"failed ({plain_text(str(answer['error']['message']))})"
            # The launcher and the shim both run a server by themselves if they have to.
            await client.hello()
            shim.stdin.close()
            await shim.wait()
    except NoSupervisor:
        return "ran without a supervisor"
    except TimeoutError:
        return f"did not answer and end within {TIMEOUT:.0f} s"
    except (ValueError, LookupError, TypeError):
        return "gave no valid answer"
    finally:
        shim.stdin.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(_wait_for_all(shim, client), EXIT_TIMEOUT)
        if os.path.dirname(socket) != folder:
            with suppress(OSError):
                os.rmdir(os.path.dirname(socket))
    return None


async def _wait_for_all(shim: asyncio.subprocess.Process, client: ControlClient) -> None:
    """Waits for the shim, and then stops its supervisor, which would otherwise linger."""
    await shim.wait()
    await stop_supervisor(client)


async def stop_supervisor(client: ControlClient) -> None:
    """Stops the client's supervisor, if one runs, and waits until its process has gone."""
    supervisor = None
    with suppress(NoSupervisor):
        supervisor = identity.identify((await client.hello()).pid)
        await client.ask(messages.Shutdown(), messages.Done)
    while supervisor and identity.is_alive(supervisor):
        await asyncio.sleep(0.01)
