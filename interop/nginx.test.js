// examples/nginx/login.conf, run by nginx in front of a password login and a gateway.
import assert from "node:assert/strict";
import { chmodSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { ROOT, serveBeside, startSandbox } from "./support/procura.js";
import { freePorts, listen, run, scratchDir } from "./support/servers.js";

const BROWSER =
  "Mozilla/5.0 (iPhone; CPU iPhone OS 18_0 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148 Safari/604.1";

const gateway = await serveBeside(await startSandbox(), {
  config: (file) => (file.forward_auth = { user_agents: ["Example-Agent"] }),
});
const received = [];
const website = await listen(async (request, response) => {
  const body = await text(request);
  received.push(body);
  response.writeHead(body.includes("wrong") ? 403 : 200).end("The bank's own page");
});

/** The example as it stands, but for its three ports. */
async function startNginx(gatewayPort) {
  const [dir, port] = [scratchDir(), await freePorts()];
  const ports = { 8000: website, 8080: gatewayPort, 8443: port };
  const example = readFileSync(join(ROOT, "examples/nginx/login.conf"), "utf8");
  const paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(
    (kind) => `${kind}_temp_path ${kind};`,
  );
  const site = example.replace(/(?<=127\.0\.0\.1:)\d+/g, (from) => ports[from]);
  const main = `daemon off; pid nginx.pid; events {} http { access_log off; ${paths.join(" ")}\n${site} }`;
  writeFileSync(join(dir, "nginx.conf"), main);
  // Under root, the workers are somebody else.
  chmodSync(dir, 0o755);
  const env = { PATH: `${process.env.PATH}:/usr/sbin` };
  const program = run("nginx", ["-p", dir, "-c", "nginx.conf", "-e", "error.log"], { env });
  const url = `http://127.0.0.1:${port}`;
  await program.until("it was ready", () => fetch(url).catch(() => false));
  return url;
}

const edge = await startNginx(new URL(gateway.url).port);

function logIn(headers, { at = edge, path = "/login", body = "password=right" } = {}) {
  return fetch(at + path, {
    method: body ? "POST" : "GET",
    body,
    headers: { "user-agent": BROWSER, ...headers },
  });
}

const AGENTS = [
  { "signature-agent": 'sig="https://agent.example"' },
  { "signature-input": 'sig=("@authority");tag="web-bot-auth"' },
  { "poppy-session": "a.b.c" },
  { "poppy-version": "1.0" },
  { "user-agent": "Mozilla/5.0 AppleWebKit/537.36 (KHTML, like Gecko); compatible; ChatGPT-User/1.0" },
  { "user-agent": `${BROWSER} example-agent/2` },
];

test("a request that declares itself an agent never reaches the login, and is told where to go", async () => {
  received.length = 0;
  const poppy = `${gateway.url}/.well-known/poppy.json`;
  for (const headers of AGENTS) {
    for (const body of [null, "password=right"]) {
      const reply = await logIn(headers, { body });
      assert.equal(reply.status, 403, JSON.stringify(headers));
      assert.ok(reply.headers.get("link").startsWith(`<${poppy}>`));
      const refusal = await reply.json();
      assert.deepEqual([refusal.error, refusal.poppy], ["agent_login_refused", poppy]);
      assert.ok(refusal.error_description.includes(poppy));
    }
  }
  assert.deepEqual(received, []);
  assert.equal((await (await fetch(poppy)).json()).protocol_version, "1.0");
});

test("people log in as before, and the login's own refusal is its own", async () => {
  for (const headers of [
    {},
    { "user-agent": `${BROWSER} ChatGPT/1.2025 NotGPTBot/1` },
    { "signature-input": 'sig=("@authority");tag="other"' },
  ]) {
    assert.equal((await logIn(headers)).status, 200);
    assert.equal(received.at(-1), "password=right");
  }
  const wrong = await logIn({}, { body: "password=wrong" });
  assert.deepEqual([wrong.status, await wrong.text()], [403, "The bank's own page"]);
});

test("agents can read the rest of the site, and the way to the gateway is not open from outside", async () => {
  assert.equal((await logIn(AGENTS[0], { path: "/help", body: null })).status, 200);
  assert.equal((await logIn({}, { path: "/_procura/refusal" })).status, 404);
});

test("the gateway is shown no password, cookie or query", async () => {
  const seen = [];
  const standIn = await listen(async (request, response) => {
    seen.push(JSON.stringify([request.url, request.headers, await text(request)]));
    response.writeHead(403).end();
  });
  const [at, headers] = [await startNginx(standIn), { cookie: "a=planted", authorization: "Basic planted" }];
  await logIn(
    { ...headers, referer: `${at}/login?planted` },
    { at, path: "/login?planted", body: "planted" },
  );
  assert.equal(seen.length, 2);
  assert.doesNotMatch(seen.join(), /planted/);
});

test("while the gateway is down or failing, the login stays open", async () => {
  const failing = await startNginx(await listen((_, response) => response.writeHead(503).end()));
  await gateway.program.stop();
  for (const at of [edge, failing]) {
    assert.equal((await logIn({}, { at })).status, 200);
    assert.equal(received.at(-1), "password=right");
  }
});
