"""The Stderr pane and the Logs tab, whose logs can be scrolled, searched, copied and paged."""

import os
import signal
import subprocess
import sys
from collections.abc import Hashable, Sequence
from functools import partial

from textual.app import SuspendNotSupported

from mcptop.control import messages
from mcptop.control.status import LogLine
from mcptop.ui.draw.badges import dated
from mcptop.ui.draw.frame import thumb_lines
from mcptop.ui.draw.line import WIDE_GAP, Line, Span, Style, joined, wrap
from mcptop.ui.panes.log_reader import LogReader
from mcptop.ui.panes.log_text import Entry, entries_of
from mcptop.ui.panes.view import Drawn, PaneKey, PaneScreen, PaneView, TextRequest
from mcptop.units import count

MERGED_LINES, SERVER_LINES, LEAST_LINES = 5000, 1000, 20
MAX_NAME_WIDTH = 20
PAUSE = 0.5
COMMAND_NOT_FOUND = 127
PBCOPY_TIMEOUT = 2


class LogView(PaneView):
    """The scrolling, searching and copying of a log. A subclass supplies the entries."""

    def __init__(self, screen: PaneScreen) -> None:
        super().__init__(screen)
        self.reader = LogReader()
        self._name_width = 0

    def entries(self) -> Sequence[Entry]:
        """Returns the log's entries, as the same object for as long as nothing is new."""
        return ()

    def when_empty(self, width: int) -> Sequence[Line]:
        """Returns the text that is shown in place of an empty log."""
        return ()

    def draw(self, width: int, height: int) -> Drawn:
        reader = self.reader
        reader.resize(width, height, self._name_width)
        reader.update(self.entries())
        if not reader.entries:
            return Drawn(self.when_empty(width)[:height])
        rows, cursor = reader.rows()
        in_view = reader.in_view()
        scale = height / max(len(in_view), 1)
        top, total = round(in_view.start * scale), round(len(reader.entries) * scale)
        return Drawn(rows, thumb_lines(top, height, total), cursor)

    def move(self, lines: int) -> None:
        self.reader.move(lines)

    def leave(self) -> None:
        # Back in the small pane, old lines would be mistaken for the latest, so follow again.
        if not self.reader.query:
            self.reader.follow()

    def remark(self) -> Line:
        reader, parts = self.reader, []
        if reader.query:
            total = len(reader.matches)
            found = count(total, "match") if total else "no match"
            if reader.match is not None:
                found = f"{reader.matches.index(reader.match) + 1:,} of {total:,}"
            query = Span(f"/{reader.query[:12]} ", Style.KEY)
            parts.append([query, Span(found, Style.PLAIN if total else Style.WARN)])
        elif not reader.follows and reader.has_news:
            parts.append([Span("new lines below", Style.INFO)])
        return joined(parts, WIDE_GAP)

    def own_keys(self, focused: bool) -> Sequence[PaneKey]:
        reader = self.reader
        keys = [PaneKey("/", "search", self._ask_for_search)] if focused else []
        if focused and reader.query:
            keys += [
                PaneKey("n", "next", partial(reader.next_match, 1)),
                PaneKey("N", "previous", partial(reader.next_match, -1)),
                PaneKey("escape", "clear the search", reader.clear_search, in_bar=False),
            ]
        return [
            *keys,
            PaneKey("y", "copy trace", self._copy_traceback, in_bar=focused),
            PaneKey("Y", "copy the whole log", self._copy_all, in_bar=False),
            PaneKey("v", "pager", self._open_pager, in_bar=focused),
        ]

    def _ask_for_search(self) -> None:
        def typed(query: str) -> None:
            self.reader.search(query)
            self.changed()

        self.reader.clear_search()
        self.reader.begin_search()
        self.screen.ask(TextRequest.search(typed))

    def _copy_traceback(self) -> None:
        reader = self.reader
        if traceback := reader.traceback():
            self._copy([entry.line.text for entry in traceback], "the traceback")
        else:
            shown = [reader.entries[index].text for index in reader.in_view()]
            self._copy(shown, "what is in view, since no traceback is in or above it")

    def _copy_all(self) -> None:
        self._copy([entry.text for entry in self.reader.latest], "the log")

    def _copy(self, lines: list[str], what: str) -> None:
        if not lines:
            self.screen.say("The log is empty, so nothing was copied.", Style.WARN)
            return
        text, size = "".join(f"{line}\n" for line in lines), count(len(lines), "line")
        if copy_with_pbcopy(text):
            self.screen.say(f"Copied {what}: {size}.")
            return
        # A terminal does not report whether it has copied the text.
        self.screen.app.copy_to_clipboard(text)
        self.screen.say(f"Asked the terminal to copy {what}: {size}.")

    def _open_pager(self) -> None:
        pager = os.environ.get("PAGER") or "less"
        entries = self.reader.latest
        text = "".join(f"{dated(e.line.time)} #{e.line.generation} {e.text}\n" for e in entries)
        try:
            with self.screen.app.suspend():
                code = _run_pager(pager, text)
        except SuspendNotSupported:
            self.screen.say("A pager needs a terminal of its own.", Style.BAD)
            return
        if code == COMMAND_NOT_FOUND:
            self.screen.say(f"The pager `{pager}` was not found. Set PAGER to another.", Style.BAD)


def _run_pager(pager: str, text: str) -> int:
    """Runs the user's pager on `text`, and returns its exit code."""
    # Ctrl+C in a pager ends its search, and must not end the app.
    before = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        data = text.encode(sys.getfilesystemencoding(), "replace")
        return subprocess.run(pager, shell=True, input=data).returncode
    except OSError:
        return COMMAND_NOT_FOUND
    finally:
        signal.signal(signal.SIGINT, before)


class StderrView(LogView):
    """The log of the selected server, or of only the selected generation."""

    def __init__(self, screen: PaneScreen) -> None:
        super().__init__(screen)
        self._lines: Sequence[LogLine] = ()
        self._entries: list[Entry] = []

    def when_empty(self, width: int) -> Sequence[Line]:
        if self.server is None:
            return wrap("This event is about no server.", width, Style.MUTED)
        if self.server not in self.readings.stderr:
            return ()
        who = "This server" if self.generation is None else f"Generation #{self.generation}"
        return wrap(f"{who} has written nothing to stderr that is still kept.", width, Style.MUTED)

    def rewind(self) -> None:
        self.reader, self._lines, self._entries = LogReader(), (), []

    def entries(self) -> Sequence[Entry]:
        if (lines := self.readings.stderr.get(self.server or "", ())) is not self._lines:
            self._lines, self._entries = lines, entries_of(lines, self.generation)
        return self._entries

    async def follow(self) -> None:
        if self.server:
            await self.screen.feed.follow_stderr(self.server)


class LogsView(LogView):
    """All servers' logs, merged. Each server has a quota of lines, so a flood hides no other."""

    def __init__(self, screen: PaneScreen) -> None:
        super().__init__(screen)
        self._by_server: dict[str, list[Entry]] = {}
        self._merged: list[Entry] = []
        self._supervisor: int | None = None

    def entries(self) -> Sequence[Entry]:
        if not self.readings.is_past:
            return self._merged
        return [entry for entry in self._merged if entry.line.time <= self.readings.status.time]

    def when_empty(self, width: int) -> Sequence[Line]:
        nothing = "No server has written to stderr or sent a log message yet."
        return wrap(self.problem or nothing, width, Style.MUTED)

    def rewind(self) -> None:
        """Does nothing, because the merged log does not depend on the selected row."""

    def follow_target(self) -> Hashable:
        return self.readings.status.supervisor.pid

    async def follow(self) -> None:
        if self._supervisor != (pid := self.readings.status.supervisor.pid):
            self._supervisor, self._by_server = pid, {}

        def request() -> messages.GetAllLogs:
            seqs = {name: entries[-1].line.seq for name, entries in self._by_server.items()}
            return messages.GetAllLogs(after=seqs)

        def stamp() -> object:
            return [(s.name, s.last_log) for s in self.screen.feed.readings.status.servers]

        await self.poll(request, messages.AllLogs, self._take, stamp, PAUSE)

    def _take(self, reply: messages.AllLogs) -> None:
        if not any(reply.lines.values()):
            return
        for name, lines in reply.lines.items():
            if lines:
                self._by_server.setdefault(name, []).extend(Entry(line, name) for line in lines)
        share = min(max(MERGED_LINES // len(self._by_server), LEAST_LINES), SERVER_LINES)
        for entries in self._by_server.values():
            del entries[:-share]
        merged = (entry for entries in self._by_server.values() for entry in entries)
        self._merged = sorted(merged, key=lambda entry: entry.line.time)
        self._name_width = min(max(map(len, self._by_server)), MAX_NAME_WIDTH) + 1


def copy_with_pbcopy(text: str) -> bool:
    """True if pbcopy took the text. Over SSH nothing is tried: the user is at another machine.

    pbcopy is needed because Terminal.app ignores the OSC 52 escape sequence for copying.
    """
    if os.environ.get("SSH_CONNECTION"):
        return False
    try:
        subprocess.run(
            ["pbcopy"],
            input=text.encode(errors="replace"),
            # pbcopy reads its input in the locale's encoding.
            env=os.environ | {"LANG": "en_US.UTF-8", "LC_ALL": "en_US.UTF-8"},
            capture_output=True,
            # The timer survives the exec, so a pbcopy that hangs ends with no signal from the app.
            preexec_fn=partial(signal.alarm, PBCOPY_TIMEOUT),
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return False
    return True
