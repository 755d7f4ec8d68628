"""One file for each client, as its users write it, each with the same three servers.

`mail` runs `npx -y mail-mcp` with MAIL_KEY, `bare` has no args, and `docs` is remote.
"""

from typing import NamedTuple

SECRET = "opensesame-4711"


class Client(NamedTuple):
    name: str
    path: str
    text: str

    def write(self, home, data=None):
        file = home / self.path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(self.text.encode() if data is None else data)
        return file


def _json(key, before="", mail="", url="url"):
    return f"""{{{before}
  "{key}": {{
    "mail": {{{mail}
      "command": "npx",
      "args": [
        "-y",
        "mail-mcp"
      ],
      "env": {{"MAIL_KEY": "{SECRET}"}}
    }},
    "bare": {{"command": "bare-mcp"}},
    "docs": {{"{url}": "https://docs.example/mcp"}}
  }}
}}
"""


CODEX = f"""\
model = "m" # keep me

[[skills.config]]
path = "a"

[mcp_servers.mail]
command = 'npx'  # the launcher
args = ["-y", "mail-mcp"]
startup_timeout_sec = 20

[[skills.config]]
path = "b"

[mcp_servers.bare]
command = "bare-mcp" # no args

[mcp_servers.docs]
url = "https://docs.example/mcp"

[mcp_servers.mail.env]
MAIL_KEY = "{SECRET}"
"""

MCPLEX = f"""\
[gateway]
listen = "127.0.0.1:3100"

[[servers]]
name = "mail"
command = "npx"
args = ["-y", "mail-mcp"]
env = {{ MAIL_KEY = "{SECRET}" }}
blocked_tools = ["purge"]

[roles.reader]
allowed_tools = ["*"]

[[servers]]
name = "bare"
command = "bare-mcp"

[[servers]]
name = "docs"
command = "ignored"
url = "https://docs.example/mcp"
transport = "streamable-http"
"""

OPENCODE = f"""{{
  // keep me
  "mcp": {{
    "mail": {{
      "type": "local",
      "command": ["npx", "-y", "mail-mcp"],
      "environment": {{"MAIL_KEY": "{SECRET}"}},
    }},
    "bare": {{"type": "local", "command": ["bare-mcp"]}},
    "docs": {{"type": "remote", "url": "https://docs.example/mcp"}},
  }},
}}
"""

ZED = f"""// keep me
{{
  "theme": "One /* Dark */ // too",
  "context_servers": {{
    "mail": {{
      "command": {{"path": "npx", "args": ["-y", "mail-mcp"], "env": {{"MAIL_KEY": "{SECRET}"}}}},
      "settings": {{}}
    }},
    "bare": {{"command": "bare-mcp", "args": [], "env": null}},
    "docs": {{"url": "https://docs.example/mcp"}},
  }}
}}"""

CLIENTS = [
    Client("Codex", ".codex/config.toml", CODEX),
    Client("mcplex", "mcplex.toml", MCPLEX),
    Client("Claude Code", ".claude.json", _json("mcpServers", '"projects": {"/p": {}},')),
    Client(
        "Claude Desktop",
        "Library/Application Support/Claude/claude_desktop_config.json",
        _json("mcpServers", '"globalShortcut": "",'),
    ),
    Client("Cursor", ".cursor/mcp.json", _json("mcpServers")),
    Client("VS Code", ".config/Code/User/mcp.json", _json("servers", '/* c */ "inputs": [],')),
    Client(
        "Gemini CLI",
        ".gemini/settings.json",
        _json("mcpServers", '"mcp": {"excluded": []},', '"trust": true,', "httpUrl"),
    ),
    Client("OpenCode", ".config/opencode/opencode.json", OPENCODE),
    Client("Zed", ".config/zed/settings.json", ZED),
    Client("Windsurf", ".codeium/windsurf/mcp_config.json", _json("mcpServers", url="serverUrl")),
]
BY_NAME = {client.name: client for client in CLIENTS}

SAVED_AS = {
    "clean": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be-unmarked": lambda text: text.encode("utf-16-be"),
    "utf-16-le-unmarked": lambda text: text.encode("utf-16-le"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "no-last-newline": lambda text: text.rstrip().encode(),
}
