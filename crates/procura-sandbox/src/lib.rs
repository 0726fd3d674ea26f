//! A small bank, and the agent and customer that use it.
