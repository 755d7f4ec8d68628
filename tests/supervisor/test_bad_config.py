"""A typo in the config does not make the next supervisor forget the policies."""

import pytest

from mcptop.control import messages
from mcptop.control.client import RefusedError
from tests.support.supervised import generations, wrapped


@pytest.mark.parametrize("has_last_good", [True, False])
def test_a_disabled_server_stays_off_and_its_client_is_told_of_the_typo(sandbox, has_last_good):
    good = sandbox.write_config(policy={"off": {"enabled": False}}).read_text()
    if has_last_good:
        supervisor = sandbox.serve()
        supervisor.terminate()
        supervisor.wait(30)
        sandbox.config.write_text(good.replace("enabled", "enabld"))
    else:
        sandbox.config.write_text(f"{good}\n[policy.notes]\nstatless = true\n")
    client = wrapped(sandbox, name="off")
    assert "is disabled" in client.initialize()["error"]["message"]
    assert not generations(sandbox, "off")
    (warning,) = sandbox.status().supervisor.warnings
    assert "unknown key" in warning and "Ignored until that is mended" in warning
    assert f"mcptop: {warning}" in client.stderr()

    with pytest.raises(RefusedError, match="Ignored until that is mended"):
        sandbox.ask(messages.Reload())
    sandbox.write_config()
    sandbox.ask(messages.Reload())
    assert not sandbox.status().supervisor.warnings
    assert wrapped(sandbox, name="off").open().text("echo", text="on") == "on"
