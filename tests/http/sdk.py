"""The Python SDK's client, with the token."""

from contextlib import asynccontextmanager

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


@asynccontextmanager
async def sdk_client(web, server, **options):
    headers = {"Authorization": f"Bearer {web.token}"}
    async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http:
        transport = streamable_http_client(web.url(server), http_client=http)
        async with Client(transport, cache=None, **options) as client:
            yield client
