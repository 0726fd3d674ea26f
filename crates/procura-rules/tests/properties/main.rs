//! What must hold for any caller, any amounts and any order of events.
#![cfg(test)]

mod decide;
mod limits;
mod ownership;
mod states;
mod world;
