"""The table of keys, from which the bindings, the help and the command palette are made."""

from collections.abc import Sequence
from itertools import zip_longest

from msgspec import Struct
from textual.binding import Binding, BindingType

from mcptop.control.verbs import VERBS
from mcptop.ui.draw.line import Line, Span, Style, fit, joined
from mcptop.ui.panes.table import Pane
from mcptop.ui.tab import Tab

FAR = 10**9
"""Moving by this many lines reaches either end of any list."""
HELP_COLUMN = 36


class Keys(Struct, frozen=True):
    """One line of the help: a key, or a few related keys."""

    label: str
    help: str
    actions: dict[str, str]
    """Maps Textual's names of keys, separated by commas, to an action of the screen."""
    command: str = ""
    """The command palette's title for the first action. An empty title is not listed."""


COMMANDS = (
    Keys("x", "kill; on Machine, reap", {"x": "kill(False)"}, "Kill or reap the selection"),
    Keys("X", "force-kill; reap all", {"X": "kill(True)"}, "Force-kill, or reap all"),
    Keys("S", "signal one process", {"S": "signal"}, "Send a signal to one process"),
    Keys("C", "cancel one call", {"C": "cancel"}, "Cancel one call in flight"),
    Keys("r", "restart, draining calls", {"r": "restart"}, "Restart the server"),
    *(
        Keys(key.name, key.help, {key.name: f"verb('{name}')"}, key.help.capitalize())
        for name, verb in VERBS.items()
        if (key := verb.key)
    ),
    Keys("p", "pin off, or unpin", {"p": "pin"}, "Pin or unpin the server"),
    Keys("z", "sleep all that are idle", {"z": "sleep"}, "Put idle servers to sleep"),
    Keys("L", "mark a server stateless", {"L": "stateless"}, "Mark a server as stateless"),
    Keys("R", "reload the config", {"R": "reload"}, "Reload the config"),
    Keys("A", "adopt clients' servers", {"A": "adopt"}, "Adopt your clients' servers"),
    Keys("M", "mark servers for x r c p", {"M": "mark"}, "Mark or unmark the server"),
    Keys("U", "reset all that are tripped", {"U": "reset_all"}, "Reset all tripped servers"),
)
"""These keys serve to send commands to the supervisor, so a read-only app does not offer them."""
ACT = (*COMMANDS, Keys("E", "save a report to pass on", {"E": "export"}, "Save a report"))
WATCH_HELP = Keys("i d", "restart it at each save", {})
MOVE = (
    Keys(
        "↑ ↓ j k",
        "move",
        {
            "up,k": "move(-1)",
            "down,j": "move(1)",
            "pageup,ctrl+b": "page(-1)",
            "pagedown,ctrl+f": "page(1)",
        },
    ),
    Keys("g G", "first row, last row", {"g,home": f"move(-{FAR})", "G,end": f"move({FAR})"}),
    Keys("n", "next server in trouble", {"n": "next_trouble"}, "Select the next trouble"),
    Keys(
        "← →",
        "fold, unfold",
        {"left": "fold(False)", "right": "fold(True)", "space": "toggle_fold"},
    ),
    Keys(
        "- +",
        "fold, unfold all",
        {"minus": "fold_all(False)", "plus,equals_sign": "fold_all(True)"},
    ),
    Keys(
        f"1-{len(Tab)} tab",
        "tabs",
        {
            **{str(number): f"open_tab('{tab}')" for number, tab in enumerate(Tab, 1)},
            "tab": "cycle_tab(1)",
            "shift+tab": "cycle_tab(-1)",
        },
    ),
)
PANE_KEYS = tuple(
    Keys(pane.hotkey, pane.about, {pane.hotkey: f"open_pane('{pane.hotkey}')"}, f"{pane} pane")
    for pane in sorted(Pane, key=lambda pane: Tab.SERVERS not in pane.tabs)
    if pane.about
)
DETAIL = (
    Keys("l", "the log: search, copy", {"l": "stderr"}, "Show all of stderr"),
    Keys(
        "[ ]",
        "previous, next pane",
        {"left_square_bracket": "cycle_pane(-1)", "right_square_bracket": "cycle_pane(1)"},
    ),
    Keys("J K", "scroll the pane", {"J": "scroll_pane(1)", "K": "scroll_pane(-1)"}),
    Keys(
        "enter esc",
        "open or zoom, go back",
        {"enter": "open", "escape": "back"},
        "Open the row, or zoom the pane",
    ),
)
PAST = (
    Keys(
        "{ }",
        "previous, next crash",
        {"left_curly_bracket": "jump(-1)", "right_curly_bracket": "jump(1)"},
        "Go to the previous crash",
    ),
    Keys(
        ", .",
        "a step earlier, later",
        {"comma": "step(-1)", "full_stop": "step(1)"},
        "Step into the past",
    ),
    Keys(
        "( )",
        "an hour earlier, later",
        {"left_parenthesis": "step(-1, 3600)", "right_parenthesis": "step(1, 3600)"},
        "Go back an hour",
    ),
    Keys("N", "back to now", {"N": "now"}, "Return to now"),
)
VIEW = (
    Keys("/", "filter by text or regex", {"slash": "start_filter"}, "Filter"),
    Keys(
        "< >",
        "sort",
        {"greater_than_sign": "cycle_sort(1)", "less_than_sign": "cycle_sort(-1)"},
        "Sort by the next column",
    ),
    Keys("I", "reverse the sort", {"I": "reverse_sort"}, "Reverse the sort"),
    Keys("H", "hide the pane, show all", {"H": "hide_pane"}, "Hide the pane, or show all"),
    Keys("Z", "freeze the screen", {"Z": "freeze"}, "Freeze or thaw the screen"),
    Keys("T", "light or dark", {"T": "app.toggle_light"}),
    Keys("ctrl+p", "command palette", {}),
    Keys("?", "this help", {"question_mark,f1": "help"}, "Help"),
    Keys("q", "quit", {"q": "app.quit"}),
)
ALL = (*ACT, *MOVE, *PANE_KEYS, *DETAIL, *PAST, *VIEW)

BINDINGS: list[BindingType] = [
    Binding(names, action, keys.help) for keys in ALL for names, action in keys.actions.items()
]
ACTIONS = {
    name: action
    for keys in ALL
    for names, action in keys.actions.items()
    for name in names.split(",")
}

GLOSSARY = (
    ("generation", "one run of a server, such as #7, with all its processes"),
    ("breaker", "counts crashes; once tripped, nothing starts until a trial"),
    ("error", "the server's own answer to a call; failed: it gave none"),
)
LEGEND = (
    (
        ("─", Style.INFO, "starting"),
        ("━", Style.GOOD, "ready"),
        ("○", Style.MUTED, "ended"),
        ("✕", Style.ALARM, "crash"),
        ("┄", Style.BAD, "tripped"),
        ("-", Style.MUTED, "no value"),
    ),
    (
        ("▁▂▄", Style.MUTED, "the last minutes, or copies"),
        ("■■·", Style.WARN, "fds of the limit"),
        ("◌", Style.INFO, "went to sleep"),
    ),
    (
        ("↑", Style.WARN, "rising"),
        ("~", Style.MUTED, "assumed limit"),
        ("claude[812] pts/3 ~/shop", Style.INFO, "whose copy it is"),
    ),
)


def help_lines(
    read_only: bool = False, own: Sequence[tuple[str, Sequence[Keys]]] = ()
) -> list[Line]:
    """Returns the help, in two columns. `own` adds a titled section for each pane's keys."""
    act = [keys for keys in ACT if not (read_only and keys in COMMANDS)]
    act += [] if read_only else [WATCH_HELP]
    sections = [("Look closer", (*PANE_KEYS, DETAIL[0])), ("Act", act)]
    sections += [("Move", (*MOVE, *DETAIL[1:])), ("The past", PAST), ("View", VIEW), *own, ("", ())]
    lines: list[Line] = [
        [Span(word.ljust(12), Style.STRONG), Span(meaning)] for word, meaning in GLOSSARY
    ]
    lines.append([])
    for left, right in zip(sections[::2], sections[1::2], strict=False):
        lines.append([Span(title.ljust(HELP_COLUMN), Style.STRONG) for title, _ in (left, right)])
        pairs = zip_longest(left[1], right[1], fillvalue=Keys("", "", {}))
        lines += [[*_entry(one), *_entry(other)] for one, other in pairs]
        lines.append([])
    lines.append([Span("Marks", Style.STRONG)])
    for marks in LEGEND:
        entries = [[Span(mark, style), Span(f" {meaning}")] for mark, style, meaning in marks]
        lines.append(joined(entries, Span("  ")))
    return lines


def _entry(keys: Keys) -> Line:
    return fit([Span(keys.label.ljust(10), Style.KEY), Span(keys.help)], HELP_COLUMN)
