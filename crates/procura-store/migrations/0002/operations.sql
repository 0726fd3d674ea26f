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
