"""Explains every difference between a direct run and a wrapped one by a row of `Allowed`, or fails.

A row excuses a difference only in a case that gives mcptop its reason, such as `hang_timeout`.
"""

import os
from collections import defaultdict
from itertools import product

from tests.comparison.allowed import Allowed
from tests.comparison.host import ACKNOWLEDGED, STATE_LOST, loosely
from tests.comparison.sloppy_server import FAREWELL

GREETINGS = ("initialize", "server/discover")
INITIALIZED = "notifications/initialized"
REPLAYED = (*GREETINGS, INITIALIZED, "logging/setLevel", "subscriptions/listen")


def is_list(method):
    return method is not None and method.endswith("/list") and method != "roots/list"


def is_change(read):
    return (read.method or "").endswith("/list_changed")


def is_mcptops_error(read):
    error = read.value.get("error") or {}
    return error.get("data") == {"source": "mcptop"} and error["code"]


def but_for_id(read):
    return {name: value for name, value in read.value.items() if name not in ("id", "jsonrpc")}


class Comparison:
    def __init__(self, case, direct, wrapped):
        self.case, self.direct, self.wrapped = case, direct, wrapped
        self.used, self.unexplained = set(), []
        self.was_replayed = wrapped.was_answered_for or wrapped.starts > 1
        self.ids_collide = case.theme in ("one id", "own ids")
        self._compare_starts()
        self._compare_what_the_server_read()
        self._compare_what_the_client_read()
        self._compare_ends()

    def differs(self, what, *reasons):
        """Each reason is a row, and whether it applies."""
        if row := next((row for row, applies in reasons if applies), None):
            self.used.add(row)
        else:
            self.unexplained.append(what)

    def _compare_starts(self):
        if self.wrapped.was_answered_for:
            is_lazy = self.case.policy.get("lazy") is True
            self.differs("it was answered for before it ran", (Allowed.OPENING, is_lazy))
        told = [is_mcptops_error(read) for read in self.wrapped.client_read if read.value]
        sleeps = self.wrapped.starts - 1 if self.case.theme == "sleep" else 0
        if not min(sleeps, 1) <= told.count(STATE_LOST) <= sleeps:
            self.differs(f"the client was told {told.count(STATE_LOST)} times of {sleeps} sleeps")
        if self.wrapped.starts != self.direct.starts:
            sleeps = self.case.theme == "sleep" and self.wrapped.starts > 1
            restarts = self.case.theme == "crash" and self.wrapped.starts == 2
            what = f"it was started {self.wrapped.starts} times"
            self.differs(what, (Allowed.SLEEP, sleeps), (Allowed.RESTART, restarts))
        for direct, wrapped in product(self.direct.facts, self.wrapped.facts):
            for name, value in direct["same"].items():
                if wrapped["same"][name] != value:
                    self.differs(f"its {name} is {wrapped['same'][name]}, not {value}")
            for name, _ in direct["env"].items() ^ wrapped["env"].items():
                self.differs(f"${name} differs", (Allowed.VARIABLE, name == "MCPTOP_GENERATION"))
            if (wrapped["parent"], wrapped["session"]) != (os.getpid(), os.getsid(0)):
                self.differs("its parent differs", (Allowed.PARENT, True))
            if wrapped["fds"] != direct["fds"]:
                are_pipes = wrapped["fds"] == direct["fds"] | dict.fromkeys("012", "p")
                self.differs(f"its fds are {wrapped['fds']}", (Allowed.STDIO, are_pipes))

    # The server's side.

    def _compare_what_the_server_read(self):
        direct, wrapped = self.direct.server_read, self.wrapped.server_read
        if self.was_replayed:
            self._check_replay()
            # The client can answer the server's first question only once that has started.
            self._align(*([r for r in reads if r.is_answer] for reads in (direct, wrapped)))
            direct, wrapped = (
                [r for r in reads if not r.is_answer and r.method not in REPLAYED]
                for reads in (direct, wrapped)
            )
        self._align(direct, wrapped)

    def _check_replay(self):
        """Each start must be left as the client's own words left the direct one."""
        self.used.add(Allowed.OPENING)
        starts = self.wrapped.starts
        for method in ("initialize", "logging/setLevel", "subscriptions/listen"):
            direct, wrapped = (
                [_without_tag(r.value["params"]) for r in run.server_read if r.method == method]
                for run in (self.direct, self.wrapped)
            )
            if wrapped != direct * starts:
                self.differs(f"the server got {method} with {wrapped}, not {direct}")
        methods = [read.method for read in self.wrapped.server_read]
        if "initialize" in methods:
            said = any(read.method == INITIALIZED for read in self.direct.server_read)
            if methods.count(INITIALIZED) not in (starts, starts - (not said)):
                self.differs(f"the server got `initialized` {methods.count(INITIALIZED)} times")
            if methods.index("initialize") > methods.index("tools/call"):
                self.differs("a call came before the handshake")

    def _align(self, direct, wrapped):
        rest = list(direct)
        for read in wrapped:
            matches = (n for n, other in enumerate(rest) if self._is_the_same_line(other, read))
            if (index := next(matches, None)) is None:
                self._only_wrapped_server_read(read)
                continue
            for missing in rest[:index]:
                self._only_direct_server_read(missing)
            del rest[: index + 1]
        for missing in rest:
            self._only_direct_server_read(missing)

    def _is_the_same_line(self, direct, wrapped):
        if direct.value is None or wrapped.value is None or direct.form != "batch":
            if direct.raw == wrapped.raw:
                return True
        elif direct.value == wrapped.value:
            self.used.add(Allowed.BATCH)
            return True
        may_be_renamed = self.ids_collide and wrapped.has_own_id
        if may_be_renamed and direct.method and but_for_id(direct) == but_for_id(wrapped):
            self.used.add(Allowed.RENAMED)
            return True
        return False

    def _only_wrapped_server_read(self, read):
        is_own, theme = read.has_own_id, self.case.theme
        is_ping = is_own and read.method in ("ping", "server/discover")
        asked = {other.method for other in self.direct.server_read}
        is_asked_list = is_own and is_list(read.method) and read.method in asked
        is_resubscribed = is_own and read.method == "resources/subscribe" and read.method in asked
        has_changed = any(map(is_change, self.direct.client_read))
        needs_list = self.was_replayed or has_changed or self.case.server.get("pages")
        self.differs(
            f"only the wrapped server read {read}",
            (Allowed.PING, is_ping and "hang_timeout" in self.case.policy),
            (Allowed.LAUNCHER, theme == "launcher" and (is_ping or is_asked_list)),
            (Allowed.LISTS, is_asked_list and needs_list),
            (Allowed.OPENING, is_resubscribed and self.wrapped.starts > 1),
        )

    def _only_direct_server_read(self, read):
        is_of_opening = is_list(read.method) or read.method == "ping"
        self.differs(
            f"only the direct server read {read}",
            (Allowed.JUNK, read.value is None),
            (Allowed.OPENING, self.was_replayed and is_of_opening),
        )

    # The client's side.

    def _compare_what_the_client_read(self):
        direct, wrapped = self._messages_read_directly(), self._messages_read_wrapped()
        in_order = not (self.was_replayed or self.case.theme in ("batches", "crash"))
        threads = defaultdict(lambda: ([], []))
        for side, reads in enumerate((direct, wrapped)):
            for read in reads:
                is_apart = not in_order and (read.is_answer or read.method == ACKNOWLEDGED)
                threads[loosely(read.value.get("id")) if is_apart else ...][side].append(read)
        for ours, theirs in threads.values():
            self._compare_thread(ours, theirs)

    def _messages_read_directly(self):
        for read in self.direct.client_read:
            if read.value is None:
                is_passed_on = read.raw.strip() in self.wrapped.stderr
                # A copy of a message has that run's ids, and a farewell comes too late.
                is_other = (
                    b'"jsonrpc"' in read.raw or b'"result"' in read.raw or b"sent:" in read.raw
                )
                is_late = self.case.server.get("chatters") and self.case.server.get("farewell")
                is_noise = is_passed_on or is_other or is_late
                self.differs(f"{read} was lost", (Allowed.NOISE, is_noise))
            elif (read.value.get("params") or {}).get("data") == FAREWELL:
                self.used.add(Allowed.END)
            else:
                yield read

    def _messages_read_wrapped(self):
        for read in self.wrapped.client_read:
            if read.value is None:
                self.differs(f"the wrapped client read {read}")
            elif is_mcptops_error(read) == -32700:
                self.differs(f"it got {read}", (Allowed.JUNK, self.case.theme == "junk"))
            elif is_mcptops_error(read) == STATE_LOST:
                self.differs(f"it got {read}", (Allowed.SLEEP, self.case.theme == "sleep"))
            else:
                yield read

    def _compare_thread(self, direct, wrapped):
        while direct and wrapped:
            if self._may_miss(direct[0]) and direct[0].method != wrapped[0].method:
                self.used.add(Allowed.LISTS)
                del direct[0]
            else:
                self._compare_message(direct.pop(0), wrapped.pop(0))
        for read in direct:
            self.differs(
                f"only the direct client read {read}", (Allowed.LISTS, self._may_miss(read))
            )
        for read in wrapped:
            has_crashed = self.case.theme == "crash"
            self.differs(
                f"only the wrapped client read {read}",
                (Allowed.RESTART, has_crashed and (is_mcptops_error(read) or not read.is_answer)),
            )

    def _may_miss(self, read):
        return self.was_replayed and is_change(read)

    def _compare_message(self, direct, wrapped):
        if direct.raw == wrapped.raw and direct.value == wrapped.value:
            if direct.form != wrapped.form:
                self.used.add(Allowed.NOISE)
            return
        is_equal = direct.value == wrapped.value
        ids = {loosely(read.value.get("id")) for read in (direct, wrapped)}
        is_respelt = len(ids) == 1 and but_for_id(direct) == but_for_id(wrapped)
        result = direct.value.get("result") or {}
        is_of_opening = "content" not in result and (
            direct.is_answer or direct.method == ACKNOWLEDGED
        )
        self.differs(
            f"the client read {wrapped} in place of {direct}",
            (Allowed.BATCH, is_equal and direct.form == "batch"),
            (Allowed.NOISE, is_equal and direct.form == "noisy"),
            (Allowed.RENAMED, is_respelt and self.ids_collide),
            (
                Allowed.OPENING,
                self.was_replayed and is_of_opening and _says_the_same(direct, wrapped),
            ),
            (Allowed.OPENING, self.wrapped.was_answered_for and _is_joined(direct, wrapped)),
            (Allowed.TOO_LARGE, is_mcptops_error(wrapped) == -31005 and len(direct.raw) > 100_000),
            (Allowed.SLEEP, self.case.theme == "sleep" and "calls" in result),
        )

    def _compare_ends(self):
        direct, wrapped, leaves = self.direct, self.wrapped, self.case.leaves
        has_crashed = self.case.theme == "crash"
        if wrapped.stdout_ended_early != direct.stdout_ended_early:
            self.differs(
                "one stdout ended", (Allowed.RESTART, has_crashed and direct.stdout_ended_early)
            )
        elif direct.stdout_ended_early:
            self.differs("the case does not work even directly")
        if wrapped.saw_eof != direct.saw_eof:
            self.differs(
                "only one server got EOF",
                (Allowed.END, wrapped.saw_eof and leaves in ("term", "kill")),
                (Allowed.RESTART, has_crashed),
            )
        if direct.stderr.strip() and direct.stderr.splitlines()[0] not in wrapped.stderr:
            self.differs(f"stderr was {wrapped.stderr[:300]}, not {direct.stderr[:300]}")
        if wrapped.lost_daemons:
            self.differs(f"{wrapped.lost_daemons} were ended, though a call had detached them")
        if wrapped.left or direct.left:
            self.differs(f"{wrapped.left} stayed", (Allowed.LEFTOVERS, not wrapped.left))
        if wrapped.exit != direct.exit:
            is_as_told = wrapped.exit in ((0, 1) if has_crashed else (0,)) and leaves.endswith(
                "eof"
            )
            self.differs(f"exit {wrapped.exit}, not {direct.exit}", (Allowed.EXIT, is_as_told))


def _without_tag(params):
    meta = {name: value for name, value in params.get("_meta", {}).items() if name != "n"}
    return params | {"_meta": meta}


def _is_joined(first_page, whole):
    """True if the second answer is the first page of a sloppy server's list and then its last."""
    page = dict(first_page.value.get("result") or {})
    if page.pop("nextCursor", None) is None:
        return False
    [(name, items)] = page.items()
    return whole.value.get("result") == {name: [*items, {"name": "second"}]}


def _says_the_same(direct, wrapped):
    """Whatever the envelope, and however an id is spelt."""

    def gist(read):
        params = dict(read.value.get("params") or {})
        params["_meta"] = list(map(loosely, params.get("_meta", {}).values()))
        return read.value.get("result"), read.value.get("error"), params

    return gist(direct) == gist(wrapped)
