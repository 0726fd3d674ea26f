//! Stale logins, lost phones, and customer ids that pass to somebody else.
