// x401: each proof that must be refused, with its own code. Nothing here is approved, so the ledger stays empty.
import assert from "node:assert/strict";
import { once } from "node:events";
import https from "node:https";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { test } from "node:test";

import { configure, serve } from "./support/procura.js";
import { freePorts } from "./support/servers.js";
import { encode, exchange, payloadOf } from "./support/x401-agent.js";
import { assertAccepted, newWire, startBank } from "./support/x401-bank.js";
import { newIssuer, now } from "./support/x401-issuer.js";
import { FORMATS, newKey, ONE, TWO } from "./support/x401-wallet.js";

const { issuer, site, sandbox, customer, answer, newAgent, tokenFor, assertRefused } = await startBank();
const stranger = newIssuer();
const agent = await newAgent({ scope: "accounts:read accounts:write payments:write" });
const args = newWire();

/** The spoiled answer is refused. A sound one to the same request is then taken, so nothing else was wrong. */
async function refuses(code, options) {
  const asked = await agent.wire(args);
  const spoiled = await answer(asked, options);
  payloadOf(await assertRefused(code, () => agent.wire(args, spoiled)));
  const sound = await answer(asked, { format: options.format, encrypted: options.encrypted });
  assert.equal((await exchange(payloadOf(asked), sound)).status, 200);
}

const otherBank = {
  client_id: "x509_san_dns:other-bank.example",
  expected_origins: ["https://other-bank.example"],
};

for (const format of FORMATS) {
  const isMdoc = format === "mso_mdoc";
  const listed = (state, signer) => ({
    status: Object.assign(site.statusEntry(format, signer), state),
  });
  // An mdoc signs its origin without stating it, so a wrong one shows only as a bad device signature.
  const wrongAudience = isMdoc ? "holder_binding_failed" : "wrong_audience";
  for (const [name, code, options] of [
    ["made for another bank", wrongAudience, { request: otherBank }],
    [
      "made at another bank's page",
      wrongAudience,
      { request: otherBank, origin: otherBank.expected_origins[0] },
    ],
    ["from an untrusted issuer of the same name", "untrusted_issuer", { signer: stranger.mdlSigner }],
    [
      "signed with a key that is not the leaf's",
      "invalid_signature",
      { signer: { ...issuer[isMdoc ? "mdlSigner" : "signer"], key: newKey().privateKey } },
    ],
    ["signed by a leaf that may not sign", "signer_not_allowed", { signer: issuer.mayNotSign }],
    ["expired", "credential_expired", { issuedAt: now() - 7200, expiresAt: now() - 3600 }],
    ["revoked", "credential_revoked", listed({ isRevoked: true })],
    ["with a status list that cannot be had", "status_unavailable", listed({ isDown: true })],
    ["with a status list that a stranger signed", "status_unavailable", listed({}, stranger.signer)],
    ["for another person", "subject_mismatch", { person: TWO, encrypted: true }],
    ["presented by somebody who lacks its key", "holder_binding_failed", { prover: newKey() }],
  ]) {
    test(`${format} ${name}: ${code}`, () => refuses(code, { format, ...options }));
  }
}

const disclosure = encode(["c2FsdC1vZi1zaXh0ZWVu", "nationality", "US"]);
for (const [name, code, options] of [
  ["no key binding", "holder_binding_failed", { prover: undefined }],
  ["an unreferenced disclosure", "unreferenced_disclosure", { spoil: (all) => [...all, disclosure] }],
  ["a repeated disclosure", "repeated_disclosure", { spoil: (all) => [...all, all[0]] }],
  ["an overwriting disclosure", "overwriting_disclosure", { plain: { family_name: "Two" } }],
  ["a birth date withheld", "missing_claim", { withhold: "birth_date" }],
  ["another birth date", "subject_mismatch", { person: { ...ONE, birth_date: "1990-01-02" } }],
  ["another given name", "subject_mismatch", { person: { ...ONE, given_name: "Sandbax" } }],
  ["another family name", "subject_mismatch", { person: { ...ONE, family_name: "Ones" } }],
  ["a nonce of its own", "unknown_nonce", { request: { nonce: "AAAAAAAAAAAAAAAAAAAAAA" } }],
  ["VC-AL1", "insufficient_assurance", { format: "jwt_vc_json", level: "VC-AL1" }],
]) {
  test(`a result with ${name}: ${code}`, () => refuses(code, options));
}

test("a credential that was good is refused once it is revoked", async () => {
  const [status, own] = [site.statusEntry(), newWire()];
  assertAccepted(await agent.wire(own, await answer(await agent.wire(own), { status })));
  await refuses("credential_revoked", { status: Object.assign(status, { isRevoked: true }) });
});

test("a result works once, and so does its nonce", async () => {
  for (const format of FORMATS) {
    const own = newWire();
    const asked = await agent.wire(own);
    const artifact = await answer(asked, { format });
    assertAccepted(await agent.wire(own, artifact));
    for (const again of [artifact, await answer(asked)]) {
      await assertRefused("replayed", () => agent.wire(args, again));
    }
  }
});

test("a result made for another grant or requirement", async () => {
  const [other, own] = [await newAgent(), newWire()];
  const artifact = await answer(await other.wire(own));
  await assertRefused("wrong_grant", () => agent.wire(args, artifact));
  assertAccepted(await other.wire(own, artifact));

  const forWire = await answer(await agent.wire(args));
  await assertRefused("wrong_requirement", () => agent.rest("open_account", { product: "savings" }, forWire));
});

test("two PROOF-RESPONSE lines, or two values in one, though each is good", async () => {
  const good = encode(await tokenFor(await agent.wire(args)));
  // `fetch` would join the lines.
  async function wire(lines) {
    const authorization = `Bearer ${agent.tokens.access_token}`;
    const headers = { authorization, "content-type": "application/json", "proof-response": lines };
    const request = https.request(`${sandbox.url}/api/send_wire`, { method: "POST", headers, agent: false });
    const [reply] = await once(request.end(JSON.stringify(args)), "response");
    return { status: reply.statusCode, headers: new Headers(reply.headers), body: await json(reply) };
  }
  await assertRefused("multiple_responses", () => wire([good, good]));
  await assertRefused("multiple_responses", () => wire([`${good}, ${good}`]));
  await assertRefused("invalid_result", () => wire([good.slice(1)]));
});

test("the token exchange refuses what a call does", async () => {
  const asked = await agent.wire(args);
  const artifact = await answer(asked, { person: TWO });
  await assertRefused("subject_mismatch", () => exchange(payloadOf(asked), artifact), 400, "invalid_request");
});

test("an IAL1 issuer, a missing status list and a verifier's certificate fall short on a stricter node", async () => {
  for (const [code, change, options] of [
    ["insufficient_assurance", { assurance: "IAL1" }],
    ["status_unavailable", { needs_status: true }],
    ["signer_not_allowed", { any_purpose: false }, { signer: issuer.reader }],
  ]) {
    const config = (config) => {
      Object.assign(config.issuers.trusted, change);
      config.store.sqlite = join(sandbox.dir, "procura.db");
      delete config.tls;
    };
    const node = await serve(configure(sandbox.dir, { config }), await freePorts());
    for (const format of FORMATS) {
      // The request is the first node's, since this one may not offer that issuer's credentials at all.
      const artifact = await answer(await agent.wire(args), { format, ...options });
      await assertRefused(code, () => agent.wire(args, artifact, node));
    }
  }
});

test("after all that, the wire cannot be approved and the ledger is empty", async () => {
  await customer.open((await agent.wire(args)).body.proof.url);
  const offered = ["Prove who you are", "Add a passkey", "Approve"].map((name) => customer.sees(name));
  assert.deepEqual([await Promise.all(offered), await sandbox.ledger()], [[true, false, false], []]);
});
