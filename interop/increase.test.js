// examples/increase, against a mock that validates each request with Increase's OpenAPI description.
import assert from "node:assert/strict";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { exportJWK, generateKeyPair } from "jose";
import * as oauth from "oauth4webapi";

import { Agent } from "./support/agent.js";
import { Customer, openBrowser } from "./support/customer.js";
import { CLIENT, LEVELS, logInWith, startLogin } from "./support/login.js";
import { configure, procura, ROOT, serve } from "./support/procura.js";
import { agentSite, freePorts, listen, run, sendJson } from "./support/servers.js";

// The ids in the description's own examples, which are what the mock answers with.
const ENTITY = "entity_n8y8tnk2p9339ti393yi";
const ACCOUNT = "account_in71c4amph0vgo2qllky";
const PAYEE = "external_account_ukk55lr923a3ac0pp7iv";

/** The mock, behind a relay that keeps each request and the mock's verdict on it. */
async function startIncrease() {
  const port = await freePorts();
  const description = join(process.env.PROCURA_SHARED, "openapi/increase.json");
  const steady = join(import.meta.dirname, "node_modules/.bin/steady");
  const mock = run(process.execPath, [steady, "--quiet", "--host", "127.0.0.1", "--port", port, description]);
  await mock.until("it was ready", () => fetch(`http://127.0.0.1:${port}/`).catch(() => false));
  const requests = [];
  const relay = await listen(async (request, response) => {
    const { method, url, headers } = request;
    const body = (await text(request)) || undefined;
    const reply = await fetch(`http://127.0.0.1:${port}${url}`, { method, headers, body });
    const answer = await reply.json();
    const valid = reply.headers.get("x-steady-request-valid") === "true" && reply.ok;
    requests.push({ method, url, headers, body, valid, faults: answer.steady?.errors });
    // The mock has the same next page for ever.
    if (url.includes("cursor=")) Object.assign(answer, { data: [], next_cursor: null });
    if (url.startsWith("/external_accounts/")) answer.description = "Landlord Zoë Müller-Lüdenscheid";
    sendJson(response, answer, reply.status);
  });
  return { url: `http://127.0.0.1:${relay}`, requests };
}

async function startDirectory() {
  const payee = { external_account_id: PAYEE, customer_id: "ian", name: "Landlord" };
  const replies = {
    "/customers/ian": {
      name: "Ian Crease",
      birth_date: "1970-01-31",
      status: "active",
      entity_ids: [ENTITY],
    },
    "/customers/ian/notices": {},
    "/payees?customer_id=ian": { data: [payee] },
    [`/payees/${PAYEE}`]: payee,
    "/payees/external_account_other": { external_account_id: "external_account_other", customer_id: "other" },
  };
  const port = await listen(({ url }, response) =>
    sendJson(response, replies[url] ?? {}, replies[url] ? 200 : 404),
  );
  return `http://127.0.0.1:${port}`;
}

/** The example as it is, but for its addresses. */
async function serveExample(increase, site) {
  const port = await freePorts();
  const [issuer, directory] = [await startLogin(port, "ian"), await startDirectory()];
  const file = configure(join(ROOT, "examples/increase"), {
    config(config) {
      config.public_url = `http://localhost:${port}`;
      config.keys = "test-keys";
      config.network = { fetch_from_loopback: true, agent_ca: [site.caFile] };
      config.services.bank.url = increase.url;
      config.services.directory.url = directory;
      Object.assign(config.login, { issuer, passkey_acr: [LEVELS["Password and code"]] });
    },
  });
  procura("keys", "create", "--config", file);
  const until = new Date(Date.now() + 864e5).toISOString().slice(0, 10);
  const operator = ["--name", "Example Agents, Inc.", "--contact", "ops@agent.example", "--until", until];
  const served = await serve(file, port, {
    LOGIN_SECRET: CLIENT.client_secret,
    INCREASE_API_KEY: "key",
    DIRECTORY_TOKEN: "token",
  });
  procura("agents", "verify", "localhost", ...operator, "--config", file);
  return served;
}

const skip = !process.env.PROCURA_SHARED && "PROCURA_SHARED is not set";

test("the Increase example", { skip }, async (t) => {
  const [increase, site] = [await startIncrease(), await agentSite()];
  const gateway = await serveExample(increase, site);
  const customer = await Customer.arrive(await openBrowser(), { logIn: logInWith("Password and code") });
  const { publicKey, privateKey } = await generateKeyPair("ES256");
  const metadata = {
    token_endpoint_auth_method: "private_key_jwt",
    jwks: { keys: [await exportJWK(publicKey)] },
  };
  const agent = await Agent.publish(gateway, site, metadata, oauth.PrivateKeyJwt(privateKey));
  await agent.signIn(customer, { scope: "accounts:read transactions:read payments:write" });
  const pay = (changes) =>
    agent.ask("pay_payee", {
      from_account: ACCOUNT,
      payee: PAYEE,
      amount: "12.34",
      currency: "USD",
      ...changes,
    });
  const transfers = () => increase.requests.filter(({ method }) => method === "POST");

  await t.test("lists accounts, balances, transactions and payees", async () => {
    assert.deepEqual(
      (await agent.ask("list_accounts")).data.map(({ id }) => id),
      [ACCOUNT],
    );
    assert.equal((await agent.ask("get_balance", { account: ACCOUNT })).current_balance, "1.00");
    const { data, next_cursor: cursor } = await agent.ask("list_transactions", { account: ACCOUNT });
    assert.deepEqual([data[0].amount, data[0].source], ["1.00", { category: "inbound_ach_transfer" }]);
    assert.deepEqual((await agent.ask("list_transactions", { account: ACCOUNT, cursor })).data, []);
    assert.deepEqual((await agent.ask("list_payees")).data, [
      { external_account_id: PAYEE, name: "Landlord" },
    ]);
  });

  await t.test("a negative amount, or another customer's payee, never reaches it", async () => {
    assert.equal((await pay({ amount: "-12.34" })).error, "invalid_amount");
    assert.equal((await pay({ payee: "external_account_other" })).error, "not_found");
    assert.deepEqual(transfers(), []);
    assert.ok(!increase.requests.some(({ url }) => url.includes("external_account_other")));
  });

  await t.test("a memo that Increase would refuse is refused before the customer signs", async () => {
    for (const memo of ["Café", "two\nlines"]) assert.equal((await pay({ memo })).error, "invalid_arguments");
  });

  await t.test("a signed ACH payment is sent once, in cents, with an idempotency key", async () => {
    const { approval } = await pay({ memo: "Rent" });
    assert.match(approval.summary, /Landlord.*4321/);
    await customer.approve(approval.url);
    assert.equal(
      (await agent.ask("get_operation", { operation_id: approval.operation_id })).status,
      "performed",
    );
    assert.equal((await pay({ memo: "Rent" })).replayed, true);
    assert.deepEqual(
      transfers().map(({ url, body }) => [url, JSON.parse(body)]),
      [
        [
          "/ach_transfers",
          {
            account_id: ACCOUNT,
            external_account_id: PAYEE,
            amount: 1234,
            standard_entry_class_code: "internet_initiated",
            individual_name: "Landlord Zoe Muller-Lu",
            company_name: "Example Bank",
            statement_descriptor: "Rent",
          },
        ],
      ],
    );
    assert.ok(transfers()[0].headers["idempotency-key"]);
  });

  await t.test("every request passed the mock's validation, which a wrong one fails", async () => {
    assert.deepEqual(
      increase.requests.filter(({ valid }) => !valid),
      [],
    );
    const headers = { authorization: "Bearer key", "content-type": "application/json" };
    await fetch(`${increase.url}/ach_transfers`, { method: "POST", headers, body: '{"amount":"12.34"}' });
    assert.equal(increase.requests.at(-1).valid, false);
  });
});
