// Passkeys that are bound to the bank's own domain, used at a gateway under another (WebAuthn's Related Origin
// Requests). Both names lead to loopback, for Chromium, for this process and for `procura check --live`.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import dns from "node:dns";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import http from "node:http";
import net from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import tls from "node:tls";

import { Agent } from "./support/agent.js";
import { Customer, openBrowser } from "./support/customer.js";
import { CLIENT, LEVELS, logInWith, startProvider } from "./support/login.js";
import { look } from "./support/look.js";
import { unpack, verifyPackage } from "./support/package-verifier.js";
import { BINARY, configure, payment, procura, startSandbox } from "./support/procura.js";
import { atEnd, freePorts, listen, run, scratchDir } from "./support/servers.js";

const [DOMAIN, HOST] = ["bank.example", "agents.gateway.example"];
const [sandbox, port, dir] = [await startSandbox(), await freePorts(), scratchDir()];
const gateway = { url: `https://${HOST}:${port}` };

const [certificate, key, secret] = ["site.pem", "site.key", "secret"].map((name) => join(dir, name));
const request = [
  "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=site -keyout site.key -out site.pem",
  `-addext subjectAltName=DNS:${DOMAIN},DNS:${HOST},DNS:localhost -addext basicConstraints=CA:FALSE`,
];
execFileSync("openssl", request.join(" ").split(" "), { cwd: dir, stdio: "pipe" });
tls.setDefaultCACertificates([readFileSync(certificate, "utf8")]);
const { lookup } = dns;
dns.lookup = (name, ...rest) => lookup(name === HOST ? "127.0.0.1" : name, ...rest);

const LISTED = { status: 200, type: "application/json; charset=utf-8", origins: [gateway.url] };
let document = LISTED;
const sitePort = await listen(
  ({ url }, response) => {
    const { status, type, origins } = url === "/.well-known/webauthn" ? document : { ...LISTED, status: 404 };
    response.writeHead(status, { "content-type": type, "cache-control": "no-store" });
    response.end(JSON.stringify({ origins }));
  },
  { cert: readFileSync(certificate), key: readFileSync(key) },
);

/** A forward proxy that leads to the bank's site and nowhere else, since no test may listen on port 443. */
async function proxyToSite() {
  const proxy = http.createServer((_, response) => response.writeHead(403).end());
  proxy.on("connect", ({ url }, client) => {
    if (url !== `${DOMAIN}:443`) return client.destroy();
    const site = net.connect(sitePort, "127.0.0.1", () => client.write("HTTP/1.1 200 OK\r\n\r\n"));
    client.on("error", () => site.destroy()).pipe(site);
    return site.on("error", () => client.destroy()).pipe(client);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  atEnd(() => proxy.close());
  return `http://127.0.0.1:${proxy.address().port}`;
}

writeFileSync(secret, CLIENT.client_secret);
const client = { ...CLIENT, redirect_uris: [`${gateway.url}/login/callback`] };
const login = {
  issuer: (await startProvider(port, "cust-1001", { client })).issuer,
  client_id: CLIENT.client_id,
  client_secret: { file: secret },
  passkey_acr: [LEVELS["Password and code"]],
  passkey_domain: DOMAIN,
};
const configWith = (more) =>
  configure(sandbox.dir, {
    config(file) {
      Object.assign(file, {
        public_url: gateway.url,
        tls: { certificate, key },
        login: { ...login, ...more },
      });
      delete file.back_office;
      delete file.conversations;
    },
  });
const config = configWith();
const node = run(BINARY, ["serve", "--config", config, "--listen", `127.0.0.1:${port}`]);
await node.until("it was ready", () => fetch(`${gateway.url}/readyz`).catch(() => false));

const browser = await openBrowser({ trust: [gateway.url], hosts: { [DOMAIN]: sitePort, [HOST]: port } });
const customer = await Customer.arrive(browser, { logIn: logInWith("Password and code") });
const { page } = customer;
const agent = await (await Agent.register(gateway)).signIn(customer);

test("Chromium makes no passkey while the domain does not list the gateway", async () => {
  document = { ...LISTED, origins: ["https://www.gateway.example"] };
  await customer.open(`${gateway.url}/account`);
  await customer.button("Add a passkey").click();
  await page.getByRole("alert").filter({ hasText: "would not use our passkeys" }).waitFor();
  assert.deepEqual(await customer.passkeys(), []);
});

test("once it does, a passkey of that domain signs a payment, and both verifiers pass the package", async () => {
  document = LISTED;
  const { approval } = await agent.ask("pay_payee", payment("7.00"));
  await customer.approve(approval.url);
  assert.equal((await customer.passkeys())[0].rpId, DOMAIN);
  assert.equal((await sandbox.ledger()).length, 1);

  const [zip, keys] = [join(dir, "dispute.zip"), join(dir, "keys.json")];
  writeFileSync(keys, procura("keys", "export", "--config", config));
  procura("dispute", "export", approval.operation_id, "--out", zip, "--config", config);
  assert.match(String(procura("verify", zip, "--keys", keys)), /Signed with the customer's key/);
  await verifyPackage(unpack(zip), JSON.parse(readFileSync(keys)));
});

test("the customer renames it", async () => {
  await customer.open(`${gateway.url}/account`);
  await page.getByText("Rename").click();
  await page.getByLabel("This passkey's name").fill("Work phone");
  await look(page, "passkey-rename");
  await customer.press("Save the name");
  assert.match(await customer.text(), /Work phone\s+added on/);
});

test("`procura check --live` reads the document as a browser would", async () => {
  const proxied = configWith({ proxy: await proxyToSite(), ca: certificate });
  for (const [change, expected] of [
    [{}, /^ok .* lists https:\/\/agents/],
    [{ origins: [`https://${HOST}`] }, /^FAILED .*does not list the origin.*include "https:\/\/agents/],
    [{ type: "text/plain" }, /^FAILED .*Content-Type/],
    [{ status: 404 }, /^FAILED .*answered 404/],
  ]) {
    document = { ...LISTED, ...change };
    const check = run(BINARY, ["check", "--live", "--config", proxied]);
    await check.closed;
    assert.match(
      check.output.split("\n").find((line) => line.includes("login.passkey_domain")) ?? check.output,
      expected,
    );
  }
});
