"""A server gets the name that its user would give, and keeps what was stored under its old one."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcptop.cmdline.parse import MAX_NAME, read_launch, read_literally
from mcptop.cmdline.targets import derived_name
from mcptop.control import messages
from tests.census.stage import copies
from tests.support.fixtures import mcptop_argv, server_argv

# Each line with its name, and with the name that 0.1.0 gave it.
NAMES = [
    ("/A/Viewer.app/Contents/MacOS/mcp-server", "Viewer", "MacOS"),
    ("node /A/Viewer.app/Contents/Resources/mcp/index.js", "Viewer", "Resources"),
    ("node /c/plugins/weather/1.0.0/servers/index.js", "weather", "servers"),
    ("php84 /opt/tool/tool-mcp.phar", "tool-mcp", "php84"),
    ("php /opt/tool/server.phar", "tool", "server.phar"),
    ("ruby3.3 -W0 /x/notes.rb", "notes", "ruby3.3"),
    ("php artisan boost:mcp", "boost", "artisan"),
    ("php8.4 artisan mcp:start weather", "weather", "php8.4"),
    ("php /x/blog/bin/console mcp:server", "blog", "console"),
    ("python manage.py mcp", "shop", "manage"),
    ("dotnet run --project src/Notes.Mcp/Notes.Mcp.csproj", "Notes.Mcp", "shop"),
    ("dnx Notes.Mcp@1.2.0 --yes", "Notes.Mcp", "dnx"),
    ("cargo run -q --release --bin notes-mcp -- -p 1", "notes-mcp", "shop"),
    ("nix run github:someone/notes-mcp --", "notes-mcp", "nix"),
    ("nix run nixpkgs#notes-mcp", "notes-mcp", "nix"),
    ("docker exec -i db1 notes-mcp", "notes-mcp", "docker"),
    ("podman container exec -ie A=b -u root notes node dist/index.js", "notes", "podman"),
    ("docker exec -i web php artisan boost:mcp", "boost", "docker"),
    ("docker exec -i notes python -c pass", "notes", "docker"),
    ("docker start -ai notes", "notes", "docker"),
    ("docker compose run --rm notes-mcp", "notes-mcp", "docker"),
    ("docker compose -f a.yml -p x run -T --rm notes stdio", "notes", "docker"),
    ("docker-compose exec -T web npx -y notes-mcp@2", "notes-mcp", "docker-compose"),
    ("docker mcp gateway run", "docker-mcp-gateway", "docker"),
    ("docker run -i node:22 npx -y notes-mcp", "notes-mcp", "node"),
    ("kubectl -n prod exec -i deploy/web -c main -- notes-mcp", "notes-mcp", "kubectl"),
    ("ssh remote notes-mcp", "notes-mcp", "ssh"),
    ("ssh -Tp 22 -oA=b me@remote -- 'cd /srv/notes && node index.js'", "notes", "ssh"),
    ("sh -c 'sudo -u db ssh remote docker exec -i db1 notes-mcp'", "notes-mcp", "sudo"),
    ("ssh remote", "ssh", "ssh"),
    ("docker ps", "docker", "docker"),
    ("php artisan migrate", "artisan", "artisan"),
]


@pytest.mark.parametrize(("line", "name", "released"), NAMES)
def test_a_server_is_named_after_what_runs_in_the_end(line, name, released):
    argv = shlex.split(line)
    assert (read_launch(argv, "/x/shop").name, read_literally(argv, "/x/shop").name) == (
        name,
        released,
    )


@pytest.mark.parametrize("line", ["ssh remote notes-mcp", "docker exec -i db1 claude"])
def test_a_command_that_runs_elsewhere_is_no_evidence_about_the_process_here(line):
    launch = read_launch(line.split())
    assert (launch.program, launch.says_mcp) == (line.split()[0], False)


STARTS = st.sampled_from([line for line, _, _ in NAMES]).map(shlex.split)
WORDS = st.lists(
    st.sampled_from(["-", "--", "-e", "run", "exec", "#", ":", ""]) | st.text(), max_size=3
)
SECRETS = st.sampled_from(["--token {}", "--api-key={}", "API_KEY={}", "x://u:{}@h"])


@given(STARTS, st.integers(1, 5), WORDS, SECRETS, WORDS)
def test_any_such_line_gets_a_plain_name_with_no_secret(start, cut, before, form, after):
    name = read_launch([*start[:cut], *before, *form.format("x9Zq7wB4").split(), *after]).name
    assert 0 < len(name) <= MAX_NAME and name.isprintable() and "Zq7w" not in name


def test_doctor_gives_those_names(plain_stage, any_backend):
    stage = plain_stage
    host = stage.host()
    expected = {
        "Viewer": stage.program("Viewer.app/Contents/MacOS/mcp-server"),
        "tool-mcp": stage.program("php84", "/opt/tool/tool-mcp.phar"),
        "boost": stage.program("artisan", "boost:mcp"),
        "Notes.Mcp": stage.program("dotnet", "run", "--project", "src/Notes.Mcp/Notes.Mcp.csproj"),
    }
    pids = {name: host.start(argv) for name, argv in expected.items()}
    assert copies(stage.scan()) == {("codex", name): [(pid, "live")] for name, pid in pids.items()}


def test_an_app_is_not_taken_for_the_configured_server_inside_it(plain_stage):
    stage = plain_stage
    stage.configure(viewer=stage.program("Viewer.app/Contents/MacOS/mcp-server"))
    stage.host("my-agent.py").start(stage.program("Viewer.app/Contents/MacOS/Viewer"))
    assert copies(stage.scan()) == {}


def test_a_pin_and_a_policy_under_the_released_name_still_hold(sandbox, any_backend):
    (ssh := sandbox.path / "ssh").write_text(f"#!/bin/sh\nexec {shlex.join(server_argv())}\n")
    ssh.chmod(0o755)
    assert derived_name([str(ssh), "remote", "notes"]) == "notes"
    sandbox.write_config(policy={"ssh": {"max_crashes": 2}, "mail": {"max_crashes": 3}})
    sandbox.serve()

    def run(*words):
        return sandbox.wire(mcptop_argv("run", "--", ssh, "remote", *words))

    def limits():
        return {server.name: server.breaker.max_crashes for server in sandbox.status().servers}

    for words in (["notes"], ["mail"], []):
        run(*words).open()
    assert limits() == {"notes": 2, "mail": 3, "ssh": 2}
    sandbox.write_config(policy={"ssh": {"max_crashes": 4}})
    sandbox.ask(messages.Reload())
    assert set(limits().values()) == {4}
    sandbox.ask(messages.Pin(server="ssh"))
    assert run("notes").initialize()["error"]["code"] == -31002
