// A small agent's way to the gateway: OAuth with PKCE, and MCP. It is told only the MCP server's address, as any client is.

/** @typedef {{ title: string, status: number, request: string, reply: string }} Exchange With its secrets masked. */
/** @typedef {{ status: number, headers: Headers, body: any }} Reply */
/**
 * @typedef {object} Kept What must outlast the visit to the consent page.
 * @property {{ issuer: string, token_endpoint: string }} [server]
 * @property {string} [clientId]
 * @property {{ state: string, verifier: string }} [pending]
 * @property {{ access_token: string, refresh_token: string }} [tokens]
 */

const REVISION = "2025-11-25";
const NAME = "Sandbox agent";
const SCOPE = "accounts:read payments:write";
const TIMEOUT_MS = 30_000;
const MASK = "••••••••";
const SECRET_FIELDS = ["code", "code_verifier", "refresh_token"];
const SHOWN_HEADERS = ["www-authenticate", "proof-request"];

/** @param {ArrayBuffer | Uint8Array} bytes */
const base64url = (bytes) =>
  btoa(String.fromCharCode(...new Uint8Array(bytes))).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

export const random = () => base64url(crypto.getRandomValues(new Uint8Array(32)));

/** @param {object | undefined} body */
function masked(body) {
  if (body instanceof URLSearchParams) {
    return [...body].map(([name, value]) => `${name}=${SECRET_FIELDS.includes(name) ? MASK : value}`).join("\n&");
  }
  return JSON.stringify(body, (name, value) => (name.endsWith("_token") ? MASK : value), 2) ?? "";
}

/**
 * @param {string} firstLine
 * @param {string[][]} headers
 * @param {object | undefined} body
 */
function shown(firstLine, headers, body) {
  const lines = headers.map(([name, value]) => `${name}: ${name === "authorization" ? `Bearer ${MASK}` : value}`);
  return [firstLine, ...lines, "", masked(body)].join("\n").trim();
}

/** @param {Reply} reply */
function expectSuccess({ status, body }) {
  if (status >= 300) throw new Error(body?.error_description ?? `The gateway answered ${status}.`);
  return body;
}

export class Client {
  /**
   * @param {string} mcp The server's address.
   * @param {Kept} kept
   * @param {(exchange: Exchange) => void} onExchange
   */
  constructor(mcp, kept, onExchange) {
    this.mcp = mcp;
    this.kept = kept;
    this.onExchange = onExchange;
    this.redirectUri = `${location.origin}/`;
  }

  /** Finds the authorization server from a refusal, and registers there. Returns where the customer must go. */
  async beginSignIn() {
    delete this.kept.tokens;
    const refusal = await this.#message("tools/call", { name: "list_accounts", arguments: {} });
    const metadata = /resource_metadata="([^"]+)"/.exec(refusal.headers.get("www-authenticate") ?? "")?.[1];
    if (!metadata) throw new Error(`The gateway answered ${refusal.status}, and named no way to sign in.`);
    const [issuer] = expectSuccess(await this.#send("Who signs agents in?", metadata)).authorization_servers;
    const server = expectSuccess(await this.#send("How?", `${issuer}/.well-known/oauth-authorization-server`));
    const client = { client_name: NAME, redirect_uris: [this.redirectUri], token_endpoint_auth_method: "none" };
    const { client_id } = expectSuccess(await this.#send("Register", server.registration_endpoint, client));

    const pending = { state: random(), verifier: random() };
    Object.assign(this.kept, { server, clientId: client_id, pending });
    const challenge = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(pending.verifier));
    const query = new URLSearchParams({
      response_type: "code",
      client_id,
      redirect_uri: this.redirectUri,
      scope: SCOPE,
      resource: this.mcp,
      state: pending.state,
      code_challenge: base64url(challenge),
      code_challenge_method: "S256",
      purpose: "To read your balances, and to pay a bill",
    });
    return `${server.authorization_endpoint}?${query}`;
  }

  /**
   * Returns the scopes that the customer granted.
   * @param {URLSearchParams} answer What the browser came back with.
   */
  async finishSignIn(answer) {
    const { pending, server } = this.kept;
    delete this.kept.pending;
    // RFC 6749 section 10.12, and RFC 9207 section 2.4.
    if (!pending || answer.get("state") !== pending.state || answer.get("iss") !== server?.issuer) {
      throw new Error("That sign-in was not begun in this tab. Connect again.");
    }
    const code = answer.get("code");
    if (!code) throw new Error("The agent was not allowed, so it can do nothing. Connect again to allow it.");
    const grant = { grant_type: "authorization_code", code, code_verifier: pending.verifier };
    const tokens = await this.#askForTokens("Trade the code for tokens", { ...grant, redirect_uri: this.redirectUri });
    const { scope } = expectSuccess(tokens);
    const clientInfo = { name: NAME, version: "1" };
    expectSuccess(await this.#message("initialize", { protocolVersion: REVISION, capabilities: {}, clientInfo }));
    await this.#message("notifications/initialized");
    return String(scope);
  }

  /**
   * Returns the tool's result, or its refusal, which has `error`.
   * @param {string} name
   * @param {object} [args]
   * @returns {Promise<any>}
   */
  async call(name, args = {}) {
    const send = () => this.#message("tools/call", { name, arguments: args });
    let reply = await send();
    if (reply.status === 401 && this.kept.tokens) {
      const grant = { grant_type: "refresh_token", refresh_token: this.kept.tokens.refresh_token };
      if ((await this.#askForTokens("Refresh the token", grant)).status === 200) reply = await send();
    }
    return reply.body?.result?.structuredContent ?? reply.body?.error?.data ?? expectSuccess(reply);
  }

  /**
   * @param {string} title
   * @param {Record<string, string>} grant
   */
  async #askForTokens(title, grant) {
    const form = new URLSearchParams({ ...grant, client_id: this.kept.clientId ?? "", resource: this.mcp });
    const reply = await this.#send(title, this.kept.server?.token_endpoint ?? "", form);
    if (reply.status === 200) this.kept.tokens = reply.body;
    return reply;
  }

  /**
   * @param {string} method
   * @param {Record<string, unknown>} [params] A message without them is a notification.
   */
  #message(method, params) {
    const headers = [
      ["accept", "application/json, text/event-stream"],
      ["mcp-protocol-version", REVISION],
      ...(this.kept.tokens ? [["authorization", `Bearer ${this.kept.tokens.access_token}`]] : []),
    ];
    const message = { jsonrpc: "2.0", id: params && random().slice(0, 8), method, params };
    return this.#send(String(params?.name ?? method), this.mcp, message, headers);
  }

  /**
   * @param {string} title
   * @param {string} url
   * @param {object} [body] A form, or else JSON.
   * @param {string[][]} [headers]
   * @returns {Promise<Reply>}
   */
  async #send(title, url, body, headers = []) {
    const [method, isForm] = [body ? "POST" : "GET", body instanceof URLSearchParams];
    if (body) headers.push(["content-type", isForm ? "application/x-www-form-urlencoded" : "application/json"]);
    const response = await fetch(url, {
      method,
      headers: Object.fromEntries(headers),
      body: body instanceof URLSearchParams ? body : JSON.stringify(body),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    }).catch(() => {
      throw new Error(`${url} did not answer. Is the sandbox still running?`);
    });
    const { status } = response;
    const reply = { status, headers: response.headers, body: await response.json().catch(() => undefined) };
    const replyHeaders = [...response.headers].filter(([name]) => SHOWN_HEADERS.includes(name));
    const request = shown(`${method} ${url}`, headers, body);
    this.onExchange({ title, status, request, reply: shown(String(status), replyHeaders, reply.body) });
    return reply;
  }
}
