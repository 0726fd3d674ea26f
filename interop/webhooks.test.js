// The bank's side of its own app: webhooks checked by the standardwebhooks library, and the back office.
import assert from "node:assert/strict";
import { generateKeyPairSync, randomBytes, sign } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { Webhook } from "standardwebhooks";

import { Agent, send } from "./support/agent.js";
import { Customer, openBrowser } from "./support/customer.js";
import { configure, payment, serve, startSandbox } from "./support/procura.js";
import { freePorts, listen, until } from "./support/servers.js";

const newSecret = () => `whsec_${randomBytes(32).toString("base64")}`;
const secret = newSecret();
const received = [];
let isDown = false;
const receiver = await listen(async (request, response) => {
  if (isDown) return request.socket.destroy();
  received.push({ body: await text(request), headers: request.headers });
  response.writeHead(204).end();
});
const verified = () => received.map(({ body, headers }) => new Webhook(secret).verify(body, headers));
const heard = (type) => verified().filter((event) => event.type === type);

// A second node on the sandbox's store, so that the bank outlives it.
const sandbox = await startSandbox();
const config = configure(sandbox.dir, {
  config(file) {
    file.store.sqlite = join(sandbox.dir, "procura.db");
    file.webhooks = { url: `http://127.0.0.1:${receiver}/events`, secret: { env: "WEBHOOK_SECRET" } };
  },
});
const port = await freePorts();
const startNode = () =>
  serve(config, port, { WEBHOOK_SECRET: secret }, ["--back-office", `127.0.0.1:${port + 2}`]);
const node = await startNode();

const token = readFileSync(join(sandbox.dir, "secrets/back-office-token"), "utf8");
const backOffice = (path, options, at = port + 2) =>
  send(`http://127.0.0.1:${at}/customers/cust-1001/${path}`, { token, ...options });

const customer = await Customer.arrive(await openBrowser());
const agent = await (await Agent.register(sandbox)).signIn(customer, { resource: undefined });
const phone = generateKeyPairSync("ec", { namedCurve: "P-256" });
const { key_id } = (
  await backOffice("app-keys", { body: { jwk: phone.publicKey.export({ format: "jwk" }) } })
).body;

async function propose(amount) {
  const options = { token: agent.tokens.access_token, body: payment(amount) };
  return (await send(`${node.url}/api/pay_payee`, options)).body.approval;
}

async function approve({ operation_id, revision }, dsaEncoding) {
  const signature = sign("sha256", Buffer.from(revision, "base64url"), {
    key: phone.privateKey,
    dsaEncoding,
  });
  const body = { key_id, signature: signature.toString("base64url") };
  assert.equal((await backOffice(`operations/${operation_id}/approve`, { body })).body.status, "performed");
}

test("the sandbox's back office is two ports above its gateway", async () => {
  const { body } = await backOffice("app-keys", { method: "GET" }, Number(new URL(sandbox.url).port) + 2);
  assert.equal(body.keys[0].key_id, key_id);
});

test("a verified webhook leads to an approval in the app", async () => {
  const asked = await propose("12.00");
  const { data } = await until("the webhook", () => heard("approval.waiting")[0]);
  assert.deepEqual([data.customer_id, data.summary], ["cust-1001", asked.summary]);
  await approve(data, "ieee-p1363");
  const performed = await until("the outcome", () => heard("operation.performed")[0]);
  assert.equal(performed.data.operation_id, asked.operation_id);
  assert.equal(heard("app_key.added")[0].data.key_id, key_id);

  const [{ body, headers }] = received;
  assert.throws(() => new Webhook(newSecret()).verify(body, headers));
  assert.throws(() => new Webhook(secret).verify(body.replace("cust-1001", "cust-1002"), headers));
});

test("none is lost when the gateway is killed while the receiver is down", async () => {
  isDown = true;
  const ids = [];
  for (const amount of ["1.00", "2.00", "3.00", "4.00", "5.00"]) {
    const asked = await propose(amount);
    await approve(asked, "der");
    ids.push(asked.operation_id);
    await until("a failed delivery", () => node.program.output.includes("will be sent again"));
  }
  node.program.child.kill("SIGKILL");
  await node.program.closed;
  const about = (type) =>
    new Set(
      heard(type)
        .map(({ data }) => data.operation_id)
        .filter((id) => ids.includes(id)),
    );
  const counts = () => ["approval.waiting", "operation.performed"].map((type) => about(type).size);
  assert.deepEqual(counts(), [0, 0]);

  isDown = false;
  await startNode();
  await until("all ten webhooks", () => counts().every((count) => count === ids.length));
});
