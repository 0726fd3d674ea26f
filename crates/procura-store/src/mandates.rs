//! Standing mandates, and the keys that sign customers' intent.
