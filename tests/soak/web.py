"""A client's connection over HTTP, with a TCP connection for each request.

Those end with the supervisor, so the client knows of a loss. A SIGKILL may cut any open request. A
planned end may turn away only one that no server has run. Nothing else may do either.
"""

import asyncio
import json
import time
from typing import NamedTuple

import httpx2

from tests.soak.account import ONE_ANSWER
from tests.soak.connection import Connection
from tests.support.wire import MODERN

STOPPING = 503


class Cut(NamedTuple):
    what: str
    nonce: str | None
    began: float
    ended: float


def check_cuts(stage, cuts, witness):
    for cut in cuts:
        if stage.was_killed(cut.began, cut.ended):
            stage.counts["HTTP cut"] += 1
        elif stage.was_replaced(cut.began, cut.ended) and cut.nonce not in witness.calls:
            stage.counts["HTTP turned away"] += 1
        else:
            stage.violate(ONE_ANSWER, f"{cut.what}, at {cut.ended:.3f}")


class Web(Connection):
    def __init__(self, stage, account, server, host=None, *, cuts):
        super().__init__(stage, account, server, host)
        self._cuts = cuts
        self._session = None
        self._supervisor = None
        """How many had ended when its session last got a result."""

    async def __aenter__(self):
        path = self._stage.sandbox.state / "token"

        async def has_token():
            return path.exists() and path.read_text()

        token = await self._stage.until("the HTTP token", has_token)
        self._http = httpx2.AsyncClient(
            headers={
                "Authorization": f"Bearer {token}",
                "Accept": "application/json, text/event-stream",
            },
            limits=httpx2.Limits(max_keepalive_connections=0),
            timeout=None,
            trust_env=False,
            # There is no TLS, and loading the certificates takes longer than a connection lasts.
            verify=False,
        )
        return self

    async def __aexit__(self, *_):
        await self._http.aclose()

    def __str__(self):
        return f"{self.name} of {self.server} over HTTP"

    @property
    def route(self):
        return None if self.revision == MODERN else "HTTP"

    async def close(self):
        if self._session is not None:
            await self._expect(self._exchange("DELETE", None, None), "DELETE")

    async def die(self, dice):
        """It says nothing, and is released for its silence."""

    def _ask(self, request, call):
        return self._expect(self._answer_to(request, call), f"{request['method']} {request['id']}")

    async def _tell(self, notification):
        await self._expect(self._exchange("POST", notification, None), notification["method"])

    def _expect(self, work, what):
        return self._account.expect(work, f"{what} from {self}", self.name, lambda: False)

    async def _answer_to(self, request, call):
        ends = len(self._stage.supervisor_ends)
        if (response := await self._exchange("POST", request, call)) is None:
            return None
        answers = [each for each in _messages_in(response) if "method" not in each]
        if [answer.get("id") for answer in answers] != [request["id"]]:
            self._stage.violate(ONE_ANSWER, f"{self} got {response.text!r} for {request}")
            return None
        self._check(answers[0], call)
        self._session = response.headers.get("mcp-session-id", self._session)
        if call is not None and "result" in answers[0]:
            counts = self._stage.counts
            counts["HTTP stateless results" if self._meta else "HTTP session results"] += 1
            if self._session and self._supervisor not in (None, ends):
                counts["HTTP sessions resumed"] += 1
            self._supervisor = ends
        return answers[0]

    async def _exchange(self, method, body, call):
        """None if it was cut. A closed port is waited for, since nothing has been sent then."""
        url = f"http://127.0.0.1:{self._stage.port}/mcp/{self.server}"
        while True:
            began = time.time()
            try:
                headers = self._headers(body)
                response = await self._http.request(method, url, json=body, headers=headers)
            except httpx2.ConnectError:
                await asyncio.sleep(0.1)
                continue
            except httpx2.TransportError as error:
                cause = repr(error)
            else:
                # The last two stand for a server that has died of a probe.
                if response.is_success or (self._meta and response.status_code in (400, 404)):
                    return response
                cause = f"{response.status_code} {response.text}"
                if response.status_code != STOPPING:
                    self._stage.violate(ONE_ANSWER, f"{self} got {cause} at {time.time():.3f}")
                    return None
            self._stage.counts["answered"] -= 1
            self._cuts.append(Cut(f"{self} got {cause}", call and call.nonce, began, time.time()))
            return None

    def _headers(self, body):
        headers = {"MCP-Protocol-Version": self.revision, "Mcp-Session-Id": self._session}
        if self.revision == MODERN:
            headers |= {"Mcp-Method": body["method"], "Mcp-Name": body["params"].get("name")}
        return {name: value for name, value in headers.items() if value is not None}


def _messages_in(response):
    if response.headers.get("content-type") != "text/event-stream":
        return [response.json()]
    lines = response.text.splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith("data: ")]
