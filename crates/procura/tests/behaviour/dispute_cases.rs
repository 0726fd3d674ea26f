//! A dispute as a case that payments are added to.
