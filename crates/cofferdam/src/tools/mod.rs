//! The tools that agents call. Each is defined once, for JSON lines, MCP and HTTP.

mod advice;
mod arguments;
mod catalog;
mod desktop;
mod exec;
mod files;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod image;
mod job;
mod lenient;
mod listing;
mod opening;
mod pentagi;
mod platform;
mod progress;
mod prose;
mod read;
mod schema;
mod search;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

pub use self::advice::explain;
pub use self::catalog::{Effect, Format, Set, TOOLS, Tool, find};
pub use self::listing::promises_display;
pub use self::opening::Opening;
pub use self::platform::{DEFAULT_SHELL, instructions, network_of};
pub use self::progress::Progress;
pub use self::schema::Audience;
#[cfg(feature = "serve")]
pub use self::{
    advice::reworded,
    arguments::{Common, Scope},
    catalog::fit,
    schema::{merge_constants, of_query},
};
use crate::builder::apply;
use crate::error::{Code, Error, Result};
use crate::{CancellationToken, Forward, Repair, Sandbox, Streams};

/// The largest request that a door takes.
pub const MAX_REQUEST: usize = 64 << 20;
const MAX_VALUES: usize = 100_000;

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

/// A sandbox, and what tool calls have opened on it.
pub struct Session {
    pub sandbox: Sandbox,
    forwards: tokio::sync::Mutex<HashMap<u16, Forward>>,
    had_display: AtomicBool,
    display_watchers: tokio::sync::Semaphore,
    display_watch: tokio::sync::Mutex<()>,
}

impl Session {
    pub fn new(sandbox: Sandbox) -> Self {
        Self {
            sandbox,
            forwards: Default::default(),
            had_display: false.into(),
            display_watchers: tokio::sync::Semaphore::new(2),
            display_watch: Default::default(),
        }
    }
}

/// How one call is made.
pub struct Call {
    pub rights: Rights,
    /// Ends the command, or the wait for another's.
    pub cancel: CancellationToken,
    /// An idempotency key that came beside the arguments.
    pub key: Option<String>,
    pub key_is_for_retries: bool,
    /// Makes the call return, and lets the command go on.
    pub leave: CancellationToken,
    pub watcher: Option<Arc<dyn Watcher>>,
    /// A call that asks for more output than the library's default takes one of these.
    pub large_results: Option<Arc<Semaphore>>,
}

/// Someone who sees a command's output as it comes.
pub trait Watcher: Send + Sync {
    fn attach(self: Arc<Self>, streams: Streams<'static>) -> Streams<'static>;
}

impl Call {
    pub fn new(rights: Rights, cancel: CancellationToken) -> Self {
        Self {
            rights,
            cancel,
            key: None,
            key_is_for_retries: false,
            leave: CancellationToken::new(),
            watcher: None,
            large_results: None,
        }
    }

    fn streams(&self) -> Streams<'static> {
        let streams = Streams {
            cancel: self.cancel.clone(),
            leave: self.leave.clone(),
            collapses_redraws: true,
            ..Streams::new()
        };
        apply(streams, self.watcher.clone(), |streams, watcher| watcher.attach(streams))
    }
}

/// A result, and what a model should read of it.
#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "{T}Result")]
struct Told<T> {
    #[serde(flatten)]
    value: T,
    /// What a model should read, repairs first.
    text: String,
}

impl<T> Told<T> {
    fn new(value: T, repairs: &[Repair], text: impl AsRef<str>) -> Self {
        Self { value, text: prose::repairs(repairs) + text.as_ref() }
    }

    fn replaying(self, replayed: bool) -> Self {
        Self { text: if replayed { prose::REPLAYED.to_owned() + &self.text } else { self.text }, ..self }
    }

    fn map<U>(self, change: impl FnOnce(T) -> U) -> Told<U> {
        Told { value: change(self.value), text: self.text }
    }
}

impl<T> crate::Done<T> {
    fn tell(self, text: impl FnOnce(&T) -> String) -> Told<Self> {
        let (text, repairs, replayed) = (text(&self.value), self.repairs.clone(), self.replayed);
        Told::new(self, &repairs, text).replaying(replayed)
    }
}

/// About how many bytes of text a request's arguments or a result hold.
pub fn size_of(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(size_of).sum(),
        Value::Object(fields) => fields.values().map(size_of).sum(),
        _ => 8,
    }
}

/// Adds a repair that was made before the call to its result.
#[cfg(feature = "serve")]
pub fn put_first(repair: &Repair, result: &mut Value) {
    let text = prose::repairs(std::slice::from_ref(repair)) + result["text"].as_str().unwrap_or_default();
    result["text"] = text.into();
    if let Some(Value::Array(repairs)) = result.get_mut("repairs") {
        repairs.insert(0, json!(repair));
    }
}

/// An error as every door gives it: with its repairs, and its own `text`.
pub fn failure(error: &Error) -> Value {
    let mut details = json!(error);
    details["hint"] = advice::hint(error).into();
    details["text"] = explain(error).into();
    json!({ "error": details, "repairs": error.repairs() })
}

/// A value takes many times its length in memory, so a limit on bytes alone is not enough.
pub fn check_values(json: &[u8]) -> Result<()> {
    let (mut values, mut is_in_text, mut bytes) = (0, false, json.iter());
    while let Some(byte) = bytes.next().filter(|_| json.len() > MAX_VALUES) {
        match byte {
            b'"' => is_in_text = !is_in_text,
            b'\\' => drop(bytes.next()),
            b',' | b'[' | b'{' if !is_in_text => values += 1,
            _ => {}
        }
    }
    if values > MAX_VALUES {
        return Err(Error::new(Code::LimitExceeded, "the request holds more than 100,000 values")
            .with_hint("Pass large data as text, or in a file."));
    }
    Ok(())
}

/// Reads a request's JSON, which an editor or a shell may have begun with a BOM.
pub fn parse(bytes: &[u8]) -> Result<Value> {
    check_values(bytes)?;
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)).map_err(|error| {
        Error::invalid("the request is not JSON", "Send one JSON object in UTF-8, at most 127 levels deep.")
            .with_cause(error)
    })
}

/// One call by the program that holds the sandbox, for the Python package.
pub async fn call_tool(
    sandbox: Sandbox,
    tool: &str,
    arguments: Value,
    cancel: CancellationToken,
) -> Result<Value> {
    let rights = Rights { audience: Audience::Program, any_user: true, forward: false, max_output: u64::MAX };
    let session = std::future::ready(Ok(Arc::new(Session::new(sandbox))));
    find(tool)?.call(session, arguments, &Call::new(rights, cancel)).await
}
