//! Operations outlive the catalog that they were offered under.
