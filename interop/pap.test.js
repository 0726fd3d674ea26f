// A personal agent's whole way, from discovery to sign-out, by each type of sign-in.
import assert from "node:assert/strict";
import { test } from "node:test";

import { approvalOf, assertChallenged, assertRefused, book } from "./support/pap-agent.js";
import { enterCode, isCancelled, ok, startCompany } from "./support/pap-agent.js";
import { payment } from "./support/procura.js";

const { sandbox, arrive, beside } = await startCompany();
const { newAgent } = await beside((config) => (config.sign_in.mediated = true));
const customer = await arrive();

async function signOut(agent, session) {
  const [tokens, refresh_token] = [await agent.tokenFor(), agent.refreshToken];
  await agent.signOut();
  assertRefused(await agent.refresh({ refresh_token }), 400, "invalid_grant");
  assertChallenged(await session.rest("list_accounts", {}, { tokens }), 401, /error="invalid_token"/);
  assertChallenged(await session.rest("list_accounts"), 401, /scope="accounts:read"/);
  ok(await session.rest("list_products"));
}

/** Starts signed out, signs in by `signIn`, and goes on in the same session. */
async function journey(amount, signIn) {
  const agent = await newAgent();
  const session = await agent.session();
  ok(await session.tasks());
  ok(await session.rest("list_products"));
  await signIn(agent);
  assert.equal((await agent.tokenFor()).token_type, "DPoP");

  for (const api of ["rest", "mcp"]) {
    const args = await book(session);
    const { operation } = (await session[api]("cancel_appointment", args)).body;
    assert.equal(await isCancelled(session, args), false);
    ok(await session[api]("cancel_appointment", args, { approval: approvalOf(operation) }));
    assert.equal(await isCancelled(session, args), true);
  }

  const paid = async () => (await sandbox.ledger()).filter((entry) => entry.amount === amount).length;
  const asked = await session.rest("pay_payee", payment(amount));
  assertRefused(asked, 403, "customer_approval_required");
  assert.equal(await paid(), 0);
  const { url, operation_id } = asked.body.approval;
  await customer.approve(url);
  assert.equal(ok(await session.mcp("get_operation", { operation_id })).status, "performed");
  assert.equal(await paid(), 1);
  await signOut(agent, session);
}

test("Direct Sign-In leads to a relayed approval, a signed payment and sign-out", () =>
  journey("11.00", (agent) => agent.signIn(customer)));

test("Device Sign-In leads to a relayed approval, a signed payment and sign-out", () =>
  journey("12.00", async (agent) => {
    const device = await agent.device();
    await enterCode(customer, device);
    await customer.press("Allow");
    ok(await device.poll());
  }));

test("Mediated Sign-In reads, and the customer signs in directly for the rest", () =>
  journey("13.00", async (agent) => {
    ok(await agent.mediated({ scope: "accounts:read", username: "cust-1001", password: "sandbox-password" }));
    const session = await agent.session();
    assert.match(JSON.stringify(ok(await session.mcp("list_accounts"))), /chk-1001/);
    assertChallenged(await session.rest("pay_payee", payment("13.00")), 403, /error="insufficient_scope"/);
    await agent.signIn(customer);
  }));

test("Mediated Sign-In with a one-time code reads, and signs out", async () => {
  const agent = await newAgent();
  const credentials = { username: "cust-1002", password: "sandbox-password" };
  const first = await agent.mediated({ scope: "accounts:read", ...credentials });
  assertRefused(first, 400, "code_required");
  const { sign_in_id, sent_to, expires_in } = first.body;
  assert.ok(sent_to && expires_in > 0);
  assert.equal(ok(await agent.mediated({ sign_in_id, one_time_code: "123456" })).scope, "accounts:read");
  const session = await agent.session();
  assert.match(JSON.stringify(ok(await session.rest("list_accounts"))), /chk-1002/);
  await signOut(agent, session);
});
