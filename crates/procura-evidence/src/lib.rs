//! The dispute package.
