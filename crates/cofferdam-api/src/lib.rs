//! Cofferdam's operations, each as one typed request and one typed result, and the trait that carries them.
//!
//! The engine and the HTTP client both implement [`Perform`], and every door sits on that. Nothing here touches a
//! sandbox or a network; only a [`Spec`] reads the files that it is given. Most programs use the `cofferdam` crate.
#![warn(missing_docs)]

mod builds;
mod changes;
mod command;
mod desktop;
mod error;
mod files;
mod hint;
pub mod history;
pub mod http;
mod jobs;
mod json;
#[allow(missing_docs)]
pub mod limits;
mod network;
mod operation;
mod operations;
#[allow(missing_docs)]
pub mod parse;
mod platform;
mod previews;
mod receipt;
mod repair;
mod sandboxes;
mod snapshots;
pub mod spec;
mod status;
mod streams;
#[allow(missing_docs)]
pub mod text;
pub mod tls;
mod transcript;
#[allow(missing_docs)]
pub mod units;

pub use self::builds::*;
pub use self::changes::*;
pub use self::command::*;
pub use self::desktop::*;
pub use self::error::*;
pub use self::files::*;
pub use self::hint::*;
pub use self::jobs::*;
pub use self::json::Data;
pub use self::network::*;
pub use self::operation::*;
pub use self::platform::*;
pub use self::previews::*;
pub use self::receipt::*;
pub use self::repair::*;
pub use self::sandboxes::*;
pub use self::snapshots::*;
pub use self::spec::{RepairPolicy, Spec};
pub use self::status::*;
pub use self::streams::*;
pub use self::transcript::*;
