//! How one tool call is made, and by whom.

use std::sync::{Arc, Mutex};

use cofferdam_api::{Code, Error, Result, Streams};
use cofferdam_engine::lock::locked;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

/// Who writes the arguments.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Model,
    /// It also has the arguments marked `x-program`, and is shown those marked `x-unlisted`.
    Program,
}

impl Audience {
    pub(super) fn has(self, property: &Value) -> bool {
        self == Self::Program || property.get("x-program").is_none()
    }

    pub(super) fn sees(self, property: &Value) -> bool {
        self.has(property) && (self == Self::Program || property.get("x-unlisted").is_none())
    }
}

/// What the operator lets a caller do.
#[derive(Clone, Copy)]
pub struct Rights {
    pub audience: Audience,
    /// Whether `user` may name another user where the sandbox's own is not root.
    pub any_user: bool,
    /// Whether `forward` may listen on this machine.
    pub forward: bool,
    /// The most of one stream that a result may hold.
    pub max_output: u64,
}

/// How one call is made.
pub struct ToolCall {
    pub rights: Rights,
    /// Ends the command, or the wait for another's.
    pub cancel: CancellationToken,
    /// An idempotency key that came beside the arguments.
    pub key: Option<String>,
    pub key_is_for_retries: bool,
    /// A call that asks for more output than the library's default takes one of these.
    pub large_results: Option<Arc<Semaphore>>,
    /// For a command's output as it comes, and to have the call return while the command goes on.
    pub streams: Mutex<Streams<'static>>,
}

impl ToolCall {
    pub fn new(rights: Rights, cancel: CancellationToken) -> Self {
        Self {
            rights,
            cancel,
            key: None,
            key_is_for_retries: false,
            large_results: None,
            streams: Mutex::default(),
        }
    }

    pub(super) fn take_streams(&self) -> Streams<'static> {
        std::mem::take(&mut *locked(&self.streams)).cancel_on(self.cancel.clone())
    }

    /// For work that changes nothing, and so can be dropped.
    pub(super) async fn unless_cancelled<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let cancelled = || Err(Error::new(Code::Cancelled, "the call was cancelled"));
        self.cancel.run_until_cancelled(work).await.unwrap_or_else(cancelled)
    }
}
