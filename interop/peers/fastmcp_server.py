"""FastMCP in front of the benchmark's upstream, set up for speed. Arguments: PORT UPSTREAM TOOLS JWK."""

import json
import sys
from typing import Any

import httpx2
import uvicorn
from fastmcp import FastMCP
from fastmcp.server.auth.providers.jwt import JWTVerifier
from joserfc.jwk import ECKey


def read(number: int) -> dict[str, Any]:
    account = {"name": "account", "in": "path", "required": True, "schema": {"type": "string"}}
    return {
        "operationId": f"read_{number}",
        "parameters": [account],
        "responses": {"200": {"description": "The account"}},
    }


def main(port: str, upstream: str, tools: str, jwk: str) -> None:
    paths = {f"/v1/accounts/{{account}}/view-{number}": {"get": read(number)} for number in range(int(tools))}
    key = ECKey.import_key(json.loads(jwk)).as_pem().decode()
    server = FastMCP.from_openapi(
        {"openapi": "3.1.0", "info": {"title": "Bank", "version": "1"}, "paths": paths},
        client=httpx2.AsyncClient(base_url=f"http://127.0.0.1:{upstream}", trust_env=False),
        auth=JWTVerifier(public_key=key, algorithm="ES256", issuer="bank", audience="gateway"),
    )
    app = server.http_app(path="/mcp", stateless_http=True, json_response=True)
    uvicorn.run(app, host="127.0.0.1", port=int(port), loop="uvloop", http="httptools", log_level="warning")


if __name__ == "__main__":
    main(*sys.argv[1:])
