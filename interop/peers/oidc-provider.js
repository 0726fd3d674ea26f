// oidc-provider for the benchmark, with its own store in memory and its cheapest grant. Arguments: PORT JWKS.
import Provider from "oidc-provider";

const [port, jwks] = process.argv.slice(2);
const agent = {
  client_id: "agent",
  grant_types: ["client_credentials"],
  response_types: [],
  redirect_uris: [],
  token_endpoint_auth_method: "private_key_jwt",
  jwks: JSON.parse(jwks),
};

new Provider(`http://localhost:${port}`, {
  clients: [agent],
  features: { clientCredentials: { enabled: true } },
  routes: { token: "/oauth/token" },
  ttl: { ClientCredentials: 3600 },
}).listen(Number(port), "127.0.0.1");
