"""An HTTP session lasts only if its handshake has succeeded."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from mcptop.gateway.http.endpoint import Endpoint
from mcptop.lifecycle.policy import Policy


def test_a_session_is_closed_if_the_answer_to_its_handshake_cannot_be_written():
    session = Mock(revision=None)
    session.client.respond = AsyncMock(side_effect=OSError)
    body = b'{"jsonrpc":"2.0","id":1,"method":"initialize","params":{}}'
    exchange = Mock(method="POST", headers={}, read_body=AsyncMock(return_value=body))
    endpoint = Endpoint(Mock(open_session=Mock(return_value=session)))
    with pytest.raises(OSError):
        asyncio.run(endpoint.serve(exchange, "mail", Policy()))
    session.client.close.assert_called_once()
