//! `procura check --live`.
