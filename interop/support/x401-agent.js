// An agent for x401 0.2.0, written from the specification alone. It treats the signed request as opaque.
import assert from "node:assert/strict";

import { send } from "./agent.js";

export const encode = (object) => Buffer.from(JSON.stringify(object)).toString("base64url");

function decode(header) {
  assert.match(header, /^[\w-]+$/, "one base64url object, without padding");
  const object = JSON.parse(Buffer.from(header, "base64url"));
  assert.deepEqual([object.scheme, object.version], ["x401", "0.2.0"]);
  return object;
}

/** The x401 payload of a reply that has to ask for a proof. */
export function payloadOf({ status, headers, body }) {
  assert.ok(headers.has("proof-request"), `no PROOF-REQUEST on ${status}: ${JSON.stringify(body)}`);
  return decode(headers.get("proof-request"));
}

/** The error object of a reply, if it has one. */
export function errorOf({ headers }) {
  return headers.has("proof-result") ? decode(headers.get("proof-result")) : undefined;
}

/** A Result Artifact with its Credential Result inline. */
export const inline = ({ request_id }, credential_result) => ({ request_id, credential_result });

/** Leaves a Credential Result with the verifier, and returns the artifact that refers to it. */
export async function byReference(gateway, { request_id }, result) {
  const { status, body } = await send(`${gateway.url}/x401/results`, { body: result });
  assert.ok(status < 300, `${status}: ${JSON.stringify(body)}`);
  return { request_id, ...body };
}

/** Offers an artifact for a verification token. */
export function exchange({ oauth: { token_endpoint, resource, audience } }, artifact) {
  const body = new URLSearchParams({
    grant_type: "urn:ietf:params:oauth:grant-type:token-exchange",
    subject_token_type: "urn:x401:params:oauth:token-type:result_artifact",
    subject_token: encode(artifact),
    ...(resource && { resource }),
    ...(audience && { audience }),
  });
  return send(token_endpoint, { headers: { "content-type": undefined }, body });
}

export function tokenObject({ token_type, access_token }) {
  return { scheme: "x401", version: "0.2.0", token_type, access_token };
}

/** The header for an artifact or a token object, or none without one. */
export const proofResponse = (object) => (object ? { "proof-response": encode(object) } : {});
