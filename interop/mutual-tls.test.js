// A bank's API under a private CA, which wants a client certificate for its tokens and for each request.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { serveBeside, startSandbox } from "./support/procura.js";
import { agentSite, listen, sendJson } from "./support/servers.js";

async function newIdentity() {
  const { caFile: ca } = await agentSite();
  return { ca, certificate: join(dirname(ca), "site.pem"), key: join(dirname(ca), "site.key") };
}

test("mutual TLS needs the right certificate on both sides", async () => {
  const [sandbox, server, ours, stranger] = [
    await startSandbox(),
    await newIdentity(),
    await newIdentity(),
    await newIdentity(),
  ];
  const seen = [];
  const port = await listen(
    async (request, response) => {
      seen.push([request.method, request.headers.authorization, await text(request)]);
      sendJson(response, request.url === "/token" ? { access_token: "bound" } : { data: [] });
    },
    {
      cert: readFileSync(server.certificate),
      key: readFileSync(server.key),
      ca: readFileSync(ours.ca),
      requestCert: true,
    },
  );
  const url = `https://localhost:${port}`;
  const call = async (ca, { certificate, key }, more) => {
    const bank = { url, ca, ...(key && { client_certificate: { certificate, key } }), ...more };
    const gateway = await serveBeside(sandbox, { config: (config) => (config.services.bank = bank) });
    const { status } = await fetch(`${gateway.url}/api/list_products`);
    await gateway.program.stop();
    return status;
  };

  assert.equal(await call(server.ca, {}), 502);
  assert.equal(await call(server.ca, stranger), 502);
  assert.equal(await call(stranger.ca, ours), 502);
  assert.deepEqual(seen, []);
  assert.equal(
    await call(server.ca, ours, { oauth: { token_url: `${url}/token`, client_id: "procura" } }),
    200,
  );
  assert.deepEqual(seen, [
    ["POST", undefined, "grant_type=client_credentials&client_id=procura"],
    ["GET", "Bearer bound", ""],
  ]);
});
