"""A team's repository with a `.mcp.json`, and Claude Code's private files about it."""

import json
import subprocess

from tests.support.fixtures import server_argv


def write_json(file, data):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(data, indent=2))


def entry(label, **keys):
    """Returns an entry for the demo server, whose `whoami` gives `label` as its name."""
    command, *args = server_argv("--name", label)
    return {"command": command, "args": args, **keys}


def git(folder, *arguments):
    author = ("-c", "user.name=Ann", "-c", "user.email=ann@example.com")
    argv = ["git", *author, *map(str, arguments)]
    return subprocess.run(argv, cwd=folder, check=True, capture_output=True, text=True).stdout


def commit(folder):
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "--message", "Change the servers")


def define(folder, **servers):
    write_json(folder / ".mcp.json", {"mcpServers": servers})


def decide(folder, *, approved=(), disabled=()):
    """Stores the user's answers as Claude Code's dialog does."""
    answers = {"enabledMcpjsonServers": approved, "disabledMcpjsonServers": disabled}
    write_json(folder / ".claude/settings.local.json", answers)
