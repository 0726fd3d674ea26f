// docs/reference/banking-api.yaml, held to the banking preset and to what the gateway and the sandbox bank exchange.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { Validator } from "@seriousme/openapi-schema-validator";
import Ajv from "ajv/dist/2020.js";
import addFormats from "ajv-formats";
import { decodeJwt, exportJWK, generateKeyPair } from "jose";
import * as oauth from "oauth4webapi";
import { parse } from "smol-toml";

import { Agent, OPTIONS } from "./support/agent.js";
import { Customer, openBrowser } from "./support/customer.js";
import { CLIENT, LEVELS, logInWith, startLogin } from "./support/login.js";
import { MEDIATED_GRANT } from "./support/pap-agent.js";
import { payment, procura, ROOT, serveBeside, startSandbox } from "./support/procura.js";
import { agentSite, freePorts, listen, scratchDir, until } from "./support/servers.js";

const validator = new Validator();
const verdict = await validator.validate(join(ROOT, "docs/reference/banking-api.yaml"));
const operations = Object.entries(validator.resolveRefs().paths).flatMap(([path, item]) =>
  Object.entries(item).map(([method, fields]) => ({
    route: `${method.toUpperCase()} ${path}`,
    parameters: [],
    ...fields,
  })),
);
const ajv = addFormats(new Ajv({ strictTypes: false }));

const presetDir = scratchDir();
procura("init", presetDir, "--preset", "banking");
const preset = parse(readFileSync(join(presetDir, "catalog.toml"), "utf8"));

/** The route of each request in a part of the catalog, as the document writes it. */
function routesIn(table) {
  if (typeof table !== "object") return [];
  return table.route ? [table.route.replace(/{.*?}/, "{id}")] : Object.values(table).flatMap(routesIn);
}

const described = (route) => operations.find((operation) => operation.route === route);
const schemaOf = (message) => message?.content?.["application/json"].schema;
const distinct = (values) => [...new Set(values)].sort();

/** The operation that an exchange belongs to, and each way in which the exchange departs from it. */
function judge({ method, url, headers, body, status, reply }) {
  const { pathname, searchParams } = new URL(url, "http://bank");
  const matches = ({ route }) =>
    new RegExp(`^${route.replace("{id}", "[^/]+")}$`).test(`${method} ${pathname}`);
  const operation = operations.find(matches);
  if (!operation) return { faults: [`${method} ${url} is not described`] };
  const faults = [];
  const check = (what, schema, value) =>
    ajv.validate(schema, value) || faults.push(`${operation.route}, ${what}: ${ajv.errorsText()}`);

  const sent = { query: Object.fromEntries(searchParams), header: {} };
  for (const name of ["Idempotency-Key", "Procura-Actor"]) sent.header[name] = headers[name.toLowerCase()];
  for (const { name, in: place, required, schema } of operation.parameters.filter(
    (each) => each.in in sent,
  )) {
    const value = sent[place][name];
    delete sent[place][name];
    if (value === undefined && !required) continue;
    check(name, schema, schema.type === "integer" ? Number(value) : value);
    if (value && schema.contentSchema) check(name, schema.contentSchema, decodeJwt(value));
  }
  for (const [name, value] of Object.entries({ ...sent.query, ...sent.header })) {
    if (value !== undefined) faults.push(`${operation.route} does not describe ${name}`);
  }
  const parsed = (json) => (json ? JSON.parse(json) : null);
  check("request", schemaOf(operation.requestBody) ?? { type: "null" }, parsed(body));
  const response = operation.responses[status < 400 ? status : "default"];
  check(`reply ${status}`, response ? (schemaOf(response) ?? { type: "null" }) : false, parsed(reply));
  return { operation, faults };
}

/** `value` without the members that `schema` leaves out. */
function describedPart(schema, value) {
  const parts = schema?.allOf ?? schema?.oneOf ?? [schema];
  if (Array.isArray(value)) return value.map((row) => describedPart(schema.items, row));
  if (value?.constructor !== Object) return value;
  const properties = Object.assign({}, ...parts.map((part) => part.properties).reverse());
  const kept = Object.entries(value).filter(([name]) => name in properties);
  return Object.fromEntries(kept.map(([name, member]) => [name, describedPart(properties[name], member)]));
}

/**
 * A relay to the sandbox bank that keeps each exchange. It passes on only what the document describes, so the gateway
 * cannot rely on anything else. It loses the reply to each write that has a look-up, so that the look-up is used too.
 */
async function startRelay(bank) {
  const exchanges = [];
  const port = await listen(async (request, response) => {
    const { method, url, headers } = request;
    const body = (await text(request)) || undefined;
    const answer = await fetch(bank + url, { method, headers, body });
    const exchange = { method, url, headers, body, status: answer.status, reply: await answer.text() };
    const { operation, faults } = judge(exchange);
    exchanges.push({ ...exchange, operation, faults });
    const lookUp = described(`GET ${url}`)?.parameters.some(({ name }) => name === "idempotency_key");
    if (method === "POST" && lookUp && answer.ok) return response.writeHead(502).end();
    const schema = schemaOf(operation?.responses[answer.ok ? answer.status : "default"]);
    response.writeHead(answer.status, { "content-type": "application/json" });
    response.end(schema && JSON.stringify(describedPart(schema, JSON.parse(exchange.reply))));
  });
  return { url: `http://127.0.0.1:${port}`, exchanges };
}

test("the document is valid OpenAPI 3.1", () => {
  assert.deepEqual([verdict, validator.version], [{ valid: true }, "3.1"]);
});

test("it has every route of the preset, and no other", () => {
  assert.deepEqual(distinct(operations.map(({ route }) => route)), distinct(routesIn(preset)));
});

test("each action's routes are tagged with it, and have its statuses and error codes", () => {
  for (const [name, action] of Object.entries(preset.actions)) {
    const lookups = Object.values(action.input ?? {}).map(
      ({ ownership }) => preset.lookups[ownership?.lookup],
    );
    const tagged = operations.filter(({ tags }) => tags.includes(name)).map(({ route }) => route);
    assert.deepEqual(distinct(tagged), distinct(routesIn([action, lookups])), name);
    if (!action.outcome) continue;

    const { description, responses } = described(routesIn(action.request)[0]);
    for (const code of Object.keys(action.outcome.refusals?.codes ?? {}))
      assert.ok(description.includes(code));
    if (!action.outcome.states) continue;
    const schema = schemaOf(responses[201] ?? responses[200]);
    const { status } = (schema.allOf?.at(-1) ?? schema).properties;
    const states = Object.values(action.outcome.states).flat();
    assert.deepEqual(distinct(status.enum ?? [status.const]), distinct(states), name);
  }
});

test("the gateway and the sandbox bank keep to it", async (t) => {
  const [site, sandbox] = [await agentSite(), await startSandbox()];
  const { url, exchanges } = await startRelay(sandbox.bank);
  const port = await freePorts();
  const issuer = await startLogin(port, "cust-1001");
  const file = join(scratchDir(), "login-secret");
  writeFileSync(file, CLIENT.client_secret);
  const gateway = await serveBeside(sandbox, {
    port,
    config(config) {
      Object.assign(config.login, {
        issuer,
        client_secret: { file },
        passkey_acr: [LEVELS["Password and code"]],
      });
      config.services.bank.url = url;
      config.sign_in.mediated = true;
      config.network.agent_ca = [site.caFile];
    },
    catalog: (catalog) => Object.assign(catalog, preset),
  });
  const { publicKey, privateKey } = await generateKeyPair("ES256");
  const metadata = {
    token_endpoint_auth_method: "private_key_jwt",
    jwks: { keys: [await exportJWK(publicKey)] },
  };
  const agent = await Agent.publish(gateway, site, metadata, oauth.PrivateKeyJwt(privateKey));
  const customer = await Customer.arrive(await openBrowser(), { logIn: logInWith("Password and code") });
  await agent.signIn(customer, { scope: Object.keys(preset.scopes).join(" ") });

  /** Does whatever the gateway asks of the customer, and returns the operation once its outcome is known. */
  async function write(action, args) {
    const asked = await agent.ask(action, args);
    const page = asked.proof?.url ?? asked.approval?.url;
    if (page) {
      await customer.open(page);
      if (asked.proof)
        for (const name of ["Use the sandbox wallet", "Share as cust-1001"]) await customer.press(name);
      if (await customer.sees("Add a passkey")) await customer.press("Add a passkey");
      await customer.press("Approve");
    }
    const operation_id = asked.operation_id ?? asked.approval?.operation_id ?? asked.proof?.operation_id;
    assert.ok(operation_id, JSON.stringify(asked));
    return outcomeOf(operation_id);
  }

  function outcomeOf(operation_id) {
    return until(`the outcome of ${operation_id}`, async () => {
      const operation = await agent.ask("get_operation", { operation_id });
      return ["performed", "failed"].includes(operation.status) && operation;
    });
  }

  await t.test("every read has rows", async () => {
    const date = new Date(Date.now() + 7 * 86_400_000).toISOString().slice(0, 10);
    const weekly = { ...payment("60.00", "Groceries"), date, frequency: "weekly", payments: 3 };
    assert.equal((await write("schedule_payment", weekly)).status, "performed");
    const filters = { from: "2001-01-01", to: date, search: "grocer" };
    const reads = Object.keys(preset.actions).filter((name) => name.startsWith("list_"));
    for (const name of reads) {
      const args = name === "list_transactions" ? { account: "chk-1001", ...filters } : {};
      const { data, next_cursor: cursor } = await agent.ask(name, args);
      assert.equal(Object.keys(data[0]).length, preset.actions[name].response.length, name);
      if (cursor) assert.ok((await agent.ask(name, { ...args, cursor })).data.length > 0);
    }
  });

  await t.test("every write is performed", async () => {
    const file = { media_type: "application/pdf", data: btoa("%PDF-1.7\n") };
    const writes = {
      pay_payee: payment("10.00", "Groceries"),
      send_wire: payment("20.00"),
      cancel_scheduled_payment: { scheduled_payment: "sched-1" },
      add_payee: { name: "Pat Plumber", account_number: "0044556677", routing_number: "123456780" },
      set_up_payment_plan: { ...payment("30.00"), instalments: 3 },
      transfer_between_accounts: { ...payment("40.00"), payee: undefined, to_account: "sav-1001" },
      open_account: { product: "savings" },
      file_dispute: { transaction: "txn-8", reason: "wrong amount", details: "It was less." },
      book_appointment: { starts_at: "2099-03-01T15:00:00Z", topic: "savings" },
      cancel_appointment: { appointment: "appt-1001" },
      upload_document: { request: "docreq-1001", file },
    };
    for (const [name, args] of Object.entries(writes))
      assert.equal((await write(name, args)).status, "performed", name);
  });

  await t.test("an applicant opens an account", async () => {
    const { proof } = await agent.ask("apply_for_account", { product: "savings" });
    await customer.open(proof.url);
    for (const name of ["Use the sandbox wallet", "Share as newcomer-1"]) await customer.press(name);
    const typed = {
      tax_number: "987654320",
      street: "4 Harbour Lane",
      city: "Troy",
      state: "NY",
      zip: "12180",
    };
    for (const [name, text] of Object.entries(typed)) await customer.page.fill(`[name=field_${name}]`, text);
    for (const name of ["Read the terms", "Make a passkey", "Sign and apply"]) await customer.press(name);
    assert.equal((await outcomeOf(proof.operation_id)).status, "performed");
  });

  await t.test("a refusal's code reaches the agent as words", async () => {
    const { reason } = await write("file_dispute", { transaction: "txn-8", reason: "charged twice" });
    assert.match(reason.error_description, /already in dispute/);
  });

  await t.test("a password and a one-time code are checked", async () => {
    const send = async (parameters) => {
      const { server, client, authentication } = agent;
      const request = [server, client, authentication, MEDIATED_GRANT, parameters, OPTIONS];
      return (await oauth.genericTokenEndpointRequest(...request)).json();
    };
    const asked = { scope: "accounts:read", username: "cust-1002" };
    assert.equal((await send({ ...asked, password: "wrong" })).error, "invalid_grant");
    const { sign_in_id } = await send({ ...asked, password: "sandbox-password" });
    assert.equal((await send({ sign_in_id, one_time_code: "123456" })).scope, "accounts:read");
  });

  await t.test("every operation was used, and every request and reply was as described", () => {
    assert.deepEqual(distinct(exchanges.flatMap(({ faults }) => faults)), []);
    const used = exchanges.filter(({ status }) => status < 300).map(({ operation }) => operation.route);
    assert.deepEqual(distinct(used), distinct(routesIn(preset)));
  });

  await t.test("a request or a reply that departs from it is noticed", () => {
    const paid = exchanges.find(({ operation }) => operation.operationId === "createPayment");
    for (const change of [
      { headers: { ...paid.headers, "idempotency-key": undefined } },
      { body: paid.body.replace("1000", '"10.00"') },
      { reply: paid.reply.replace("submitted", "ACSP") },
      { url: `${paid.url}?dry_run=1` },
    ]) {
      assert.equal(judge({ ...paid, ...change }).faults.length, 1, JSON.stringify(change));
    }
  });
});
