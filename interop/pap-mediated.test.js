// The Mediated Sign-In extension. A name that starts with an id is the validator's check.
import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { assertRefused, MEDIATED_GRANT, ok, randomId, startCompany } from "./support/pap-agent.js";

const standard = await startCompany();
const { company, newAgent, program, dir } = await standard.beside(({ sign_in }) => (sign_in.mediated = true));
const [offer] = company.document.extensions["mediated-sign-in"];
const agent = await newAgent();
const as = (username, more) => ({ scope: "accounts:read", username, password: "sandbox-password", ...more });

test("Mediated Sign-In is off by default", async () =>
  assertRefused(await (await standard.newAgent()).mediated(as("cust-1001")), 400, "unsupported_grant_type"));

test("metadata.mediated-grant: the grant is listed with the extension", () => {
  assert.equal(offer.version, "1");
  assert.ok(company.server.grant_types_supported.includes(MEDIATED_GRANT));
});

test("the fields take no reserved name, and the password is secret", () => {
  const fields = offer.fields.map(({ name, label, secret }) => [name, typeof label, secret]);
  assert.deepEqual(fields, [
    ["username", "string", false],
    ["password", "string", true],
  ]);
});

test("only listed, read-only scopes are granted", async () => {
  for (const scope of offer.scopes) assert.equal(company.document.auth.scope_hints[scope].changes, "none");
  for (const scope of [undefined, "no:such", "payments:write", "accounts:read payments:write"]) {
    assertRefused(await agent.mediated(as("cust-1001", { scope })), 400, "invalid_scope");
  }
  assert.equal(ok(await agent.mediated(as("cust-1001"))).scope, "accounts:read");
});

test("it is for agents that sign assertions", async () => {
  const unproven = await newAgent({ metadata: { token_endpoint_auth_method: "none", jwks_uri: undefined } });
  const none = { client_assertion: undefined, client_assertion_type: undefined };
  assertRefused(await unproven.mediated(as("cust-1001", none)), 400, "unauthorized_client");
  assert.equal((await agent.mediated(as("cust-1001", none))).body.error, "invalid_client");
});

test("an unknown account and a wrong password get one answer", async () => {
  const unknown = await agent.mediated(as("cust-0000"));
  assertRefused(unknown, 400, "invalid_grant");
  assert.deepEqual((await agent.mediated(as("cust-1001", { password: "wrong" }))).body, unknown.body);
});

test("it never widens a grant, or undoes a disconnect", async () => {
  const customer = await standard.arrive("cust-1003");
  const own = await (await newAgent()).signIn(customer, { scope: "accounts:read" });
  const scope = "accounts:read transactions:read";
  assert.equal(ok(await own.mediated(as("cust-1003", { scope }))).scope, "accounts:read");
  await customer.disconnect(company);
  assertRefused(await own.mediated(as("cust-1003")), 400, "access_denied");
});

test("mediated.unknown-sign-in: an unknown sign_in_id is invalid_grant", async () =>
  assertRefused(
    await agent.mediated({ sign_in_id: randomId(), one_time_code: "123456" }),
    400,
    "invalid_grant",
  ));

test("only the client that started a sign-in finishes it, once, with the first scopes", async () => {
  const { sign_in_id } = (await agent.mediated(as("cust-1002"))).body;
  const code = { sign_in_id, one_time_code: "123456" };
  assertRefused(await (await newAgent()).mediated(code), 400, "invalid_grant");
  assertRefused(await agent.mediated({ ...code, one_time_code: "000000" }), 400, "code_required");
  assert.equal(ok(await agent.mediated({ ...code, scope: offer.scopes.join(" ") })).scope, "accounts:read");
  assertRefused(await agent.mediated(code), 400, "invalid_grant");
});

test("wrong one-time codes end the sign-in", async () => {
  const { sign_in_id } = (await agent.mediated(as("cust-1002"))).body;
  const errors = [];
  do errors.push((await agent.mediated({ sign_in_id, one_time_code: "000000" })).body.error);
  while (errors.at(-1) === "code_required" && errors.length < 10);
  assert.deepEqual([...new Set(errors)], ["code_required", "invalid_grant"]);
  assertRefused(await agent.mediated({ sign_in_id, one_time_code: "123456" }), 400, "invalid_grant");
});

test("five failures lock an account, known or not, for every agent", async () => {
  for (const username of ["cust-1003", "cust-9999"]) {
    for (let failures = 0; failures < 5; failures++) {
      assertRefused(await agent.mediated(as(username, { password: "wrong" })), 400, "invalid_grant");
    }
    const { status, headers } = await (await newAgent()).mediated(as(username));
    assert.equal(status, 429);
    assert.match(headers.get("retry-after"), /^[1-9]\d*$/);
  }
});

test("the password is in neither the store nor the log", async () => {
  ok(await (await newAgent()).mediated(as("cust-1001")));
  const files = readdirSync(dir).filter((name) => name.startsWith("procura.db"));
  const kept = files.map((name) => readFileSync(join(dir, name), "latin1")).join("") + program.output;
  assert.ok(kept.includes("cust-1001"));
  assert.ok(!kept.includes("sandbox-password"));
});
