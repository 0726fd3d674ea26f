// The agent in the sandbox's start page, from connecting to the dispute report, by keyboard alone.
import assert from "node:assert/strict";
import { test } from "node:test";

import { openBrowser } from "./support/customer.js";
import { look } from "./support/look.js";
import { startSandbox } from "./support/procura.js";

const control = (within, name) => {
  const exactly = { name, exact: true };
  return within.getByRole("button", exactly).or(within.getByRole("link", exactly)).first();
};

/** Presses Enter on each in turn, and waits for the page that it leads to. */
async function follow(page, ...names) {
  for (const name of names)
    await Promise.all([page.waitForEvent("load"), control(page, name).press("Enter")]);
}

class Visitor {
  static async arrive(options) {
    const visitor = new Visitor();
    visitor.sandbox = await startSandbox(options);
    const browser = await openBrowser({ trust: options?.https ? [visitor.sandbox.url] : [] });
    visitor.page = await (await browser.newContext()).newPage();
    await visitor.page.goto(visitor.sandbox.bank);
    return visitor;
  }

  /** Presses a step's button, and waits until the step says this. */
  async step(id, name, expected) {
    const section = this.page.locator(`#${id}`);
    if (name) await control(section, name).press("Enter");
    await section.locator("output", { hasText: expected }).waitFor();
  }

  async open(id, name) {
    const opened = this.page.context().waitForEvent("page");
    await control(this.page.locator(`#${id}`), name).press("Enter");
    const tab = await opened;
    await tab.waitForLoadState();
    return tab;
  }

  async connect(answer = "Allow") {
    await follow(this.page, "Connect the agent", "cust-1001", answer);
  }

  /** A headless browser shows all its tabs at once, so it never says that one has come back. */
  async comeBack(id, expected) {
    await this.page.evaluate(() => document.dispatchEvent(new Event("visibilitychange")));
    await this.step(id, undefined, expected);
  }

  async amounts() {
    return (await this.sandbox.ledger()).map(({ amount }) => amount);
  }
}

test("somebody with no passkey goes all the way, and sees no secret", async () => {
  const visitor = await Visitor.arrive();
  const { page } = visitor;
  const secrets = [];
  page.on("response", async (response) => {
    if (!response.url().endsWith("/oauth/token") || response.request().method() !== "POST") return;
    const sent = new URLSearchParams(response.request().postData());
    const { access_token, refresh_token } = await response.json();
    secrets.push(
      ...[access_token, refresh_token, sent.get("code"), sent.get("code_verifier")].filter(Boolean),
    );
  });
  await look(page, "start");
  await visitor.connect();
  await visitor.step("connect", undefined, /Connected, with the scopes accounts:read payments:write/);
  assert.equal(page.url(), `${visitor.sandbox.bank}/`);
  await visitor.step("read", "List my accounts", /50000\.00 USD/);

  await visitor.step("pay_payee", "Ask to pay", /Pay 42\.50 USD to Corner Grocer.*until you sign/);
  await look(page, "start-waiting");
  let tab = await visitor.open("pay_payee", "Approve it in the bank's app");
  await look(tab, "app");
  assert.deepEqual(await visitor.amounts(), []);
  await follow(tab, "Approve");
  await look(tab, "app-submitted");
  await visitor.step("pay_payee", "Ask what became of it", /it is performed/);

  await visitor.step("send_wire", "Ask to wire", /until you prove who you are/);
  tab = await visitor.open("send_wire", "Approve it in the bank's app");
  assert.equal(await control(tab, "Approve").count(), 0);
  await follow(tab, "prove who you are");
  await follow(tab, "Use the sandbox wallet");
  await follow(tab, "Share as cust-1001");
  await look(tab, "approval-in-app");
  await follow(await visitor.open("send_wire", "Approve it in the bank's app"), "Approve");
  await visitor.comeBack("send_wire", /it is performed/);
  assert.deepEqual(await visitor.amounts(), ["42.50", "1500.00"]);

  await follow(await visitor.open("read_again", "Your agents page"), "Disconnect");
  await visitor.step("read_again", "Try to read again", /Refused, with invalid_token/);
  tab = await visitor.open("dispute", "Open the dispute report");
  assert.match(await tab.locator("body").innerText(), /Signed with the customer's key[^]*42\.50/);

  await page.reload();
  await page.locator("summary").first().press("Enter");
  await look(page, "start-done");
  const shown = await page.locator("#exchanges").textContent();
  for (const words of [
    "authorization: Bearer •",
    '"refresh_token": "•',
    "code_verifier=•",
    "proof-request: ",
  ]) {
    assert.ok(shown.includes(words), words);
  }
  assert.equal(secrets.length, 4);
  assert.deepEqual(
    secrets.filter((secret) => shown.includes(secret)),
    [],
  );
});

test("somebody with a passkey signs with it, over HTTPS", async () => {
  const visitor = await Visitor.arrive({ https: true });
  await visitor.connect();
  await visitor.step("connect", undefined, /Connected/);
  await visitor.step("pay_payee", "Ask to pay", /until you sign/);
  const tab = await visitor.open("pay_payee", "Open the agent's link");
  const devtools = await tab.context().newCDPSession(tab);
  await devtools.send("WebAuthn.enable");
  const abilities = { hasResidentKey: true, hasUserVerification: true, isUserVerified: true };
  await devtools.send("WebAuthn.addVirtualAuthenticator", {
    options: { protocol: "ctap2", transport: "internal", ...abilities },
  });
  await follow(tab, "Add a passkey", "Approve");
  await visitor.comeBack("pay_payee", /it is performed/);
  await visitor.step("pay_payee", "Ask to pay", /until you sign/);
  const report = await visitor.open("dispute", "Open the dispute report");
  assert.match(await report.locator("body").innerText(), /Signed with the customer's key/);
});

test("a step that is out of turn or refused says what to do", async () => {
  const visitor = await Visitor.arrive();
  const { page } = visitor;
  await visitor.step("read", "List my accounts", /Connect the agent first/);
  const tab = await visitor.open("dispute", "Open the dispute report");
  assert.match(await tab.locator("main").innerText(), /Have the agent ask for a payment first/);
  await tab.goto(`${visitor.sandbox.bank}/app`);
  await look(tab, "app-empty");
  await visitor.connect("Deny");
  await visitor.step("connect", undefined, /was not allowed/);

  await follow(page, "Connect the agent");
  await page.goto(`${visitor.sandbox.bank}/?state=another&code=planted&iss=${visitor.sandbox.url}`);
  await visitor.step("connect", undefined, /not begun in this tab/);

  await follow(page, "Connect the agent", "Allow");
  await visitor.step("connect", undefined, /Connected/);
  await page.getByLabel("Amount to pay").fill("2000.01");
  await visitor.step("pay_payee", "Ask to pay", /Refused, with over_limit/);
  await page.getByLabel("Amount to pay").fill("<img id=planted>");
  await visitor.step("pay_payee", "Ask to pay", /Refused, with invalid_/);
  assert.equal(await page.locator("#planted").count(), 0);
  await page.getByLabel("Amount to pay").fill("5");
  await visitor.step("pay_payee", "Ask to pay", /until you sign/);
  const stale = await visitor.open("pay_payee", "Approve it in the bank's app");
  await follow(await visitor.open("pay_payee", "Approve it in the bank's app"), "Decline");
  await follow(stale, "Approve");
  assert.match(await stale.locator("main").innerText(), /no longer waits/);
  await stale.goto(`${visitor.sandbox.url}/account`);
  assert.equal(await control(stale, "Add a passkey").count(), 1);
  await visitor.comeBack("pay_payee", /it is declined/);
  assert.deepEqual(await visitor.amounts(), []);
});
