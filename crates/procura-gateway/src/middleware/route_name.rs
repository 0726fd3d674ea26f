//! The name of a route, for labels and the log. A path itself is the caller's text, and may hold a secret.

/// A `*` stands for the rest of a path. The first that fits counts, and the busiest come first.
const ROUTES: &[&str] = &[
    "/mcp",
    "/api/*",
    "/mcp/",
    "/mcp/read-only",
    "/mcp/public",
    "/mcp/*",
    "/forward-auth",
    "/healthz",
    "/readyz",
    "/oauth/token",
    "/oauth/authorize",
    "/oauth/consent",
    "/oauth/device",
    "/oauth/par",
    "/oauth/register",
    "/oauth/revoke",
    "/.well-known/*",
    "/openapi.json",
    "/poppy/tasks",
    "/poppy/feedback",
    "/poppy/conversations",
    "/poppy/conversations/*",
    "/x401/*",
    "/log/*",
    "/login/callback",
    "/login/again",
    "/device",
    "/approve/*",
    "/apply/*",
    "/access/*",
    "/account",
    "/account/*",
    "/assets/*",
    "/",
];

pub(super) fn of(path: &str) -> &'static str {
    let fits = |route: &&str| route.strip_suffix('*').map_or(path == *route, |start| path.starts_with(start));
    ROUTES.iter().copied().find(fits).unwrap_or("other")
}
