//! Drafting a catalog from an OpenAPI document.
