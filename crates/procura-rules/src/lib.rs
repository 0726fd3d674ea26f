//! Money, the catalog, grants, operations, records, and the decision on a call.
