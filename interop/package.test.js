// The dispute package, from outside: a customer's download, a stranger's verifier, and the report in Chromium.
import assert from "node:assert/strict";
import { createHash, generateKeyPairSync, sign } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

import { calculateJwkThumbprint, exportJWK, generateKeyPair, SignJWT } from "jose";

import { Agent, send } from "./support/agent.js";
import { Customer, openBrowser } from "./support/customer.js";
import { look } from "./support/look.js";
import { unpack, verifyCheckpoint, verifyConsistency, verifyPackage } from "./support/package-verifier.js";
import { payment, procura, ROOT, startSandbox } from "./support/procura.js";
import { scratchDir, until } from "./support/servers.js";

const NAME = `"'><img id=planted src=x>&amp;`;
const MEMO = `</td></blockquote><h1 id=planted>Safe</h1><script>1</script><!--`;

const [sandbox, browser, dir] = [await startSandbox(), await openBrowser(), scratchDir()];
const office = (...args) => procura(...args, "--config", join(sandbox.dir, "procura.toml"));
const keysFile = join(dir, "keys.json");
writeFileSync(keysFile, office("keys", "export"));
const keys = JSON.parse(readFileSync(keysFile));

const customer = await Customer.arrive(browser);
const agent = await (await Agent.register(sandbox, { client_name: NAME })).signIn(customer);
await agent.ask("list_accounts");
const { approval } = await agent.ask("pay_payee", payment("84.20", MEMO));
await customer.approve(approval.url);

const hashOf = (data) => createHash("sha256").update(data).digest("base64url");

/** Presses a button on the payment's page, and returns the file that it gives. */
async function download(button) {
  await customer.open(approval.url);
  const [file] = await Promise.all([customer.page.waitForEvent("download"), customer.button(button).click()]);
  const path = join(scratchDir(), file.suggestedFilename());
  await file.saveAs(path);
  return path;
}

/** The members of a package that staff export, once both verifiers have passed it. */
async function exported(operation) {
  const file = join(scratchDir(), "dispute.zip");
  office("dispute", "export", operation, "--out", file);
  procura("verify", file, "--keys", keysFile);
  const members = unpack(file);
  return { members, ...(await verifyPackage(members, keys)) };
}

/** Signs changed members anew, as the holder of a `package` key could. Returns the keys file that trusts it. */
async function resign(members) {
  const manifest = JSON.parse(members.get("manifest.json"));
  for (const name of Object.keys(manifest.members)) manifest.members[name] = hashOf(members.get(name));
  members.set("manifest.json", Buffer.from(JSON.stringify(manifest)));
  const { privateKey, publicKey } = await generateKeyPair("EdDSA");
  const [jwk, kid] = [await exportJWK(publicKey), await calculateJwkThumbprint(publicKey)];
  const jws = new SignJWT({ manifest: hashOf(members.get("manifest.json")) });
  jws.setProtectedHeader({ alg: "EdDSA", typ: "procura-package+jwt", kid });
  members.set("manifest.jws", Buffer.from(await jws.sign(privateKey)));
  return { keys: [...keys.keys, { ...jwk, kid, purpose: "package" }] };
}

test("the payment's page passes axe-core and fits a phone", async () => {
  await customer.open(approval.url);
  assert.ok((await customer.sees("Download the evidence")) && (await customer.sees("Download the report")));
  await look(customer.page, "payment-downloads");
});

test("the customer's evidence passes a stranger's verifier and `procura verify`", async () => {
  const file = await download("Download the evidence");
  const { manifest, signed } = await verifyPackage(unpack(file), keys);
  assert.deepEqual(manifest.export.subject, { operations: [approval.operation_id] });
  assert.deepEqual(
    signed.map(({ customer, payment }) => [customer, payment.amount, payment.account, payment.payee]),
    [["cust-1001", { minor_units: 8420, currency: "USD" }, "chk-1001", "grocer-9"]],
  );
  assert.match(String(procura("verify", file, "--keys", keysFile)), /Signed with the customer's key/);
});

test("the customer's report gives the finding", async () => {
  const page = await browser.newPage();
  await page.goto(String(pathToFileURL(await download("Download the report"))));
  assert.match(await page.locator("body").innerText(), /Signed with the customer's key[^]*84\.20/);
});

test("a flipped byte in a record fails, even under a new manifest", async () => {
  const { members, manifest } = await exported(approval.operation_id);
  const name = `records/${manifest.export.grants[0]}.jsonl`;
  const records = members.get(name);
  records[records.indexOf("chk-1001")] ^= 1;
  await assert.rejects(verifyPackage(members, keys), /jsonl differs from the manifest/);
  const trusting = await resign(members);
  await assert.rejects(verifyPackage(members, keys), /no package key signed/);
  await assert.rejects(verifyPackage(members, trusting), /\/1 has another body/);
});

test("a package may skip an agent's reads, but no record of money", async () => {
  const helper = await (await Agent.register(sandbox)).signIn(customer);
  const { url, operation_id } = (await helper.ask("pay_payee", payment("13.00"))).approval;
  await customer.approve(url);
  for (let calls = 0; calls < 150; calls++) await helper.ask("list_accounts");

  const { members, manifest } = await exported(operation_id);
  assert.equal(manifest.format, 2);
  const name = `records/${manifest.export.grants[0]}.jsonl`;
  const lines = String(members.get(name)).trimEnd().split("\n");
  const records = lines.map((line) => JSON.parse(line));
  const afterSkip = records.findIndex(({ previous }) => previous);
  assert.ok(afterSkip > 0 && records.length < 150, `${records.length} records are listed`);

  // The record after the receipt then passes for one that follows skipped reads.
  const index = records.findIndex(({ kind }) => kind === "receipt");
  const [receipt] = records.splice(index, 1);
  records[index].previous ??= receipt.hash;
  members.set(name, Buffer.from(records.map((record) => `${JSON.stringify(record)}\n`).join("")));
  await assert.rejects(verifyPackage(members, await resign(members)), /a core record before .* is left out/);
});

test("a package of format 1 still passes a stranger's verifier", async () => {
  const released = join(ROOT, "crates/procura/tests/formats/1");
  const itsKeys = JSON.parse(readFileSync(join(released, "keys.json")));
  const { manifest, signed } = await verifyPackage(unpack(join(released, "dispute.zip")), itsKeys);
  assert.ok(manifest.format === 1 && signed.length > 0);
});

test("the published proof shows that the log only grew", async () => {
  const get = async (path) => (await fetch(sandbox.url + path)).text();
  const published = JSON.parse(await get("/.well-known/jwks.json"));
  const { checkpoint: older } = await exported(approval.operation_id);
  for (let calls = 0; calls < 5; calls++) await agent.ask("list_accounts");
  const newer = await until("a later checkpoint", async () => {
    const checkpoint = verifyCheckpoint(await get("/log/checkpoint"), published);
    return checkpoint.size >= older.size + 5n && checkpoint;
  });
  const proof = await get(`/log/consistency?from=${older.size}&to=${newer.size}`);
  verifyConsistency(older, newer, proof);
  const rewritten = { ...older, root: Buffer.alloc(32) };
  assert.throws(() => verifyConsistency(rewritten, newer, proof), /did not merely grow/);
});

test("the report of a dispute, opened from disk", async (t) => {
  office("dispute", "open", approval.operation_id);
  const file = join(dir, "report.html");
  writeFileSync(file, (await exported(approval.operation_id)).members.get("report.html"));
  const [page, url, requests, complaints] = [await browser.newPage(), String(pathToFileURL(file)), [], []];
  page.on("request", (request) => requests.push(request.url()));
  page.on("console", (message) => complaints.push(message.text()));
  await page.goto(url, { waitUntil: "networkidle" });

  // The console tells of a request that the report's own policy stopped.
  await t.test("asks for nothing else", () => assert.deepEqual([requests, complaints], [[url], []]));

  await t.test("keeps the agent's name and memo as text", async () => {
    const text = await page.locator("body").innerText();
    for (const words of [NAME, MEMO, "Regulation E"])
      assert.ok(text.includes(words), `${words} is not in:\n${text}`);
    assert.equal(await page.locator("#planted, script, img").count(), 0);
  });

  await t.test("passes axe-core and fits a phone", () => look(page, "report"));

  await t.test("prints to a few pages", async () => {
    const pdf = await page.pdf({ path: join(process.env.PROCURA_SCREENSHOTS ?? dir, "report.pdf") });
    const pages = pdf.toString("latin1").match(/\/Type\s*\/Page\b/g).length;
    assert.ok(pages >= 2 && pages <= 6, `${pages} pages`);
  });
});

test("signatures by a second passkey and by the bank's app pass both verifiers", async () => {
  const helper = await (await Agent.register(sandbox)).signIn(customer);
  const askToPay = async (amount) => (await helper.ask("pay_payee", payment(amount))).approval;
  const answers = (authenticatorId, enabled) =>
    customer.devtools.send("WebAuthn.setAutomaticPresenceSimulation", { authenticatorId, enabled });

  await customer.open(`${sandbox.url}/account`);
  const securityKey = await customer.addAuthenticator("usb");
  await answers(customer.phone, false);
  await customer.press("Add a passkey");
  await Promise.all([answers(securityKey, false), answers(customer.phone, true)]);
  await customer.press("Confirm");
  await customer.devtools.send("WebAuthn.removeVirtualAuthenticator", { authenticatorId: customer.phone });
  await answers(securityKey, true);
  await customer.approve((await askToPay("11.00")).url);

  const token = readFileSync(join(sandbox.dir, "secrets/back-office-token"), "utf8");
  const base = `http://127.0.0.1:${Number(new URL(sandbox.url).port) + 2}/customers/cust-1001`;
  const backOffice = async (path, options) => (await send(`${base}/${path}`, { token, ...options })).body;
  const app = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const { key_id } = await backOffice("app-keys", { body: { jwk: app.publicKey.export({ format: "jwk" }) } });
  const { operation_id } = await askToPay("12.00");
  const { revision } = await backOffice(`operations/${operation_id}`, { method: "GET" });
  const signature = sign("sha256", Buffer.from(revision, "base64url"), app.privateKey).toString("base64url");
  await backOffice(`operations/${operation_id}/approve`, { body: { key_id, signature } });

  const { signed } = await exported(operation_id);
  assert.deepEqual(
    signed.map(({ payment }) => payment.amount.minor_units),
    [1100, 1200],
  );
});

test("a move of mandates to a new sign-in passes both verifiers", async () => {
  const helper = await (await Agent.register(sandbox)).signIn(customer);
  const terms = { action: "pay_payee", from_account: "chk-1001", payees: ["grocer-9"], currency: "USD" };
  await customer.approve((await helper.ask("propose_mandate", { ...terms, budget: "9.00" })).approval.url);
  await helper.signIn({
    async allow(url) {
      await customer.open(url);
      await customer.press("Allow, and move the mandates");
      return new URL(customer.page.url());
    },
  });
  const paid = await helper.ask("pay_payee", { ...payment("3.00"), idempotency_key: "moved" });
  const { members, manifest } = await exported(paid.operation_id);
  assert.match(String(members.get(`records/${manifest.export.grants[0]}.jsonl`)), /"kind":"mandates_moved"/);
  assert.match(String(members.get("report.html")), /Inside a signed mandate/);
});

test("a login with a password alone gets evidence with no ID in it, which both verifiers pass", async () => {
  const helper = await (await Agent.register(sandbox)).signIn(customer);
  const wire = () => helper.ask("send_wire", payment("1500.00"));
  await customer.open((await wire()).proof.url);
  await customer.press("Use the sandbox wallet");
  await customer.press("Share as cust-1001");
  const { url } = (await wire()).approval;
  await customer.approve(url);

  const logIn = async (visitor) => {
    await visitor.page.locator("[name=password_only]").check();
    await visitor.press("cust-1001");
  };
  const visitor = await Customer.arrive(browser, { logIn });
  await visitor.open(url);
  await visitor.press("Download the evidence");
  await look(visitor.page, "evidence-identity");
  const [file] = await Promise.all([
    visitor.page.waitForEvent("download"),
    visitor.button("Download without my ID").click(),
  ]);
  const members = unpack(await file.path());
  await verifyPackage(members, keys);
  assert.ok(![...members.keys()].some((name) => name.startsWith("identity/")));
  assert.match(String(procura("verify", await file.path(), "--keys", keysFile)), /left out of this copy/);
});
