"""Shows, as a diff, what `adopt` or `restore` will do to one file."""

from collections.abc import Iterator

from mcptop.cli.setup.installation import shorten
from mcptop.config.adopt.edit import quote
from mcptop.config.adopt.plan import Change, Plan
from mcptop.config.entries import as_text, wrapper_words
from mcptop.config.layout import Syntax
from mcptop.config.resolve import hidden_values
from mcptop.redaction import redact_argv


def diff_lines(plan: Plan) -> Iterator[tuple[str, str]]:
    """Yields the lines that show a plan, each with its style.

    The diff is made from the parsed entries, because the file's own lines can hold secrets.
    """
    yield f"{shorten(plan.document.source.path)} ({plan.client})", "bold"
    for change in plan.changes:
        project = f" in {shorten(change.entry.project)}" if change.entry.project else ""
        yield f"@@ {change.entry.name}{project}, line {change.line}", "cyan"
        for sign, words, style in (("-", change.entry.words, "red"), ("+", change.words, "green")):
            for line in _as_written(change, words, plan.document.syntax):
                yield f"{sign} {line}", style
    for override in plan.overrides:
        yield f"@@ {override.name} in {shorten(override.project)}", "cyan"
        if override.entry:
            yield f"+ a private override that follows {shorten(override.file)}", "green"
        else:
            reason = f": {override.reason}" if override.reason else ""
            yield f"- its private override{reason}", "red"
    for skipped in plan.left_alone:
        yield f"left alone: {skipped.name}: {skipped.reason}", "yellow"
    for warning in plan.warnings:
        yield f"warning: {warning}", "yellow"


def _as_written(change: Change, words: list[str], syntax: Syntax) -> Iterator[str]:
    """Yields an entry's command and args in the file's syntax, with secrets masked."""
    entry, prefix_length = change.entry, wrapper_words(words)
    env = entry.fields.get("env")
    values = {name: as_text(env[name]) for name in env} if isinstance(env, dict) else {}
    # The prefix is mcptop's own `mcptop run ... --`, which holds no secret.
    prefix, command = words[:prefix_length], words[prefix_length:]
    shown = [*prefix, *redact_argv(command, hidden_values(words, values))]
    quoted = [quote(word, syntax) for word in shown]
    pair = {Syntax.TOML: "{} = {}", Syntax.JSON: '"{}": {}', Syntax.YAML: "{}: {}"}[syntax]
    if isinstance(entry.fields["command"], list):
        yield pair.format("command", f"[{', '.join(quoted)}]")
        return
    yield pair.format(entry.command_path[-1], quoted[0])
    if quoted[1:]:
        yield pair.format("args", f"[{', '.join(quoted[1:])}]")
