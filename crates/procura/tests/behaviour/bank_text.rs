//! Replies that do not fit the catalog, and text in the bank's data.
