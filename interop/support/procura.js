// The built binary: a sandbox, or a gateway with a configuration of the test's own.
import { execFileSync } from "node:child_process";
import { cpSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import tls from "node:tls";

import { parse, stringify } from "smol-toml";

import { freePorts, run, scratchDir } from "./servers.js";

export const ROOT = resolve(import.meta.dirname, "../..");
export const BINARY = resolve(ROOT, process.env.CARGO_TARGET_DIR ?? "target", "debug/procura");

const isReady = (url) =>
  fetch(`${url}/readyz`).then(
    (reply) => reply.ok,
    () => false,
  );

export async function startSandbox({ https = false, trustCa, history = false, dir = scratchDir() } = {}) {
  const port = await freePorts();
  const flags = [...(https ? ["--tls"] : []), ...(trustCa ? ["--trust-ca", trustCa] : [])];
  if (history) flags.push("--history");
  const program = run(BINARY, ["sandbox", "--port", port, "--data", dir, ...flags]);
  const [url, bank] = [port, port + 1].map((each) => `${https ? "https" : "http"}://localhost:${each}`);
  if (https) {
    const file = join(dir, "ca.pem");
    const ca = await program.until("its CA", () => {
      const text = existsSync(file) ? readFileSync(file, "utf8") : "";
      return text.includes("END CERTIFICATE") && text;
    });
    tls.setDefaultCACertificates([...tls.getCACertificates(), ca]);
  }
  // The gateway is ready, and in the past, while its history is being made. On a busy machine that takes over a minute.
  if (history) await program.until("its history was made", () => program.output.includes("Start here"), 3);
  await program.until("it was ready", () => isReady(url));
  return { url, bank, dir, program, ledger: async () => (await fetch(`${bank}/ledger`)).json() };
}

/** Runs a command that ends by itself, and fails if it does. */
export const procura = (...args) => execFileSync(BINARY, args, { stdio: "pipe" });

/** `procura serve`, on a loopback port. */
export async function serve(config, port, env = {}, flags = []) {
  const args = ["serve", "--config", config, "--listen", `127.0.0.1:${port}`, ...flags];
  const program = run(BINARY, args, { env: { ...process.env, ...env } });
  const url = `http://localhost:${port}`;
  await program.until("it was ready", () => isReady(url));
  return { url, program };
}

/** Copies a directory's procura.toml and catalog.toml, each changed by its function. Returns the first. */
export function configure(from, { config, catalog }) {
  const dir = scratchDir();
  cpSync(from, dir, { recursive: true, filter: (path) => !path.includes("procura.db") });
  for (const [name, change] of Object.entries({ "procura.toml": config, "catalog.toml": catalog })) {
    const document = parse(readFileSync(join(dir, name), "utf8"));
    change?.(document);
    writeFileSync(join(dir, name), stringify(document));
  }
  return join(dir, "procura.toml");
}

/** Another gateway in front of the sandbox's bank, with its own address and database. */
export async function serveBeside(sandbox, { port, config, catalog }) {
  port ??= await freePorts();
  const moved = (file) => {
    file.public_url = `http://localhost:${port}`;
    config?.(file);
  };
  return serve(configure(sandbox.dir, { config: moved, catalog }), port);
}

/** The arguments of a payment in the sandbox. A memo keeps it apart from other tests' payments. */
export function payment(amount, memo) {
  return { from_account: "chk-1001", payee: "grocer-9", amount, currency: "USD", ...(memo && { memo }) };
}
