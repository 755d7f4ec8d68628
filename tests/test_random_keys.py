"""A key with no name is masked for its looks, and what people name is left to be read."""

import random
import string

import pytest

from mcptop.census.recognise.configs import signature
from mcptop.cmdline.parse import read_launch
from mcptop.cmdline.targets import derived_name, earlier_names
from mcptop.random_keys import looks_like_key
from mcptop.redaction import redact_argv, secret_values
from tests.support.fixtures import server_argv
from tests.support.supervised import ended, wrapped
from tests.support.waiting import until

HEX = "4be07d19c3a85f62e1d40b97a6c2f358"
MIXED = "q7Rk2WxZ9fLm4TbV8nYc"
UUID = "7c1e52aa-90b4-4d3f-8e67-2f5b0c9d41e3"


@pytest.mark.parametrize("key", [HEX, MIXED, UUID, f"fc-{HEX}", f"{HEX}.{MIXED}"])
@pytest.mark.parametrize(
    "line",
    [
        "npx|some-server|start|{}",
        "server|--licence|{}",
        "server|--licence={}",
        "docker|run|-e|LICENCE={}|image",
        "docker|run|--env=LICENCE={}|image",
        "sh|-c|exec server '{}' --fast",
        "mcp-remote|https://hosted.example/u/{}/sse",
        "proxy|--url=wss://hosted.example/{}",
        "proxy|https://hosted.example/mcp?k={}&page=2",
    ],
)
def test_a_key_is_masked_wherever_a_command_holds_it(line, key):
    argv = line.format(key).split("|")
    assert redact_argv(argv) == line.format("***").split("|")
    assert key in secret_values(argv, {})


def test_a_key_in_a_variables_url_is_a_secret():
    assert secret_values([], {"HUB": f"https://hosted.example/{HEX}/sse"}) == (HEX,)


@pytest.mark.parametrize(
    "line",
    [
        "npx -y @modelcontextprotocol/server-sequential-thinking@2025.7.1",
        "uvx awslabs.aws-s3-tables-mcp-server==0.0.12 k8s-ec2-route53-i18n-mcp-server",
        "node /home/u/.npm/_npx/9833c18b2d85bc59/node_modules/.bin/playwright-mcp",
        f"node dist/chunk-{HEX}.js build/{HEX}/index.js /var/folders/{MIXED}",
        "dotnet run --project src/Servers/WeatherServer2/bin/Release WeatherForecastMcpServerV2",
        "java -Xmx512m io.quarkiverse.mcp.servers.jdbc.MCPServerJDBC H264VideoEncoderS3Uploader",
        f"docker run -i ghcr.io/github/github-mcp-server@sha256:{HEX}{HEX}",
        f"uvx --from git+https://example.org/a/b@{HEX} server",
        f"server --tenant-id {UUID} --commit={HEX} -e WORKSPACE_ID={UUID}",
        "server --model claude-3-5-sonnet-20241022 x86_64-unknown-linux-gnu 20250618T120000Z",
        "mcp-remote https://docs.example/2025-06-18/getting-started-with-oauth2/sse",
        "server AWS_S3_BUCKET_NAME_FOR_EC2 1.0.0-beta.20250618123045 ENVIRONMENTCONFIGURATION",
    ],
)
def test_packages_paths_versions_and_named_ids_stay_readable(line):
    assert redact_argv(line.split()) == line.split()


@pytest.mark.parametrize(
    "alphabet",
    [
        "0123456789abcdef",
        string.ascii_lowercase + string.digits,
        string.ascii_letters + string.digits,
        string.ascii_letters + string.digits + "-_",
        string.ascii_letters + string.digits + "+/",
    ],
)
def test_nearly_every_generated_key_is_recognised(alphabet):
    dice = random.Random(1)
    assert sum(looks_like_key("".join(dice.choices(alphabet, k=40))) for _ in range(500)) >= 480


def test_a_key_in_a_url_stays_out_of_the_name_and_still_tells_two_servers_apart():
    assert derived_name(["npx", f"tool-{HEX}"]) == f"tool-{HEX}"
    url = f"https://hosted.example/{MIXED}/sse"
    assert derived_name(["npx", "mcp-remote", url]) == "mcp-remote@hosted.example"
    assert earlier_names(["npx", "mcp-remote", url])[0] == f"mcp-remote@hosted.example-{MIXED}"
    one, other = (read_launch(["npx", "notes-mcp", project]) for project in (HEX, UUID))
    assert signature(one) != signature(other)


def test_a_bare_key_that_its_server_quotes_is_neither_shown_nor_stored(sandbox):
    argv = ["sh", "-c", 'exec "$@"', HEX, *server_argv("--say", f"https://a.example/{MIXED}/x")]
    client = wrapped(sandbox, name="s", argv=argv).open()
    client.call("crash", message=f"401 for {HEX} at {MIXED}")
    ended(sandbox, "s")
    commands = ("report --with-logs", "status --json", "events", "logs s")
    shown = [sandbox.run(*command.split()).stdout for command in commands]
    assert all("401 for *** at ***" in text for text in shown)
    client.close()
    until(lambda: not sandbox.descendants(), "everything to have gone")
    stored = [file.read_text("latin-1") for file in sandbox.state.rglob("*") if file.is_file()]
    assert any("401 for ***" in text for text in stored)
    assert not any(key in text for key in (HEX, MIXED) for text in (*shown, *stored))
