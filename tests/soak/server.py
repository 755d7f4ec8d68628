"""The soak's MCP server, in both eras: `server.py FOLDER NAME [--loop|--file PATH] --token KEY`.

It is started thousands of times, so it imports only what is built into the interpreter. It is
also the witness. It appends what happens to it to FOLDER/trace, and it and its helpers hold two
locks for as long as any of them lives: one for the generation, and one for the instance.

Its list of tools tells all that it was made from: a variable, the file on its command line, a file
that mcptop cannot know of, and who asked. A client gives its connection's name as its version.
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
TOOLS = ("echo", "slow", "hang", "never", "crash", "answer-and-crash", "stray", "helper", "launch")
SCHEMA = '"inputSchema":{"type":"object"}'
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
variant = posix.environ.get(b"VARIANT", b"-").decode()
trace = posix.open(f"{folder}/trace", posix.O_WRONLY | posix.O_APPEND)


def record(kind, detail="-"):
    posix.write(trace, f"{kind} {time.time()} {name} {marker} {detail}\n".encode())


def lock(path):
    fd = posix.open(f"{folder}/{path}", posix.O_CREAT | posix.O_RDONLY, 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        record("overlap", path)


def read(path):
    fd = posix.open(path, posix.O_RDONLY)
    text = posix.read(fd, 100).decode()
    posix.close(fd)
    return text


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
        # A daemon that shared no pipe with its server would be the user's, and be left running.
        posix.closerange(0, 2 if trait == "daemon" else 3)
    if trait == "ignores-term":
        _signal.signal(_signal.SIGTERM, _signal.SIG_IGN)
    if trait == "daemon":
        posix.setsid()
        if posix.fork():
            posix._exit(0)
    time.sleep(LIFETIME)
    posix._exit(0)


def launch_job(nonce):
    """Starts a job for the user, as `setsid nohup` would. It holds none of the locks."""
    detached, childs_end = posix.pipe()
    if pid := posix.fork():
        posix.close(childs_end)
        posix.read(detached, 1)
        posix.close(detached)
        record("job", f"{pid}:{nonce}")
        return
    _signal.alarm(LIFETIME)
    _signal.signal(_signal.SIGHUP, _signal.SIG_IGN)
    posix.setsid()
    posix.closerange(0, 64)
    time.sleep(LIFETIME)
    posix._exit(0)


def call(tool, arguments):
    record("call", arguments["nonce"])
    if arguments.get("variant", variant) != variant:
        record("stranger", arguments["nonce"])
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
    elif tool == "launch":
        launch_job(arguments["nonce"])
    return f'"content":[{{"type":"text","text":"{arguments["nonce"]}"}}]'


def list_for(client, revision):
    made_from = f"{variant} {client['name']} {revision} {editions}"
    tools = ",".join(f'{{"name":"{tool}","description":"{made_from}",{SCHEMA}}}' for tool in TOOLS)
    return f'"tools":[{tools}],{CACHE},"_meta":{{"for":"{client["version"]}"}}'


def result_of(method, params, caller):
    if method == "initialize":
        revision = params["protocolVersion"]
        return f'"protocolVersion":"{revision}",{CAPABILITIES},"serverInfo":{INFO}'
    if method == "server/discover":
        return f'"supportedVersions":["{MODERN}"],{CAPABILITIES},{CACHE}'
    if method == "tools/list":
        return list_for(*caller)
    return call(params["name"], params["arguments"]) if method == "tools/call" else ""


def caller_of(method, params):
    if method == "initialize":
        return params["clientInfo"], params["protocolVersion"]
    client = params.get("_meta", {}).get(META + "clientInfo")
    return client and (client, MODERN)


def instance_of(client, revision):
    """A private one is known by its connection, a pool by its variant, a shared one by revision."""
    owner = variant if name.startswith("pooled") else client["version"]
    return f"{name}-{client['name']}-{owner}-{revision}"


def serve():
    scan, caller = _json.make_scanner(Decoding), None
    for line in sys.stdin:
        message, _ = scan(line, 0)
        method, params = message["method"], message.get("params") or {}
        if "id" not in message:
            continue
        if caller is None:
            if caller := caller_of(method, params):
                lock(f"instances/{instance_of(*caller)}")
            else:
                record("no-handshake", method)
        members = [result_of(method, params, caller_of(method, params) or caller)]
        if params.get("name") == "never":
            continue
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
    editions = f"{read(flags[1])} {read(flags[1] + '.unseen')}" if flags[0] == "--file" else "- -"
    record("start", f"{posix.getpid()}:{posix.getppid()}")
    posix.write(2, f"starting with {secrets}\n".encode() * CHATTER)
    serve()
