// Device Sign-In, and its pages. PROCURA_SCREENSHOTS names a folder for a picture of each.
import assert from "node:assert/strict";
import { test } from "node:test";

import { look } from "./support/look.js";
import { assertRefused, DEVICE_GRANT, enterCode, ok, randomId, startCompany } from "./support/pap-agent.js";

const { newAgent, arrive } = await startCompany();
const customer = await arrive();
const agent = await newAgent();

test("a device code is short-lived, and a fast poll gets slow_down", async () => {
  const device = await agent.device();
  assert.ok(device.expires_in > 0 && device.expires_in <= 900);
  assert.ok(!device.verification_uri_complete.includes(device.device_code));
  const errors = (await Promise.all([device.poll(), device.poll(), device.poll()])).map(
    ({ body }) => body.error,
  );
  assert.deepEqual([...new Set(errors)].sort(), ["authorization_pending", "slow_down"]);
});

test("the link never approves alone", async () => {
  await agent.signIn(customer);
  const device = await agent.device();
  await customer.open(device.verification_uri_complete);
  assert.equal(await customer.sees("Allow"), false, "the customer first confirms the code");
  assert.equal(await customer.page.getByRole("textbox").inputValue(), device.user_code);
  await customer.press("Continue");
  assert.ok(await customer.sees("Allow"));
  assertRefused(await device.poll(), 400, "authorization_pending");
});

test("a device code yields tokens once, and only to its client", async () => {
  const device = await agent.device("accounts:read");
  await enterCode(customer, { ...device, user_code: device.user_code.toLowerCase().replace("-", " ") });
  await customer.press("Allow");
  const grant = { grant_type: DEVICE_GRANT, device_code: device.device_code };
  assertRefused(await (await newAgent()).token(grant), 400, "invalid_grant");
  assertRefused(await device.poll({ device_code: randomId() }), 400, "invalid_grant");
  assert.equal(ok(await device.poll()).scope, "accounts:read");
  assertRefused(await device.poll(), 400, "invalid_grant");
  await enterCode(customer, device);
  assert.equal(await customer.sees("Allow"), false);
});

test("a denied device is access_denied", async () => {
  const device = await agent.device();
  await enterCode(customer, device);
  await customer.press("Deny");
  assertRefused(await device.poll(), 400, "access_denied");
});

test("after five wrong codes even the right one is refused", async () => {
  const [guesser, device] = [await arrive("cust-1003"), await agent.device()];
  for (const letter of "BCDFG") {
    await enterCode(guesser, { ...device, user_code: letter.repeat(8) });
    assert.ok(await guesser.sees("Continue"));
  }
  // A new login starts no new count.
  const again = await arrive("cust-1003");
  const answered = again.page.waitForResponse((response) => response.status() === 429);
  await enterCode(again, device);
  assert.match((await answered).headers()["retry-after"] ?? "", /^[1-9]\d*$/);
  assert.equal(await again.sees("Allow"), false);
  await look(again.page, "device-too-many");
  await enterCode(customer, device);
  assert.ok(await customer.sees("Allow"));
});

test("the device pages pass axe-core and fit a phone", async () => {
  const [device, denied] = [await agent.device(), await agent.device()];
  await customer.open(device.verification_uri);
  await look(customer.page, "device");
  await enterCode(customer, { ...device, user_code: "BBBB-BBBB" });
  await look(customer.page, "device-wrong");
  await customer.open(device.verification_uri_complete);
  await look(customer.page, "device-link");
  await customer.press("Continue");
  await look(customer.page, "device-consent");
  await customer.press("Allow");
  await look(customer.page, "device-allowed");
  await enterCode(customer, denied);
  await customer.press("Deny");
  await look(customer.page, "device-denied");
});
