//! The Procura service.
