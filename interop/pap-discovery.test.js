// What a personal agent learns before it signs in. A name that starts with an id is the validator's check.
import assert from "node:assert/strict";
import { test } from "node:test";

import { Validator } from "@seriousme/openapi-schema-validator";

import { assertChallenged, assertRefused, DEVICE_GRANT, ok } from "./support/pap-agent.js";
import { randomId, request, startCompany, wellKnown } from "./support/pap-agent.js";

const { sandbox, company, newAgent, beside } = await startCompany();
const { document, resource, server, openapi } = company;
const poppy = await request(`${sandbox.url}/.well-known/poppy.json`);
const mcpMetadata = wellKnown("oauth-protected-resource", company.mcp);
const session = await (await newAgent()).session();
const scopes = [...new Set([...(resource.scopes_supported ?? []), ...(server.scopes_supported ?? [])])];
const REPORT = { task: "Order a cheque book", description: "The user wanted one, and no action offers it." };

const assertHttps = (url) => assert.equal(new URL(url).protocol, "https:");
const assertText = (text) => assert.match(text, /\S/);
const isObject = (value) => value?.constructor === Object;

function assertAlternative({ instructions, references }) {
  assert.ok(instructions || references?.length);
  for (const { type, url } of references ?? []) {
    assertHttps(url);
    assert.ok(type === "web" || document.apis.some((api) => api.type === type && api.url === url), url);
  }
}

test("discovery.https: poppy.json is at the well-known path", () => {
  assertHttps(sandbox.url);
  assert.equal(poppy.status, 200);
});

test("discovery.redirects-https: the well-known URL does not redirect", () =>
  assert.equal(poppy.headers.get("location"), null));

test("discovery.redirects-well-known: the document comes from the exact path", async () =>
  assert.equal((await fetch(`${sandbox.url}/.well-known/poppy.json`)).redirected, false));

test("discovery.json: it is a JSON object", () => assert.ok(isObject(poppy.body)));

test("discovery.schema: each field has its form", () => {
  assertText(document.organization.name);
  for (const { url, description } of document.apis) {
    assertHttps(url);
    assertText(description);
  }
  Object.values(document.auth.scopes).forEach(assertText);
  assertHttps(document.tasks.endpoint);
  for (const { version } of Object.values(document.extensions).flat()) assert.match(version, /^\d+$/);
});

test("discovery.protocol-version: it is 1.0", () => assert.equal(document.protocol_version, "1.0"));

test("discovery.supported-versions: no other version is served", () =>
  assert.deepEqual(document.supported_versions ?? {}, {}));

test("discovery.domain-matches-host: the domain is the host, with its port", () =>
  assert.equal(document.organization.domain, new URL(sandbox.url).host));

test("discovery.interface-present: both APIs are listed, and conversations", () => {
  assert.deepEqual(document.apis.map((api) => api.type).sort(), ["mcp", "openapi"]);
  assert.deepEqual(
    document.agent.protocols.map(({ type }) => type),
    ["poppy"],
  );
});

test("discovery.extension-names: by default there is Operations 3 alone, with no endpoint", () =>
  assert.deepEqual(document.extensions, { operations: [{ version: "3" }] }));

test("discovery.web-disabled: agents are asked not to browse, and there is no browser join", () =>
  assert.deepEqual(document.web, { disabled: true }));

test("every URL in the documents is HTTPS", () => {
  const urls = JSON.stringify([document, resource, server, openapi.servers]).match(/(?<=")\w+:\/\/[^"]+/g);
  assert.ok(urls.length > 10);
  urls.forEach(assertHttps);
});

test("each scope has both hints", () => {
  const hints = document.auth.scope_hints;
  assert.deepEqual(Object.keys(hints).sort(), scopes.toSorted());
  for (const { changes, personal_data } of Object.values(hints)) {
    assert.match(changes, /^(none|reversible|irreversible)$/);
    assert.equal(typeof personal_data, "boolean");
  }
  assert.deepEqual(hints["accounts:read"], { changes: "none", personal_data: true });
  assert.equal(hints["payments:write"].changes, "irreversible");
});

test("metadata.issuer-required: there is one issuer", () =>
  assert.deepEqual(resource.authorization_servers, [sandbox.url]));

test("metadata.resource-metadata: the resource is the domain", () =>
  assert.equal(resource.resource, `https://${document.organization.domain}`));

test("metadata.issuer-chosen: poppy.json names no other issuer", () =>
  assert.ok([undefined, sandbox.url].includes(document.auth.issuer)));

test("metadata.published: the issuer's metadata is where RFC 8414 puts it", async () =>
  assert.ok(isObject(ok(await request(`${sandbox.url}/.well-known/oauth-authorization-server`)))));

test("metadata.schema: each field has its form", () => {
  for (const [name, value] of Object.entries(server)) {
    if (name.endsWith("_endpoint")) assertHttps(value);
    if (name.endsWith("_supported") && value !== true && value !== false) value.forEach(assertText);
  }
  assertHttps(server.pushed_authorization_request_endpoint);
  assert.ok(server.token_endpoint_auth_methods_supported.includes("private_key_jwt"));
  for (const alg of ["ES256", "PS384"]) {
    assert.ok(server.token_endpoint_auth_signing_alg_values_supported.includes(alg), alg);
  }
  assert.ok(server.dpop_signing_alg_values_supported.includes("ES256"));
});

test("metadata.issuer-matches: both documents spell the issuer alike", () =>
  assert.equal(server.issuer, resource.authorization_servers[0]));

test("metadata.protected-resources: the issuer lists the domain", () =>
  assert.ok(server.protected_resources.includes(`https://${document.organization.domain}`)));

test("metadata.token-endpoint: there is one", () => assertHttps(server.token_endpoint));

test("metadata.revocation-endpoint: there is one", () => assertHttps(server.revocation_endpoint));

test("metadata.grant-types: refresh, Direct, Device and x401's exchange, and by default no more", () =>
  assert.deepEqual(server.grant_types_supported.toSorted(), [
    "authorization_code",
    "refresh_token",
    DEVICE_GRANT,
    "urn:ietf:params:oauth:grant-type:token-exchange",
  ]));

test("metadata.authorization-endpoint: there is one", () => assertHttps(server.authorization_endpoint));

test("metadata.device-authorization-endpoint: there is one", () =>
  assertHttps(server.device_authorization_endpoint));

test("metadata.scopes-supported: every scope that an action needs is listed", () => {
  const operations = Object.values(openapi.paths).flatMap(Object.values);
  const needed = operations.flatMap(({ security = [] }) => security.flatMap(Object.values)).flat();
  assert.ok(needed.includes("payments:write"));
  for (const scope of needed) assert.ok(scopes.includes(scope), scope);
});

test("metadata.scopes-described: every listed scope is described", () =>
  assert.deepEqual(Object.keys(document.auth.scopes).sort(), scopes.toSorted()));

test("openapi.loads: the description is valid", async () =>
  assert.deepEqual(await new Validator().validate(structuredClone(openapi)), { valid: true }));

test("openapi.version: it is 3.0 or 3.1", () => assert.match(openapi.openapi, /^3\.[01]\./));

test("mcp.metadata: its resource is the URL in poppy.json", async () =>
  assert.equal(ok(await request(mcpMetadata)).resource, company.mcp));

test("mcp.authorization-servers: it names the issuer", async () =>
  assert.ok(ok(await request(mcpMetadata)).authorization_servers.includes(company.issuer)));

test("mcp.no-token: a public tool answers, and another points to the metadata", async () => {
  assert.ok(!(await session.mcp("list_products")).result.isError);
  assertChallenged(await session.mcp("list_accounts"), 401, RegExp(`resource_metadata="${mcpMetadata}"`));
});

test("mcp.invalid-token: an invented token is refused, with the metadata", async () => {
  const tokens = { token_type: "Bearer", access_token: randomId() };
  const reply = await session.mcp("list_products", {}, { tokens });
  assertChallenged(reply, 401, /error="invalid_token"/);
  assertChallenged(reply, 401, RegExp(`resource_metadata="${mcpMetadata}"`));
});

test("tasks.response: a signed-out session gets the excluded tasks and where to send feedback", async () => {
  const reply = await session.tasks();
  assert.equal(reply.status, 200);
  assert.ok(reply.body.excluded_tasks.length);
  for (const { task } of reply.body.excluded_tasks) assertText(task);
  assertHttps(reply.body.feedback.endpoint);
  assert.equal(reply.body.skill_index, undefined);
});

test("tasks.alternative-references: each alternative says how or where", async () => {
  const alternatives = ok(await session.tasks()).excluded_tasks.flatMap((task) => task.alternative ?? []);
  assert.ok(alternatives.length);
  alternatives.forEach(assertAlternative);
});

test("every session gets the same tasks", async () =>
  assert.deepEqual(ok(await (await (await newAgent()).session()).tasks()), ok(await session.tasks())));

test("feedback.no-session: a report needs the Session header", async () => {
  const headers = { "poppy-session": undefined };
  assertRefused(await session.feedback(REPORT, { headers }), 400, "invalid_session");
});

test("feedback.accepted: a report gets 202 and no body, up to the longest allowed", async () => {
  for (const report of [REPORT, { task: "é".repeat(200), description: "é".repeat(2000), later: true }]) {
    const { status, body } = await session.feedback(report);
    assert.deepEqual([status, body], [202, ""]);
  }
});

test("feedback.invalid: a malformed or overlong report is invalid_request", async () => {
  for (const report of [
    {},
    [],
    { task: REPORT.task },
    { description: REPORT.description },
    { ...REPORT, task: 7 },
    { ...REPORT, task: "x".repeat(201) },
    { ...REPORT, description: "x".repeat(2001) },
  ]) {
    assertRefused(await session.feedback(report), 400, "invalid_request");
  }
});

test("a rate limit is 429 with Retry-After", async () => {
  const { newAgent } = await beside((config) => (config.rates.signed_out_calls = 1));
  const limited = await (await newAgent()).session();
  for (const api of ["rest", "mcp"]) {
    const replies = await Promise.all([1, 2, 3].map(() => limited[api]("list_products")));
    const refused = replies.find(({ status }) => status === 429);
    assert.match(refused?.headers.get("retry-after") ?? `no 429 on ${api}`, /^[1-9]\d*$/);
  }
});
