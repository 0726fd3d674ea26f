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
