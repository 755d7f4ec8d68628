"""The stdio server that the conformance suite expects behind the gateway, in both eras.

The names of its tools, prompts and resources, and the values that the suite looks for, are the
suite's. Standard library only.
"""

import base64
import hmac
import io
import itertools
import json
import os
import queue
import re
import signal
import struct
import sys
import threading
import time
import wave
import zlib

LIFETIME = 900
MODERN = "2026-07-28"
META = "io.modelcontextprotocol/"
INFO = {"name": "conformance-fixture", "version": "1.0.0"}
CACHE = {"ttlMs": 0, "cacheScope": "private"}
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"subscribe": True},
    "logging": {},
    "completions": {},
}
SEAL = os.urandom(16)

TOOLS, PROMPTS = {}, {}
listens, answers = {}, {}
question_ids = itertools.count()
writing = threading.Lock()


class Failure(Exception):
    def __init__(self, code, message, **data):
        self.error = {"code": code, "message": message, "data": data}


class InputRequired(Exception):
    def __init__(self, questions, state):
        self.result = {"resultType": "input_required", "inputRequests": questions}
        self.result["requestState"] = sealed(state)


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def sealed(state):
    return f"{state}.{hmac.digest(SEAL, state.encode(), 'sha256').hex()}"


def png():
    def chunk(kind, data):
        return struct.pack(f">I4s{len(data)}sI", len(data), kind, data, zlib.crc32(kind + data))

    head = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0))
    pixel = chunk(b"IDAT", zlib.compress(b"\0\xff\0\0"))
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + head + pixel + chunk(b"IEND", b"")).decode()


def wav():
    data = io.BytesIO()
    with wave.open(data, "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(b"\x80" * 8)
    return base64.b64encode(data.getvalue()).decode()


def text(words):
    return {"type": "text", "text": words}


def resource(uri, words):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": words}}


def form(message, **properties):
    schema = {"type": "object", "properties": properties}
    params = {"message": message, "requestedSchema": schema}
    return {"method": "elicitation/create", "params": params}


def sampling(prompt):
    params = {"messages": [{"role": "user", "content": text(prompt)}], "maxTokens": 100}
    return {"method": "sampling/createMessage", "params": params}


IMAGE = {"type": "image", "data": png(), "mimeType": "image/png"}
STRING = {"type": "string"}
NAME = form("Who is there?", name=STRING)
ROOTS = {"method": "roots/list", "params": {}}


class Call:
    def __init__(self, params):
        self.params = params
        self.meta = params.get("_meta", {})
        self.arguments = params.get("arguments", {})
        self.is_modern = META + "protocolVersion" in self.meta
        self.capabilities = self.meta.get(META + "clientCapabilities", {})

    @property
    def state(self):
        given = self.params.get("requestState")
        if given is not None and given != sealed(given.rpartition(".")[0]):
            raise Failure(-32602, "requestState was not issued here")
        return given and given.rpartition(".")[0]

    def ask(self, state="asked", **questions):
        """The client's answers as text, in either era's way."""
        if not self.is_modern:
            return json.dumps([self._request(question) for question in questions.values()])
        given = self.params.get("inputResponses")
        is_answered = type(given) is dict and all(type(given.get(k)) is dict for k in questions)
        if self.state not in (None, state) or not is_answered:
            raise InputRequired(questions, state)
        return f"state-ok {json.dumps(given)}"

    def _request(self, question):
        id = next(question_ids)
        answer = answers[id] = queue.SimpleQueue()
        send(id=id, **question)
        return answer.get()


def tool(name, run, **properties):
    TOOLS[f"test_{name}"] = (run, {"type": "object", "properties": properties})


def prompt(name, run, *arguments):
    PROMPTS[f"test_{name}"] = (run, [{"name": word, "required": True} for word in arguments])


def with_logging(call):
    for step in ("started", "processing data", "completed"):
        if not call.is_modern or META + "logLevel" in call.meta:
            send(method="notifications/message", params={"level": "info", "data": step})
        time.sleep(0.05)
    return "Logged."


def with_progress(call):
    for done in (0, 50, 100):
        if "progressToken" in call.meta:
            params = {"progressToken": call.meta["progressToken"], "progress": done, "total": 100}
            send(method="notifications/progress", params=params)
        time.sleep(0.05)
    return "Done."


def needs_sampling(call):
    if "sampling" not in call.capabilities:
        raise Failure(-32021, "this needs sampling", requiredCapabilities={"sampling": {}})
    return "The client can sample."


def changes(kind):
    def run(call):
        for id, wanted in list(listens.items()):
            if wanted.get(f"{kind}ListChanged"):
                params = {"_meta": {META + "subscriptionId": id}}
                send(method=f"notifications/{kind}/list_changed", params=params)
        return "Changed."

    return run


def two_rounds(call):
    if call.state != "second":
        call.ask("first", step1=NAME)
    return call.ask("second", step2=form("Which colour?", color=STRING))


def within_capabilities(call):
    offered = {"sampling": sampling("Say hello."), "elicitation": NAME, "roots": ROOTS}
    return call.ask(**{kind: offered[kind] for kind in offered if kind in call.capabilities})


OPTIONS = ["option1", "option2", "option3"]
TITLED = [{"const": f"value{n}", "title": f"Value {n}"} for n in (1, 2, 3)]
DEFAULTS = form(
    "Change what you like.",
    name=STRING | {"default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status=STRING | {"enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
ENUMS = form(
    "Choose.",
    untitledSingle=STRING | {"enum": OPTIONS},
    titledSingle=STRING | {"oneOf": TITLED},
    legacyEnum=STRING | {"enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
    untitledMulti={"type": "array", "items": STRING | {"enum": OPTIONS}},
    titledMulti={"type": "array", "items": {"anyOf": TITLED}},
)
CONFIRM = form("Sure?", ok={"type": "boolean"})

tool("simple_text", lambda call: "Some text.")
tool("image_content", lambda call: [IMAGE])
tool("audio_content", lambda call: [{"type": "audio", "data": wav(), "mimeType": "audio/wav"}])
tool("embedded_resource", lambda call: [resource("test://embedded-resource", "Embedded.")])
tool("multiple_content_types", lambda call: [text("Three:"), IMAGE, resource("test://r", "R")])
tool("error_handling", lambda call: {"isError": True, "content": [text("It failed.")]})
tool("tool_with_logging", with_logging)
tool("logging_tool", with_logging)
tool("tool_with_progress", with_progress)
tool("sampling", lambda call: call.ask(it=sampling(call.arguments["prompt"])), prompt=STRING)
tool(
    "elicitation",
    lambda call: call.ask(it=form(call.arguments["message"], username=STRING, email=STRING)),
    message=STRING,
)
tool("elicitation_sep1034_defaults", lambda call: call.ask(it=DEFAULTS))
tool("elicitation_sep1330_enums", lambda call: call.ask(it=ENUMS))
tool("missing_capability", needs_sampling)
tool("streaming_elicitation", lambda call: call.ask(user_name=NAME))
tool("trigger_tool_change", changes("tools"))
tool("trigger_prompt_change", changes("prompts"))
tool(
    "mirrored_arguments",
    lambda call: json.dumps(call.arguments),
    region=STRING | {"x-mcp-header": "Region"},
    limits={"type": "object", "properties": {"rows": {"type": "integer", "x-mcp-header": "Rows"}}},
    dry={"type": "boolean", "x-mcp-header": "Dry"},
)
for suffix, run in {
    "elicitation": lambda call: call.ask(user_name=NAME),
    "sampling": lambda call: call.ask(capital_question=sampling("Name the capital of France.")),
    "list_roots": lambda call: call.ask(client_roots=ROOTS),
    "request_state": lambda call: call.ask(confirm=CONFIRM),
    "tampered_state": lambda call: call.ask(confirm=CONFIRM),
    "multiple_inputs": lambda call: call.ask(
        user_name=NAME, greeting=sampling("Say hello."), client_roots=ROOTS
    ),
    "multi_round": two_rounds,
    "capabilities": within_capabilities,
}.items():
    tool(f"input_required_result_{suffix}", run)

prompt("simple_prompt", lambda call: [text("A prompt.")])
prompt("prompt_with_arguments", lambda call: [text(json.dumps(call.arguments))], "arg1", "arg2")
prompt(
    "prompt_with_embedded_resource",
    lambda call: [resource(call.arguments["resourceUri"], "Embedded."), text("Read it.")],
    "resourceUri",
)
prompt("prompt_with_image", lambda call: [IMAGE, text("Describe it.")])
prompt(
    "input_required_result_prompt",
    lambda call: [text(call.ask(user_context=form("About what?", context=STRING)))],
)

RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "Static text."},
    "test://static-binary": {"mimeType": "image/png", "blob": png()},
    "test://watched-resource": {"mimeType": "text/plain", "text": "Watched."},
}


def described(name, **fields):
    return {"name": name, "description": name.replace("_", " "), **fields}


def read(uri):
    if found := re.fullmatch("test://template/(.+)/data", uri):
        return {"mimeType": "application/json", "text": json.dumps({"id": found[1]})}
    if uri not in RESOURCES:
        raise Failure(-32602, "Resource not found", uri=uri)
    return RESOURCES[uri]


def cacheable(method, params):
    match method:
        case "server/discover":
            meta = {META + "serverInfo": INFO}
            return {"supportedVersions": [MODERN], "capabilities": CAPABILITIES, "_meta": meta}
        case "tools/list":
            return {"tools": [described(k, inputSchema=v[1]) for k, v in TOOLS.items()]}
        case "prompts/list":
            return {"prompts": [described(k, arguments=v[1]) for k, v in PROMPTS.items()]}
        case "resources/list":
            return {"resources": [described(uri, uri=uri) for uri in RESOURCES]}
        case "resources/templates/list":
            return {"resourceTemplates": [described("t", uriTemplate="test://template/{id}/data")]}
        case "resources/read":
            return {"contents": [{"uri": params["uri"], **read(params["uri"])}]}
    raise Failure(-32601, f"Method not found: {method}")


def result_of(method, call):
    name = call.params.get("name")
    match method:
        case "initialize":
            version = call.params["protocolVersion"]
            return {"protocolVersion": version, "capabilities": CAPABILITIES, "serverInfo": INFO}
        case "ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe":
            return {}
        case "completion/complete":
            return {"completion": {"values": []}}
        case "tools/call" if name in TOOLS:
            made = TOOLS[name][0](call)
            made = [text(made)] if type(made) is str else made
            return {"content": made} if type(made) is list else made
        case "prompts/get" if name in PROMPTS:
            return {"messages": [{"role": "user", "content": c} for c in PROMPTS[name][0](call)]}
        case "tools/call" | "prompts/get":
            raise Failure(-32602, f"there is no {name}")
    return cacheable(method, call.params) | (CACHE if call.is_modern else {})


def answer(id, method, params):
    call = Call(params)
    try:
        result = result_of(method, call)
        send(id=id, result=({"resultType": "complete"} if call.is_modern else {}) | result)
    except InputRequired as required:
        send(id=id, result=required.result)
    except Failure as failure:
        send(id=id, error=failure.error)


def main():
    signal.alarm(LIFETIME)
    for message in map(json.loads, sys.stdin):
        id, method, params = message.get("id"), message.get("method"), message.get("params", {})
        if method is None:
            answers.pop(id).put(message.get("result"))
        elif method == "subscriptions/listen":
            listens[id] = params["notifications"]
            params = {"notifications": listens[id], "_meta": {META + "subscriptionId": id}}
            send(method="notifications/subscriptions/acknowledged", params=params)
        elif method == "notifications/cancelled":
            listens.pop(params["requestId"], None)
        elif id is not None:
            threading.Thread(target=answer, args=(id, method, params), daemon=True).start()


if __name__ == "__main__":
    main()
