"""The official Python MCP client, driven over standard input and output, a JSON object a line.

In: {"name": TOOL, "arguments": {...}}.
Out: {"open": URL} when the client wants a browser, {"result": ...} for each call, and {"status": N}
for each reply from the MCP endpoint.
"""

import json
import sys
from collections.abc import Mapping

import anyio
import httpx2
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client


def say(message: Mapping[str, object]) -> None:
    print(json.dumps(message), flush=True)


async def main(server_url: str) -> None:
    async def open_url(url: str) -> None:
        say({"open": url})

    async def report(response: httpx2.Response) -> None:
        if response.url == server_url:
            say({"status": response.status_code})

    auth = BrowserAuth("Python agent", open_url=open_url)
    async with (
        httpx2.AsyncClient(auth=auth, event_hooks={"response": [report]}, timeout=60) as http,
        Client(streamable_http_client(server_url, http_client=http)) as client,
    ):
        tools = await client.list_tools()
        say({"revision": client.protocol_version, "tools": [tool.name for tool in tools.tools]})
        async for line in anyio.wrap_file(sys.stdin):
            call = json.loads(line)
            result = await client.call_tool(call["name"], call["arguments"])
            say({"result": result.model_dump(mode="json", by_alias=True, exclude_none=True)})


if __name__ == "__main__":
    anyio.run(main, sys.argv[1])
