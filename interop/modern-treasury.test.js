// examples/modern-treasury, against a mock that validates each request with Modern Treasury's OpenAPI description.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { exportJWK, generateKeyPair } from "jose";
import * as oauth from "oauth4webapi";
import { parse } from "smol-toml";

import { Agent } from "./support/agent.js";
import { Customer, openBrowser } from "./support/customer.js";
import { CLIENT, LEVELS, logInWith, startLogin } from "./support/login.js";
import { configure, procura, ROOT, serve } from "./support/procura.js";
import { agentSite, freePorts, listen, run, scratchDir, sendJson } from "./support/servers.js";

const EXAMPLE = join(ROOT, "examples/modern-treasury");
const SECRETS = {
  LOGIN_SECRET: CLIENT.client_secret,
  MODERN_TREASURY_API_KEY: "key",
  NOTICES_TOKEN: "token",
};
const [ENTITY, ACCOUNT, PAYEE, OTHER] = [1, 2, 3, 4].map((n) => `00000000-0000-4000-8000-00000000000${n}`);

const description = () => join(process.env.PROCURA_SHARED, "openapi/modern-treasury.yaml");

/** The mock makes up every value. These are the ones that tie its replies to one customer. */
function known({ pathname, searchParams }, orders) {
  const [, , kind, id] = pathname.split("/");
  return {
    legal_entities: { id, status: "active" },
    // The customer's account is on the second page, behind somebody else's.
    internal_accounts: searchParams.has("after_cursor")
      ? { id: ACCOUNT, legal_entity_id: ENTITY, status: "active" }
      : { id: OTHER, legal_entity_id: OTHER, status: "active" },
    transactions: { internal_account_id: ACCOUNT, amount: 250, currency: "USD" },
    external_accounts: {
      id: id ?? PAYEE,
      party_name: "Landlord",
      metadata: { customer_id: id === OTHER ? OTHER : ENTITY },
      account_details: [{ account_number_safe: "4321" }],
      routing_details: [{ routing_number: "011000015" }],
    },
    payment_orders: { ...orders.at(-1), status: "approved" },
  }[kind];
}

/** The mock, behind a relay that keeps each request and the mock's verdict on it. */
async function startMock() {
  const port = await freePorts();
  const steady = join(import.meta.dirname, "node_modules/.bin/steady");
  const program = run(process.execPath, [
    steady,
    "--quiet",
    "--host",
    "127.0.0.1",
    "--port",
    port,
    description(),
  ]);
  await program.until("it was ready", () => fetch(`http://127.0.0.1:${port}/`).catch(() => false));
  const mock = { requests: [], orders: [], dropsReply: false };
  const relay = await listen(async (request, response) => {
    const { method, headers } = request;
    const url = new URL(request.url, `http://127.0.0.1:${port}`);
    const body = (await text(request)) || undefined;
    const reply = await fetch(url, { method, headers, body });
    const answer = await reply.json();
    const valid = reply.ok && reply.headers.get("x-steady-error-count") === "0";
    const fault = reply.headers.get("x-steady-error-1-path");
    mock.requests.push({ method, url: request.url, headers, valid, fault });
    if (method === "POST") mock.orders.push(JSON.parse(body));
    if (method === "POST" && mock.dropsReply) return response.destroy();
    for (const row of [answer].flat()) Object.assign(row, known(url, mock.orders));
    if (Array.isArray(answer) && !url.searchParams.has("after_cursor"))
      response.setHeader("x-after-cursor", "2");
    sendJson(response, answer, reply.status);
  });
  return Object.assign(mock, { url: `http://127.0.0.1:${relay}` });
}

/** The example as it is, but for its addresses, and for letting any agent with a domain pay. */
async function configureExample(mock, site, port) {
  const issuer = await startLogin(port, ENTITY);
  const notices = await listen((_, response) => response.writeHead(204).end());
  const file = configure(EXAMPLE, {
    config(config) {
      config.public_url = `http://localhost:${port}`;
      config.keys = "test-keys";
      config.network = { fetch_from_loopback: true, agent_ca: [site.caFile] };
      config.agents = { domain: "everything" };
      config.services.bank.url = mock.url;
      config.services.notices.url = `http://127.0.0.1:${notices}`;
      Object.assign(config.login, { issuer, passkey_acr: [LEVELS["Password and code"]] });
    },
  });
  procura("keys", "create", "--config", file);
  return file;
}

const skip = !process.env.PROCURA_SHARED && "PROCURA_SHARED is not set";

test("the example's routes, paging and idempotency header are the draft's", { skip }, () => {
  const actions = (dir) => Object.values(parse(readFileSync(join(dir, "catalog.toml"), "utf8")).actions);
  const links = (dir) =>
    Object.fromEntries(
      actions(dir).map(({ imported, request }) => [
        imported,
        [request.route, request.next_page, request.headers],
      ]),
    );
  const dir = scratchDir();
  procura("init", dir, "--openapi", description(), "--operation", Object.keys(links(EXAMPLE)).join());
  assert.deepEqual(links(dir), links(EXAMPLE));
});

test("the Modern Treasury example", { skip }, async (t) => {
  const [mock, site, port] = [await startMock(), await agentSite(), await freePorts()];
  const file = await configureExample(mock, site, port);
  const gateway = await serve(file, port, SECRETS);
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
  const status = async ({ operation_id }) => (await agent.ask("get_operation", { operation_id })).status;

  await t.test("passes the live check, with a third party's login provider", async () => {
    const env = { ...process.env, ...SECRETS };
    const check = run(gateway.program.child.spawnfile, ["check", "--live", "--config", file], { env });
    assert.equal((await check.closed)[0], 0, check.output);
    assert.match(check.output, /ok +login client: its id and secret were taken/);
    assert.match(check.output, /ok +services.bank: GET \S+\/api\/ping answered 200/);
  });

  await t.test("lists only the customer's own, a page at a time", async () => {
    const first = await agent.ask("list_accounts");
    const second = await agent.ask("list_accounts", { cursor: first.next_cursor });
    assert.deepEqual(
      [first.items, second.items.map(({ id }) => id), second.next_cursor],
      [[], [ACCOUNT], null],
    );
    assert.equal((await agent.ask("list_transactions", { account: ACCOUNT })).items[0].amount, "2.50");
    assert.deepEqual((await agent.ask("list_payees")).items, [{ id: PAYEE, party_name: "Landlord" }]);
  });

  await t.test(
    "another customer's account or payee, a debit, or a memo with an accent, never reaches it",
    async () => {
      assert.equal((await pay({ from_account: OTHER })).error, "account_not_granted");
      assert.equal((await pay({ payee: OTHER })).error, "not_found");
      assert.equal((await pay({ direction: "debit" })).error, "invalid_arguments");
      assert.equal((await pay({ memo: "Café" })).error, "invalid_arguments");
      assert.deepEqual(mock.orders, []);
    },
  );

  await t.test("a signed payment is sent once, with its key in the header and the body", async () => {
    const { approval } = await pay({ memo: "Rent" });
    assert.match(approval.summary, /Landlord.*4321/);
    await customer.approve(approval.url);
    assert.equal(await status(approval), "performed");
    assert.equal((await pay({ memo: "Rent" })).replayed, true);
    const { headers } = mock.requests.find(({ method }) => method === "POST");
    assert.equal(headers.authorization, `Basic ${btoa("your-organization-id:key")}`);
    assert.deepEqual(mock.orders, [
      {
        type: "ach",
        subtype: "WEB",
        direction: "credit",
        amount: 1234,
        currency: "USD",
        originating_account_id: ACCOUNT,
        receiving_account_id: PAYEE,
        remittance_information: "Rent",
        external_id: headers["idempotency-key"],
        metadata: { agent: agent.client.client_id },
      },
    ]);
  });

  await t.test("a payment whose reply is lost is found, and not sent again", async () => {
    mock.dropsReply = true;
    const { approval } = await pay({ amount: "5.00" });
    await customer.approve(approval.url);
    await gateway.program.until("it was found", async () => (await status(approval)) === "performed");
    assert.equal(mock.orders.length, 2);
  });

  await t.test("every request passed the mock's validation, which a wrong one fails", async () => {
    assert.deepEqual(
      mock.requests.filter(({ valid }) => !valid),
      [],
    );
    await fetch(`${mock.url}/api/transactions?per_page=many`, { headers: { authorization: "Basic YTpi" } });
    assert.equal(mock.requests.at(-1).valid, false);
  });
});
