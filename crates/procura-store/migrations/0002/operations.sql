-- The key that payments with the same account, payee, amount and kind of outcome share, and until when a new such
-- payment looks like a repeat of this one.
ALTER TABLE operations ADD COLUMN repeat_key TEXT;
ALTER TABLE operations ADD COLUMN repeat_key_until BIGINT;
CREATE INDEX operations_repeat_key ON operations (customer, repeat_key, repeat_key_until) WHERE repeat_key IS NOT NULL;
