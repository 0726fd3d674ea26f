//! Standing mandates.
