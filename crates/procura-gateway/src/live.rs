//! `procura check --live`: trying all that the gateway will depend on.
