//! Recovery goes on past a damaged operation, and starves nobody.
