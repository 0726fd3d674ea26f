// Web Bot Auth, with a signer written on node:crypto from RFC 9421 and the draft alone.
import assert from "node:assert/strict";
import { constants, createHash, generateKeyPairSync, randomBytes, sign } from "node:crypto";
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";

import { calculateJwkThumbprint } from "jose";

import { Agent, send } from "./support/agent.js";
import { Customer, openBrowser } from "./support/customer.js";
import { configure, serve, startSandbox } from "./support/procura.js";
import { agentSite, freePorts, listen } from "./support/servers.js";

// RFC 9421 section 3.3: how to make each key, and how to sign with it.
const RSA = ["rsa", { modulusLength: 2048 }];
const ALGORITHMS = {
  ed25519: [["ed25519"], null],
  "ecdsa-p256-sha256": [["ec", { namedCurve: "P-256" }], "sha256", { dsaEncoding: "ieee-p1363" }],
  "ecdsa-p384-sha384": [["ec", { namedCurve: "P-384" }], "sha384", { dsaEncoding: "ieee-p1363" }],
  "rsa-pss-sha512": [RSA, "sha512", { padding: constants.RSA_PKCS1_PSS_PADDING, saltLength: 64 }],
  "rsa-v1_5-sha256": [RSA, "sha256"],
};
const keys = {};
for (const [alg, [kind, hash, options]] of Object.entries(ALGORITHMS)) {
  const { publicKey, privateKey } = generateKeyPairSync(...kind);
  const jwk = publicKey.export({ format: "jwk" });
  const signBase = (base) =>
    sign(hash, Buffer.from(base), { key: privateKey, ...options }).toString("base64");
  keys[alg] = { jwk: { ...jwk, kid: await calculateJwkThumbprint(jwk) }, signBase };
}

const site = await agentSite();
const [key, cert] = ["key", "pem"].map((end) => readFileSync(join(dirname(site.caFile), `site.${end}`)));
const directoryPort = await listen(
  ({ url }, response) => {
    const status = url === "/.well-known/http-message-signatures-directory" ? 200 : 404;
    response.writeHead(status, { "content-type": "application/http-message-signatures-directory+json" });
    response.end(JSON.stringify({ keys: Object.values(keys).map(({ jwk }) => jwk) }));
  },
  { key, cert },
);
const origin = `"https://localhost:${directoryPort}"`;

const sandbox = await startSandbox({ trustCa: site.caFile });
const customer = await Customer.arrive(await openBrowser());
const agent = await (await Agent.publish(sandbox, site)).signIn(customer, { resource: undefined });
const token = agent.tokens.access_token;

// A second node of the same gateway that requires signatures. Its own port is not the public one.
const config = configure(sandbox.dir, {
  config(file) {
    file.store.sqlite = join(sandbox.dir, file.store.sqlite);
    file.agents.require_signatures = true;
  },
});
const strict = await serve(config, await freePorts());

/** The headers that sign these components, given by their identifiers. */
function signature(components = {}, { alg = "ed25519", bare = false } = {}) {
  const covered = {
    '"@authority"': new URL(sandbox.url).host,
    [bare ? '"signature-agent"' : '"signature-agent";key="sig1"']: origin,
    ...components,
  };
  const [now, nonce] = [Math.floor(Date.now() / 1000), randomBytes(64).toString("base64")];
  const params = `created=${now};expires=${now + 300};keyid="${keys[alg].jwk.kid}";alg="${alg}";nonce="${nonce}"`;
  const input = `(${Object.keys(covered).join(" ")});${params};tag="web-bot-auth"`;
  const lines = Object.entries({ ...covered, '"@signature-params"': input }).map((line) => line.join(": "));
  return {
    "signature-agent": bare ? origin : `sig1=${origin}`,
    "signature-input": `sig1=${input}`,
    signature: `sig1=:${keys[alg].signBase(lines.join("\n"))}:`,
  };
}

const list = (headers, body = "{}") => send(`${strict.url}/api/list_accounts`, { token, headers, body });

function assertRefused({ status, body }, why) {
  assert.deepEqual([status, body.error], [403, "invalid_signature"]);
  assert.match(body.error_description, why);
}

test("each registered algorithm is accepted, with either form of Signature-Agent", async () => {
  for (const alg of Object.keys(ALGORITHMS)) {
    for (const bare of [false, true])
      assert.equal((await list(signature({}, { alg, bare }))).status, 200, alg);
  }
});

test("an unsigned call, one signed for another site, and a repeat are refused", async () => {
  assertRefused(await list({}), /requires a Web Bot Auth signature/);
  assertRefused(await list(signature({ '"@authority"': new URL(strict.url).host })), /does not match/);
  const headers = signature();
  assert.equal((await list(headers)).status, 200);
  assertRefused(await list(headers), /used before/);
});

test("a signature can bind the method, the URL, the token and the body", async () => {
  const digest = `sha-512=:${createHash("sha512").update("{}").digest("base64")}:`;
  const components = {
    '"@method"': "POST",
    '"@target-uri"': `${sandbox.url}/api/list_accounts`,
    '"authorization"': `Bearer ${token}`,
    '"content-digest"': digest,
  };
  const headers = { ...signature(components), "content-digest": digest };
  assertRefused(await list(headers, "{ }"), /body/);
  assert.equal((await list(headers)).status, 200);
});

test("MCP and PAP's tasks verify signatures too", async () => {
  const tasks = (headers) => send(`${strict.url}/poppy/tasks`, { method: "GET", token, headers });
  assertRefused(await tasks({}), /requires/);
  assert.equal((await tasks(signature())).body.error, "invalid_session");
  const client = await (await Agent.publish(sandbox, site)).signIn(customer);
  client.gateway = strict;
  const call = async (headers) => (await client.call("list_accounts", {}, { headers })).body;
  assert.ok(!(await call(signature())).result.isError);
  assert.match(JSON.stringify(await call(signature({ '"@path"': "/other" }))), /invalid_signature/);
});
