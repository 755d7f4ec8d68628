"""Implements `mcptop adopt` and `mcptop restore`, which edit the config files of MCP clients.

`adopt` puts `mcptop run` before each server's command, and `restore` takes it away again. Both show
each file's changes, and write them only with --yes. Adopted entries start mcptop through the
launcher, a small script that still runs the server if mcptop has been removed. The
servers in a project's file get private overrides instead, unless the user names that file.
"""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import cache

from msgspec.structs import replace
from rich.console import Console

from mcptop import home
from mcptop.cli.errors import BAD_USAGE, FAILED, CommandError
from mcptop.cli.setup import installation, trial
from mcptop.cli.setup.installation import shell_line, shorten
from mcptop.config import discovery
from mcptop.config.adopt import launcher, overrides, plugins, save
from mcptop.config.adopt.edit import quote
from mcptop.config.adopt.plan import Change, Plan, Wrapper, plan_adopt, plan_restore
from mcptop.config.adopt.tracking import is_tracked
from mcptop.config.clients import CLAUDE_PLUGIN
from mcptop.config.entries import as_text, read_entries, wrapper_words
from mcptop.config.formats import recognise
from mcptop.config.layout import Syntax
from mcptop.config.model import ConfigError
from mcptop.config.places import is_user_file
from mcptop.config.resolve import folder_of, hidden_values
from mcptop.config.source import Source, read_source
from mcptop.redaction import plain_text, redact_argv, visible
from mcptop.units import count

WHAT_CHANGES = """\
Each server still starts with its client. One that nobody calls, and that is seen
to do nothing, sleeps after a minute, and the call that wakes it waits for its
start. `mcptop set NAME lazy false` keeps one up."""

OUTCOMES = {
    "adopt": "now behind mcptop. Restart your clients, then run `mcptop` to watch. "
    "`{undo}` undoes this.",
    "restore": "restored. Restart your clients.",
}

TRACKED = (
    "git tracks this file, and the path to mcptop is this machine's. "
    "Commit it, and these servers will not start for anyone else."
)


def adopt(args: Namespace) -> int:
    wrapper = Wrapper(installation.program(), home.state_folder(), installation.has_default_home())
    unusable = launcher.why_unusable()
    plugin_files = plugins.adoptable_files()

    @cache
    def try_once() -> None:
        trial.require_working(wrapper.program)

    def plan(source: Source) -> Plan:
        """Plans one file's changes, and with --yes writes the launcher if the file needs it."""
        installation.require_lasting(source.path)
        lasts = installation.outlasts(launcher.path(), source.path)
        problem = unusable or (None if lasts else "it would be in a temporary folder")
        usable = replace(wrapper, launcher=None if problem else launcher.path())
        backups = save.backups(source.path, "adopt")
        made = overrides.add_to(plan_adopt(source, usable), usable, backups)
        warnings = list(made.warnings)
        if made.changes and problem:
            warnings.append(
                "these servers will not start if mcptop is removed, since they cannot use "
                f"{launcher.PLACE}: {problem}."
            )
        if made.changes and source.path not in plugin_files and is_tracked(source.path):
            warnings.append(TRACKED)
        if args.yes and made.size:
            try_once()
        if args.yes and not problem and _uses_launcher(made):
            launcher.write(wrapper.program)
        return replace(made, warnings=tuple(warnings))

    if os.path.exists(launcher.path()) and not unusable:
        _renew_launcher(wrapper.program, args.yes, try_once)
    paths = _named_files(args) or discovery.distinct([*discovery.own_files(), *plugin_files])
    return _rewrite_files("adopt", args, paths, plan)


def restore(args: Namespace) -> int:
    """Restores the named files, or else every file in the home or known to have been adopted."""

    def plan(source: Source) -> Plan:
        backups = save.backups(source.path, "adopt")
        return overrides.remove_from(plan_restore(source, backups), backups)

    if args.files:
        return _rewrite_files("restore", args, _named_files(args), plan)
    own, folders = discovery.own_files(), [os.getcwd(), *discovery.opened_projects()]
    guesses = [path for folder in folders for path in discovery.project_files(folder)]
    adopted, lost = save.adopted_files([*own, *guesses])
    exit_code = _rewrite_files("restore", args, discovery.distinct([*own, *adopted]), plan)
    for name in lost:
        if is_user_file(name, CLAUDE_PLUGIN):
            # Claude Code deletes a plugin's copy after an update, and that leaves nothing to undo.
            continue
        print(
            f"{shorten(name)} was adopted, but cannot be found. "
            "If you still have it, name it: mcptop restore FILE"
        )
    return exit_code


def _named_files(args: Namespace) -> list[str]:
    return discovery.distinct(map(os.path.expanduser, args.files))


def _uses_launcher(plan: Plan) -> bool:
    """True if any entry of the file starts through the launcher, now or after the changes."""
    entries = read_entries(plan.document, recognise(plan.document))
    commands = [*(change.words for change in plan.changes), *(entry.words for entry in entries)]
    commands += ([override.entry["command"]] for override in plan.overrides if override.entry)
    return any(words[:1] == [launcher.path()] for words in commands)


def _renew_launcher(program: tuple[str, ...], yes: bool, try_once: Callable[[], None]) -> None:
    """Points an existing launcher at this installation.

    This is done even if no file changes, because files that this run does not look at may use the
    launcher too.
    """
    if launcher.is_current(program):
        return
    installation.require_lasting(launcher.path())
    if not yes:
        print(f"{launcher.PLACE} is for another installation. With --yes, it gets this one.\n")
        return
    try_once()
    try:
        launcher.write(program)
    except save.SaveError as error:
        raise CommandError(str(error)) from None
    print(f"{launcher.PLACE} now launches this installation.\n")


def _rewrite_files(
    action: str, args: Namespace, paths: list[str], make_plan: Callable[[Source], Plan]
) -> int:
    """Shows each file's plan, writes it with --yes, and returns the exit code.

    A file that fails is reported, and the others are still handled.
    """
    console = Console()
    exit_code = changed = 0
    for path in paths:
        try:
            plan = make_plan(read_source(path))
            if plan.size or plan.left:
                for line, style in _report(plan):
                    console.out(plain_text(line), style=style, highlight=False)
                if plan.size and args.yes:
                    backup = save.save(plan.document.source, plan.result, action)
                    print(f"Written. The old file is kept as {shorten(backup)}")
                print()
            changed += plan.size
        except (ConfigError, save.SaveError) as error:
            sys.stdout.flush()
            print(f"mcptop: {visible(str(error))}", file=sys.stderr)
            exit_code = max(exit_code, BAD_USAGE if isinstance(error, ConfigError) else FAILED)
    read_only = _report_read_only(console, paths) if action == "adopt" and not args.files else 0
    if changed and action == "adopt":
        print(WHAT_CHANGES, end="\n\n")
    if changed or not exit_code:
        print(_summary(action, args, changed, len(paths) + read_only))
    if not args.files and (projects := _project_files_here(paths)):
        named = shell_line(*projects)
        print(f"A project's file is changed only when named: mcptop {action} {named}")
    return exit_code


def _report_read_only(console: Console, handled: list[str]) -> int:
    """Lists the servers in files that `adopt` must not edit, and returns the number of files.

    They are grouped by client, because a plugin has a file for each of its versions. The
    other versions of a plugin that has a file in `handled` are not mentioned.
    """
    files: set[str] = set()
    plugin_folders = {_plugin_folder(path) for path in handled}
    for row, found in discovery.read_only_servers():
        servers = [spec for spec in found if _plugin_folder(spec.origin) not in plugin_folders]
        if not servers:
            continue
        names = ", ".join(dict.fromkeys(spec.name for spec in servers))
        console.out(row.client, style="bold", highlight=False)
        console.out(f"left alone: {names}: {row.read_only}\n", style="yellow", highlight=False)
        files.update(spec.origin for spec in servers)
    return len(files)


def _plugin_folder(path: str) -> str:
    """Returns the folder that holds all versions of a Claude Code plugin, or else `path` itself."""
    return os.path.dirname(folder_of(path)) if is_user_file(path, CLAUDE_PLUGIN) else path


def _summary(action: str, args: Namespace, changed: int, files: int) -> str:
    if not files:
        return f"No client's config was found in your home. Name one: mcptop {action} FILE"
    if not changed:
        return f"Nothing to {action} in {count(files, 'file')}."
    if not args.yes:
        command = shell_line("mcptop", action, *args.files, "--yes")
        return f"Nothing was written. To {action} {count(changed, 'server')}, run: {command}"
    undo = shell_line("mcptop", "restore", *args.files, "--yes")
    return f"{count(changed, 'server')} {OUTCOMES[action].format(undo=undo)}"


def _project_files_here(handled: list[str]) -> list[str]:
    """Returns the clients' project files in the current folder that this run has not handled.

    A `.mcp.json` counts as handled if Claude Code knows the project, since overrides cover it.
    """
    if overrides.is_known_project(os.getcwd()):
        handled = discovery.distinct([*handled, ".mcp.json"])
    paths = discovery.distinct([*handled, *discovery.project_files(os.getcwd())])
    return [os.path.relpath(path) for path in paths[len(handled) :]]


def _report(plan: Plan) -> Iterator[tuple[str, str]]:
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
            yield "- its private override" + (override.reason and f": {override.reason}"), "red"
    for skipped in plan.left:
        yield f"left alone: {skipped.name}: {skipped.reason}", "yellow"
    for warning in plan.warnings:
        yield f"warning: {warning}", "yellow"


def _as_written(change: Change, words: list[str], syntax: Syntax) -> Iterator[str]:
    """Yields an entry's command and args in the file's syntax, with secrets masked."""
    entry, wrapper = change.entry, wrapper_words(words)
    env = entry.fields.get("env")
    values = {name: as_text(env[name]) for name in env} if isinstance(env, dict) else {}
    shown = [*words[:wrapper], *redact_argv(words[wrapper:], hidden_values(words, values))]
    quoted = [quote(word, syntax) for word in shown]
    pair = {Syntax.TOML: "{} = {}", Syntax.JSON: '"{}": {}', Syntax.YAML: "{}: {}"}[syntax]
    if isinstance(entry.fields["command"], list):
        yield pair.format("command", f"[{', '.join(quoted)}]")
        return
    yield pair.format(entry.command_path[-1], quoted[0])
    if quoted[1:]:
        yield pair.format("args", f"[{', '.join(quoted[1:])}]")
