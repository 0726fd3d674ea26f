-- Keys in the bank's own app. `id` is the JWK thumbprint.
CREATE TABLE app_keys (
    customer TEXT NOT NULL,
    id       TEXT NOT NULL,
    body     TEXT NOT NULL,
    PRIMARY KEY (customer, id)
);

-- Webhooks that the bank has not yet acknowledged. While a node sends one, `due_at` is the end of its lease.
CREATE TABLE outbox (
    id         TEXT PRIMARY KEY,
    created_at BIGINT NOT NULL,
    due_at     BIGINT NOT NULL,
    attempts   BIGINT NOT NULL,
    body       TEXT NOT NULL
);
CREATE INDEX outbox_due ON outbox (due_at);
