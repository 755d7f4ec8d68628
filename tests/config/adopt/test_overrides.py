"""Overrides are planned from the projects' files, and their removal gives the same text back."""

import json

import pytest

from mcptop.config.adopt import overrides
from mcptop.config.adopt.plan import Wrapper, plan_adopt, plan_restore
from mcptop.config.source import Source
from tests.support.project import commit, decide, define, git, write_json

WRAPPER = Wrapper(("/bin/mcptop",), "/state", launcher="/share/mcptop")
TRUSTED = {"hasTrustDialogAccepted": True}


@pytest.fixture
def project(home):
    project = home / "shöp"
    define(project, a={"command": "a"}, b={"command": "b"})
    decide(project, approved=["a", "b"])
    return project


def user_file(home, project, settings, **style):
    text = json.dumps({"projects": {str(project): settings}}, **style)
    return Source(str(home / ".claude.json"), text)


def adopt(source, *backups):
    return overrides.add_to(plan_adopt(source, WRAPPER), WRAPPER, backups)


def restore(source, *backups):
    return overrides.remove_from(plan_restore(source, backups), backups).result


@pytest.mark.parametrize("style", [{}, {"indent": 2}, {"separators": (",", ":")}], ids=str)
@pytest.mark.parametrize(
    "private", [{}, {"mcpServers": {}}, {"mcpServers": {"own": {"command": "x"}}}], ids=str
)
def test_restore_gives_the_same_text_after_any_series_of_changes(home, project, private, style):
    sources = [user_file(home, project, TRUSTED | private, **style)]
    for names in ("ab", "b", "ba", "", "a"):
        define(project, **{name: {"command": name, "timeout": len(sources)} for name in names})
        sources.append(adopt(sources[-1], *sources[:-1]).result)
        assert overrides.overrides_in(json.loads(sources[-1].text), str(project)).keys() == {*names}
        assert not adopt(sources[-1]).change_count
        assert restore(sources[-1], *sources[:-1]) == sources[0]


def test_restore_keeps_entries_that_were_added_around_the_overrides(home, project):
    original = user_file(home, project, TRUSTED)
    a, b = overrides.overrides_in(json.loads(adopt(original).result.text), str(project)).values()
    own = {"url": "http://127.0.0.1"}
    servers = {"x": own, "a": a, "y": own, "b": b}
    rewritten = user_file(home, project, TRUSTED | {"mcpServers": servers}, indent=2)
    expected = user_file(home, project, TRUSTED | {"mcpServers": {"x": own, "y": own}}, indent=2)
    assert restore(rewritten, original) == expected


@pytest.mark.parametrize(
    ("file", "settings", "is_trusted", "taken"),
    [
        ("shöp/.claude/settings.json", {"enableAllProjectMcpServers": True}, True, "ab"),
        ("shöp/.claude/settings.json", {"enableAllProjectMcpServers": True}, False, ""),
        ("shöp/.claude/settings.local.json", {"enabledMcpjsonServers": ["a"]}, False, ""),
        (".claude/settings.json", {"enabledMcpjsonServers": ["a"]}, False, "a"),
        (".claude/settings.json", {"enabledMcpjsonServers": "ab"}, True, ""),
        (
            ".claude/settings.json",
            {"enableAllProjectMcpServers": True, "disabledMcpjsonServers": ["a"]},
            True,
            "b",
        ),
    ],
)
def test_only_an_approved_server_gets_an_override(home, project, file, settings, is_trusted, taken):
    decide(project)
    write_json(home / file, settings)
    plan = adopt(user_file(home, project, {"hasTrustDialogAccepted": is_trusted}))
    assert "".join(override.name for override in plan.overrides) == taken


def test_the_users_own_private_entry_is_not_replaced(home, project):
    plan = adopt(user_file(home, project, TRUSTED | {"mcpServers": {"a": {"command": "mine"}}}))
    assert [override.name for override in plan.overrides] == ["b"]
    assert [change.words[-1] for change in plan.changes] == ["mine"]


def test_a_subfolder_and_a_worktree_belong_to_the_main_checkout(home, project):
    commit(project)
    git(project, "worktree", "add", home / "other")
    for folder in (project, project / ".claude", home / "other/.claude"):
        assert overrides.project_key(str(folder)) == str(project)
