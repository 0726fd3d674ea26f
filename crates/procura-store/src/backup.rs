//! A consistent copy of a store that is in use.
