//! Signed requests, and the check at the bank's edge.
