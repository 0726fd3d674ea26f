// What one file's x401 tests share: an HTTPS sandbox that trusts one issuer, a wallet, and a browser.
import assert from "node:assert/strict";
import { join } from "node:path";

import { Agent, send } from "./agent.js";
import { Customer, openBrowser } from "./customer.js";
import { payment, procura, startSandbox } from "./procura.js";
import { errorOf, exchange, inline, payloadOf, proofResponse, tokenObject } from "./x401-agent.js";
import { issuerSite, newIssuer } from "./x401-issuer.js";
import { walletOf } from "./x401-wallet.js";

let wires = 0;
/** The arguments of a wire that repeats no other. */
export const newWire = () => payment("250.00", `wire ${++wires}`);

/** The proof was taken, and the customer has still to sign. */
export function assertAccepted(reply, status = 403) {
  const seen = [reply.status, reply.body.error, errorOf(reply)?.error, reply.headers.has("proof-request")];
  assert.deepEqual(seen, [status, "customer_approval_required", undefined, false]);
  return reply.body.approval;
}

export async function startBank() {
  const issuer = newIssuer();
  const site = await issuerSite(issuer);
  const sandbox = await startSandbox({ https: true, trustCa: issuer.rootFile });
  const browser = await openBrowser({ trust: [sandbox.url, sandbox.bank] });
  const customer = await Customer.arrive(browser);
  const wallet = walletOf(issuer, site);

  const log = () =>
    String(procura("log", "show", "cust-1001", "--json", "--config", join(sandbox.dir, "procura.toml")));
  const records = () =>
    log()
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line));
  const refusals = (code) => records().filter(({ event }) => event.proof_refused?.fault === code).length;

  /** A Result Artifact for the request in `reply`. */
  async function answer(reply, options) {
    const payload = payloadOf(reply);
    return inline(payload, await wallet(payload.credential_requirements, options));
  }

  return {
    ...{ issuer, site, sandbox, browser, customer, wallet, log, records, answer },

    async newAgent({ as = customer, scope = "accounts:read payments:write" } = {}) {
      const agent = await Agent.register(sandbox);
      agent.connect = () => agent.signIn(as, { scope, resource: undefined });
      agent.rest = (name, body, proof, at = sandbox) => {
        const token = agent.tokens.access_token;
        return send(`${at.url}/api/${name}`, { token, body, headers: proofResponse(proof) });
      };
      agent.wire = (args, proof, at) => agent.rest("send_wire", args, proof, at);
      return agent.connect();
    },

    /** A token object, for a good answer to the request in `reply`. */
    async tokenFor(reply) {
      const exchanged = await exchange(payloadOf(reply), await answer(reply));
      assert.equal(exchanged.status, 200, errorOf(exchanged)?.error);
      return tokenObject(exchanged.body);
    },

    /** `attempt` is refused with `code`, leaves one record of that, and moves no money. */
    async assertRefused(code, attempt, status = 401, error = "proof_required") {
      const [before, ledger] = [refusals(code), await sandbox.ledger()];
      const reply = await attempt();
      assert.deepEqual([reply.status, reply.body.error, errorOf(reply)?.error], [status, error, code]);
      assert.equal(refusals(code), before + 1, "records of the refusal");
      assert.deepEqual(await sandbox.ledger(), ledger);
      return reply;
    },
  };
}
