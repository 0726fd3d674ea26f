//! A report says what the bank really reported.
