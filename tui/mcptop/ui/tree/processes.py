"""The rows of a server's processes, drawn as a tree of parents and children."""

from collections import Counter
from collections.abc import Sequence

from mcptop.control.status import Process
from mcptop.ui.draw.columns import Columns, Usage
from mcptop.ui.draw.line import Line, Span, Style
from mcptop.ui.tree.outline import Node
from mcptop.units import count

MAX_GUIDE = 16
ODD_STATES = {state: [Span(f"({state}) ", Style.WARN)] for state in ("stopped", "zombie")}


class ProcessNode(Node):
    """One process. `guide` holds the branch lines that are drawn before its pid."""

    def __init__(self, process: Process, guide: str) -> None:
        self.key = process.pid
        self.process = process
        self.guide = guide

    def search_text(self) -> str:
        return f"{self.process.pid} {self.process.command} {self.process.state or ''}"

    def line(self, indent: Span, columns: Columns) -> Line:
        text = [
            Span(indent.text[2:] + self.guide, Style.FAINT),
            Span(f"{self.process.pid} ", Style.MUTED),
            *ODD_STATES.get(self.process.state or "", ()),
            Span(short_command(self.process.command)),
        ]
        return columns.text_row(text, Usage.of([self.process]), series=self.process.pid)


def process_nodes(processes: Sequence[Process]) -> list[ProcessNode]:
    """Returns the nodes depth first. A chain of forks can be too deep for recursion.

    A parent must come before its children in `processes`.
    """
    children: dict[int | None, list[Process]] = {None: []}
    for process in processes:
        children[process.ppid if process.ppid in children else None].append(process)
        children.setdefault(process.pid, [])
    nodes = []
    pending = _branches(children.pop(None), "")
    while pending:
        process, stem, last = pending.pop()
        nodes.append(ProcessNode(process, stem + ("└ " if last else "├ ")))
        stem = (stem + ("  " if last else "│ "))[-MAX_GUIDE:]
        pending += _branches(children.pop(process.pid, []), stem)
    return nodes


def folded_summary(processes: Sequence[Process]) -> Line:
    """Returns the first command and a count of the others, for a folded row."""
    more = f" +{len(processes) - 1}" if len(processes) > 1 else ""
    return [Span(short_command(processes[0].command)[:48] + more, Style.MUTED)]


def odd_states(processes: Sequence[Process]) -> Line:
    """Returns text such as `1 stopped, 2 zombies`, which a folded row must not hide."""
    states = Counter(process.state for process in processes)
    words = [f"{states['stopped']:,} stopped"] if states["stopped"] else []
    words += [count(states["zombie"], "zombie")] if states["zombie"] else []
    return [Span(", ".join(words), Style.WARN)] if words else []


def short_command(command: str) -> str:
    """Returns a command without the folders of its program and script.

    A script with a generic name such as `index.js` keeps its last two folders.
    """
    words = command.split(" ")
    for index, word in enumerate(words):
        if word.startswith("/"):
            folder, _, name = word.rpartition("/")
            generic = name.partition(".")[0] in ("index", "main", "__main__", "cli")
            words[index] = "/".join(word.split("/")[-3:]) if generic and folder else name or word
        if index and not word.startswith("-"):
            break
    return " ".join(words)


def _branches(siblings: list[Process], stem: str) -> list[tuple[Process, str, bool]]:
    """Returns stack entries in reverse: a process, its parent's guide, and whether it is last."""
    return [(process, stem, process is siblings[-1]) for process in reversed(siblings)]
