//! The layers that requests pass on their way to a handler.

pub(crate) mod access_log;
pub(crate) mod headers;
pub(crate) mod limits;
mod route_name;
mod trace;
pub(crate) mod web_bot_auth;
