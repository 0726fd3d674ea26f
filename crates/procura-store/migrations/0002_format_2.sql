-- BYTES stands for each database's own type for bytes. Rust code copies the rows of `records_of_format_1` into the new
-- table, and then drops it. Renaming it first makes every node of format 1 fail closed.
ALTER TABLE records RENAME TO records_of_format_1;
DROP INDEX records_chain;

-- A chain's end is now that of its records, so a routine record does not change this table. `first_place` is the place
-- of the chain's first record. `core_count` and `core_digest` sum up its core records, and its bodies are compressed with
-- `dictionary`. `pruned_by` is the number of the latest record that tells of a pruning.
ALTER TABLE chains DROP COLUMN length;
ALTER TABLE chains DROP COLUMN hash;
ALTER TABLE chains ADD COLUMN first_place BIGINT;
ALTER TABLE chains ADD COLUMN core_count BIGINT NOT NULL DEFAULT 0;
ALTER TABLE chains ADD COLUMN core_digest BYTES;
ALTER TABLE chains ADD COLUMN dictionary BYTES;
ALTER TABLE chains ADD COLUMN pruned_by BIGINT;
CREATE UNIQUE INDEX chains_first_place ON chains (first_place);

CREATE TABLE records (
    -- 256 times its batch's id, plus its position in that batch.
    place       ROW_ID,
    -- Its chain's `first_place`.
    chain       BIGINT NOT NULL,
    number      BIGINT NOT NULL,
    -- The number of the record, in the same chain, that tells of this one's erasure.
    erased_by   BIGINT,
    kind        TEXT NOT NULL,
    hash        BYTES NOT NULL,
    -- The digest of the core records before it. It is null in a routine record, and empty in a core record of format 1.
    core_before BYTES,
    -- The hash of the record before it, once that has been pruned.
    previous    BYTES,
    -- The hash of its body, once that has been erased.
    body_hash   BYTES,
    -- Its salt and its JSON, compressed.
    body        BYTES
);
CREATE UNIQUE INDEX records_chain ON records (chain, number);
CREATE UNIQUE INDEX records_core ON records (chain, number) WHERE core_before IS NOT NULL;

-- For reading the records in the order of the log.
CREATE INDEX batches_logged ON batches (first_leaf) WHERE first_leaf IS NOT NULL;

-- Counts the transactions that have written under each customer's lock, by that lock's number.
CREATE TABLE customer_versions (
    lock    BIGINT PRIMARY KEY,
    version BIGINT NOT NULL DEFAULT 1
) IN_KEY_ORDER;

-- `generation` is a random number that each restore replaces. `server` names the server that is known to have every
-- commit. While `stopped_by` is set, no node serves. `last_register` is the latest agent registry that any node
-- remembered when the store was stopped.
CREATE TABLE store_state (
    id                    BIGINT PRIMARY KEY CHECK (id = 1),
    generation            BIGINT NOT NULL,
    server                TEXT NOT NULL,
    stopped_by            TEXT,
    last_register         TEXT,
    last_register_version BIGINT NOT NULL DEFAULT 0
);

-- Each commit raises one of these counts, by which its process would notice that the commit has been lost.
CREATE TABLE commit_marks (
    id         BIGINT PRIMARY KEY,
    commits    BIGINT NOT NULL,
    written_at BIGINT NOT NULL
) IN_KEY_ORDER;

-- The nodes' heartbeats, by the database's clock. After a failover, a node that finds all its commits puts the new
-- server's name in `vouches_for`.
CREATE TABLE nodes (
    id          BIGINT PRIMARY KEY,
    seen_at     BIGINT NOT NULL,
    vouches_for TEXT
) IN_KEY_ORDER;

-- The key that payments with the same account, payee, amount and kind of outcome share, and until when a new such
-- payment looks like a repeat of this one.
ALTER TABLE operations ADD COLUMN repeat_key TEXT;
ALTER TABLE operations ADD COLUMN repeat_key_until BIGINT;
CREATE INDEX operations_repeat_key ON operations (customer, repeat_key, repeat_key_until) WHERE repeat_key IS NOT NULL;

-- The action of an operation that counts against a daily limit, since no signature of the customer's approved it.
ALTER TABLE operations ADD COLUMN unsigned_action TEXT;
CREATE INDEX operations_unsigned ON operations (customer, unsigned_action, created_at) WHERE unsigned_action IS NOT NULL;

-- When a payment was sent of which the bank reports more than was signed.
ALTER TABLE operations ADD COLUMN overcharged_at BIGINT;
CREATE INDEX operations_overcharged ON operations (overcharged_at) WHERE overcharged_at IS NOT NULL;

-- When the bank is next to be asked about an operation that it has accepted, and may yet reject, settle or return.
ALTER TABLE operations ADD COLUMN poll_at BIGINT;
CREATE INDEX operations_poll ON operations (poll_at) WHERE poll_at IS NOT NULL;

-- Until when a scheduled payment can pay, and the most that it pays in any 24 hours and in any 30 days.
ALTER TABLE operations ADD COLUMN reserved_until BIGINT;
ALTER TABLE operations ADD COLUMN reserved_day BIGINT;
ALTER TABLE operations ADD COLUMN reserved_month BIGINT;
CREATE INDEX operations_reserved ON operations (customer, reserved_until) WHERE reserved_until IS NOT NULL;

-- What the customer allowed each sign-in, as JSON, and until when its tokens work. `consent` is the version of the
-- grant that its consent made, or 0 for a sign-in by password.
ALTER TABLE families ADD COLUMN allowance TEXT;
ALTER TABLE families ADD COLUMN open_until BIGINT;
ALTER TABLE families ADD COLUMN consent BIGINT NOT NULL DEFAULT 0;

-- Whose each customer id is at the bank's login, and which of their logins no longer count. After `keep_until` a row
-- goes, unless the customer has a grant or a key. Then that column is null, and the row is erased with the last of those.
CREATE TABLE login_histories (
    customer   TEXT PRIMARY KEY,
    keep_until BIGINT,
    body       TEXT NOT NULL
);
CREATE INDEX login_histories_keep_until ON login_histories (keep_until) WHERE keep_until IS NOT NULL;

-- Notices that the bank's API has not yet taken. They are leased as the rows of `outbox` are.
CREATE TABLE notices (
    id         TEXT PRIMARY KEY,
    customer   TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    due_at     BIGINT NOT NULL,
    attempts   BIGINT NOT NULL,
    body       TEXT NOT NULL
);
CREATE INDEX notices_customer ON notices (customer);
CREATE INDEX notices_due ON notices (due_at);

-- What the bank's login handed over for each customer, sealed. No node may begin to refresh it before `busy_until`. The
-- one that is refreshing it has put a random `lease` here; after a refresh that failed, there is none.
CREATE TABLE customer_tokens (
    customer   TEXT PRIMARY KEY,
    keep_until BIGINT NOT NULL,
    lease      TEXT,
    busy_until BIGINT NOT NULL DEFAULT 0,
    sealed     TEXT NOT NULL
);
CREATE INDEX customer_tokens_keep_until ON customer_tokens (keep_until);

-- What the customer's pages call a session, so that staff can find it by that.
ALTER TABLE sessions ADD COLUMN label TEXT;
CREATE INDEX sessions_label ON sessions (label);

-- For staff who know only a payment's amount.
CREATE INDEX operations_amount ON operations (amount, sent_at) WHERE sent_at IS NOT NULL;
CREATE INDEX operations_debit ON operations (debit) WHERE sent_at IS NOT NULL AND debit <> amount;

-- The checkpoints that witnesses have cosigned. A row with no `keep_until` is the first of its hour, and stays.
CREATE TABLE cosignatures (
    witness    TEXT NOT NULL,
    size       BIGINT NOT NULL,
    signed_at  BIGINT NOT NULL,
    keep_until BIGINT,
    note       TEXT NOT NULL,
    PRIMARY KEY (witness, size)
);
CREATE INDEX cosignatures_keep_until ON cosignatures (keep_until) WHERE keep_until IS NOT NULL;

-- The fingerprint of each later version of the seal key that has taken over. The table `seal` has that of the first.
CREATE TABLE seal_rotations (
    starts_at   BIGINT PRIMARY KEY,
    fingerprint TEXT NOT NULL
);

-- What staff have asked for that waits for a second person, until `keep_until`. `is_outdated` is set when staff change
-- the request's `subject` in the meantime.
CREATE TABLE staff_requests (
    id          TEXT PRIMARY KEY,
    subject     TEXT NOT NULL,
    is_outdated BIGINT NOT NULL DEFAULT 0,
    asked_at    BIGINT NOT NULL,
    keep_until  BIGINT NOT NULL,
    body        TEXT NOT NULL
);

-- Applications that have been signed. One that has not is an expiring value. `person` is a keyed hash of the applicant's
-- name and date of birth, and `customer` is their id once the bank has given them one.
CREATE TABLE applications (
    id        TEXT PRIMARY KEY,
    person    TEXT NOT NULL,
    customer  TEXT,
    status    TEXT NOT NULL,
    signed_at BIGINT NOT NULL,
    due_at    BIGINT,
    reference TEXT,
    body      TEXT NOT NULL
);
CREATE INDEX applications_reference ON applications (reference) WHERE reference IS NOT NULL;
CREATE INDEX applications_unknown ON applications (signed_at) WHERE status = 'unknown';
CREATE INDEX applications_person ON applications (person, signed_at);
CREATE INDEX applications_customer ON applications (customer) WHERE customer IS NOT NULL;
CREATE INDEX applications_signed ON applications (signed_at);
CREATE INDEX applications_due ON applications (due_at) WHERE due_at IS NOT NULL;

-- `grant_id` is empty until a conversation has used an account. `keep_until` is null for as long as it is open, and
-- `waiting_since` unless it waits for a person.
CREATE TABLE conversations (
    id            TEXT PRIMARY KEY,
    grant_id      TEXT NOT NULL,
    customer      TEXT,
    started_at    BIGINT NOT NULL,
    updated_at    BIGINT NOT NULL,
    waiting_since BIGINT,
    due_at        BIGINT,
    keep_until    BIGINT,
    body          TEXT NOT NULL
);
CREATE INDEX conversations_grant ON conversations (grant_id, started_at);
CREATE INDEX conversations_customer ON conversations (customer) WHERE customer IS NOT NULL;
CREATE INDEX conversations_updated ON conversations (updated_at);
CREATE INDEX conversations_waiting ON conversations (waiting_since) WHERE waiting_since IS NOT NULL;
CREATE INDEX conversations_due ON conversations (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX conversations_keep_until ON conversations (keep_until) WHERE keep_until IS NOT NULL;

CREATE TABLE conversation_events (
    conversation TEXT NOT NULL,
    number       BIGINT NOT NULL,
    created_at   BIGINT NOT NULL,
    body         TEXT NOT NULL,
    PRIMARY KEY (conversation, number)
);

-- The requests that a conversation has accepted from either side, by the hash of their ids, so that none is taken twice.
CREATE TABLE conversation_requests (
    hash         TEXT PRIMARY KEY,
    conversation TEXT NOT NULL,
    body         TEXT NOT NULL
);
CREATE INDEX conversation_requests_conversation ON conversation_requests (conversation);

-- The webhooks of conversations, which have a receiver of their own. They are leased as the rows of `outbox` are.
CREATE TABLE conversation_outbox (
    id         TEXT PRIMARY KEY,
    created_at BIGINT NOT NULL,
    due_at     BIGINT NOT NULL,
    attempts   BIGINT NOT NULL,
    body       TEXT NOT NULL
);
CREATE INDEX conversation_outbox_due ON conversation_outbox (due_at);
