//! A reply reaches an agent only as far as it is provably its sign-in's own.
