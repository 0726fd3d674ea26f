// The staff's pages, in a real browser.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { Agent } from "./support/agent.js";
import { Customer, openBrowser } from "./support/customer.js";
import { look } from "./support/look.js";
import { payment, procura, startSandbox } from "./support/procura.js";
import { agentSite } from "./support/servers.js";

const MARKUP = "<img src=x onerror=alert(1)>";

test("staff verify an agent, settle and dispute a payment, and block the agent", async () => {
  const [browser, site] = [await openBrowser(), await agentSite()];
  const sandbox = await startSandbox({ trustCa: site.caFile });
  const office = `http://localhost:${Number(new URL(sandbox.url).port) + 2}`;
  const [customer, staff] = [
    await Customer.arrive(browser),
    await Customer.arrive(browser, { id: "administrator" }),
  ];
  const agent = await Agent.publish(sandbox, site, { client_name: MARKUP });
  const { page } = staff;
  const fill = async (fields) => {
    for (const [label, text] of Object.entries(fields)) await page.getByLabel(label).first().fill(text);
  };
  const check = async (name, expected) => {
    assert.match(await staff.text(), expected);
    assert.equal(await page.locator("main img").count(), 0);
    await look(page, `staff-${name}`);
  };

  await staff.open(`${office}/agent?name=localhost`);
  const until = new Date(Date.now() + 864e5).toISOString().slice(0, 10);
  await fill({ "Legal name": "Example Agents, Inc.", Contact: "ops@agent.example", "Last day": until });
  await fill({ LEI: "EXAMPLE0000000000088" });
  await staff.press("Verify");
  await check("refused", /That was not done\. Check the marked field/);
  assert.equal(await page.getByLabel("LEI").getAttribute("aria-invalid"), "true");
  await fill({ LEI: "" });
  await staff.press("Verify");
  await check("done", /localhost was verified as Example Agents/);

  await agent.signIn(customer);
  await agent.ask("list_accounts");
  await agent.ask("pay_payee", payment("9000.00"));
  await customer.approve((await agent.ask("pay_payee", payment("84.20", MARKUP))).approval.url);
  const fault = { method: "POST", headers: { "content-type": "application/json" } };
  await fetch(`${sandbox.bank}/control/faults`, { ...fault, body: '{"fault":"fail_before","times":99}' });
  await customer.approve((await agent.ask("pay_payee", payment("15.00"))).approval.url);

  await staff.open(office);
  await check("overview", /Unknown outcomes[^]*Pay 15\.00[^]*84\.20 USD/);
  await page.getByRole("link", { name: /^Pay 15/ }).click();
  await page.getByLabel("It was performed").check();
  await fill({ "The bank's reference": "pay-77", Reason: "Seen in the core system" });
  await check("operation", /Settle it/);
  await staff.press("Settle");
  await staff.press("Go back");
  assert.equal(await page.locator("input[name=outcome]:checked").count(), 0);
  await check("settled", /Correct its outcome/);

  await staff.open(`${office}/find`);
  await fill({ Amount: "$84.20", Date: new Date().toISOString().slice(0, 10) });
  await page.getByLabel("Account, by its id").fill("chk-1001");
  await staff.press("Find the payment");
  await check("find", /Pay 84\.20/);
  await staff.press("cust-1001");
  await check("customer", /Reference pay-77/);
  await staff.press(MARKUP);
  await check("grant", /over a spending limit/);
  await page.goBack();
  for (const box of await page.getByLabel(/^Dispute: /).all()) await box.check();
  await staff.press("Open a dispute");
  await check("dispute", /10 business days[^]*The customer bears 99\.20 USD/);

  await fetch(`${sandbox.bank}/control/payments/pay-1`, { ...fault, body: '{"status":"returned"}' });
  await fill({ "Notice given": "2020-07-01T09:30", Reason: "They had phoned the branch" });
  await staff.press("Correct the dispute");
  await check("corrected", /1 Jul 2020[^]*returned[^]*could not be asked[^]*and the bank 15\.00 USD/);

  const [download] = await Promise.all([
    page.waitForEvent("download"),
    staff.button("Download the package").click(),
  ]);
  assert.match(download.suggestedFilename(), /^dispute-dispute_[\w-]+\.zip$/);
  const keys = join(sandbox.dir, "keys.json");
  writeFileSync(keys, procura("keys", "export", "--config", join(sandbox.dir, "procura.toml")));
  assert.match(String(procura("verify", await download.path(), "--keys", keys)), /The package is sound/);

  await page.getByRole("link", { name: "Search all their operations" }).click();
  await fill({ Amount: "84.20 USD" });
  await staff.press("Show");
  await check("operations", /1 in all[^]*Pay 84\.20/);

  await staff.press("Disputes");
  await check("disputes", /1 overdue[^]*Overdue[^]*15\.00 USD[^]*After the customer's notice/);
  await page.getByRole("link", { name: /^Pay 84/ }).click();
  await page.getByRole("button", { name: "Close the dispute" }).click();
  assert.equal(await page.locator("input[type=checkbox]:invalid").count(), 1, "no outcome is recorded yet");
  await fill({ "All that was credited": "$15" });
  await staff.press("Record the credit");
  await page.getByLabel("Upheld: there was an error").check();
  await fill({ Grounds: "Sent after their call" });
  await staff.press("Record the outcome");
  await staff.press("Close the dispute");
  await staff.press("Go back");
  await check("closed", /A closed dispute[^]*15\.00 USD on[^]*Upheld on[^]*Reopen the dispute/);
  await staff.press("Disputes");
  await check("disputes-empty", /0 in all/);
  await staff.open(`${office}/grants?customer=cust-1001`);
  await check("grants", /1 in all/);

  await staff.press("Agents");
  await check("agents", /Example Agents, Inc\./);
  await staff.press("localhost");
  await check("agent", /ops@agent\.example/);
  await fill({ "One payment": "ten", "24 hours": "500" });
  await staff.press("Set the terms");
  assert.equal(await page.getByLabel("24 hours").inputValue(), "500");
  await fill({ Reason: "A breach" });
  await staff.press("Block");
  await staff.open(office);
  await staff.press("Switch to read-only");
  await staff.open(`${office}/journal`);
  await check("journal", /read-only[^]*localhost was blocked \(A breach\)[^]*settled as performed/);
});
