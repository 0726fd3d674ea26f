// Customers log in at an OpenID Connect provider that shares no code with the gateway.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { Agent } from "./support/agent.js";
import { Customer, openBrowser } from "./support/customer.js";
import { CLIENT, LEVELS, logInWith, startLogin } from "./support/login.js";
import { payment, serveBeside, startSandbox } from "./support/procura.js";
import { freePorts, scratchDir } from "./support/servers.js";

const sandbox = await startSandbox();
const browser = await openBrowser();

async function gatewayWithLogin(secret = CLIENT.client_secret) {
  const [port, file] = [await freePorts(), join(scratchDir(), "secret")];
  writeFileSync(file, secret);
  const login = {
    issuer: await startLogin(port, "cust-1001"),
    client_id: CLIENT.client_id,
    client_secret: { file },
    passkey_acr: [LEVELS["Password and code"]],
  };
  return serveBeside(sandbox, { port, config: (config) => Object.assign(config, { login }) });
}

test("a login at the configured level connects an agent, enrols a passkey and signs", async () => {
  const gateway = await gatewayWithLogin();
  const customer = await Customer.arrive(browser, { logIn: logInWith("Password and code") });
  const agent = await (await Agent.register(gateway)).signIn(customer);
  assert.match(JSON.stringify(await agent.ask("list_accounts")), /chk-1001/);
  await customer.approve((await agent.ask("pay_payee", payment("7.00"))).approval.url);
  assert.deepEqual(
    (await sandbox.ledger()).map((entry) => entry.amount),
    ["7.00"],
  );
});

test("a login below the configured level enrols no passkey, until the customer logs in better", async () => {
  const gateway = await gatewayWithLogin();
  const customer = await Customer.arrive(browser, { logIn: logInWith("Password") });
  await customer.open(`${gateway.url}/account`);
  await customer.press("Add a passkey");
  await customer.press("Password");
  assert.match(await customer.text(), /You have none yet/);
  assert.deepEqual(await customer.passkeys(), []);

  await customer.press("Add a passkey");
  await customer.press("Password and code");
  await customer.press("Add a passkey");
  assert.match(await customer.text(), /Passkey added on/);
});

test("nobody is logged in when the provider refuses the gateway's secret", async () => {
  const gateway = await gatewayWithLogin("not the secret");
  const customer = await Customer.arrive(browser, { logIn: logInWith("Password and code") });
  await customer.open(`${gateway.url}/account`);
  assert.equal(new URL(customer.page.url()).pathname, "/login/callback");
  assert.equal(await customer.sees("Sign out"), false);
});

test("after I lost my phone, the session that the phone has at the provider signs nobody in", async () => {
  const gateway = await gatewayWithLogin();
  const account = `${gateway.url}/account`;
  const phone = await Customer.arrive(browser, { logIn: logInWith("Password and code") });
  const laptop = await Customer.arrive(browser, { logIn: logInWith("Password and code") });
  await phone.open(account);
  await laptop.open(account);
  await laptop.page.getByText("Is your phone lost or stolen?").click();
  await laptop.press("I lost my phone");

  await laptop.open(account);
  assert.ok(await laptop.sees("Sign out"));
  await phone.page.goto(account);
  assert.ok(await phone.sees("Password and code"), "the provider must ask the phone to log in");
});
