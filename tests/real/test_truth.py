"""Under default settings, what real hosts show their users and their models is true."""

import json
import re
import sys

import pytest

from mcptop.control import messages
from tests.real.hosts import PATIENCE, ClaudeCode, Codex, Gemini, Opencode, PromptedCodex
from tests.support.fixtures import CHECKOUT
from tests.support.supervised import ended, kill_generations
from tests.support.waiting import until
from tests.support.wire import text_of

pytestmark = [pytest.mark.real, pytest.mark.linux]

DRY_RUN = {"type": "object", "properties": {"dry_run": {"type": "boolean"}}}
REHEARSE = {"type": "object", "properties": {"rehearse": {"type": "boolean"}}}


class Server:
    """One installation of `project_server.py`. No file that its command names ever changes."""

    def __init__(self, sandbox, name, era="modern"):
        self.folder = sandbox.path / name / "data"
        self.definition = self.folder / "definition.json"
        self.folder.mkdir(parents=True)
        script = CHECKOUT / "tests/support/project_server.py"
        self.argv = [sys.executable, "-IS", str(script), str(self.folder), era]
        self.define(schema=DRY_RUN)

    def define(self, **definition):
        self.definition.write_text(json.dumps(definition))

    def calls_run(self):
        return (self.folder / "ran").read_text().split()


def adopt(host, **servers):
    host.configure({name: server.argv for name, server in servers.items()})
    assert host.sandbox.run("adopt", "--yes").returncode == 0


def test_claude_mcp_list_reports_a_broken_server_as_failed_even_if_it_once_worked(
    sandbox, namespace
):
    claude = ClaudeCode(sandbox, namespace)
    shop, mail = Server(sandbox, "shop"), Server(sandbox, "mail")
    adopt(claude, shop=shop, mail=mail)

    def verdicts():
        said = claude.health().items()
        return {name: re.findall("Connected|Failed|FileNotFoundError", text) for name, text in said}

    connected, failed = ["Connected"], ["Failed", "FileNotFoundError"]
    mail.definition.unlink()
    assert verdicts() == {"shop": connected, "mail": failed}
    shop.definition.unlink()
    mail.define()
    assert verdicts() == {"shop": failed, "mail": connected}


@pytest.mark.parametrize("kind", [ClaudeCode, Codex], ids=lambda host: host.name)
def test_an_upgraded_servers_tools_show_in_the_next_session(sandbox, namespace, kind):
    host = kind(sandbox, namespace)
    servers = {era: Server(sandbox, era, era) for era in ("legacy", "modern")}
    adopt(host, **servers)
    sandbox.serve()

    def parameters_in_a_new_session():
        host.start()
        offered = host.tools()
        host.kill()
        definitions = [json.dumps(offered[f"{name}_delete"]) for name in servers]
        return [re.findall("dry_run|rehearse", definition) for definition in definitions]

    assert parameters_in_a_new_session() == [["dry_run"]] * 2
    for server in servers.values():
        server.define(schema=REHEARSE)
    assert parameters_in_a_new_session() == [["rehearse"]] * 2


@pytest.mark.parametrize("era", ["legacy", "modern"])
@pytest.mark.parametrize("kind", [ClaudeCode, PromptedCodex], ids=lambda host: host.name)
def test_a_model_reads_why_its_call_was_not_run_and_can_send_it_again(
    sandbox, namespace, kind, era
):
    host, shop = kind(sandbox, namespace), Server(sandbox, "shop", era)
    adopt(host, shop=shop)
    host.start()
    assert "shop_delete" in host.tools()
    assert "scratch " in host.use("shop", "use", project="scratch")

    kill_generations(sandbox, "shop")
    told = host.use("shop", "delete", dry_run=True)
    assert "was restarted" in told and "is gone" in told and "send it again" in told
    assert shop.calls_run() == ["use"]
    assert "scratch " in host.use("shop", "use", project="scratch")
    assert "scratch " in host.use("shop", "delete", dry_run=True)

    shop.define(schema=REHEARSE, instructions="Rehearse first.")
    kill_generations(sandbox, "shop")
    assert "was restarted" in host.use("shop", "delete", dry_run=True)
    told = host.use("shop", "delete", dry_run=True)
    assert "was restarted" not in told and "has changed" in told
    assert "rehearse" in told and "Rehearse first." in told
    assert shop.calls_run() == ["use", "use", "delete"]
    assert "default " in host.use("shop", "delete", rehearse=True)


@pytest.mark.parametrize("kind", [ClaudeCode, Gemini, Opencode], ids=lambda host: host.name)
def test_a_model_is_told_of_a_new_definition_though_its_host_has_listed_again(
    sandbox, namespace, kind
):
    host, shop = kind(sandbox, namespace), Server(sandbox, "shop", "legacy")
    adopt(host, shop=shop)
    host.start()
    assert "shop_delete" in host.tools()
    host.use("shop", "use", project="scratch")
    shop.define(schema=REHEARSE)
    kill_generations(sandbox, "shop")
    assert "was restarted" in host.use("shop", "which")

    def last_method():
        return sandbox.ask(messages.GetCalls(server="shop")).calls[-1].method

    until(lambda: last_method() == "tools/list", "the host to list again", PATIENCE)
    told = host.use("shop", "delete", dry_run=True)
    assert "has changed" in told and "rehearse" in told
    assert shop.calls_run() == ["use"]
    assert "default " in host.use("shop", "delete", rehearse=True)


def test_two_codex_threads_keep_their_own_state_while_unused_servers_sleep(sandbox, namespace):
    # Codex itself gives all threads one connection to a server of the modern era.
    codex = Codex(sandbox, namespace)
    adopt(codex, shop=Server(sandbox, "shop", "legacy"), mail=Server(sandbox, "mail", "legacy"))
    codex.start()
    threads, chosen = [], []
    for project in ("first", "second"):
        threads.append(codex.new_thread())
        chosen.append(text_of(codex.call(threads[-1], "shop", "use", project=project)))

    sandbox.write_config(defaults={"unused_timeout": 0.5})
    assert ended(sandbox, "mail").cause == "slept"
    assert [text_of(codex.call(thread, "shop", "which")) for thread in threads] == chosen
    assert [text.split()[0] for text in chosen] == ["first", "second"]
