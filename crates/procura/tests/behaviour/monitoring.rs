//! Metrics, logs, traces and shutting down.
