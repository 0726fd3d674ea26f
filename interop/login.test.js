// Customers log in at an OpenID Connect provider that shares no code with the gateway.
import assert from "node:assert/strict";
import { generateKeyPairSync } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";

import { Agent } from "./support/agent.js";
import { Customer, openBrowser } from "./support/customer.js";
import { CLIENT, LEVELS, logInWith, startLogin, startProvider } from "./support/login.js";
import { BINARY, configure, payment, serve, serveBeside, startSandbox } from "./support/procura.js";
import { freePorts, listen, run, scratchDir, sendJson } from "./support/servers.js";

const sandbox = await startSandbox();
const browser = await openBrowser();

async function gatewayWithLogin(secret = CLIENT.client_secret) {
  const [port, file] = [await freePorts(), join(scratchDir(), "secret")];
  writeFileSync(file, secret);
  const login = {
    issuer: await startLogin(port, "cust-1001"),
    client_id: CLIENT.client_id,
    client_secret: { file },
    passkey_acr: [LEVELS["Password and code"]],
  };
  return serveBeside(sandbox, { port, config: (config) => Object.assign(config, { login }) });
}

test("a login at the configured level connects an agent, enrols a passkey and signs", async () => {
  const gateway = await gatewayWithLogin();
  const customer = await Customer.arrive(browser, { logIn: logInWith("Password and code") });
  const agent = await (await Agent.register(gateway)).signIn(customer);
  assert.match(JSON.stringify(await agent.ask("list_accounts")), /chk-1001/);
  await customer.approve((await agent.ask("pay_payee", payment("7.00"))).approval.url);
  assert.deepEqual(
    (await sandbox.ledger()).map((entry) => entry.amount),
    ["7.00"],
  );
});

test("a login below the configured level enrols no passkey, until the customer logs in better", async () => {
  const gateway = await gatewayWithLogin();
  const customer = await Customer.arrive(browser, { logIn: logInWith("Password") });
  await customer.open(`${gateway.url}/account`);
  await customer.press("Add a passkey");
  await customer.press("Password");
  assert.match(await customer.text(), /You have none yet/);
  assert.deepEqual(await customer.passkeys(), []);

  await customer.press("Add a passkey");
  await customer.press("Password and code");
  await customer.press("Add a passkey");
  assert.match(await customer.text(), /Passkey added on/);
});

test("nobody is logged in when the provider refuses the gateway's secret", async () => {
  const gateway = await gatewayWithLogin("not the secret");
  const customer = await Customer.arrive(browser, { logIn: logInWith("Password and code") });
  await customer.open(`${gateway.url}/account`);
  assert.equal(new URL(customer.page.url()).pathname, "/login/callback");
  assert.equal(await customer.sees("Sign out"), false);
});

test("after I lost my phone, the session that the phone has at the provider signs nobody in", async () => {
  const gateway = await gatewayWithLogin();
  const account = `${gateway.url}/account`;
  const phone = await Customer.arrive(browser, { logIn: logInWith("Password and code") });
  const laptop = await Customer.arrive(browser, { logIn: logInWith("Password and code") });
  await phone.open(account);
  await laptop.open(account);
  await laptop.page.getByText("Is your phone lost or stolen?").click();
  await laptop.press("I lost my phone");

  await laptop.open(account);
  assert.ok(await laptop.sees("Sign out"));
  await phone.page.goto(account);
  assert.ok(await phone.sees("Password and code"), "the provider must ask the phone to log in");
});

/**
 * A bank whose login has no `acr` to go by, names the customer only in userinfo, and knows the gateway by a key. Its API
 * takes only the login's own access tokens.
 */
async function bankWithOwnTokens(algorithm) {
  const [port, key] = [await freePorts(), join(scratchDir(), "client.key")];
  const { privateKey, publicKey } =
    algorithm === "ES256"
      ? generateKeyPairSync("ec", { namedCurve: "P-256" })
      : generateKeyPairSync("rsa", { modulusLength: 2048 });
  writeFileSync(key, privateKey.export({ type: algorithm === "RS256" ? "pkcs1" : "pkcs8", format: "pem" }));
  const provider = await startProvider(port, "user-7", {
    client: {
      client_id: CLIENT.client_id,
      grant_types: ["authorization_code", "refresh_token"],
      token_endpoint_auth_method: "private_key_jwt",
      token_endpoint_auth_signing_alg: algorithm,
      jwks: { keys: [publicKey.export({ format: "jwk" })] },
      ...(algorithm === "PS256" && { userinfo_signed_response_alg: "RS256" }),
    },
    claims: { customer_number: "cust-1001" },
    rotateRefreshToken: true,
  });
  const issued = { access: [], refresh: [] };
  provider.on("access_token.saved", (token) => issued.access.push(token));
  provider.on("refresh_token.saved", (token) => issued.refresh.push(token));

  const apiKey = readFileSync(join(sandbox.dir, "secrets/api-key"), "utf8").trim();
  const api = await listen(async (request, response) => {
    const token = await provider.AccessToken.find(request.headers.authorization?.replace("Bearer ", ""));
    if (!token) return sendJson(response, { error: "invalid_token" }, 401);
    const { method, url, headers } = request;
    const reply = await fetch(sandbox.bank + url, {
      method,
      headers: { ...headers, authorization: `Bearer ${apiKey}` },
      body: method === "GET" ? undefined : await buffer(request),
    });
    response.writeHead(reply.status).end(await reply.text());
  });

  const config = configure(sandbox.dir, {
    config(file) {
      Object.assign(file, { public_url: `http://localhost:${port}`, listen: `127.0.0.1:${port}` });
      file.login = {
        issuer: provider.issuer,
        client_id: CLIENT.client_id,
        client_key: { key, algorithm },
        scopes: ["bank", "offline_access"],
        parameters: { prompt: "consent" },
        userinfo: true,
        customer_claim: "customer_number",
        passkey_claims: { amr: ["otp"] },
      };
      file.services.keyed = file.services.bank;
      file.services.bank = { url: `http://127.0.0.1:${api}`, customer_token: "login" };
    },
    catalog({ actions, customer }) {
      delete customer.credentials;
      for (const { request, quote, outcome } of Object.values(actions).filter(({ scope }) => !scope)) {
        for (const each of [request, quote?.request, outcome?.find.request]) if (each) each.service = "keyed";
      }
    },
  });
  return { config, port, issued };
}

test("with the customer's own token, an agent pays, outlasts a refresh, and is told of a withdrawal", async () => {
  const { config, port, issued } = await bankWithOwnTokens("RS256");
  const gateway = await serve(config, port);
  const customer = await Customer.arrive(browser, { logIn: logInWith("Password and code") });
  const agent = await (await Agent.register(gateway)).signIn(customer);
  await customer.approve((await agent.ask("pay_payee", payment("8.00"))).approval.url);
  assert.equal((await sandbox.ledger()).at(-1).amount, "8.00");

  const read = () => agent.ask("list_payees");
  const destroy = (tokens) => Promise.all(tokens.map((token) => token.destroy()));
  await destroy(issued.access);
  for (const reply of await Promise.all([read(), read(), read()])) assert.equal(reply.error, undefined);
  assert.equal(issued.refresh.length, 2);

  await destroy([...issued.access, ...issued.refresh]);
  const told = await read();
  assert.equal(told.error, "customer_sign_in_required");
  await customer.open(told.error_description.match(/http\S+\/login\/again/)[0]);
  assert.equal((await read()).error, undefined);
  for (const { jti } of [...issued.access, ...issued.refresh])
    assert.ok(!gateway.program.output.includes(jti));
});

for (const [algorithm, level, status, verdict] of [
  ["ES256", "Password and code", 0, /ok +second factor: shown by amr = otp/],
  ["PS256", "Password", 1, /FAILED second factor/],
]) {
  test(`check --live --login follows a login by "${level}", with a key for ${algorithm}`, async () => {
    const { config } = await bankWithOwnTokens(algorithm);
    const check = run(BINARY, ["check", "--live", "--login", "--config", config]);
    const [link] = await check.until("its link", () => check.output.match(/^http\S+(?=\n)/m));
    await (await Customer.arrive(browser, { logIn: logInWith(level) })).open(link);
    assert.equal((await check.closed)[0], status, check.output);
    for (const line of [
      verdict,
      /ok +login client: its id and key were taken/,
      /ok +claim customer_number: "cust-1001"/,
      /ok +refresh token: one came, and it works/,
      /ok +profile: .*chk-1001/,
    ]) {
      assert.match(check.output, line);
    }
  });
}
