import json

import pytest

from mcptop.ui import adopting
from mcptop.ui.commands import NothingToDo
from tests.support.fixtures import server_entry
from tests.ui.viewer import LARGE, serve, viewing


def test_nothing_is_asked_when_there_is_nothing_to_adopt():
    with pytest.raises(NothingToDo, match="config was found"):
        adopting.question(["No client's config was found in your home."])


async def test_a_adopts_only_after_y_and_never_in_a_read_only_app(sandbox):
    config = sandbox.home / ".cursor/mcp.json"
    config.parent.mkdir()
    config.write_text(before := json.dumps({"mcpServers": {"mail": {"command": "mail-mcp"}}}))
    serve(sandbox, server_entry("alpha"))
    async with viewing(sandbox, LARGE, read_only=True) as viewer:
        await viewer.press("A")
        await viewer.sees("changes no file")
    async with viewing(sandbox, LARGE) as viewer:
        await viewer.press("A")
        await viewer.sees("Adopt your clients' servers?", "mail-mcp")
        assert config.read_text() == before
        await viewer.press("y")
        await viewer.sees("now behind mcptop")
    assert "run" in json.loads(config.read_text())["mcpServers"]["mail"]["args"]
