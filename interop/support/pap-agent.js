// An agent for the Personal Agent Protocol 1.0, written on jose from the specification alone.
// Numbers in comments are its sections. A `change` lets a test spoil one JWT: { header, claims, key }.
import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { text } from "node:stream/consumers";

import { calculateJwkThumbprint, exportJWK, generateKeyPair, SignJWT } from "jose";

import { callbackUrl } from "./agent.js";
import { Customer, openBrowser } from "./customer.js";
import { BINARY, configure, ROOT, startSandbox } from "./procura.js";
import { agentSite, freePorts, listen, run, sendJson } from "./servers.js";

export const DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code";
export const MEDIATED_GRANT = "https://personalagentprotocol.org/grant/mediated-sign-in";
export const SCOPE = "accounts:read payments:write appointments:read appointments:write";

export const now = () => Math.floor(Date.now() / 1000);
export const randomId = () => randomBytes(18).toString("base64url");
export const sha256 = (text) => createHash("sha256").update(text).digest("base64url");
const defined = (object) => Object.entries(object).filter(([, value]) => value !== undefined);

export async function newKey(alg = "ES256") {
  const { privateKey, publicKey } = await generateKeyPair(alg, { extractable: true });
  const jwk = await exportJWK(publicKey);
  return { alg, privateKey, jwk, kid: await calculateJwkThumbprint(jwk) };
}

function sign(key, header, claims, change = {}) {
  const signer = change.key ?? key;
  return new SignJWT({ iat: now(), jti: randomId(), ...claims, ...change.claims })
    .setProtectedHeader({ alg: signer.alg, ...header, ...change.header })
    .sign(signer.privateKey);
}

/** HTTPS only, and no redirect is followed (3). A header that is given as undefined is left out. */
export async function request(url, { method = "GET", headers = {}, body } = {}) {
  assert.equal(new URL(url).protocol, "https:");
  const reply = await fetch(url, { method, headers: defined(headers), body, redirect: "manual" });
  const text = await reply.text();
  const isJson = text && reply.headers.get("content-type")?.includes("json");
  return { status: reply.status, headers: reply.headers, body: isJson ? JSON.parse(text) : text };
}

/** The body of a reply that has to be a success. */
export function ok({ status, body }) {
  assert.ok(status >= 200 && status < 300, `${status}: ${JSON.stringify(body)}`);
  return body;
}

export function assertRefused({ status, body }, ...expected) {
  assert.deepEqual([status, body.error], expected, `${status}: ${JSON.stringify(body)}`);
}

/** A refusal of the access token, which OAuth puts in the challenge (7). */
export function assertChallenged({ status, headers, body }, expectedStatus, pattern) {
  assert.equal(status, expectedStatus, JSON.stringify(body));
  assert.match(headers.get("www-authenticate") ?? "", pattern);
}

export function wellKnown(name, identifier) {
  const { origin, pathname } = new URL(identifier);
  return `${origin}/.well-known/${name}${pathname.replace(/\/$/, "")}`;
}

/** The `resource` that tokens for a service must name, if it wants tokens of its own (4.5). */
async function ownResource(service, home) {
  const { status, body } = await request(wellKnown("oauth-protected-resource", service));
  return status === 200 && body.resource === service && service !== home ? service : undefined;
}

/** Finds a Company from its domain, with the checks that section 3 asks of an agent. */
export async function discover(domain) {
  let url = new URL(`https://${domain}/.well-known/poppy.json`);
  let reply = await request(url);
  for (let hops = 0; hops < 5 && reply.headers.has("location"); hops++) {
    url = new URL(reply.headers.get("location"), url);
    reply = await request(url);
  }
  const document = ok(reply);
  assert.equal(url.pathname + url.search, "/.well-known/poppy.json");
  assert.equal(document.organization.domain.toLowerCase(), url.host);
  assert.match(document.protocol_version, /^1\.\d+$/);
  assert.notEqual(document.auth?.disabled, true);

  const home = `https://${url.host}`;
  const resource = ok(await request(wellKnown("oauth-protected-resource", home)));
  assert.equal(resource.resource, home);
  const servers = resource.authorization_servers;
  const issuer = document.auth?.issuer ?? (servers.length === 1 ? servers[0] : undefined);
  assert.ok(servers.includes(issuer));
  const server = ok(await request(wellKnown("oauth-authorization-server", issuer)));
  assert.equal(server.issuer, issuer);
  assert.ok(server.protected_resources.includes(home));

  const urlOf = (type) => document.apis.find((api) => api.type === type).url;
  const openapi = ok(await request(urlOf("openapi")));
  const [rest, mcp] = [openapi.servers[0].url, urlOf("mcp")];
  const resources = { rest: await ownResource(rest, home), mcp: await ownResource(mcp, home) };
  assert.equal(resources.mcp, mcp);
  return { url: home, document, resource, issuer, server, openapi, rest, mcp, resources };
}

/** One agent, acting for one user at one Company. */
export class PersonalAgent {
  static async publish(company, site, { alg, dpop = true, metadata } = {}) {
    const key = await newKey(alg);
    const client = {
      client_name: "Personal agent",
      jwks_uri: site.publish(() => ({ keys: [{ ...key.jwk, kid: key.kid, alg: key.alg, use: "sig" }] })),
      redirect_uris: [await callbackUrl()],
      token_endpoint_auth_method: "private_key_jwt",
      ...metadata,
    };
    const id = site.publish((client_id) => ({ client_id, ...client }));
    const dpopKey = dpop && company.server.dpop_signing_alg_values_supported?.includes("ES256");
    const own = { company, key, client, id, userId: randomId(), dpopKey: dpopKey && (await newKey()) };
    return Object.assign(new PersonalAgent(), own, { tokens: {} });
  }

  assertion(change) {
    const claims = { iss: this.id, sub: this.id, aud: this.company.issuer, iat: now(), exp: now() + 60 };
    return sign(this.key, { kid: this.key.kid }, claims, change);
  }

  /** A DPoP proof, if this agent has a key for them. */
  async proof(htm, htu, token, change) {
    if (!this.dpopKey) return undefined;
    const header = { typ: "dpop+jwt", jwk: (change?.key ?? this.dpopKey).jwk };
    return sign(this.dpopKey, header, { htm, htu, ath: token && sha256(token) }, change);
  }

  /** A request to the authorization server's `NAME_endpoint`. */
  async oauth(name, parameters, { assertion, proof, headers } = {}) {
    const url = this.company.server[`${name}_endpoint`];
    const form = {
      client_id: this.id,
      client_assertion_type: "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
      client_assertion: await this.assertion(assertion),
      ...parameters,
    };
    headers = { dpop: await this.proof("POST", url, undefined, proof), ...headers };
    return request(url, { method: "POST", headers, body: new URLSearchParams(defined(form)) });
  }

  /** A token request. What it yields is kept under the service that it is for. */
  async token(parameters, options) {
    const reply = await this.oauth("token", parameters, options);
    if (reply.status === 200) {
      if (parameters.grant_type !== "refresh_token") this.tokens = {};
      this.tokens[parameters.resource ?? "default"] = reply.body;
      this.refreshToken = reply.body.refresh_token ?? this.refreshToken;
    }
    return reply;
  }

  refresh(parameters, options) {
    const grant = { grant_type: "refresh_token", refresh_token: this.refreshToken };
    return this.token({ ...grant, ...parameters }, options);
  }

  async tokenFor(resource) {
    if (!this.refreshToken) return undefined;
    return this.tokens[resource ?? "default"] ?? ok(await this.refresh({ resource }));
  }

  /** Starts Direct Sign-In (4.2). `pushed` is the reply to the pushed request. */
  async direct(parameters, { push = true, ...options } = {}) {
    const { server, issuer } = this.company;
    const code_verifier = randomId() + randomId();
    const asked = {
      response_type: "code",
      client_id: this.id,
      redirect_uri: this.client.redirect_uris[0],
      scope: SCOPE,
      state: randomId(),
      code_challenge: sha256(code_verifier),
      code_challenge_method: "S256",
      prompt: "consent",
      ...parameters,
    };
    const pushed = push && (await this.oauth("pushed_authorization_request", asked, options));
    const query = push ? { client_id: this.id, request_uri: pushed.body.request_uri } : asked;
    const finish = ({ searchParams: answer }, more, how) => {
      assert.deepEqual([answer.get("iss"), answer.get("state")], [issuer, asked.state]);
      const grant = { code: answer.get("code"), redirect_uri: asked.redirect_uri, code_verifier };
      return this.token({ grant_type: "authorization_code", ...grant, ...more }, how);
    };
    return { pushed, url: `${server.authorization_endpoint}?${new URLSearchParams(defined(query))}`, finish };
  }

  async signIn(customer, parameters) {
    const { pushed, url, finish } = await this.direct(parameters);
    ok(pushed);
    ok(await finish(await customer.allow(url)));
    return this;
  }

  /** Starts Device Sign-In (4.3). */
  async device(scope = SCOPE) {
    const started = ok(await this.oauth("device_authorization", { scope }));
    const hosts = [this.company.issuer, this.company.url].map((url) => new URL(url).host);
    for (const link of [started.verification_uri, started.verification_uri_complete].filter(Boolean)) {
      assert.ok(link.startsWith("https:") && hosts.includes(new URL(link).host), link);
    }
    const grant = { grant_type: DEVICE_GRANT, device_code: started.device_code };
    return { ...started, poll: (more, options) => this.token({ ...grant, ...more }, options) };
  }

  mediated(parameters) {
    return this.token({ grant_type: MEDIATED_GRANT, ...parameters });
  }

  async signOut() {
    ok(await this.oauth("revocation", { token: this.refreshToken, token_type_hint: "refresh_token" }));
    Object.assign(this, { refreshToken: undefined, tokens: {} });
  }

  /** `claims` are in each of its JWTs. */
  async session({ operations = true, claims } = {}) {
    const own = { sid: randomId(), sub: this.userId, ...claims };
    const extensions = operations ? '"operations";v="3"' : undefined;
    return Object.assign(new Session(), { agent: this, claims: own, extensions, key: await newKey() });
  }
}

/** An approval of an operation's revision, as the user gave it (Operations, 6). */
export function approvalOf({ operation_id, revision }, more) {
  return { operation_id, revision, approver: "user", approved_at: now(), input_type: "tap", ...more };
}

class Session {
  /** The value of `Poppy-Session` for one request (5.2). */
  async jwt(htm, htu, token, { session, delegation } = {}) {
    const { id: iss, key, company } = this.agent;
    const vouched = { iss, cnf: { jwk: this.key.jwk }, exp: now() + 3600 };
    const poppy_dlg = await sign(key, { typ: "poppy-delegation+jwt", kid: key.kid }, vouched, delegation);
    const claims = { iss, aud: company.issuer, ...this.claims, htm, htu, ath: token && sha256(token) };
    return sign(this.key, { typ: "poppy-session+jwt", kid: this.key.kid, poppy_dlg }, claims, session);
  }

  /** `tokens` is a token response; without one the request is signed out. `node` is the origin that takes the request. */
  async send(method, url, { tokens, body, headers, proof, node, ...changes } = {}) {
    const [token, htu] = [tokens?.access_token, url.split("?")[0]];
    const isBound = tokens?.token_type === "DPoP";
    const all = {
      "poppy-session": await this.jwt(method, htu, token, changes),
      "poppy-version": "1.0",
      "poppy-extensions": this.extensions,
      authorization: token && `${tokens.token_type} ${token}`,
      dpop: isBound ? await this.agent.proof(method, htu, token, proof) : undefined,
      "content-type": body && "application/json",
      ...headers,
    };
    const target = node ? url.replace(new URL(url).origin, node) : url;
    return request(target, { method, headers: all, body: body && JSON.stringify(body) });
  }

  /** A request to `path` under the conversation endpoint (8.2). With a body it is a POST, and gets a request id. */
  async converse(path, body, { cursor, wait, ...options } = {}) {
    const { endpoint } = this.agent.company.document.agent.protocols.find(({ type }) => type === "poppy");
    const query = String(new URLSearchParams(defined({ cursor, wait })));
    const tokens = "tokens" in options ? options.tokens : await this.agent.tokenFor();
    const sent = { ...options, tokens, body: body && { id: randomId(), ...body } };
    return this.send(body ? "POST" : "GET", endpoint + path + (query && `?${query}`), sent);
  }

  tasks(options) {
    return this.send("GET", this.agent.company.document.tasks.endpoint, options);
  }

  async feedback(body, options) {
    return this.send("POST", ok(await this.tasks()).feedback.endpoint, { body, ...options });
  }

  /** Calls an action at the path that the OpenAPI description gives for it. */
  async rest(name, body = {}, { approval, ...options } = {}) {
    const { openapi, rest, resources } = this.agent.company;
    const [path] = Object.entries(openapi.paths).find(([, item]) => item.post?.operationId === name);
    const members = approval && defined(approval).map(([key, value]) => `${key}=${JSON.stringify(value)}`);
    const headers = { "poppy-approval": members?.join(", "), ...options.headers };
    const tokens = "tokens" in options ? options.tokens : await this.agent.tokenFor(resources.rest);
    return this.send("POST", rest.replace(/\/$/, "") + path, { ...options, tokens, body, headers });
  }

  /** Calls a tool. Where there is a `result`, `body` is its structured content. */
  async mcp(name, args = {}, { approval, ...options } = {}) {
    const { mcp, resources } = this.agent.company;
    const _meta = {
      "io.modelcontextprotocol/protocolVersion": "2026-07-28",
      "io.modelcontextprotocol/clientCapabilities": {},
      "personalagentprotocol.org/approval": approval,
    };
    const body = { jsonrpc: "2.0", id: 1, method: "tools/call", params: { name, arguments: args, _meta } };
    const headers = {
      accept: "application/json, text/event-stream",
      "mcp-protocol-version": "2026-07-28",
      "mcp-method": "tools/call",
      "mcp-name": name,
      ...options.headers,
    };
    const tokens = "tokens" in options ? options.tokens : await this.agent.tokenFor(resources.mcp);
    const reply = await this.send("POST", mcp, { ...options, tokens, body, headers });
    const { result } = reply.body;
    return result ? { ...reply, result, body: result.structuredContent } : reply;
  }
}

/** A message that the agent wrote, as the body of a request (8.3). */
export const saying = (text, more) => ({ message: { author: { type: "agent" }, text, ...more } });

/** A conversation as its agent holds it: the id, and the last cursor (8.5). `options` gives those of each request. */
export class Conversation {
  static async start(session, body = saying("Hello."), options = () => ({})) {
    const { conversation_id: id } = ok(await session.converse("", body, options()));
    return Object.assign(new Conversation(), { session, id, options });
  }

  /** The same conversation, from another session. */
  in(session) {
    return Object.assign(new Conversation(), this, { session });
  }

  post(name, body = {}, options) {
    return this.session.converse(`/${this.id}/${name}`, body, { ...this.options(), ...options });
  }

  say(text, more) {
    return this.post("messages", saying(text, more));
  }

  read(options) {
    return this.session.converse(`/${this.id}/events`, undefined, { ...this.options(), ...options });
  }

  /** Reads on from the last cursor until the Company has stopped working. Gives the state, and all the new events. */
  async catchUp() {
    const events = [];
    for (let wait; ; wait = 10) {
      const page = ok(await this.read({ cursor: this.cursor, wait }));
      events.push(...page.events);
      this.cursor = page.cursor;
      if (!page.has_more && !page.working) return { ...page, events };
    }
  }
}

/** A login with a link for each customer. The sandbox's own serves one gateway's address only. */
async function startLogin() {
  const [key, idTokens] = [await newKey(), new Map()];
  const port = await listen(async (request, response) => {
    const { pathname, searchParams } = new URL(request.url, issuer);
    if (pathname === "/keys") return sendJson(response, { keys: [{ ...key.jwk, kid: key.kid }] });
    if (pathname === "/token") {
      const code = new URLSearchParams(await text(request)).get("code");
      return sendJson(response, { id_token: idTokens.get(code) });
    }
    if (pathname !== "/authorize") {
      const urls = { authorization_endpoint: `${issuer}/authorize`, token_endpoint: `${issuer}/token` };
      return sendJson(response, { issuer, jwks_uri: `${issuer}/keys`, ...urls });
    }
    const { client_id: aud, nonce, state, redirect_uri } = Object.fromEntries(searchParams);
    const claims = { iss: issuer, aud, nonce, acr: "mfa", auth_time: now(), exp: now() + 600 };
    const links = ["cust-1001", "cust-1002", "cust-1003"].map(async (sub) => {
      const code = randomId();
      idTokens.set(code, await sign(key, { kid: key.kid }, { ...claims, sub }));
      return `<p><a href="${redirect_uri}?${new URLSearchParams({ code, state })}">${sub}</a>`;
    });
    response.setHeader("content-type", "text/html").end((await Promise.all(links)).join(""));
  });
  const issuer = `http://127.0.0.1:${port}`;
  return issuer;
}

async function serveHttps(config, url, flags = []) {
  const program = run(BINARY, ["serve", "--config", config, ...flags], { cwd: ROOT });
  await program.until("it was ready", async () => (await fetch(`${url}/readyz`).catch(() => ({}))).ok);
  return program;
}

/** What one file's tests share: an HTTPS sandbox that trusts the agents' site, and one browser. */
export async function startCompany() {
  const site = await agentSite();
  const sandbox = await startSandbox({ https: true, trustCa: site.caFile });
  const browser = await openBrowser({ trust: [sandbox.url, sandbox.bank] });
  const at = async (url) => {
    const company = await discover(new URL(url).host);
    return { company, newAgent: (options) => PersonalAgent.publish(company, site, options) };
  };
  return {
    ...(await at(sandbox.url)),
    site,
    sandbox,
    arrive: (id) => Customer.arrive(browser, { id }),
    /** A server of the test's own, with the certificate of the agents' site. */
    listenAsSite(handler) {
      const read = (name) => readFileSync(join(dirname(site.caFile), name));
      return listen(handler, { key: read("site.key"), cert: read("site.pem") });
    },
    /** Another HTTPS gateway in front of the same bank, with its configuration changed. */
    async beside(change) {
      const port = await freePorts();
      const own = {
        public_url: `https://localhost:${port}`,
        listen: `127.0.0.1:${port}`,
        back_office: undefined,
        conversations: undefined,
      };
      const issuer = await startLogin();
      const config = (config) => change(Object.assign(config, own, { login: { ...config.login, issuer } }));
      const file = configure(sandbox.dir, { config });
      const program = await serveHttps(file, own.public_url);
      return { ...(await at(own.public_url)), program, dir: dirname(file) };
    },
    /** A second node of the sandbox's gateway, on its store. Returns the node's origin. */
    async secondNode() {
      const port = await freePorts();
      const flags = ["--listen", `127.0.0.1:${port}`, "--back-office", `127.0.0.1:${port + 2}`];
      await serveHttps(join(sandbox.dir, "procura.toml"), `https://localhost:${port}`, flags);
      return `https://localhost:${port}`;
    },
  };
}

/** The customer's part of Device Sign-In, up to the consent page. */
export async function enterCode(customer, { verification_uri, user_code }) {
  await customer.open(verification_uri);
  await customer.page.getByRole("textbox").fill(user_code);
  await customer.press("Continue");
}

let bookings = 0;

/** Books an appointment, and returns the arguments that cancel it. */
export async function book(session) {
  const starts_at = new Date(Date.now() + ++bookings * 86_400_000).toISOString().replace(/\.\d+/, "");
  return { appointment: ok(await session.rest("book_appointment", { starts_at, topic: "loans" })).result.id };
}

export async function isCancelled(session, { appointment }) {
  const rows = Object.values(ok(await session.rest("list_appointments"))).find(Array.isArray);
  return rows.find(({ id }) => id === appointment).status === "cancelled";
}
