// People who are not customers yet apply through an agent. PROCURA_SCREENSHOTS names a folder for a picture of each page.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { Agent, mcp, send } from "./support/agent.js";
import { Customer } from "./support/customer.js";
import { look } from "./support/look.js";
import { procura } from "./support/procura.js";
import { payloadOf, proofResponse } from "./support/x401-agent.js";
import { assertAccepted, startBank } from "./support/x401-bank.js";
import { DOCUMENT_NUMBER, FORMATS } from "./support/x401-wallet.js";

const { sandbox, browser, wallet, answer } = await startBank();
const office = `https://localhost:${Number(new URL(sandbox.url).port) + 2}`;
const keys = join(sandbox.dir, "keys.json");
writeFileSync(keys, procura("keys", "export", "--config", join(sandbox.dir, "procura.toml")));

const ACCOUNT = { product: "everyday-checking" };
const DETAILS = {
  "Social Security number": "987-65-4320",
  "Street address": "4 Harbour Lane",
  City: "Springfield",
  State: "NY",
  "ZIP code": "10004",
};
const personNamed = (family_name) => ({ given_name: "Robin", family_name, birth_date: "1985-06-07" });

/** A call by an agent that has no token. */
const call = (name, body, proof) =>
  send(`${sandbox.url}/api/${name}`, { body, headers: proofResponse(proof) });
const outcomeOf = async ({ operation_id }) => (await call("get_operation", { operation_id })).body;

/** Opens the link in a new browser, whose own wallet is the test's. Chromium has no virtual one. */
async function openAsApplicant({ url }) {
  const applicant = await Customer.arrive(browser);
  await applicant.page.exposeFunction("askWallet", ({ digital }, options) => {
    const requests = digital.requests.filter(({ protocol }) => protocol === "openid4vp-v1-signed");
    return wallet({ digital: { requests } }, options);
  });
  await applicant.open(url);
  return applicant;
}

async function shareFromSandboxWallet(applicant, holder) {
  await applicant.press("Use the sandbox wallet");
  await applicant.press(`Share as ${holder}`);
}

async function shareFromBrowser(applicant, options) {
  await applicant.page.evaluate((options) => {
    navigator.credentials.get = (asked) =>
      window.askWallet(asked, { ...options, encrypted: true, origin: location.origin });
  }, options);
  await applicant.press("Prove who you are");
}

async function fillIn(applicant, fields) {
  for (const [label, text] of Object.entries(fields)) await applicant.page.getByLabel(label).fill(text);
  await applicant.press("Read the terms");
}

async function sign(applicant) {
  if (await applicant.sees("Make a passkey")) await applicant.press("Make a passkey");
  await applicant.press("Sign and apply");
}

async function download(visitor, button) {
  const [file] = await Promise.all([visitor.page.waitForEvent("download"), visitor.button(button).click()]);
  return file.path();
}

const assertSound = (zip) =>
  assert.match(String(procura("verify", zip, "--keys", keys)), /The package is sound/);

/** Opens an application from the staff's list. */
async function openAsStaff({ operation_id }) {
  const staff = await Customer.arrive(browser, { id: "disputes" });
  await staff.open(`${office}/applications`);
  await look(staff.page, "staff-applications");
  await staff.open(await staff.page.locator(`a[href$="${operation_id}"]`).evaluate(({ href }) => href));
  return staff;
}

test("a stranger opens an account through an agent, and then gives a consent of their own", async () => {
  const asked = await call("apply_for_account", ACCOUNT);
  assert.deepEqual([asked.status, asked.body.error], [401, "proof_required"]);
  assert.ok(payloadOf(asked).credential_requirements);
  const link = asked.body.proof;
  assert.equal((await outcomeOf(link)).status, "proposed");

  const applicant = await openAsApplicant(link);
  const { page } = applicant;
  await look(page, "apply-prove");
  await shareFromSandboxWallet(applicant, "newcomer-1");
  assert.match(await applicant.text(), /applying as Sandbox Four/);
  await look(page, "apply-details");

  await fillIn(applicant, { ...DETAILS, "Social Security number": "987-65" });
  assert.equal(await page.locator("[aria-invalid=true]").getAttribute("name"), "field_tax_number");
  assert.equal(await page.getByLabel("Street address").inputValue(), DETAILS["Street address"]);
  await look(page, "apply-details-refused");
  await fillIn(applicant, DETAILS);
  assert.match(
    await applicant.text(),
    /Open a new .* account[^]*4 Harbour Lane[^]*deposit account agreement/,
  );
  await look(page, "apply-terms");
  await applicant.press("Make a passkey");
  await look(page, "apply-sign");
  assert.equal((await outcomeOf(link)).status, "proposed");
  await sign(applicant);
  assert.match(await applicant.text(), /Your application is accepted/);
  await look(page, "apply-accepted");

  // The agent has the link too.
  const outcome = await outcomeOf(link);
  assert.equal(outcome.status, "performed");
  const told = JSON.stringify(outcome) + (await (await fetch(link.url)).text());
  assert.doesNotMatch(told, /Four|1990|4320|Harbour|cust-|chk-|onb-/);
  assert.equal((await call("list_accounts", {})).status, 401);

  assertSound(await download(applicant, "Download the evidence"));
  const report = readFileSync(await download(applicant, "Download the report"), "utf8");
  assert.match(report, /Sandbox Four/);
  const reader = await browser.newPage();
  await reader.setContent(report);
  await look(reader, "application-report");

  const staff = await openAsStaff(link);
  const [, id] = (await staff.text()).match(/Customer\s+(cust-\S+)[^]*Sandbox Four/);
  await look(staff.page, "staff-application");
  assertSound(await download(staff, "Download the package"));
  for (const href of await staff.page.locator("main a").evaluateAll((links) => links.map(({ href }) => href)))
    assert.equal((await staff.page.goto(href)).status(), 200, href);

  const agent = await Agent.register(sandbox);
  await agent.signIn(await Customer.arrive(browser, { id }), { scope: "accounts:read" });
  const { data } = await agent.ask("list_accounts");
  assert.deepEqual(
    data.map(({ kind }) => kind),
    ["checking"],
  );
});

test("a stranger applies for a mortgage through an MCP agent, and corrects a detail first", async () => {
  const home = {
    loan_amount: "300000.00",
    property_value: "400000.00",
    property_address: "<b>9 Hill Road</b>",
  };
  const asked = await mcp(sandbox, "tools/call", { name: "apply_for_mortgage", arguments: home });
  const link = asked.body.result.structuredContent.proof;
  const applicant = await openAsApplicant(link);
  await shareFromSandboxWallet(applicant, "newcomer-2");
  await fillIn(applicant, { ...DETAILS, "Yearly income": "9000" });
  await applicant.press("Change your details");
  await fillIn(applicant, { "Yearly income": "90000" });
  assert.match(await applicant.text(), /300,000\.00[^]*<b>9 Hill Road<\/b>[^]*90,000\.00/);
  await look(applicant.page, "apply-mortgage-terms");
  await sign(applicant);
  assert.match(await applicant.text(), /We have your application/);
  await look(applicant.page, "apply-undecided");

  const outcome = await outcomeOf(link);
  assert.deepEqual([outcome.status, outcome.settlement], ["performed", "pending"]);
  assert.doesNotMatch(JSON.stringify(outcome), /Five|90,?000/);
  assertSound(await download(applicant, "Download the evidence"));
});

for (const [index, format] of FORMATS.entries()) {
  test(`the browser's wallet identifies an applicant with ${format}`, async () => {
    const link = (await call("apply_for_account", ACCOUNT)).body.proof;
    const [applicant, person] = [await openAsApplicant(link), personNamed(["Ash", "Birch", "Cedar"][index])];
    await shareFromBrowser(applicant, { format, person });
    assert.match(await applicant.text(), new RegExp(`applying as Robin ${person.family_name}`));
    await fillIn(applicant, DETAILS);
    await sign(applicant);
    const outcome = await outcomeOf(link);
    assert.equal(outcome.status, "performed");
    assert.ok(!JSON.stringify(outcome).includes(DOCUMENT_NUMBER));
    assertSound(await download(applicant, "Download the evidence"));
  });
}

test("after the agent has answered the x401 challenge, only that person can go on", async () => {
  const person = personNamed("Elm");
  const asked = await call("apply_for_account", ACCOUNT);
  const link = assertAccepted(await call("apply_for_account", ACCOUNT, await answer(asked, { person })));
  assert.equal(link.operation_id, asked.body.proof.operation_id);

  const other = await openAsApplicant(link);
  assert.doesNotMatch(await other.text(), /Elm/);
  await shareFromBrowser(other, { person: personNamed("Fir") });
  assert.equal(await other.sees("Read the terms"), false);
  await look(other.page, "apply-other-person");

  const applicant = await openAsApplicant(link);
  await shareFromBrowser(applicant, { person });
  await fillIn(applicant, DETAILS);
  await sign(applicant);
  assert.equal((await outcomeOf(link)).status, "performed");
});

test("only the applicant is told why the bank refused", async () => {
  const link = (await call("apply_for_account", ACCOUNT)).body.proof;
  const applicant = await openAsApplicant(link);
  await shareFromSandboxWallet(applicant, "cust-1001");
  await fillIn(applicant, DETAILS);
  await sign(applicant);
  assert.match(await applicant.text(), /You are our customer already/);
  await look(applicant.page, "apply-not-accepted");
  const outcome = await outcomeOf(link);
  assert.equal(outcome.status, "failed");
  assert.doesNotMatch(JSON.stringify(outcome) + (await (await fetch(link.url)).text()), /already/);
});

test("an applicant can decline, and the page then has nothing of theirs", async () => {
  const link = (await call("apply_for_account", ACCOUNT)).body.proof;
  const applicant = await openAsApplicant(link);
  await shareFromBrowser(applicant, { person: personNamed("Hazel") });
  await fillIn(applicant, DETAILS);
  await applicant.press("Decline");
  assert.match(await applicant.text(), /withdrawn/);
  assert.doesNotMatch(await applicant.text(), /Hazel|Harbour/);
  await look(applicant.page, "apply-withdrawn");
  assert.equal((await outcomeOf(link)).status, "declined");
});
