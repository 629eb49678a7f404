//! One job on one link: its request, its input and output, and its result. Nothing here reconnects or repairs.

mod client;
mod journalled;
mod output;
mod pattern;
mod redraws;
mod request;
pub mod results;
pub mod services;
pub mod shell;
mod stdin;
mod stream;

pub use self::client::{GuestClient, bystander};
pub use self::journalled::{Followed, JournalledJob};
pub use self::output::OutputReader;
pub use self::pattern::Pattern;
pub use self::request::{Connection, Request, changes_files};
pub use self::stdin::{FIRST_CALLER, StdinWriter};
pub use self::stream::{ENDING_A_TREE, JobStream, StopReason, WaitFor};
