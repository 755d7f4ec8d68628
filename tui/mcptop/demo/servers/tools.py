"""Defines the demo server's tools. Each returns the text of its result, or a whole result.

A tool's docstring is its description in `tools/list` and `--help`, and opens with its arguments.
"""

import json
import os
import resource
import socket
from collections.abc import Callable, Sequence
from signal import raise_signal

from mcptop.demo.servers import basics, helper
from mcptop.demo.servers.channel import Call, Json, RpcError

QUESTIONS: dict[str, Json] = {
    "sampling": {
        "method": "sampling/createMessage",
        "params": {
            "messages": [{"role": "user", "content": {"type": "text", "text": "Say hello."}}],
            "maxTokens": 10,
        },
    },
    "roots": {"method": "roots/list", "params": {}},
    "elicitation": {
        "method": "elicitation/create",
        "params": {
            "mode": "form",
            "message": "What is your name?",
            "requestedSchema": {"type": "object", "properties": {"name": {"type": "string"}}},
        },
    },
    "ping": {"method": "ping", "params": {}},
}


def echo(call: Call, text: str = "") -> str:
    """(text) Return the text."""
    return text


def whoami(call: Call, env: Sequence[str] = ()) -> str:
    """(env) As JSON: its pid, context, these variables, and what the client has told it."""
    channel = call.channel
    namespaces = os.listdir("/proc/self/ns") if os.path.isdir("/proc/self/ns") else []
    umask = os.umask(0o077)
    os.umask(umask)
    return json.dumps(
        {
            "pid": os.getpid(),
            "ppid": os.getppid(),
            "name": channel.options.name,
            "cwd": os.getcwd(),
            "env": {name: os.environ.get(name) for name in env},
            "env_names": sorted(os.environ),
            "fd_limit": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
            "umask": umask,
            "namespaces": {name: os.readlink(f"/proc/self/ns/{name}") for name in namespaces},
            "era": channel.era,
            "initialize": channel.initialize_params,
            "handshakes": channel.handshakes,
            "initialized": channel.got_initialized,
            "meta": call.params.get("_meta"),
            "log_level": channel.log_level,
            "subscriptions": sorted(channel.subscriptions),
            "listens": list(channel.listens.values()),
        }
    )


def crash(call: Call, code: int = 1, message: str = "crashed on request", signal: int = 0) -> str:
    """(code, message, signal) Exit without answering."""
    basics.say(message)
    if signal:
        raise_signal(signal)
    os._exit(code)


def slow(call: Call, seconds: float = 1, steps: int = 1) -> str:
    """(seconds, steps) Take that long, with progress at each step. Can be cancelled."""
    for step in range(steps):
        if call.cancelled.wait(seconds / steps):
            break
        call.progress(step + 1, steps)
    return "done"


def wait(call: Call, path: str) -> str:
    """(path) Report progress once, and answer when the file exists. Can be cancelled."""
    call.progress(0, 1)
    while not os.path.exists(path) and not call.cancelled.wait(0.02):
        pass
    return "done"


def big(call: Call, size: int) -> str:
    """(size) Return that many bytes of text."""
    return "x" * size


def fail(call: Call, message: str = "failed on request", code: int | None = None) -> Json:
    """(message, code) Report a tool error or, with a code, a JSON-RPC error."""
    if code is not None:
        raise RpcError(code, message)
    return {"content": [{"type": "text", "text": message}], "isError": True}


def ask(call: Call, kind: str = "roots") -> str | Json:
    """(kind) Ask the client for sampling, roots, elicitation or ping; return its answer as JSON."""
    question = QUESTIONS[kind]
    if call.channel.era == "legacy":
        response = call.channel.ask(question["method"], question["params"])
        return json.dumps(response.get("result", response))
    # As in the Python SDK, the state is good only for the process that issued it.
    state = f"sealed-by-{os.getpid()}"
    if "inputResponses" not in call.params:
        requests = {"question": question}
        return {"resultType": "input_required", "inputRequests": requests, "requestState": state}
    if call.params.get("requestState") != state:
        raise RpcError(-32602, "requestState was issued by another process")
    return json.dumps(call.params["inputResponses"]["question"])


def spawn(call: Call, traits: str = "plain") -> str:
    """(traits) Start a helper and return its pid."""
    return str(helper.start(traits, call.channel.options.log))


def notify(
    call: Call,
    method: str = "notifications/tools/list_changed",
    params: Json | None = None,
    times: int = 1,
    size: int = 0,
) -> str:
    """(method, params, times, size) Send a notification, padded with `size` bytes."""
    for _ in range(times):
        call.channel.notify(method, (params or {}) | ({"padding": "x" * size} if size else {}))
    return "sent"


def say(call: Call, text: str, times: int = 1) -> str:
    """(text, times) Print a line on stderr."""
    for _ in range(times):
        basics.say(text)
    return "said"


def leak(call: Call, sockets: int = 2, megabytes: int = 0) -> str:
    """(sockets, megabytes) Open and fill that much, and never let go of it."""
    _LEAKED.extend(socket.socket(socket.AF_UNIX) for _ in range(sockets))
    _LEAKED.append(b"x" * (megabytes * 10**6))
    return "leaked"


_LEAKED: list[object] = []
_ALL: list[Callable[..., str | Json]]
_ALL = [echo, whoami, crash, slow, wait, big, fail, ask, spawn, notify, say, leak]
TOOLS = {tool.__name__: tool for tool in _ALL}
