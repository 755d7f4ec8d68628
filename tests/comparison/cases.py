"""Makes a sloppy but working server and client from a seed."""

import random
from dataclasses import dataclass, field

from mcptop.gateway.session.own_requests import FIRST_ID
from tests.comparison.sloppy_server import META, ODD_VALUES, PREFIXES

THEMES = (
    *("plain", "noise", "batches", "one id", "own ids", "junk", "daemon"),
    *("crash", "launcher", "ping", "sleep", "too large", "spread", "plain", "plain"),
)
"""Seeds take these in turn, so that any fifteen in a row have met them all."""
POLICIES = {
    "ping": {"hang_timeout": "20s"},
    "sleep": {"idle_timeout": "1s"},
    "too large": {"max_message": "100kB"},
}
SPELLINGS = ({}, {"separators": (",", ":")}, {"separators": (" , ", " : "), "ensure_ascii": False})
MODERN_META = {
    META + "protocolVersion": "2026-07-28",
    META + "clientCapabilities": {},
    META + "clientInfo": {"name": "scripted"},
}


@dataclass
class Step:
    """Lines that the host writes at once. It then waits for their answers."""

    messages: list
    """Each a message, a batch as a list, or bytes."""
    unanswered: list = field(default_factory=list)
    """The messages for which it does not wait."""
    then_wait_for: str | None = None
    """Something that only mcptop does: "sleep", or "a question"."""


@dataclass
class Case:
    name: str
    steps: list
    theme: str = "plain"
    server: dict = field(default_factory=dict)
    client: dict = field(default_factory=dict)
    policy: dict = field(default_factory=dict)
    wiring: str = "pipes"
    leaves: str = "eof"
    """Or "early eof", before it has read its last answers, or "term", or "kill"."""


class Client:
    def __init__(self, ids="numbers", era="legacy", bare=False):
        self.ids, self.era, self.bare = ids, era, bare
        self.count = 0

    def request(self, method, **params):
        self.count += 1
        id = {
            "numbers": self.count,
            "from zero": self.count - 1,
            "numerals": str(self.count),
            "words": f"é-{self.count}",
            "one id": 1,
            "own ids": FIRST_ID + self.count % 3,
        }[self.ids]
        meta = dict(MODERN_META) if self.era == "modern" or method == "server/discover" else {}
        if self.ids in ("one id", "own ids"):
            # What tells it from every other request, mcptop's too.
            meta["n"] = self.count
        params |= {"_meta": meta} if meta else {}
        return {"id": id, "method": method} | (
            {} if self.bare and not params else {"params": params}
        )

    def call(self, name, **arguments):
        return self.request("tools/call", name=name, arguments=arguments)

    def initialize(self, revision="2025-11-25"):
        info = {"name": "scripted", "version": "1"}
        return self.request(
            "initialize", protocolVersion=revision, capabilities={}, clientInfo=info
        )


def notification(name, **params):
    return {"method": f"notifications/{name}"} | ({"params": params} if params else {})


def generate(seed):
    chance, theme = random.Random(seed), THEMES[seed % len(THEMES)]

    def habits(*names):
        return {name: True for name in names if chance.random() < 0.3}

    ids = chance.choice(["numbers", "numbers", "from zero", "numerals", "words"])
    ids = theme if theme in ("one id", "own ids") else ids
    server = habits(
        *("no_version", "id_last", "dribbles", "banner", "chatters", "logs_copies", "pages"),
        *("greets", "ignores_probe", "dies_of_ping", "farewell"),
    ) | {
        "era": chance.choice(["legacy", "legacy", "modern"]),
        "ids": chance.choice([None, None, "text", "float", None if ids == "words" else "number"]),
        "envelope": chance.choice([None, None, "both", "method", "extra"]),
        "spelling": chance.choice(SPELLINGS),
        "ending": chance.choice(["\n", "\n", "\r\n", " \n"]),
        "slow": chance.choice([0, 0, 0, 0.3]),
        "code": chance.choice([0, 0, 1, 7]),
        "lingers": chance.random() < 0.05,
        "launcher": theme == "launcher",
    }
    if theme in ("noise", "spread"):
        server |= {"logs_copies": False, "no_version": False}
    if theme in ("launcher", "ping"):
        server["dies_of_ping"] = False
    if theme == "sleep":
        server["greets"] = False
    client = Client(ids, server["era"], bare=chance.random() < 0.3)
    steps = _opening(chance, client, server, theme)
    steps.append(Step([client.call("echo", text="é\u2028")]))
    steps += [_ordinary_step(chance, client, server, theme) for _ in range(chance.randint(1, 5))]
    steps += _steps_of_theme(chance, client, theme)
    leaves = chance.choice(["eof", "eof", "early eof", "term", "kill"])
    if theme == "crash":
        leaves = "eof"
    else:
        steps.append(Step([client.call("count")]))
    return Case(
        name=f"seed-{seed}",
        steps=steps,
        theme=theme,
        server=server,
        client=habits("no_version", "id_last", "crlf", "loose_answers", "extra_fd")
        | {"spelling": chance.choice(SPELLINGS)},
        policy=POLICIES.get(theme, {}) | {"stop_timeout": "1s"} | _laziness(chance, theme),
        wiring=chance.choice(["pipes", "sockets"]),
        leaves="eof" if theme == "launcher" else leaves,
    )


def _laziness(chance, theme):
    """Only a replayed opening makes mcptop use ids of its own beside those of "own ids"."""
    drawn = chance.choices([{}, {"lazy": True}, {"lazy": False}], [55, 30, 15])[0]
    return {"lazy": True} if theme == "own ids" else drawn


def _opening(chance, client, server, theme):
    steps = []
    if server["era"] == "modern":
        if chance.random() < 0.7:
            steps.append(Step([client.request("server/discover")]))
        if chance.random() < 0.5 and theme not in ("one id", "own ids", "sleep"):
            wanted = {"toolsListChanged": True}
            steps.append(Step([client.request("subscriptions/listen", notifications=wanted)]))
    else:
        if chance.random() < 0.3 and theme not in ("one id", "own ids"):
            probe = [client.request("server/discover")]
            steps.append(Step(probe, probe if server.get("ignores_probe") else []))
        steps.append(Step([client.initialize(chance.choice(["2025-11-25", "2024-11-05"]))]))
        if chance.random() < 0.9 or server.get("greets"):
            steps.append(Step([notification("initialized")]))
        if chance.random() < 0.4:
            steps.append(Step([client.request("logging/setLevel", level="debug")]))
    for method in chance.sample(
        ["tools/list", "prompts/list", "resources/list"], chance.randint(1, 3)
    ):
        steps.append(Step([client.request(method)]))
        if server.get("pages") and chance.random() < 0.5:
            steps.append(Step([client.request(method, cursor="second")]))
    if chance.random() < 0.25:
        # As a shell pipeline does, it waits for nothing.
        messages = [message for step in steps for message in step.messages]
        return [Step(messages, [message for step in steps for message in step.unanswered])]
    return steps


def _ordinary_step(chance, client, server, theme):
    kinds = ["odd", "deep request", "ask", "tell", "unknown", "big", "list"]
    kinds += [] if theme == "sleep" else ["subscribe"]
    kinds += [] if server.get("dies_of_ping") else ["ping"]
    kinds += [] if client.ids in ("one id", "own ids") else ["cancel"]
    match chance.choice([*kinds, "out of order"]):
        case "odd":
            return Step([client.call("odd", kind=chance.choice(list(ODD_VALUES)))])
        case "deep request":
            return Step([client.call("echo", value="odd:deep")])
        case "out of order":
            return Step([client.call("put_off"), notification("x"), client.call("echo")])
        case "cancel":
            never = client.call("never")
            id = str(never["id"]) if chance.random() < 0.3 else never["id"]
            return Step([never, notification("cancelled", requestId=id)], [never])
        case "big":
            return Step([client.call("big", size=chance.choice([5_000, 70_000]))])
        case "list":
            return Step([client.request("tools/list")])
        case "subscribe":
            return Step([client.request("resources/subscribe", uri="jira://issue?key=PROJ-1234")])
        case "ping" | "unknown" as kind:
            return Step([client.request("ping" if kind == "ping" else "vendor/unknown")])
        case name:
            return Step([client.call(name)])


def _steps_of_theme(chance, client, theme):
    match theme:
        case "noise":
            return [Step([client.call("prefix", kind=kind)]) for kind in PREFIXES]
        case "spread":
            return [Step([client.call("spread")]) for _ in range(2)]
        case "batches":
            batch = [client.call("echo"), notification("x"), client.request("prompts/list")]
            return [Step([batch]), Step([client.call("batch_of_own")])]
        case "one id" | "own ids":
            put_off = [client.call("put_off") for _ in range(3)]
            return [Step([*put_off, client.call("echo")])]
        case "junk":
            junk = chance.sample([b"not json\n", b"\r\n", b"{\n"], 2)
            return [
                Step([*junk, client.call("echo")]),
                Step([PREFIXES["bom"], client.call("echo")]),
            ]
        case "daemon" | "crash":
            return [Step([client.call(theme)])]
        case "launcher":
            return [Step([client.call("leave_launcher")], then_wait_for="a question")]
        case "ping":
            return [Step([], then_wait_for="a question")]
        case "sleep":
            return [Step([], then_wait_for="sleep"), Step([client.call("echo")])]
        case "too large":
            return [Step([client.call("big", size=200_000)])]
    return []
