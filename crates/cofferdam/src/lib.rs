//! Runs an AI agent's commands in a sandbox, and keeps doing so when things break.
//!
//! ```no_run
//! use cofferdam::{Command, Home, Spec};
//!
//! # async fn example() -> cofferdam::Result<()> {
//! let sandbox = Home::open()?.up("dev", Spec::image("debian:bookworm").with("memory", "1g")?).await?;
//! let receipt = sandbox.exec(Command::script("echo hi")).await?;
//! assert_eq!((receipt.exit_code, receipt.stdout.text().as_ref()), (Some(0), "hi\n"));
//! sandbox.remove().await?;
//! # Ok(()) }
//! ```
//!
//! A [`Home`] is the state folder, which any number of processes may share. It makes and finds each
//! [`Sandbox`] from a [`Spec`]. A [`Command`] ends in a [`Receipt`] that says what happened and what was
//! repaired on the way, or in an [`Error`] that says what to do. No command is ever run twice.
//!
//! [`Home::connect`] gives the same handles for a server's sandboxes. Each of their methods is one typed request of
//! [`api`], which the engine or the HTTP client carries.
//!
//! Calls need a Tokio runtime with I/O and time enabled.
#![warn(missing_docs)]

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod bindings;
#[cfg(feature = "cli")]
mod builder;
#[cfg(feature = "cli")]
pub mod cli;
mod handles;
#[cfg(feature = "cli")]
mod lines;
#[cfg(feature = "cli")]
mod mcp;
#[cfg(feature = "serve")]
mod serve;
#[cfg(feature = "cli")]
mod tools;

pub use cofferdam_api as api;
pub use cofferdam_api::{
    Action, Allowed, Applied, Apply, Button, CallKind, Called, Change, Changed, Code, Command, Contact,
    Copied, Cover, Detail, Diff, Difference, Display, Done, Edit, Ended, Endpoint, Entry, EntryKind, Error,
    Event, FileChange, Gesture, Grep, Happening, Input, JobStatus, Listing, Loss, Match, Matches, Membership,
    Notice, Outcome, Output, Part, Platform, Point, Preview, PublishedPort, Ran, Receipt, Region,
    RemovedSnapshot, Repair, RepairPolicy, Restored, Result, Screen, Screenshot, Search, Shot, Snapshot,
    SnapshotReason, Spec, State, Status, Streams, TakeSnapshot, Tracked, Transfer, Update, Wait, Window,
    Written,
};
#[doc(hidden)]
pub use cofferdam_engine::start_gateways_with;
pub use cofferdam_engine::{Check, Collected, Execute};
pub use tokio_util::sync::CancellationToken;

pub use self::handles::{
    Desktop, Files, Forward, Home, Job, Plan, PlannedService, Sandbox, Snapshots, Transcript,
};
#[cfg(all(feature = "cli", fuzzing))]
pub use self::tools::fuzzing;
