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
//! Calls need a Tokio runtime with I/O and time enabled.

#![warn(missing_docs)]

mod backend;
#[cfg(feature = "cli")]
mod builder;
mod call;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod command;
mod desktop;
mod doctor;
mod error;
mod files;
mod forward;
#[cfg(all(feature = "cli", any(test, fuzzing)))]
pub mod fuzzing;
mod gc;
mod home;
mod jobs;
mod journal;
mod lifecycle;
mod limits;
#[cfg(feature = "cli")]
mod lines;
mod link;
mod lock;
#[cfg(feature = "cli")]
mod mcp;
mod offload;
mod platform;
mod receipt;
mod record;
mod sandbox;
#[cfg(feature = "serve")]
mod serve;
mod spec;
mod status;
mod supervisor;
mod text;
#[cfg(feature = "cli")]
mod tools;
mod transcript;
mod units;

pub use command::{Command, Streams};
pub use desktop::{Button, Desktop, Display, Gesture, Point, Region, Screenshot, Shot, Window};
pub use doctor::Check;
pub use error::{Code, Error, Ran, Result};
#[doc(hidden)]
pub use files::packed::{pack_tree, unpack_tree};
pub use files::{
    Change, Changed, Copied, Done, Edit, Entry, EntryKind, Files, Grep, Listing, Match, Matches, Part,
    Search, Transfer, Written,
};
pub use forward::Forward;
pub use gc::Collected;
pub use home::{Home, Notice};
pub use jobs::{Input, Job, JobStatus, Screen, Wait};
pub use platform::Platform;
pub use receipt::{Action, Loss, Outcome, Output, Receipt, Repair};
pub use sandbox::Sandbox;
#[doc(hidden)]
pub use spec::file::options_for_server;
pub use spec::{RepairPolicy, Spec};
pub use status::{PublishedPort, State, Status};
pub use tokio_util::sync::CancellationToken;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use tools::call_tool;
pub use transcript::{CallKind, Called, Ended, Event, Happening, Transcript};
