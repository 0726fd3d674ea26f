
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
