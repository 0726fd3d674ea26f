// openid-client, over HTTPS: pushed requests, DPoP and the device flow.
import assert from "node:assert/strict";
import { test } from "node:test";

import * as client from "openid-client";

import { enterCode, startCompany } from "./support/pap-agent.js";

const { sandbox, newAgent, arrive } = await startCompany();
const customer = await arrive();
const scope = "accounts:read";
const ACCOUNTS = new URL("/api/list_accounts", sandbox.url);

async function configure() {
  // Only the hosted metadata and the key are borrowed; every request is openid-client's own.
  const { id, key, client: metadata } = await newAgent();
  const authentication = client.PrivateKeyJwt({ key: key.privateKey, kid: key.kid });
  const config = await client.discovery(new URL(sandbox.url), id, {}, authentication, {
    algorithm: "oauth2",
  });
  const newHandle = async () => ({ DPoP: client.getDPoPHandle(config, await client.randomDPoPKeyPair()) });
  const read = async ({ access_token }, options) =>
    (
      await client.fetchProtectedResource(config, access_token, ACCOUNTS, "GET", null, undefined, options)
    ).text();
  return {
    config,
    redirect_uri: metadata.redirect_uris[0],
    bound: await newHandle(),
    other: await newHandle(),
    read,
  };
}

test("openid-client pushes its request, and calls and refreshes with DPoP", async () => {
  const { config, redirect_uri, bound, other, read } = await configure();
  const pkceCodeVerifier = client.randomPKCECodeVerifier();
  const code_challenge = await client.calculatePKCECodeChallenge(pkceCodeVerifier);
  const parameters = { redirect_uri, scope, code_challenge, code_challenge_method: "S256" };
  const url = await client.buildAuthorizationUrlWithPAR(config, parameters, bound);
  assert.deepEqual([...url.searchParams.keys()].sort(), ["client_id", "request_uri"]);

  const callback = await customer.allow(url);
  const tokens = await client.authorizationCodeGrant(config, callback, { pkceCodeVerifier }, {}, bound);
  assert.equal(tokens.token_type, "dpop");
  assert.match(await read(tokens, bound), /chk-1001/);
  for (const options of [other, undefined]) {
    await assert.rejects(read(tokens, options), { name: "WWWAuthenticateChallengeError", status: 401 });
    const refresh = client.refreshTokenGrant(config, tokens.refresh_token, {}, options);
    await assert.rejects(refresh, { error: "invalid_grant" });
  }

  const renewed = await client.refreshTokenGrant(config, tokens.refresh_token, {}, bound);
  assert.equal(renewed.token_type, "dpop");
  assert.match(await read(renewed, bound), /chk-1001/);
});

test("openid-client completes the device flow", async () => {
  const { config, bound, read } = await configure();
  const started = await client.initiateDeviceAuthorization(config, { scope });
  const [tokens] = await Promise.all([
    client.pollDeviceAuthorizationGrant(
      config,
      started,
      {},
      { ...bound, signal: AbortSignal.timeout(120_000) },
    ),
    enterCode(customer, started).then(() => customer.press("Allow")),
  ]);
  assert.deepEqual([tokens.token_type, tokens.scope], ["dpop", scope]);
  assert.match(await read(tokens, bound), /chk-1001/);
});
