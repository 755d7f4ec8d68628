"""The servers, clients and files with which the samples were made, and with which they are used."""

import os
import shlex

from tests.support.fixtures import server_argv

CRASHER = ["--exit-at-start", "--reason", "no key"]
SERVERS = [
    {"name": "crasher", "command": "sample-server", "args": CRASHER, "max_crashes": 2},
    {"name": "pinned", "command": "sample-server"},
    {"name": "fine", "command": "sample-server", "spare": ["*daemon*"], "stop_timeout": 3},
]
POLICY = {"defaults": {"cooldown": "off"}, "policy": {"listed": {"lazy": True}}}

LISTED_SERVER = r"""while read -r line; do id=${line#*'"id":'}; case $line in
*'"initialize"'*) result='"protocolVersion":"2025-11-25","capabilities":{"tools":{}}';;
*tools*list*) result='"tools":[{"name":"find","inputSchema":{"type":"object"}}]';;
*) continue;; esac; echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%,*},\"result\":{$result}}"; done"""
"""The catalog files answers under a launch's argv, folder and variables. So these name no path."""

ORIGINALS = {
    # Only the backup knows that there were no `args`.
    "project/.mcp.json": '{"mcpServers": {"notes": {"command": "sample-server"}}}',
    "home/.codex/config.toml": """# Mine.
[mcp_servers.mail]
command = 'sample-server'  # The quotes stay too.
args = [ "--name", "mail" ]
""",
}

SECRET_URI = "test://note?token=opensesame"
CUT_REQUEST = (
    b'{"jsonrpc":"2.0","id":"cut","method":"tools/call","params":{"name":"echo","argu',
    b'ments":{"text":"whole"}}}\n',
)
"""The client has written the first part when its supervisor is told to end."""
BIG = 4200
"""An answer of this many characters does not fit into a pipe of one page."""
OPEN_IDS = (70, "é\n", 71, "in a batch")
"""These calls have no answer yet. The last two came in one batch."""


def install_server(sandbox):
    """Returns a PATH with the server on it, so that no stored command names a folder."""
    program = sandbox.path / "sample-server"
    program.write_text(f'#!/bin/sh\nexec {shlex.join(server_argv())} "$@"\n')
    program.chmod(0o755)
    return f"{sandbox.path}:{os.environ['PATH']}"


def open_listed(sandbox, mcptop):
    """Returns the answers to the opening of a lazy server, whose launch is the same anywhere."""
    run = ["run", "--home", sandbox.state, "--name", "listed", "--", "/bin/sh", "-c", LISTED_SERVER]
    client = sandbox.wire([*mcptop, *run], cwd="/", env={"PATH": "/usr/bin:/bin", "LC_ALL": "C"})
    return [client.initialize(), client.request("tools/list")]
