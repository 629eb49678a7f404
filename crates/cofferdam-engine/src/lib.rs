//! Runs Cofferdam's operations on a state folder. This crate is a part of `cofferdam`, and no stable interface.
//!
//! Each module uses only those before it:
//!
//! 1. `support`: locks, patience and other helpers.
//! 2. `record`: all that is remembered about one sandbox.
//! 3. `journal`: records, calls and the transcript, in SQLite.
//! 4. `snapshot_store`: snapshots and their content, in SQLite.
//! 5. `state_folder`: those two, and each sandbox's folder and lock.
//! 6. `compose` and `build_context`: what a Compose file and a Dockerfile's folder hold.
//! 7. `backend`: makes and observes a place, and opens a byte stream to its guest.
//! 8. `link`: one connection to a guest.
//! 9. `gateway`: the process that carries a sandbox's own connections, and its secrets.
//! 10. `job`: one job on one link.
//! 11. `snapshots`: files on their way between a guest, the store and the host's disk.
//! 12. `supervisor`: gets a link to a ready guest, with whatever repairs that takes.
//! 13. `call`: a sandbox's handle, calls that are retried across links, and the group around them.
//! 14. `operations`: what each request does.

mod support;

pub mod record;

pub mod journal;

mod snapshot_store;

mod state_folder;

pub mod compose;

pub mod build_context;

mod backend;

mod link;

mod gateway;

mod job;

mod snapshots;

mod supervisor;

mod call;

mod operations;

#[cfg(test)]
mod scripted;

#[cfg(target_os = "linux")]
pub use self::backend::install_apparmor_profile;
pub use self::call::Sandbox;
pub use self::gateway::{serve_if_asked as serve_as_gateway_if_asked, start_with as start_gateways_with};
pub use self::operations::{Check, Collected, Execute};
pub use self::state_folder::StateFolder;
pub use self::support::{lock, offload};
