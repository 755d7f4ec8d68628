"""A stand-in for a model's API: `model.py PORT LOG ORDER` logs each request's body.

What a host offers the model is the proof of which tools it has listed, and what it reports is the
proof of a call. The file ORDER, if there is one, holds a tool's name and arguments. The first
request that offers that tool is told to call it. Every other request is refused.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from uuid import uuid4

REFUSAL = '{"error": {"code": 400, "message": "there is no model here"}}'


def anthropic(name, arguments):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": uuid4().hex, "role": "assistant", "model": "m", "content": [], "usage": usage}
    block = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": name, "input": {}}
    delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": usage},
        {"type": "message_stop"},
    ]


def openai(name, arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    delta = {"tool_calls": [{"index": 0, "id": "call_1", "type": "function", "function": function}]}
    return [{"choices": [{"index": 0, "delta": delta, "finish_reason": "tool_calls"}]}]


def gemini(name, arguments):
    content = {"role": "model", "parts": [{"functionCall": {"name": name, "args": arguments}}]}
    return [{"candidates": [{"content": content, "finishReason": "STOP"}]}]


def responses(name, arguments, namespace):
    call = {"type": "function_call", "call_id": f"call_{uuid4().hex}", "namespace": namespace}
    item = call | {"name": name, "arguments": json.dumps(arguments)}
    return [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": uuid4().hex}},
    ]


APIS = {
    "/v1/messages": anthropic,
    "/chat/completions": openai,
    ":streamGenerateContent": gemini,
    "/responses": responses,
}


def event_text(event):
    heading = f"event: {event['type']}\n" if "type" in event else ""
    return f"{heading}data: {json.dumps(event)}\n\n"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        log, order = map(Path, sys.argv[2:])
        with open(log, "ab", buffering=0) as file:
            file.write(body.replace(b"\n", b" ") + b"\n")
        path = self.path.partition("?")[0]
        api = next((api for ending, api in APIS.items() if path.endswith(ending)), None)
        call = json.loads(order.read_text()) if order.exists() else None
        if api and call and json.dumps(call["name"]).encode() in body:
            order.unlink()
            self._reply(200, "text/event-stream", "".join(map(event_text, api(**call))))
        else:
            self._reply(400, "application/json", REFUSAL)

    def log_request(self, *_):
        pass

    def _reply(self, status, kind, text):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler) as server:
        print("ready", flush=True)
        server.serve_forever()
