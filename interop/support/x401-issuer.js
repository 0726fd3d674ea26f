// An issuer's certificates, from openssl, and its HTTPS site with the status lists.
import { execFileSync } from "node:child_process";
import { createPrivateKey, sign, X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";

import { CoseKey, SignatureAlgorithm } from "@owf/mdoc";
import { createHeaderAndPayload, StatusList, StatusListCwt } from "@owf/token-status-list";
import { SignJWT } from "jose";

import { listen, scratchDir } from "./servers.js";

const MDL_SIGNER = "extendedKeyUsage=critical,1.0.18013.5.1.2";
const MDL_READER = "extendedKeyUsage=critical,1.0.18013.5.1.6";
const X5CHAIN = 33;

export const now = () => Math.floor(Date.now() / 1000);
export const es256 = (key, data) => sign("sha256", Buffer.from(data), { key, dsaEncoding: "ieee-p1363" });
export const coseKey = (key) => CoseKey.fromJwk({ ...key.export({ format: "jwk" }), alg: "ES256" });

/** A P-521 root, a P-384 intermediate, and P-256 leaves. Every issuer has the same names. */
export function newIssuer() {
  const dir = scratchDir();
  const read = (name) => readFileSync(join(dir, name));
  function certify(name, curve, by, ...extensions) {
    const args = [
      ...`req -x509 -newkey ec -pkeyopt ec_paramgen_curve:${curve} -nodes -days 2`.split(" "),
      ...["-subj", `/C=US/CN=${name}`, "-keyout", `${name}.key`, "-out", `${name}.pem`],
      ...(by ? ["-CA", `${by}.pem`, "-CAkey", `${by}.key`] : []),
      by === "intermediate" ? "-sha384" : "-sha512",
      ...extensions.flatMap((extension) => ["-addext", extension]),
    ];
    execFileSync("openssl", args, { cwd: dir, stdio: "pipe" });
    return new X509Certificate(read(`${name}.pem`)).raw;
  }
  const endEntity = ["basicConstraints=critical,CA:FALSE", "subjectAltName=DNS:localhost"];
  certify("root", "P-521", undefined, "keyUsage=critical,keyCertSign");
  const intermediate = certify("intermediate", "P-384", "root", "keyUsage=critical,keyCertSign");
  certify("site", "P-256", "root", ...endEntity);
  function signer(name, usage, ...more) {
    const leaf = certify(name, "P-256", "intermediate", ...endEntity, `keyUsage=critical,${usage}`, ...more);
    const chain = [leaf, intermediate];
    const x5c = chain.map((der) => der.toString("base64"));
    return { key: createPrivateKey(read(`${name}.key`)), chain, x5c };
  }
  const keyId = execFileSync("openssl", ["x509", "-noout", "-ext", "subjectKeyIdentifier"], {
    input: read("root.pem"),
  });
  return {
    rootFile: join(dir, "root.pem"),
    rootKeyId: Buffer.from(String(keyId).split("\n")[1].replace(/\W/g, ""), "hex").toString("base64url"),
    tls: { key: read("site.key"), cert: read("site.pem") },
    signer: signer("signer", "digitalSignature"),
    mdlSigner: signer("mdl-signer", "digitalSignature", MDL_SIGNER),
    mayNotSign: signer("may-not-sign", "keyAgreement"),
    reader: signer("reader", "digitalSignature", MDL_READER),
  };
}

function listAsJwt(statuses, uri, { key, x5c }) {
  const list = new StatusList(statuses, 1);
  const claims = { sub: uri, iat: now(), exp: now() + 3600 };
  const { header, payload } = createHeaderAndPayload(list, claims, { alg: "ES256", x5c });
  return new SignJWT(payload).setProtectedHeader(header).sign(key);
}

function listAsCwt(statuses, subject, { key, chain }) {
  const statusList = new StatusList(statuses, 1);
  const times = { issuedAt: new Date(), expirationTime: new Date(Date.now() + 3_600_000) };
  const protectedHeaders = new Map([[1, SignatureAlgorithm.ES256], ...(chain ? [[X5CHAIN, chain]] : [])]);
  return new StatusListCwt({ protectedHeaders, payload: { statusList, subject, ...times } }).signAndEncode(
    { signingKey: coseKey(key), algorithm: SignatureAlgorithm.ES256 },
    { sign: async ({ toBeSigned }) => es256(key, toBeSigned) },
  );
}

/** W3C Bitstring Status List 1.0, whose bytes fill from the highest bit. */
function listAsBitstring(statuses, uri, { key, x5c }) {
  const bytes = Buffer.alloc(16 * 1024);
  statuses.forEach((status, at) => (bytes[at >> 3] |= status << (7 - (at % 8))));
  const encodedList = `u${gzipSync(bytes).toString("base64url")}`;
  const credentialSubject = { type: "BitstringStatusList", statusPurpose: "revocation", encodedList };
  const vc = { id: uri, type: ["VerifiableCredential", "BitstringStatusListCredential"], credentialSubject };
  return new SignJWT({ nbf: now(), vc }).setProtectedHeader({ alg: "ES256", typ: "JWT", x5c }).sign(key);
}

/** The kind of status list that goes with each format of credential. */
const LISTS = {
  "dc+sd-jwt": ["application/statuslist+jwt", listAsJwt],
  mso_mdoc: ["application/statuslist+cwt", listAsCwt],
  jwt_vc_json: ["application/jwt", listAsBitstring],
};

/** Serves under the issuer's root. `publish` is as on an agent's site. */
export async function issuerSite(issuer) {
  const [documents, asked] = [new Map(), []];
  const port = await listen(async ({ url }, response) => {
    asked.push(url);
    const [type, body] = (await documents.get(url)?.()) ?? [];
    response.writeHead(body ? 200 : 503, { "content-type": type ?? "text/plain" }).end(body);
  }, issuer.tls);
  const url = `https://localhost:${port}`;
  function host(answer) {
    const path = `/document-${documents.size}`;
    documents.set(path, () => answer(url + path));
    return url + path;
  }
  return {
    url,
    asked,
    publish: (write) => host((own) => ["application/json", JSON.stringify(write(own))]),
    /** A credential's entry in a new list. Its neighbours are revoked, so a wrong bit shows. */
    statusEntry(format = "dc+sd-jwt", signer = issuer.signer) {
      const [type, write] = LISTS[format];
      const entry = { idx: 11, isRevoked: false, isDown: false };
      entry.uri = host(async (uri) => {
        if (entry.isDown) return undefined;
        const statuses = Array.from({ length: 32 }, (_, at) => Number(at !== entry.idx || entry.isRevoked));
        return [type, await write(statuses, uri, signer)];
      });
      return entry;
    },
  };
}
