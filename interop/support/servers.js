// Servers on loopback: other programs, and small ones in this process.
import { execFileSync, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import net from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

const cleanUps = [];
after(async () => {
  for (const cleanUp of cleanUps.reverse()) await cleanUp();
});

// For a file that fails before its hooks run, or is stopped by the runner.
const children = [];
process.once("exit", () => children.forEach((child) => child.kill("SIGTERM")));
process.once("SIGTERM", () => process.exit(1));

/** Runs `cleanUp` when this file's tests have ended, last in first out. */
export const atEnd = (cleanUp) => cleanUps.push(cleanUp);

export function scratchDir() {
  const dir = mkdtempSync(join(tmpdir(), "procura-interop-"));
  atEnd(() => rmSync(dir, { recursive: true, force: true }));
  return dir;
}

/** Asks until `probe` gives something truthy, for `minutes` at most. */
export async function until(what, probe, minutes = 1) {
  for (let tries = 0; tries < 600 * minutes; tries++) {
    const found = await probe();
    if (found) return found;
    await sleep(100);
  }
  throw new Error(`gave up waiting for ${what}`);
}

const isFree = (port) =>
  new Promise((resolve) => {
    const server = net.createServer().on("error", () => resolve(false));
    server.listen(port, "127.0.0.1", () => server.close(() => resolve(true)));
  });

/** The first of three free ports in a row, below the range that the kernel hands out. */
export function freePorts() {
  return until("free ports", async () => {
    const port = 20000 + 3 * randomInt(4000);
    return (await isFree(port)) && (await isFree(port + 1)) && (await isFree(port + 2)) && port;
  });
}

/** Starts a program, and keeps what it prints. */
export function run(command, args, options = {}) {
  const child = spawn(command, args, options);
  const closed = once(child, "close");
  const program = {
    child,
    closed,
    output: "",
    /** As `until`, but fails at once, with the output, if the program ends first. */
    until(what, probe, minutes) {
      const probeWhileRunning = async () => {
        const found = await probe();
        if (!found && (child.exitCode ?? child.signalCode) !== null) {
          await closed;
          throw new Error(`${command} ended before ${what}:\n${program.output}`);
        }
        return found;
      };
      return until(what, probeWhileRunning, minutes);
    },
    stop() {
      child.kill("SIGTERM");
      return closed;
    },
  };
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding("utf8").on("data", (text) => (program.output += text));
  }
  children.push(child);
  atEnd(program.stop);
  return program;
}

/** Serves `handler` on a free port, over HTTPS if given a certificate. Returns the port. */
export async function listen(handler, certificate) {
  const server = certificate ? https.createServer(certificate, handler) : http.createServer(handler);
  await once(server.listen(0, "127.0.0.1"), "listening");
  atEnd(() => server.close().closeAllConnections());
  return server.address().port;
}

export function sendJson(response, body, status = 200) {
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
}

/** An agent's own HTTPS site, under a new CA whose file is for `--trust-ca`. */
export async function agentSite() {
  const dir = scratchDir();
  const issue = (name, more) => {
    const common = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    const args = `${common} -subj /CN=${name} -keyout ${name}.key -out ${name}.pem ${more}`;
    execFileSync("openssl", args.split(" "), { cwd: dir, stdio: "pipe" });
  };
  issue("ca", "-addext keyUsage=keyCertSign");
  issue(
    "site",
    "-CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE",
  );
  const documents = new Map();
  const port = await listen(
    ({ url }, response) => sendJson(response, documents.get(url) ?? {}, documents.has(url) ? 200 : 404),
    { key: readFileSync(join(dir, "site.key")), cert: readFileSync(join(dir, "site.pem")) },
  );
  return {
    caFile: join(dir, "ca.pem"),
    /** Hosts the document that `write` makes from its own URL, and returns that URL. */
    publish(write) {
      const path = `/document-${documents.size}.json`;
      const url = `https://localhost:${port}${path}`;
      documents.set(path, write(url));
      return url;
    },
  };
}
