//! Carries Cofferdam's operations to a server, over HTTP. This crate is a part of `cofferdam`, and no stable interface.
//!
//! A call that is cut is repeated under one idempotency key for as long as its patience, and its streams go on where
//! they were.

mod client;
mod exchange;
mod input;
mod leases;
mod output;
mod server;
mod spool;

mod trees;

pub use self::client::Client;
pub use self::leases::Lease;
