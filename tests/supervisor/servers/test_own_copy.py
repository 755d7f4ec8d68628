"""A copy that dies on the lock of mcptop's own first copy says so, and starts once that is gone."""

from tests.support.fixtures import server_argv
from tests.support.supervised import ended, wrapped
from tests.support.waiting import until
from tests.support.wire import LEGACY

HELLO = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}


def refusal(sandbox, argv, **options):
    return wrapped(sandbox, argv=argv, **options).request("initialize", HELLO)["error"]["message"]


def test_the_error_names_the_copy_and_pool_and_a_trial_follows_its_end(sandbox):
    sandbox.write_config(defaults={"max_crashes": 1, "cooldown": "off"})
    sandbox.serve()
    argv = server_argv("--lock", sandbox.home / "lock")
    first = wrapped(sandbox, argv=argv).open()

    crashed, refused = refusal(sandbox, argv), refusal(sandbox, argv)

    assert "is tripped" in refused
    for said in (crashed, refused, " ".join(sandbox.run("status").stdout.split())):
        assert "Another copy (#1, in " in said and "mcptop set wrapped pool project" in said
    first.close()
    ended(sandbox, "wrapped", 1)
    assert wrapped(sandbox, argv=argv).open().text("echo", text="free") == "free"


def test_status_names_the_folder_that_is_tripped_while_another_is_served(sandbox):
    sandbox.write_config(defaults={"max_crashes": 1})
    sandbox.serve()
    for folder in ("good", "bad"):
        (sandbox.home / folder).mkdir()
    (sandbox.home / "bad" / "broken").touch()
    argv = server_argv("--crash-while", "broken")
    good = wrapped(sandbox, argv=argv, cwd=sandbox.home / "good").open()
    assert "pool machine" in refusal(sandbox, argv, cwd=sandbox.home / "bad")
    until(lambda: sandbox.server("wrapped").state == "tripped")

    row, note = [line for line in sandbox.run("status").stdout.splitlines() if "tripped" in line]
    assert note.startswith("! wrapped: tripped in ")

    assert "tripped in ~/bad " in row
    assert good.text("echo", text="served") == "served"
