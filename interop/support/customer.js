// A customer: Chromium, with a virtual authenticator for a phone's fingerprint reader.
import { createHash, X509Certificate } from "node:crypto";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import tls from "node:tls";

import { chromium } from "playwright-core";

import { atEnd } from "./servers.js";

/** Chromium takes no CA file, and offers no passkeys on a page with a certificate error. */
async function keyPin(url) {
  const socket = tls.connect({ host: "127.0.0.1", servername: "localhost", port: new URL(url).port });
  await once(socket, "secureConnect");
  const key = new X509Certificate(socket.getPeerCertificate().raw).publicKey;
  socket.destroy();
  return createHash("sha256")
    .update(key.export({ type: "spki", format: "der" }))
    .digest("base64");
}

/** The headless shell is the same engine without the browser's windows and services, at half the processor time. */
function findChromium() {
  const dirs = process.env.PATH.split(delimiter);
  const paths = ["chromium-headless-shell", "chromium"].flatMap((name) => dirs.map((dir) => join(dir, name)));
  return process.env.PROCURA_CHROMIUM ?? paths.find(existsSync);
}

/** `trust` lists the HTTPS servers that the browser is to accept. `hosts` gives the loopback port behind a name. */
export async function openBrowser({ trust = [], hosts = {} } = {}) {
  const pins = await Promise.all(trust.map(keyPin));
  const mapped = Object.entries(hosts).map(([name, port]) => `MAP ${name} 127.0.0.1:${port}, `);
  const browser = await chromium.launch({
    executablePath: findChromium(),
    args: [
      "--disable-gpu",
      "--disable-quic",
      `--host-resolver-rules=${mapped.join("")}MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1`,
      ...(pins.length ? [`--ignore-certificate-errors-spki-list=${pins}`] : []),
    ],
  });
  atEnd(() => browser.close());
  return browser;
}

export class Customer {
  /** `logIn` gets through the bank's login, if the page is there. The default knows the sandbox's. */
  static async arrive(browser, { id = "cust-1001", logIn } = {}) {
    const customer = new Customer();
    customer.page = await (await browser.newContext()).newPage();
    customer.logIn = logIn ?? (async () => (await customer.sees(id)) && customer.press(id));
    customer.devtools = await customer.page.context().newCDPSession(customer.page);
    await customer.devtools.send("WebAuthn.enable");
    customer.phone = await customer.addAuthenticator("internal");
    return customer;
  }

  async addAuthenticator(transport) {
    const abilities = { hasResidentKey: true, hasUserVerification: true, isUserVerified: true };
    const options = { protocol: "ctap2", transport, ...abilities };
    return (await this.devtools.send("WebAuthn.addVirtualAuthenticator", { options })).authenticatorId;
  }

  async passkeys(authenticatorId = this.phone) {
    return (await this.devtools.send("WebAuthn.getCredentials", { authenticatorId })).credentials;
  }

  button(name) {
    const exactly = { name, exact: true };
    return this.page.getByRole("button", exactly).or(this.page.getByRole("link", exactly));
  }

  async sees(name) {
    return (await this.button(name).count()) > 0;
  }

  /** Presses a button, and waits for the page that it leads to. */
  async press(name) {
    await Promise.all([this.page.waitForEvent("load"), this.button(name).first().click()]);
  }

  text() {
    return this.page.locator("body").innerText();
  }

  async open(url) {
    await this.page.goto(String(url));
    await this.logIn(this);
  }

  /** Allows the agent, and returns the URL that the browser is sent back to. */
  async allow(url, choose) {
    await this.open(url);
    await choose?.(this.page);
    await this.press("Allow");
    return new URL(this.page.url());
  }

  /** Signs the request at `url` alone, though its page may offer the agent's others too. */
  async approve(url) {
    await this.open(url);
    if (await this.sees("Add a passkey")) await this.press("Add a passkey");
    for (const box of await this.page.getByRole("checkbox").all()) {
      const [id] = (await box.inputValue()).split(":");
      await box.setChecked(String(url).includes(id));
    }
    await this.press("Approve");
  }

  /** Opens the page of the first agent that their account page lists. */
  async openAgent(gateway) {
    await this.open(`${gateway.url}/account`);
    await this.press("Details and activity");
  }

  async disconnect(gateway) {
    await this.open(`${gateway.url}/account`);
    await this.press("Disconnect");
  }
}
