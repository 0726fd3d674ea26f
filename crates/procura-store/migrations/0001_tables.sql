-- One schema for SQLite and PostgreSQL. Times are milliseconds since 1970, hashes are base64url, and
-- each `body` is JSON. The other columns are what a query needs to find a body.
-- ROW_ID stands for each database's own way to write a whole-number key that it counts up. IN_KEY_ORDER has
-- SQLite keep a table's rows in the index of their key, so that a change writes one page and not two.

CREATE TABLE migrations (
    number BIGINT PRIMARY KEY,
    hash   TEXT NOT NULL
);

CREATE TABLE chains (
    id     TEXT PRIMARY KEY,
    length BIGINT NOT NULL,
    hash   TEXT NOT NULL,
    -- Counts changes to the authority under a grant or, in the staff's chain, to the register.
    -- A decision made at another epoch is not admitted.
    epoch  BIGINT NOT NULL DEFAULT 0
) IN_KEY_ORDER;

-- The records that were written together. The log takes them in together, from `first_leaf` on.
CREATE TABLE batches (
    id         ROW_ID,
    first_leaf BIGINT
);
CREATE INDEX batches_unlogged ON batches (id) WHERE first_leaf IS NULL;

CREATE TABLE records (
    -- 256 times its batch's id, plus its position in that batch.
    place     ROW_ID,
    chain     TEXT NOT NULL,
    number    BIGINT NOT NULL,
    kind      TEXT NOT NULL,
    body_hash TEXT NOT NULL,
    hash      TEXT NOT NULL,
    salt      TEXT,
    body      TEXT,
    -- The number of the record, in the same chain, that tells of this one's erasure.
    erased_by BIGINT
);
CREATE UNIQUE INDEX records_chain ON records (chain, number);

-- The log's Merkle tree, and its latest checkpoint.
CREATE TABLE tiles (
    level  BIGINT NOT NULL,
    number BIGINT NOT NULL,
    hashes TEXT NOT NULL,
    PRIMARY KEY (level, number)
);

CREATE TABLE checkpoint (
    id   BIGINT PRIMARY KEY CHECK (id = 1),
    note TEXT NOT NULL
);

-- Tells the keys that this store is used with from any others.
CREATE TABLE seal (
    id          BIGINT PRIMARY KEY CHECK (id = 1),
    fingerprint TEXT NOT NULL
);

CREATE TABLE disputes (
    id        TEXT PRIMARY KEY,
    customer  TEXT NOT NULL,
    opened_at BIGINT NOT NULL,
    closed_at BIGINT,
    body      TEXT NOT NULL
);
CREATE INDEX disputes_customer ON disputes (customer);
CREATE INDEX disputes_open ON disputes (opened_at) WHERE closed_at IS NULL;

CREATE TABLE register (
    id      BIGINT PRIMARY KEY CHECK (id = 1),
    version BIGINT NOT NULL,
    body    TEXT NOT NULL
);

CREATE TABLE activity (
    day      TEXT NOT NULL,
    agent    TEXT NOT NULL,
    calls    BIGINT NOT NULL,
    refusals BIGINT NOT NULL,
    paid     BIGINT NOT NULL,
    PRIMARY KEY (day, agent)
);

CREATE TABLE holds (
    customer TEXT PRIMARY KEY,
    body     TEXT NOT NULL
);

-- The grants that each PAP session was used with.
CREATE TABLE sessions (
    sid      TEXT NOT NULL,
    grant_id TEXT NOT NULL,
    PRIMARY KEY (sid, grant_id)
);
CREATE INDEX sessions_grant ON sessions (grant_id);

CREATE TABLE grants (
    id           TEXT PRIMARY KEY,
    customer     TEXT NOT NULL,
    agent        TEXT NOT NULL,
    -- The one that the agent has proven.
    domain       TEXT,
    -- What it calls itself, in lower case.
    name         TEXT NOT NULL,
    connected_at BIGINT NOT NULL,
    ended_at     BIGINT,
    body         TEXT NOT NULL
);
CREATE UNIQUE INDEX grants_open ON grants (customer, agent) WHERE ended_at IS NULL;
CREATE INDEX grants_agent ON grants (agent, connected_at);
CREATE INDEX grants_domain ON grants (domain, connected_at) WHERE domain IS NOT NULL;
CREATE INDEX grants_name ON grants (name, connected_at);
CREATE INDEX grants_ended ON grants (customer, ended_at) WHERE ended_at IS NOT NULL;

-- The accounts of each grant that has not been ended.
CREATE TABLE shared_accounts (
    grant_id TEXT NOT NULL,
    account  TEXT NOT NULL,
    PRIMARY KEY (grant_id, account)
);
CREATE INDEX shared_accounts_account ON shared_accounts (account);

CREATE TABLE families (
    id       TEXT PRIMARY KEY,
    grant_id TEXT NOT NULL REFERENCES grants (id),
    body     TEXT NOT NULL
);
CREATE INDEX families_grant ON families (grant_id);

CREATE TABLE tokens (
    hash       TEXT PRIMARY KEY,
    kind       TEXT NOT NULL,
    family     TEXT NOT NULL REFERENCES families (id),
    keep_until BIGINT NOT NULL,
    body       TEXT NOT NULL
);
CREATE INDEX tokens_family ON tokens (family);
CREATE INDEX tokens_keep_until ON tokens (keep_until);

CREATE TABLE operations (
    id              TEXT PRIMARY KEY,
    customer        TEXT NOT NULL,
    agent           TEXT NOT NULL,
    grant_id        TEXT NOT NULL REFERENCES grants (id),
    fingerprint     TEXT NOT NULL,
    idempotency_key TEXT,
    created_at      BIGINT NOT NULL,
    waits_until     BIGINT,
    held_up         BIGINT NOT NULL,
    repeats_until   BIGINT,
    due_at          BIGINT,
    sent_at         BIGINT,
    declined_at     BIGINT,
    stands_until    BIGINT,
    -- The mandate whose budget it holds, and since when.
    mandate_id      TEXT,
    charged_at      BIGINT,
    debit           BIGINT NOT NULL,
    -- What a statement shows of it.
    account         TEXT,
    amount          BIGINT,
    reference       TEXT,
    body            TEXT NOT NULL
);
CREATE UNIQUE INDEX operations_key ON operations (customer, agent, idempotency_key) WHERE idempotency_key IS NOT NULL;
CREATE INDEX operations_repeat ON operations (customer, fingerprint, repeats_until) WHERE repeats_until IS NOT NULL;
CREATE INDEX operations_declined ON operations (customer, fingerprint) WHERE declined_at IS NOT NULL;
CREATE INDEX operations_sent ON operations (customer, sent_at, debit, agent) WHERE sent_at IS NOT NULL;
CREATE INDEX operations_open ON operations (customer) WHERE due_at IS NOT NULL;
CREATE INDEX operations_due ON operations (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX operations_charged ON operations (mandate_id, charged_at, debit) WHERE mandate_id IS NOT NULL;
CREATE INDEX operations_account ON operations (account, sent_at) WHERE sent_at IS NOT NULL;
CREATE INDEX operations_reference ON operations (reference) WHERE reference IS NOT NULL;
CREATE INDEX operations_unconfirmed ON operations (sent_at) WHERE due_at IS NOT NULL AND sent_at IS NOT NULL;
CREATE INDEX operations_grant ON operations (grant_id, created_at);

CREATE TABLE intent_keys (
    customer TEXT PRIMARY KEY,
    body     TEXT NOT NULL
);

CREATE TABLE passkeys (
    -- The hash of the credential id, which may be longer than an index entry.
    hash     TEXT PRIMARY KEY,
    customer TEXT NOT NULL,
    body     TEXT NOT NULL
);
CREATE INDEX passkeys_customer ON passkeys (customer);

-- Customers' browsers that are signed in.
CREATE TABLE visits (
    hash       TEXT PRIMARY KEY,
    customer   TEXT NOT NULL,
    keep_until BIGINT NOT NULL,
    body       TEXT NOT NULL
);
CREATE INDEX visits_customer ON visits (customer);
CREATE INDEX visits_keep_until ON visits (keep_until);

-- Dynamic registrations. `used` is 1 once a customer has consented to one.
CREATE TABLE clients (
    hash       TEXT PRIMARY KEY,
    used       BIGINT NOT NULL,
    keep_until BIGINT NOT NULL,
    body       TEXT NOT NULL
);
CREATE INDEX clients_keep_until ON clients (keep_until);

-- What is under way and soon forgotten: sessions, pending sign-ins, and counts of guesses.
CREATE TABLE tickets (
    hash       TEXT PRIMARY KEY,
    keep_until BIGINT NOT NULL,
    body       TEXT NOT NULL
);
CREATE INDEX tickets_keep_until ON tickets (keep_until);

-- Values that work once, such as the id of a client assertion.
CREATE TABLE spent (
    hash       TEXT PRIMARY KEY,
    keep_until BIGINT NOT NULL
) IN_KEY_ORDER;
CREATE INDEX spent_keep_until ON spent (keep_until);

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
