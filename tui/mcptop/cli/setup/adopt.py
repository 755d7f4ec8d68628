"""Implements `mcptop adopt` and `mcptop restore`, which edit the config files of MCP clients.

`adopt` puts `mcptop run` before each server's command, and `restore` takes it away again. Both show
each file's changes, and write them only with --yes. Adopted entries start mcptop through the
launcher, a small script that still runs the server if mcptop has been removed.

A project's file belongs to a team, and is edited only if the user names it. Otherwise each of its
servers gets an override: an entry of the same name in the user's own Claude Code file, which Claude
Code prefers, and which starts the team's server through mcptop.
"""

import os
import sys
from argparse import Namespace
from collections.abc import Callable

from msgspec.structs import replace
from rich.console import Console

from mcptop import home
from mcptop.cli.errors import BAD_USAGE, FAILED, CommandError
from mcptop.cli.setup import installation, trial
from mcptop.cli.setup.adopt_diff import diff_lines
from mcptop.cli.setup.installation import shell_line, shorten
from mcptop.config import discovery
from mcptop.config.adopt import launcher, overrides, plugins, save
from mcptop.config.adopt.plan import Plan, Wrapper, plan_adopt, plan_restore
from mcptop.config.adopt.tracking import is_tracked
from mcptop.config.clients import CLAUDE_PLUGIN
from mcptop.config.entries import read_entries
from mcptop.config.formats import recognise
from mcptop.config.model import ConfigError
from mcptop.config.places import is_user_file
from mcptop.config.resolve import folder_of
from mcptop.config.source import Source, read_source
from mcptop.redaction import plain_text, visible
from mcptop.units import count

WHAT_CHANGES = """\
Each server still starts with its client. An idle server that gets no calls is
stopped after a minute, and started again by its next call, which waits for that.
`mcptop set NAME lazy false` keeps a server running."""

TWO_SCOPES = """\
Claude Code will note "Conflicting scopes" for each server that has an override.
That is harmless: the override wins, and runs the project's own entry."""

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
    """Adopts the named files, or else the user's own files and those of installed plugins."""
    program, named = installation.program(), _named_files(args)
    if args.yes:
        # This comes before any file is read, since a running client may soon write to its file.
        trial.require_working(program)
    if os.path.exists(launcher.path()) and not launcher.why_unusable():
        _renew_launcher(program, args.yes)
    paths = named or discovery.distinct([*discovery.own_files(), *plugins.adoptable_files()])

    def write_launcher_if_used(plan: Plan) -> None:
        if _uses_launcher(plan) and not _why_no_launcher(plan.document.path):
            launcher.write(program)

    return _rewrite_files("adopt", args, paths, _plan_adoption, write_launcher_if_used)


def _plan_adoption(source: Source) -> Plan:
    """Returns the changes that adopt one file, with the warnings that the user should see first."""
    installation.require_permanent_install(source.path)
    why_no_launcher = _why_no_launcher(source.path)
    wrapper = Wrapper(
        installation.program(),
        home.state_folder(),
        installation.has_default_home(),
        launcher=None if why_no_launcher else launcher.path(),
    )
    backups = save.backups(source.path, "adopt")
    plan = overrides.add_to(plan_adopt(source, wrapper), wrapper, backups)
    warnings = list(plan.warnings)
    if plan.changes and why_no_launcher:
        warnings.append(
            "these servers will not start if mcptop is removed, since they cannot use "
            f"{launcher.PLACE}: {why_no_launcher}."
        )
    # A plugin's installed copy can be a clone, from which nobody commits.
    if plan.changes and not is_user_file(source.path, CLAUDE_PLUGIN) and is_tracked(source.path):
        warnings.append(TRACKED)
    return replace(plan, warnings=tuple(warnings))


def _why_no_launcher(path: str) -> str | None:
    """Says why the entries of the file at `path` cannot use the launcher, or returns None."""
    if reason := launcher.why_unusable():
        return reason
    is_lasting = installation.outlasts(launcher.path(), path)
    return None if is_lasting else "it would be in a temporary folder"


def restore(args: Namespace) -> int:
    """Restores the named files, or else every file in the home or known to have been adopted."""
    if args.files:
        return _rewrite_files("restore", args, _named_files(args), _plan_restoration)
    own, folders = discovery.own_files(), [os.getcwd(), *discovery.opened_projects()]
    guesses = [path for folder in folders for path in discovery.project_files(folder)]
    adopted, lost = save.adopted_files([*own, *guesses])
    exit_code = _rewrite_files(
        "restore", args, discovery.distinct([*own, *adopted]), _plan_restoration
    )
    for name in lost:
        if is_user_file(name, CLAUDE_PLUGIN):
            # Claude Code deletes a plugin's copy after an update, and that leaves nothing to undo.
            continue
        print(
            f"{shorten(name)} was adopted, but cannot be found. "
            "If you still have it, name it: mcptop restore FILE"
        )
    return exit_code


def _plan_restoration(source: Source) -> Plan:
    backups = save.backups(source.path, "adopt")
    return overrides.remove_from(plan_restore(source, backups), backups)


def _named_files(args: Namespace) -> list[str]:
    """Returns the files on the command line. Raises CommandError if one is a server's name."""
    paths = list(map(os.path.expanduser, args.files))
    if missing := {path for path in paths if not os.path.lexists(path)}:
        for spec in discovery.known_servers([os.getcwd(), *discovery.opened_projects()]):
            if spec.name in missing:
                raise CommandError(
                    f'"{spec.name}" is a server in {shorten(spec.origin)}, but {args.command} '
                    f"takes files. `mcptop {args.command}` alone shows what it would change.",
                    BAD_USAGE,
                )
    return discovery.distinct(paths)


def _uses_launcher(plan: Plan) -> bool:
    """True if any entry of the file starts through the launcher, now or after the changes."""
    entries = read_entries(plan.document, recognise(plan.document))
    commands = [*(change.words for change in plan.changes), *(entry.words for entry in entries)]
    commands += ([override.entry["command"]] for override in plan.overrides if override.entry)
    return any(words[:1] == [launcher.path()] for words in commands)


def _renew_launcher(program: tuple[str, ...], yes: bool) -> None:
    """Points an existing launcher at this installation.

    This is done even if no file changes, because files that this run does not look at may use the
    launcher too.
    """
    if launcher.is_current(program):
        return
    installation.require_permanent_install(launcher.path())
    if not yes:
        print(f"{launcher.PLACE} is for another release or installation. --yes renews it.\n")
        return
    try:
        launcher.write(program)
    except save.SaveError as error:
        raise CommandError(str(error)) from None
    print(f"{launcher.PLACE} now launches this installation.\n")


def _rewrite_files(
    action: str,
    args: Namespace,
    paths: list[str],
    make_plan: Callable[[Source], Plan],
    before_writing: Callable[[Plan], None] = lambda _: None,
) -> int:
    """Shows each file's plan, writes it with --yes, and returns the exit code.

    With --yes, `before_writing` gets each plan first, even one that changes nothing.
    A file that fails is reported, and the others are still handled.
    """
    console = Console()
    exit_code = changed = overridden = withdrawn = 0
    for path in paths:
        try:
            plan = make_plan(read_source(path))
            if args.yes:
                before_writing(plan)
            if plan.change_count or plan.left_alone:
                for line, style in diff_lines(plan):
                    console.out(plain_text(line), style=style, highlight=False)
                if plan.change_count and args.yes:
                    backup = save.save(plan.document.source, plan.result, action)
                    print(f"Written. The old file is kept as {shorten(backup)}")
                print()
            # An override that `adopt` removes hands its server back, and so adopts nothing.
            removed = sum(action == "adopt" and not each.entry for each in plan.overrides)
            changed += plan.change_count - removed
            withdrawn += removed
            overridden += sum(bool(each.entry) for each in plan.overrides)
        except (ConfigError, save.SaveError) as error:
            sys.stdout.flush()
            print(f"mcptop: {visible(str(error))}", file=sys.stderr)
            exit_code = max(exit_code, BAD_USAGE if isinstance(error, ConfigError) else FAILED)
    read_only = _report_read_only(console, paths) if action == "adopt" and not args.files else 0
    if changed and action == "adopt":
        print(WHAT_CHANGES, end="\n\n")
    if overridden:
        print(TWO_SCOPES, end="\n\n")
    if withdrawn:
        outcome = "removed" if args.yes else "would be removed with --yes"
        print(f"{count(withdrawn, 'override')} {outcome}.")
    if changed or not (exit_code or withdrawn):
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
    for file_format, found in discovery.read_only_servers():
        servers = [spec for spec in found if _plugin_folder(spec.origin) not in plugin_folders]
        if not servers:
            continue
        names = ", ".join(dict.fromkeys(spec.name for spec in servers))
        console.out(file_format.client, style="bold", highlight=False)
        line = f"left alone: {names}: {file_format.read_only}\n"
        console.out(line, style="yellow", highlight=False)
        files.update(spec.origin for spec in servers)
    return len(files)


def _plugin_folder(path: str) -> str:
    """Returns the folder that holds all versions of a Claude Code plugin, or else `path` itself."""
    return os.path.dirname(folder_of(path)) if is_user_file(path, CLAUDE_PLUGIN) else path


def _summary(action: str, args: Namespace, changed: int, files: int) -> str:
    """Returns the closing line, given the numbers of servers changed and of files looked at."""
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
