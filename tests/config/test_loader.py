import os
import subprocess
import sys

import pytest

from mcptop.config.loader import load
from mcptop.config.model import Config, ConfigError, Settings
from mcptop.config.policy_keys import POLICY_KEYS, SUPERVISOR_KEYS
from mcptop.lifecycle.definition import Definition
from mcptop.lifecycle.policy import Policy

MAIL = '[[servers]]\nname = "mail"\ncommand = "npx"\n'


def test_policies_are_laid_over_the_defaults(read, home, monkeypatch):
    monkeypatch.setenv("MAIL_KEY", "opensesame")
    config = read(
        "[defaults]\nmax_crashes = 3\ncooldown = 7\n"
        '[supervisor]\nhttp = 8080\non_alert = ["~/tell", "x"]\n'
        f'{MAIL}args = ["--pin=${{MAIL_KEY}}"]\nenv = {{ A = 1 }}\ncwd = "data"\ncooldown = "off"\n'
        "[policy.browser]\nshare = false\n"
    )
    (mail,) = config.servers
    assert mail.definition == Definition("npx", ("--pin=opensesame",), {"A": "1"}, f"{home}/data")
    assert (mail.origin, mail.secrets, mail.problem) == ("config.toml:7", ("opensesame",), None)
    assert mail.policy == Policy(max_crashes=3, cooldown=None)
    assert config.wrapped_policy("browser") == Policy(max_crashes=3, cooldown=7, share=False)
    assert config.wrapped_policy("other") == Policy(max_crashes=3, cooldown=7)
    assert config.settings == Settings(http=8080, on_alert=(f"{home}/tell", "x"))


def test_every_field_can_be_configured():
    assert set(POLICY_KEYS) == set(Policy.__struct_fields__)
    assert set(SUPERVISOR_KEYS) == set(Settings.__struct_fields__)


@pytest.mark.parametrize("text", ["", "\n# nothing yet\n"])
def test_an_empty_file_is_an_empty_config(read, text):
    assert read(text) == Config()
    assert read(text.replace("#", "//"), "mcp.json").servers == ()


@pytest.mark.parametrize(
    ("key", "written", "value"),
    [
        ("cooldown", "0.25", 0.25),
        ("cooldown", '"250ms"', 0.25),
        ("cooldown", '"1h 30 min"', 5400),
        ("cooldown", '"90"', 90),
        ("idle_timeout", '"OFF"', None),
        ("max_memory", '"1.5 GB"', 1_500_000_000),
        ("max_memory", '"64MiB"', 64 * 2**20),
        ("max_message", "4096", 4096),
        ("lazy", '"auto"', None),
        ("lazy", "false", False),
        ("pool", '"Project"', "project"),
        ("pool", '"off"', None),
        ("spare", '["*gradle*"]', ("*gradle*",)),
        ("watch", '["src/**/*.py"]', ("src/**/*.py",)),
    ],
)
def test_durations_and_sizes_are_read_in_their_units(read, key, written, value):
    assert getattr(read(f"[defaults]\n{key} = {written}").defaults, key) == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MAIL + "max_memory = 500", r':4: .*at least "1MB" \(a bare number means bytes\)'),
        (MAIL + 'max_memory = "500kB"', r':4: .*at least "1MB", or "off"'),
        (MAIL + "args = [-y]", r":4: not valid TOML: .*text needs quotes"),
        (MAIL + "cwd = “x”", r":4: not valid TOML: .*curly quotes"),
        (MAIL + "cwd =\xa0'x'", r":4: not valid TOML: .*not an ordinary space"),
        (MAIL.replace("\n", "\r"), r":1: not valid TOML: .*line ends"),
        (MAIL + 'transport = "stdio"\nshar = 1', r':5: .*Did you mean "share"'),
        (MAIL + MAIL, r':5: server "mail" is defined twice, first on line 1\. Rename'),
        (MAIL + "max_crashs = 1", r':4: server "mail": unknown key .*Did you mean "max_crashes"'),
        ('[[servers]]\nnmae = "a"', r':2: unknown key "nmae"\. Did you mean "name"'),
        ("\n[[server]]", r':2: unknown key "server"\. Did you mean "servers"'),
        ("[policy.a]\n\nshar = true", r':3: \[policy.a\]: unknown key "shar"\. Did you mean'),
        ("[supervisor]\nzzz = 1", r":2: .*The keys here are max_starting, http, on_alert"),
        ("max_crashes = 1", r":1: .*Put it under \[defaults\]"),
        ("[policy]\nshare = true", r":1: .*write \[policy.NAME\]"),
        ('[servers.mail]\ncommand = "x"', r":1: open each server with \[\[servers\]\]"),
        ('[[servers]]\ncommand = "x"', r":1: this server has no name"),
        ('[[servers]]\nname = "a"', r':1: server "a": it has no "command"'),
        (MAIL + 'args = "-y x"', r':4: server "mail": "args" must be a list'),
        (MAIL + 'stop_timeout = "off"', r':4: server "mail": stop_timeout must be a duration'),
        (MAIL + "cooldown = -1", r":4: .*cooldown must be a duration"),
        (MAIL + "cooldown = nan", r":4: .*cooldown must be a duration"),
        (MAIL + 'cooldown = "1,5s"', r":4: .*cooldown must be a duration"),
        (MAIL + 'max_memory = "512M"', r':4: .*max_memory must be a size.*"500MB"'),
        (MAIL + "max_crashes = true", r":4: .*max_crashes must be a whole number"),
        (MAIL + 'enabled = "no"', r":4: .*enabled must be true or false"),
        (MAIL + 'lazy = "off"', r':4: .*lazy must be true or false, without quotes, or "auto"'),
        (MAIL + "pool = true", r':4: .*pool must be "project", "machine", or "off"'),
        ("[supervisor]\nhttp = 70000", r":2: .*http must be a port"),
        ("a = " + "[" * 101 + "]" * 101, r": nested more than 100 levels"),
        ("a = " + "[" * 9000, r": nested more than 100 levels"),
        ('{"a":' + "[" * 9000 + "]" * 9000 + "}", r": nested more than 100 levels"),
        ('{"mcpServers": {\n"a": {"command": "x"}\n"b": {}}}', r":3: not valid JSON: .*commas"),
        ('{"mcpServers": {"a": {},\n"a": {}}}', r':2: server "a" is defined twice'),
        ('{"mcpServers": {},\n"mcpServers": {}}', r':2: "mcpServers" is given twice'),
        ('{\n"mcpservers": {"a": {"command": "x"}}}', r':2: .*Did you mean "mcpServers"'),
        ('{"name": "a package"}', r":1: no MCP servers here"),
    ],
    ids=lambda value: value[-40:],
)
def test_a_bad_file_is_named_with_its_line_and_the_fix(read, text, message):
    with pytest.raises(ConfigError, match=rf"config\.toml{message}"):
        read(text)


def test_what_is_not_a_config_is_refused_without_hanging(home):
    (home / "big").write_bytes(b" " * 20_000_001)
    (home / "latin").write_bytes(b"\n# caf\xe9")
    os.mkfifo(home / "pipe")
    causes = {"big": "over 20 MB", "latin": ":2: .*UTF-8", "pipe": "not a regular file"}
    for name, cause in (causes | {".": "a folder", "none": "no such file"}).items():
        with pytest.raises(ConfigError, match=cause):
            load(str(home / name))


def test_an_error_never_repeats_a_value(read):
    for line in ("env = { KEY = opensesame }", 'cooldown = "opensesame"', 'env = "K=opensesame"'):
        with pytest.raises(ConfigError) as caught:
            read(MAIL + line)
        assert "opensesame" not in str(caught.value)


def test_an_unset_variable_is_that_servers_problem_alone(read):
    broken, fine = read(
        MAIL + 'env = { K = "${NOT_SET_HERE}" }\n'
        '[[servers]]\nname = "b"\ncommand = "no-such-program"\n'
        'args = ["${NOT_SET_HERE:-d}", "$${HOME}", "$1 $$ ${1}"]'
    ).servers
    assert "NOT_SET_HERE is not set" in broken.problem
    assert (fine.problem, fine.definition.args) == (None, ("d", "${HOME}", "$1 $$ ${1}"))


def test_loading_imports_nothing_heavy(read, home):
    read(MAIL)
    script = "import sys, mcptop.config.loader as l; l.load(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, home / "config.toml"]).split()
    assert b"tomli" in modules
    assert not {b"tomlkit", b"difflib", b"rich", b"mcp", b"psutil"} & set(modules)
