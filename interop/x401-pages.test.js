// The bank's page for agents that cannot do x401. PROCURA_SCREENSHOTS names a folder for a picture of each.
import assert from "node:assert/strict";
import { test } from "node:test";

import { look } from "./support/look.js";
import { newWire, startBank } from "./support/x401-bank.js";
import { FORMATS } from "./support/x401-wallet.js";

const { sandbox, customer, wallet, newAgent } = await startBank();
const agent = await newAgent();
const { page } = customer;

/** Opens the page of a new wire, and returns a function that signs it and checks that it was sent. */
async function openWire() {
  const [args, before] = [newWire(), (await sandbox.ledger()).length];
  await customer.open((await agent.wire(args)).body.proof.url);
  assert.equal(await customer.sees("Approve"), false);
  return async () => {
    assert.equal((await sandbox.ledger()).length, before);
    if (await customer.sees("Add a passkey")) await customer.press("Add a passkey");
    await customer.press("Approve");
    assert.equal((await sandbox.ledger()).length, before + 1);
    assert.equal((await agent.wire(args)).body.replayed, true);
  };
}

test("with the sandbox wallet, the customer proves who they are and signs in one visit", async () => {
  const sign = await openWire();
  await look(page, "prove");
  await customer.press("Use the sandbox wallet");
  assert.ok((await customer.text()).includes(sandbox.url));
  assert.deepEqual(await page.getByRole("listitem").allInnerTexts(), [
    "Given name",
    "Family name",
    "Date of birth",
  ]);
  await look(page, "sandbox-wallet");
  await customer.press("Share as cust-1001");
  assert.match(await customer.text(), /confirmed who you are/);
  await look(page, "proven");
  await sign();
});

test("somebody else's credential is refused, and the customer can try again", async () => {
  const sign = await openWire();
  await customer.press("Use the sandbox wallet");
  await customer.press("Share as cust-1002");
  assert.match(await customer.text(), /could not confirm who you are/);
  await look(page, "prove-refused");
  await page.goBack();
  assert.match(await customer.text(), /Sandbox wallet/);
  await customer.press("Share as cust-1002");
  await customer.press("Try again");
  assert.equal(await customer.sees("Approve"), false);
  await customer.press("Use the sandbox wallet");
  await customer.press("Share as cust-1001");
  await sign();
});

// Chromium has no virtual wallet, so the test's own takes the place of `navigator.credentials.get`.
await page.exposeFunction("askWallet", wallet);
for (const format of FORMATS) {
  test(`the browser's wallet answers with ${format}`, async () => {
    const sign = await openWire();
    await page.evaluate((format) => {
      navigator.credentials.get = (asked) =>
        window.askWallet(asked, { format, encrypted: true, origin: location.origin });
    }, format);
    await customer.press("Prove who you are");
    await sign();
  });
}

test("where the browser has no wallet, the page says what to do", async () => {
  await openWire();
  await page.evaluate(() => {
    delete window.DigitalCredential;
    // A browser without the API drops the member that it does not know.
    const get = navigator.credentials.get.bind(navigator.credentials);
    navigator.credentials.get = (asked) => get({ ...asked, digital: undefined });
  });
  await customer.button("Prove who you are").click();
  await page
    .getByRole("alert")
    .filter({ hasText: /no wallet.*on a phone/ })
    .waitFor();
  assert.equal(await customer.sees("Approve"), false);
  await look(page, "prove-no-wallet");
});
