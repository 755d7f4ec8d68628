"""Plans the two keys that trade servers' state for memory, and words the banner's offer of them."""

from mcptop.control import memory, messages
from mcptop.control.memory import Sleeper
from mcptop.control.status import Status
from mcptop.ui.commands import NothingToDo, Plan, Question
from mcptop.ui.draw.badges import client_name, client_place
from mcptop.ui.draw.line import Line, Span, Style, fit
from mcptop.units import count, format_bytes

NAME_WIDTH = 20


def offers(status: Status) -> tuple[tuple[str, str], ...]:
    """Returns each key that would free memory, with a label that says how much."""
    sizes = {
        ("z", "sleep"): sum(sleeper.size for sleeper in memory.sleepers(status)),
        ("L", "stateless"): sum(memory.freed_by_stateless(status).values()),
    }
    return tuple(
        (key, f"{word} frees {format_bytes(size)}") for (key, word), size in sizes.items() if size
    )


def sleep(status: Status) -> Plan:
    """Plans to put to sleep the generations that are idle now, and none that starts later."""
    if not (sleepers := memory.sleepers(status)):
        raise NothingToDo("No idle instance is awake.")
    generations: dict[str, list[int]] = {}
    for sleeper in sleepers:
        generations.setdefault(sleeper.server, []).append(sleeper.generation.number)
    target = count(len(sleepers), "instance")
    processes = count(sum(len(each.generation.processes) for each in sleepers), "process")
    size = format_bytes(sum(sleeper.size for sleeper in sleepers))
    question = Question(
        title=f"Put {target} to sleep?",
        verb="sleep",
        notes=(
            f"Ends up to {processes}, browsers included, and frees up to {size}.",
            "What calls have set up is lost, and those clients are told.",
            "Connections stay, and so does what a tool launched for you.",
        ),
        items=list(map(_sleeper_line, sleepers)),
    )
    return Plan(f"putting {target} to sleep", (messages.Sleep(generations=generations),), question)


def _sleeper_line(sleeper: Sleeper) -> Line:
    generation = sleeper.generation
    name = [Span(sleeper.server, Style.STRONG), Span(f" #{generation.number}", Style.ACCENT)]
    clients = (f"{client_name(each)} {client_place(each)}" for each in sleeper.instance.clients)
    return [
        *fit(name, NAME_WIDTH),
        Span(f"{format_bytes(sleeper.size):>8}"),
        Span(f"{count(len(generation.processes), 'process'):>14}  ", Style.MUTED),
        Span(", ".join(clients), Style.INFO),
    ]


def stateless(status: Status) -> Plan:
    """Plans to set `stateless = true` for the server that the user picks from a list."""
    if not (sizes := memory.freed_by_stateless(status)):
        raise NothingToDo("No server is awake only because it has been called.")
    question = Question(
        title="Which server keeps nothing between calls?",
        verb="set stateless",
        notes=(
            "That server will sleep after calls too, with no word to its clients.",
            "`mcptop set NAME stateless false` undoes this.",
        ),
        items=[
            [
                *fit([Span(name, Style.STRONG)], NAME_WIDTH),
                Span(f" up to {format_bytes(size)}"),
            ]
            for name, size in sizes.items()
        ],
        choice=0,
    )
    requests = tuple(messages.SetStateless(server=name) for name in sizes)
    return Plan("setting stateless", requests, question)
