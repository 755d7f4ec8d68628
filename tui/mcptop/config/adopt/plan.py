"""Decides what `adopt` and `restore` do to each entry of a client's file, without writing it.

`adopt` wraps an entry by putting `mcptop run --name NAME --` before its command, and `restore`
removes those words. An entry that is wrapped already may be repointed: only its path to mcptop is
replaced. Before a plan is returned, the new text is parsed again to check that nothing else
changed.
"""

import copy
import os
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from mcptop.config.adopt import edit, follow, launcher, plugins
from mcptop.config.adopt.client_rules import ClientRules
from mcptop.config.adopt.edit import Edit
from mcptop.config.adopt.follow import table
from mcptop.config.adopt.settings import items
from mcptop.config.client_row import Format
from mcptop.config.clients import MCPTOP
from mcptop.config.document import Document
from mcptop.config.entries import Entry, mcptop_words, read_entries, wrapper_words
from mcptop.config.formats import recognise
from mcptop.config.model import ConfigError, Skipped
from mcptop.config.names import is_server_name
from mcptop.config.places import project_of
from mcptop.config.resolve import is_command_line, malformed_field
from mcptop.config.source import Source
from mcptop.config.variables import Expansion


class Wrapper(Struct, frozen=True):
    """Describes how a client should launch mcptop. `home` is mcptop's state folder."""

    program: tuple[str, ...]
    home: str
    home_is_default: bool = True
    launcher: str | None = None
    """This is the path of the script that entries launch in place of `program`, where they can."""

    def words(self, entry: Entry) -> list[str]:
        """Returns the words to put before the entry's command."""
        # Hosts strip MCPTOP_HOME, and an entry's own HOME would move the default.
        needs_home = not self.home_is_default or "HOME" in entry.fields.get("env", {})
        home = ["--home", self.home] if needs_home else []
        return [*self.program, "run", "--name", entry.name, *home, "--"]


class Change(Struct, frozen=True):
    entry: Entry
    line: int
    words: list[str]
    """These are the entry's command and args after the change."""
    edits: list[Edit]


class Override(Struct, frozen=True):
    """Describes a change to the private entry that stands in for a project's server."""

    name: str
    project: str
    file: str = ""
    """This is the team's file that defines the server."""
    entry: dict[str, Any] | None = None
    """This is the entry to write, or None if the override is removed."""
    reason: str = ""
    """If `adopt` removes the override, this text says why."""


class Plan(Struct, frozen=True, kw_only=True):
    """Holds a file's new text as `result`, the entries that change, and those left alone."""

    document: Document
    client: str
    result: Source
    changes: list[Change]
    left_alone: list[Skipped]
    warnings: tuple[str, ...] = ()
    """These are risks of the changes that cannot be checked from here."""
    overrides: Sequence[Override] = ()

    @property
    def change_count(self) -> int:
        """Returns the number of servers that the plan changes."""
        return len(self.changes) + len(self.overrides)


_Decision = tuple[list[str], list[Edit]] | str | None
"""A decision is an entry's new words with their edits, a reason to leave it alone, or None for an
entry that needs no mention.
"""

ADOPTED = "already behind mcptop"


def plan_adopt(source: Source, wrapper: Wrapper, *, root: str = "/") -> Plan:
    """Plans to wrap every entry that can be. System-wide settings are looked for under `root`."""
    document = Document(source)
    row = recognise(document)
    rules = ClientRules(document, row, root)
    warnings: list[str] = []
    if row.read_only and document.path in plugins.adoptable_files():
        row = replace(row, read_only="")

    def decide(entry: Entry) -> _Decision:
        if follow.is_following(entry.words[1:]):
            return None
        is_wrapped = wrapper_words(entry.words) > 0
        if is_wrapped:
            if not _can_be_repointed(entry):
                return ADOPTED
            if row.read_only or edit.why_not_editable(document, entry):
                return ADOPTED
            if obstacle := rules.obstacle(entry):
                return f"{ADOPTED}, but {obstacle}. `mcptop restore` takes it out"
        elif obstacle := obstacle_in_file(document, row, entry) or rules.obstacle(entry):
            return obstacle
        program, caveat = _program_for(document, row, entry, wrapper)
        if is_wrapped and not _is_better(program, _program_of(entry), wrapper):
            return ADOPTED
        if row.reads_command_as_line and len(program[0].split()) > 1:
            return "this client would split mcptop's path at its space"
        if caveat:
            warnings.append(f"{entry.name} will not start if mcptop is removed: {caveat}.")
        if is_wrapped:
            return _repoint(document, entry, program)
        words = replace(wrapper, program=program).words(entry)
        return [*words, *entry.words], edit.prepend_words(document, entry, words)

    plan = _plan(document, row, decide)
    return replace(plan, warnings=(*warnings, *rules.warnings())) if plan.changes else plan


def plan_restore(source: Source, backups: Sequence[Source]) -> Plan:
    """Plans to unwrap every entry that `adopt` has wrapped.

    `backups` are the file as each `adopt` found it, oldest first, and may be empty. They show which
    entries the user had wrapped by hand, and whether an entry had `args`.
    """
    earlier = [entry for backup in backups for entry in entries_of(backup, source.path)]

    document = Document(source)

    def decide(entry: Entry) -> _Decision:
        number = wrapper_words(entry.words)
        if not number:
            return None
        versions = [
            old for old in earlier if (old.project, old.name) == (entry.project, entry.name)
        ]
        originals = [old for old in versions if not wrapper_words(old.words)]
        if versions and not originals:
            before = _program_of(versions[0])
            was_repointed = _program_of(entry) == [launcher.path()] and before != [launcher.path()]
            if was_repointed and _can_be_repointed(entry) and os.path.exists(before[0]):
                return _repoint(document, entry, before)
            return "it was behind mcptop before `adopt`: remove the words up to -- yourself"
        if entry.has_two_lists:
            return 'both "command" and "args" are lists: remove the words up to -- yourself'
        if reason := edit.why_not_editable(document, entry):
            return reason
        # Some clients require `args`, even empty, so it is removed only if `adopt` added it.
        keep_args = not originals or originals[-1].fields.get("args") is not None
        edits = edit.remove_words(document, entry, number, keep_args=keep_args)
        return entry.words[number:], edits

    return _plan(document, recognise(document), decide)


def _plan(document: Document, row: Format, decide: Callable[[Entry], _Decision]) -> Plan:
    """Applies `decide` to each entry. Raises ConfigError if the file cannot be edited safely."""
    source = document.source
    if row is MCPTOP and document.data:
        raise ConfigError(
            f"{source.path}: no client's servers here. Those in mcptop's own config are "
            "supervised already: point a client at one with `mcptop connect NAME`."
        )
    changes, left = [], []
    for entry in read_entries(document, row):
        decision = decide(entry)
        if isinstance(decision, str):
            left.append(Skipped(entry.name, decision))
        elif decision:
            changes.append(Change(entry, document.line(entry.path), *decision))
    edits = [edit for change in changes for edit in change.edits]
    result = replace(source, text=edit.apply(source.text, edits))
    if changes and not _is_as_planned(document, row, result, changes):
        raise unsafe_layout(source)
    return Plan(
        document=document, client=row.client, result=result, changes=changes, left_alone=left
    )


def unsafe_layout(source: Source) -> ConfigError:
    return ConfigError(
        f"{source.path}: its layout cannot be edited safely, so it was not touched. "
        "Edit its entries by hand, and please report this."
    )


def obstacle_in_file(document: Document, row: Format, entry: Entry) -> str | None:
    """Says why wrapping this entry would break it or be of no use, or returns None."""
    if reason := entry.why_no_process:
        return reason
    if row.read_only:
        return row.read_only
    if fault := malformed_field(entry):
        return fault[1]
    fields, program = entry.fields, entry.words[0]
    if mcptop_words([*program.split(), *entry.words[1:]]) or mcptop_words(entry.words):
        return "launches mcptop itself"
    if not is_server_name(entry.name) or entry.name.startswith("-") or "$" in entry.name:
        return "its name cannot be passed to --name: rename it"
    if document.layout.find(entry.args_path) and fields["args"] is None:
        return '"args" is null: make it []'
    if entry.has_two_lists:
        return 'both "command" and "args" are lists: make "command" one word first'
    folder = entry.project or project_of(document.path, row) or os.path.dirname(document.path)
    if isinstance(fields["command"], str) and is_command_line(program, folder):
        return '"command" is a whole line: move its arguments to "args" first'
    if program.startswith("~") and not row.expands_home_in_args:
        return "~ would not be expanded in an argument: write the command's full path first"
    if row.reads_command_as_line and program.startswith("$") and not row.variables:
        return "a variable would not be expanded in an argument: write the full path first"
    if "PYTHONHOME" in fields.get("env", {}):
        return "its PYTHONHOME would apply to mcptop's own Python too"
    if fields.get("sandboxEnabled"):
        return "its sandbox would keep it from the supervisor"
    if isinstance(fields.get("dev"), dict) and "debug" in fields["dev"]:
        return "the editor's debugger must launch it directly"
    place = fields.get("experimental_environment", fields.get("environment_id", "local"))
    if fields.get("remote") or place != "local":
        return "it runs on another machine, where mcptop may not be"
    return edit.why_not_editable(document, entry)


def _program_for(
    document: Document, row: Format, entry: Entry, wrapper: Wrapper
) -> tuple[tuple[str, ...], str | None]:
    """Returns the launcher script and None, or mcptop's own path and why the script won't do."""
    if not wrapper.launcher:
        return wrapper.program, None
    if row.reads_command_as_line and len(wrapper.launcher.split()) > 1:
        return wrapper.program, "this client would split the launcher's path at its space"
    inherited = os.environ if row.passes_on_env else ()
    if name := launcher.lost_variable(_variable_names(document, row, entry), inherited):
        return wrapper.program, f"the launcher is a shell script, and would lose {name}"
    return (wrapper.launcher,), None


def _variable_names(document: Document, row: Format, entry: Entry) -> list[str]:
    """Returns the names of all environment variables that the entry gives to its server."""
    names = list(entry.fields.get("env", {}))
    for passed in items(entry.fields.get("env_vars") or entry.fields.get("env_keys")):
        names.append(str(table(passed).get("name", passed)))
    if env_file := entry.fields.get("envFile") or entry.fields.get("env_file"):
        folder, project = os.path.dirname(document.path), project_of(document.path, row)
        names += Expansion(row.variables, folder=folder, workspace=project).env_file(env_file)
    return names


def _program_of(entry: Entry) -> list[str]:
    """Returns the words with which a wrapped entry launches mcptop."""
    return entry.words[: mcptop_words(entry.words)]


def _can_be_repointed(entry: Entry) -> bool:
    """True if a wrapped entry is as `adopt` writes it, or names an mcptop that no longer exists."""
    if malformed_field(entry) or entry.has_two_lists:
        return False
    program = _program_of(entry)
    is_literal_path = os.path.isabs(program[0]) and "$" not in program[0]
    if not is_literal_path or program[1:] not in ([], ["-m", "mcptop"]):
        return False
    is_named = entry.words[len(program) :][:3] == ["run", "--name", entry.name]
    return is_named or not os.path.exists(program[0])


def _is_better(program: tuple[str, ...], present: list[str], wrapper: Wrapper) -> bool:
    """True if an entry should launch `program` in place of its `present` path to mcptop.

    A change to or from the launcher script is worth making, and so is replacing a path that is
    gone. A working path to another installation stays.
    """
    if list(program) == present:
        return False
    return wrapper.launcher in (program[0], present[0]) or not os.path.exists(present[0])


def _repoint(document: Document, entry: Entry, program: Sequence[str]) -> _Decision:
    """Returns the decision to replace a wrapped entry's path to mcptop by `program`."""
    number = mcptop_words(entry.words)
    return [*program, *entry.words[number:]], edit.replace_words(document, entry, number, program)


def entries_of(backup: Source, path: str) -> list[Entry]:
    """Returns a backup's entries, read as if it were the file at `path`, or none on an error."""
    try:
        document = Document(replace(backup, path=path))
        return read_entries(document, recognise(document))
    except ConfigError:
        return []


def _is_as_planned(before: Document, row: Format, result: Source, changes: list[Change]) -> bool:
    """True if the new text, parsed from scratch, differs only in the planned words."""
    try:
        after = Document(result)
        result.encode()
        words = {entry.path: entry.words for entry in read_entries(after, row)}
    except (ConfigError, UnicodeError):
        return False
    if any(words.get(change.entry.path) != change.words for change in changes):
        return False
    return _all_but_words(before, changes) == _all_but_words(after, changes)


def _all_but_words(document: Document, changes: list[Change]) -> str:
    """Returns the file's data as text, without the commands and args of the changed entries."""
    data: Any = copy.deepcopy(document.data)
    for change in changes:
        fields = data
        for key in change.entry.command_path[:-1]:
            fields = fields[key]
        fields.pop(change.entry.command_path[-1])
        fields.pop("args", None)
    # Comparing text makes the order of keys count, and makes NaN equal to itself.
    return repr(data)
