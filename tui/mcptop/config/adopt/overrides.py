"""Adds the private overrides of projects' servers to Claude Code's user file, and removes them.

An override is an entry under `projects.FOLDER.mcpServers` in `~/.claude.json`. It has the name of a
server in the project's `.mcp.json`, and no command of that server: `follow.py` reads the command at
each launch. Adding and removing an override are exact inverses in the file's text.

An `Override` describes one change: it writes its `entry`, or removes the override if that is None.
`table(data, *keys)` gives the JSON object under those keys, and {} for anything else.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from mcptop.config.adopt import edit, follow
from mcptop.config.adopt.client_rules import ClientRules
from mcptop.config.adopt.edit import Edit
from mcptop.config.adopt.follow import Checkout, table
from mcptop.config.adopt.plan import (
    ADOPTED,
    Override,
    Plan,
    Wrapper,
    obstacle_in_file,
    unsafe_layout,
)
from mcptop.config.adopt.settings import ClientSettings
from mcptop.config.clients import CLAUDE_CODE
from mcptop.config.document import Document
from mcptop.config.entries import read_entries, wrapper_words
from mcptop.config.model import ConfigError, Skipped
from mcptop.config.source import Source, read_source

_READ_AT_LAUNCH = ("type", "command", "args", "env", "cwd")
_NO_LAUNCHER = "its override would need the launcher script, which cannot be used"


def add_to(
    plan: Plan, wrapper: Wrapper, backups: Sequence[Source] = (), *, root: str = "/"
) -> Plan:
    """Extends the plan for Claude Code's user file, so that its overrides match the projects.

    An override whose server has gone, or may no longer be adopted, is removed, but not on the
    word of a file that has an error. A plan for any other file is returned as it is. System-wide
    settings are looked for under `root`.
    """
    if os.path.realpath(plan.document.path) != os.path.realpath(follow.user_config_path()):
        return plan
    data = plan.document.data
    overrides: list[Override] = []
    left_alone = list(plan.left_alone)
    for project in table(data, "projects"):
        is_table = isinstance(data["projects"][project], dict)
        if not is_table or not os.path.isdir(project) or project_key(project) != project:
            continue
        for decision in _decisions(data, project, wrapper, root):
            if isinstance(decision, Skipped):
                left_alone.append(decision)
            else:
                overrides.append(decision)
    return replace(_with_changes(plan, overrides, backups), left_alone=left_alone)


def remove_from(plan: Plan, backups: Sequence[Source]) -> Plan:
    """Extends a plan of `restore`, so that it removes every override."""
    data = plan.document.data
    overrides = [
        Override(name, project, entry=None)
        for project in table(data, "projects")
        for name in overrides_in(data, project)
    ]
    return _with_changes(plan, overrides, backups)


def overrides_in(user_config: dict[str, Any], project: str) -> dict[str, dict[str, Any]]:
    """Returns the overrides that `adopt` has written for a project, by name."""
    entries = table(user_config, "projects", project, "mcpServers")
    return {name: entry for name, entry in entries.items() if _is_override(table(entry))}


def is_known_project(folder: str) -> bool:
    """True if Claude Code's user file has a table for the project that `folder` belongs to."""
    user_config = ClientSettings().read(follow.user_config_path())
    return project_key(folder) in table(user_config, "projects")


def project_key(folder: str) -> str:
    """Returns the folder under which Claude Code stores the private settings of `folder`.

    Inside a repository or one of its worktrees, that is the root of the main checkout.
    """
    for checkout in follow.folder_and_parents(folder):
        if not os.path.exists(f"{checkout}/.git"):
            continue
        # In a worktree, `.git` is a file that names a folder, whose `commondir` is the main `.git`.
        with suppress(ConfigError):
            own = read_source(f"{checkout}/.git").text.removeprefix("gitdir:").strip()
            common = read_source(os.path.join(checkout, own, "commondir")).text.strip()
            return os.path.realpath(os.path.join(checkout, own, common)).removesuffix("/.git")
        return checkout
    return folder


def _is_override(entry: dict[str, Any]) -> bool:
    args = entry.get("args")
    is_mcptop = os.path.basename(str(entry.get("command"))) == "mcptop"
    return is_mcptop and isinstance(args, list) and follow.is_following(args)


def _decisions(
    user_config: dict[str, Any], project: str, wrapper: Wrapper, root: str
) -> Iterator[Override | Skipped]:
    """Yields the change to each of a project's overrides, or why its server is left alone."""
    checkout = Checkout(folder=project, project=project, user_config=user_config)
    servers, present = checkout.servers(), overrides_in(user_config, project)
    private = table(user_config, "projects", project).get("mcpServers", {})
    if not isinstance(private, dict):
        return
    if checkout.errors and not (servers or present) and os.path.isfile(f"{project}/.mcp.json"):
        yield Skipped(f"the servers of {project}", checkout.error)
    for name in {**servers, **present}:
        if name in private and name not in present:
            # The user's own private entry hides the team's already, and is adopted in place.
            continue
        label = f"{name} in {project}"
        error = checkout.error
        try:
            # `why_not_used` gives a reason for any name that `servers` lacks.
            reason = checkout.why_not_used(name) or _obstacle(name, *servers[name], project, root)
        except ConfigError as unreadable:
            reason = error = str(unreadable)
        if reason and error:
            yield Skipped(label, f"{error}. Its override is kept" if name in present else error)
        elif reason and name in present:
            yield Override(name, project, entry=None, reason=reason)
        elif reason:
            yield Skipped(label, reason)
        elif not wrapper.launcher:
            yield Skipped(label, _NO_LAUNCHER)
        else:
            file, team_entry = servers[name]
            entry = _override(name, project, team_entry, wrapper)
            if "env" in present.get(name, {}):
                entry["env"] = present[name]["env"]
            is_current = entry == present.get(name)
            yield Skipped(label, ADOPTED) if is_current else Override(name, project, file, entry)


def _obstacle(name: str, file: str, team_entry: Any, project: str, root: str) -> str | None:
    """Says why an approved server in a team's file must not get an override, or returns None.

    Raises ConfigError if the file cannot be used now.
    """
    if "${" in project:
        return "Claude Code would expand the ${ in its folder's name"
    try:
        follow.expanded(table(team_entry))
    except follow.NotRun as error:
        return str(error)
    document = Document(read_source(file))
    entries = {entry.name: entry for entry in read_entries(document, CLAUDE_CODE)}
    if name not in entries:
        raise ConfigError(f"{file} has just changed: run this again")
    entry = replace(entries[name], project=project)
    if wrapper_words(entry.words):
        return ADOPTED
    rules = ClientRules(document, CLAUDE_CODE, root)
    return obstacle_in_file(document, CLAUDE_CODE, entry) or rules.obstacle(entry)


def _override(name: str, project: str, team_entry: Any, wrapper: Wrapper) -> dict[str, Any]:
    """Returns the entry to write. It repeats the keys, such as `timeout`, that the client uses."""
    # `--home` is always given. The default state folder depends on HOME, which a later edit of the
    # team's entry could set.
    args = ["run", follow.FLAG, project, "--name", name, "--home", wrapper.home]
    for_client = {key: team_entry[key] for key in team_entry if key not in _READ_AT_LAUNCH}
    return {"type": "stdio", "command": wrapper.launcher, "args": args, **for_client}


def _with_changes(plan: Plan, overrides: list[Override], backups: Sequence[Source]) -> Plan:
    """Returns the plan with these changes made in its result. Raises ConfigError.

    `backups` are the file as each `adopt` found it, oldest first. They show whether `adopt` had to
    add a project's `mcpServers`. If so, removing the project's last override removes that key too.
    """
    if not overrides:
        return plan
    by_project: dict[str, list[Override]] = {}
    for override in overrides:
        by_project.setdefault(override.project, []).append(override)

    # An override that changes is removed first, and is then added like a new one.
    document = Document(plan.result)
    without_map = _projects_without_map(backups)
    removals = []
    for project, changes in by_project.items():
        path = ("projects", project, "mcpServers")
        names = {change.name for change in changes}
        present = table(document.get(path)).keys()
        if present and present <= names and project in without_map:
            removals += edit.remove_members(document, path[:-1], {"mcpServers"})
        elif present:
            removals += edit.remove_members(document, path, names)

    document = _edited(document, removals)
    additions = []
    for project, changes in by_project.items():
        path = ("projects", project, "mcpServers")
        entries = {change.name: change.entry for change in changes if change.entry}
        if entries and document.get(path) is None:
            additions.append(edit.add_members(document, path[:-1], {"mcpServers": entries}))
        elif entries:
            additions.append(edit.add_members(document, path, entries))

    document = _edited(document, additions)
    if _normalised(document.data, []) != _normalised(Document(plan.result).data, overrides):
        raise unsafe_layout(plan.result)
    return replace(plan, result=document.source, overrides=overrides)


def _projects_without_map(backups: Sequence[Source]) -> set[str]:
    """Returns the projects that had no `mcpServers` when they were last seen with no override."""
    had_map: dict[str, bool] = {}
    for backup in backups:
        with suppress(ConfigError):
            earlier = Document(backup).data
            for project, settings in table(earlier, "projects").items():
                if not overrides_in(earlier, project):
                    had_map[project] = "mcpServers" in table(settings)
    return {project for project, had in had_map.items() if not had}


def _edited(document: Document, edits: list[Edit]) -> Document:
    return Document(replace(document.source, text=edit.apply(document.source.text, edits)))


def _normalised(data: dict[str, Any], overrides: list[Override]) -> str:
    """Applies the overrides to the data, and returns text to compare the data by.

    The text is the same whether a project's `mcpServers` is empty or missing.
    """
    for settings in table(data, "projects").values():
        table(settings).setdefault("mcpServers", {})
    for override in overrides:
        servers = data["projects"][override.project]["mcpServers"]
        if override.entry:
            servers[override.name] = override.entry
        else:
            del servers[override.name]
    return json.dumps(data, sort_keys=True)
