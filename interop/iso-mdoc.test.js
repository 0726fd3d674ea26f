// The proof page in a browser that, like Safari, takes only `org-iso-mdoc`.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { answerIsoRequest, readIsoRequest } from "./support/iso-mdoc-wallet.js";
import { look } from "./support/look.js";
import { unpack } from "./support/package-verifier.js";
import { configure, procura, serve } from "./support/procura.js";
import { freePorts, scratchDir } from "./support/servers.js";
import { payloadOf } from "./support/x401-agent.js";
import { newWire, startBank } from "./support/x401-bank.js";
import { newIssuer } from "./support/x401-issuer.js";
import { newKey, TWO } from "./support/x401-wallet.js";

const { issuer, site, sandbox, customer, newAgent, records, log } = await startBank();
const agent = await newAgent();
const { page } = customer;
const office = (...args) => String(procura(...args, "--config", join(sandbox.dir, "procura.toml")));

await page.addInitScript(() => {
  window.DigitalCredential = { userAgentAllowsProtocol: (protocol) => protocol === "org-iso-mdoc" };
  navigator.credentials.get = new Proxy(navigator.credentials.get, {
    apply: (get, self, [asked]) => (asked.digital ? window.askWallet(asked.digital) : get.call(self, asked)),
  });
});
await page.exposeFunction("askWallet", ({ requests }) => {
  assert.equal(requests.length, 1);
  return answerIsoRequest(issuer, requests[0].data, sandbox.url);
});

const offered = async () =>
  JSON.parse(await page.locator("[data-requirements]").getAttribute("data-requirements")).digital.requests;

/** Opens the page of a new wire, and returns its request in this protocol. */
async function openWire() {
  await customer.open((await agent.wire(newWire())).body.proof.url);
  return (await offered())[1].data;
}

/** Posts a wallet's answer as the page's script does. */
async function post(answer, { encryptionInfo }, at = sandbox.url) {
  const reply = await fetch(`${at}/x401/return`, {
    method: "POST",
    redirect: "manual",
    body: new URLSearchParams({ result: JSON.stringify({ ...answer, encryptionInfo }) }),
  });
  return { status: reply.status, text: await reply.text() };
}

/** Another node of the same gateway, with the same store and keys. */
async function anotherNode(catalog) {
  const shared = (file) => {
    file.store.sqlite = join(sandbox.dir, "procura.db");
    delete file.tls;
    delete file.back_office;
    delete file.conversations;
  };
  return serve(configure(sandbox.dir, { config: shared, catalog }), await freePorts());
}

test("the page offers both protocols, and an agent still gets exactly one request", async () => {
  const asked = await agent.wire(newWire());
  const protocols = (requests) => requests.map(({ protocol }) => protocol);
  assert.deepEqual(protocols(payloadOf(asked).credential_requirements.digital.requests), [
    "openid4vp-v1-signed",
  ]);
  await customer.open(asked.body.proof.url);
  const requests = await offered();
  assert.deepEqual(protocols(requests), ["openid4vp-v1-signed", "org-iso-mdoc"]);

  const { parsed, useCases } = await readIsoRequest(requests[1].data, sandbox.url);
  const [{ docType, namespaces }] = parsed.docRequests;
  assert.equal(docType, "org.iso.18013.5.1.mDL");
  const retained = { given_name: true, family_name: true, birth_date: true };
  assert.deepEqual(Object.fromEntries(namespaces.get("org.iso.18013.5.1")), retained);
  assert.deepEqual(useCases, [{ mandatory: true, documentSets: [[0]] }]);
  await assert.rejects(readIsoRequest(requests[1].data, "https://other.example"), /reader auth/i);
});

test("a licence proves the customer, and the package verifies offline", async () => {
  const { proof } = (await agent.wire(newWire())).body;
  await customer.open(proof.url);
  assert.equal(await page.getByRole("alert").count(), 0);
  await customer.press("Prove who you are");
  assert.match(await customer.text(), /confirmed who you are/);
  await customer.approve(proof.url);
  assert.equal((await sandbox.ledger()).length, 1);
  assert.ok(records().some(({ event }) => event.proof?.asked.encryption_info));
  assert.ok(!log().includes("1990-01-01"));

  const [zip, keys] = ["dispute.zip", "keys.json"].map((name) => join(scratchDir(), name));
  writeFileSync(keys, office("keys", "export"));
  office("dispute", "export", proof.operation_id, "--out", zip);
  assert.match(String(procura("verify", zip, "--keys", keys)), /its holder signed the bank's request/);
  assert.match(String(unpack(zip).get("report.html")), /org\.iso\.18013\.5\.1\.mDL/);
});

test("another node decrypts the answer, which then works no second time", async () => {
  const node = await anotherNode();
  const request = await openWire();
  const answer = await answerIsoRequest(issuer, request, sandbox.url);
  assert.equal((await post(answer, request, node.url)).status, 303);
  assert.equal((await post(answer, request)).status, 403);
  await page.reload();
  assert.match(await customer.text(), /confirmed who you are/);
  await node.program.stop();
});

test("an answer that is wrong in any one way proves nothing", async () => {
  const other = await openWire();
  const request = await openWire();
  const revoked = Object.assign(site.statusEntry("mso_mdoc", issuer.mdlSigner), { isRevoked: true });
  const answer = (options) => answerIsoRequest(issuer, request, sandbox.url, options);
  for (const [why, sent, asked = request] of [
    [/could not be read/, await answer({ relayedBy: "https://other.example" })],
    [/could not be read/, await answer(), other],
    [/not the one that we have/, await answer({ person: TWO })],
    [/not accept this credential.+s issuer/, await answer({ signer: newIssuer().mdlSigner })],
    [/did not show that it holds/, await answer({ prover: newKey() })],
    [/revoked/, await answer({ status: { idx: revoked.idx, uri: revoked.uri } })],
  ]) {
    const { status, text } = await post(sent, asked);
    assert.equal(status, 403, String(why));
    assert.match(text, why);
  }
  await page.reload();
  assert.equal(await customer.sees("Prove who you are"), true);
});

test("where no mdoc is accepted, none is asked for or taken, and the page names a browser that works", async () => {
  const node = await anotherNode((catalog) => (catalog.proofs.identity.credentials = ["personal_id"]));
  const request = await openWire();
  const refused = await post(await answerIsoRequest(issuer, request, sandbox.url), request, node.url);
  assert.equal(refused.status, 403);
  assert.match(refused.text, /not accept this kind of credential/);

  // As a load balancer would, send the page's request to that node.
  await page.route(page.url(), async (route) => {
    const cookies = await page.context().cookies(sandbox.url);
    const cookie = cookies.map(({ name, value }) => `${name}=${value}`).join("; ");
    const reply = await fetch(node.url + new URL(page.url()).pathname, { headers: { cookie } });
    await route.fulfill({ contentType: "text/html", body: await reply.text() });
  });
  await page.reload();
  assert.equal((await offered()).length, 1);
  assert.match(await page.getByRole("alert").innerText(), /cannot share an ID that we accept.*in Chrome/);
  await look(page, "prove-other-wallet");
});
