"""The soak's MCP server: `server.py FOLDER NAME [--loop] --token SECRET`, in both eras.

It is started thousands of times, so it imports only what is built into the interpreter. It is
also the witness. It appends what happens to it to FOLDER/trace, and it and its helpers hold two
locks for as long as any of them lives: one for the generation, and one for the instance.
"""

import _json
import _signal
import fcntl
import posix
import sys
import time

LIFETIME = 150
HANG = 4
CHATTER = 50
"""Lines of stderr at each start: enough to fill the supervisor's rings during the warm-up."""
MODERN = "2026-07-28"
META = "io.modelcontextprotocol/"
TOOLS = ("echo", "slow", "hang", "crash", "answer-and-crash", "stray", "helper")
LIST = ",".join(f'{{"name":"{name}","inputSchema":{{"type":"object"}}}}' for name in TOOLS)
CACHE = '"cacheScope":"private","ttlMs":0'
INFO = '{"name":"soak","version":"1"}'
CAPABILITIES = '"capabilities":{"tools":{"listChanged":true}}'


class Decoding:
    strict = True
    object_hook = object_pairs_hook = array_hook = None
    parse_float, parse_int, parse_constant = float, int, float


folder, name, *flags = sys.argv[1:]
marker = posix.environ[b"MCPTOP_GENERATION"].decode()
secrets = f"{flags[-1]} and {posix.environ[b'SOAK_API_KEY'].decode()}"
trace = posix.open(f"{folder}/trace", posix.O_WRONLY | posix.O_APPEND)


def record(kind, detail="-"):
    posix.write(trace, f"{kind} {time.time()} {name} {marker} {detail}\n".encode())


def lock(path):
    fd = posix.open(f"{folder}/{path}", posix.O_CREAT | posix.O_RDONLY, 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        record("overlap", path)


def crash():
    record("crash")
    posix.write(2, f"RuntimeError: the login with {secrets} failed\n".encode())
    posix._exit(1)


def leave_helper(trait):
    """It ignores EOF, so only a teardown ends it."""
    if posix.fork():
        return
    _signal.alarm(LIFETIME)
    if trait != "holds-stdio":
        posix.closerange(0, 3)
    if trait == "ignores-term":
        _signal.signal(_signal.SIGTERM, _signal.SIG_IGN)
    if trait == "daemon":
        posix.setsid()
        if posix.fork():
            posix._exit(0)
    time.sleep(LIFETIME)
    posix._exit(0)


def call(tool, arguments):
    record("call", arguments["nonce"])
    if tool == "crash":
        crash()
    elif tool == "hang":
        time.sleep(HANG)
    elif tool == "slow":
        time.sleep(0.1)
    elif tool == "stray":
        posix.write(1, f"logged in with {secrets}\n".encode())
    elif tool == "helper":
        leave_helper(arguments["trait"])
    return f'"content":[{{"type":"text","text":"{arguments["nonce"]}"}}]'


def result_of(method, params):
    if method == "initialize":
        revision = params["protocolVersion"]
        return f'"protocolVersion":"{revision}",{CAPABILITIES},"serverInfo":{INFO}'
    if method == "server/discover":
        return f'"supportedVersions":["{MODERN}"],{CAPABILITIES},{CACHE}'
    if method == "tools/list":
        return f'"tools":[{LIST}],{CACHE}'
    return call(params["name"], params["arguments"]) if method == "tools/call" else ""


def instance_of(method, params):
    """A private instance is known by its client's name, and a shared one by its revision."""
    if method == "initialize":
        return f"{params['clientInfo']['name']}-{params['protocolVersion']}"
    client = params.get("_meta", {}).get(META + "clientInfo")
    return client and f"{client['name']}-{MODERN}"


def serve():
    scan, instance = _json.make_scanner(Decoding), None
    for line in sys.stdin:
        message, _ = scan(line, 0)
        method, params = message["method"], message.get("params") or {}
        if "id" not in message:
            continue
        if instance is None:
            if instance := instance_of(method, params):
                lock(f"instances/{name}-{instance}")
            else:
                record("no-handshake", method)
        members = [result_of(method, params)]
        if META + "protocolVersion" in params.get("_meta", {}):
            members.append('"resultType":"complete"')
        id, result = repr(message["id"]).replace("'", '"'), ",".join(filter(None, members))
        posix.write(1, f'{{"jsonrpc":"2.0","id":{id},"result":{{{result}}}}}\n'.encode())
        if "--loop" in flags or params.get("name") == "answer-and-crash":
            crash()


if __name__ == "__main__":
    _signal.alarm(LIFETIME)
    _signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)
    lock(f"generations/{marker}")
    record("start", f"{posix.getpid()}:{posix.getppid()}")
    posix.write(2, f"starting with {secrets}\n".encode() * CHATTER)
    serve()
