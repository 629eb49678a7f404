use std::borrow::Cow;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::changes::Tracked;
use crate::network::Endpoint;
use crate::repair::{Loss, Repair};
use crate::text::name_of;

/// What happened to a command.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    /// The call's id: the one given, or a new one.
    pub id: String,
    /// Whether this is the result of an earlier call with the same id, so that nothing ran now.
    pub replayed: bool,
    /// The sandbox's name.
    pub sandbox: String,
    /// How it ended, if it has.
    pub outcome: Outcome,
    /// Set only when the outcome is [`Outcome::Exited`].
    pub exit_code: Option<u8>,
    /// Set only when the outcome is [`Outcome::Signaled`].
    pub signal: Option<u8>,
    /// Its standard output.
    pub stdout: Output,
    /// Its standard error.
    pub stderr: Output,
    /// How long it ran, on the sandbox's clock.
    pub duration_ms: f64,
    /// How many of its processes live on in the background.
    pub left_running: u32,
    /// Rises whenever the sandbox loses state, whoever repaired it.
    pub generation: u64,
    /// What broke during this call, and what was done about it.
    pub repairs: Vec<Repair>,
    /// Of one that was lost because Cofferdam stopped its sandbox: why it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped_because: Option<String>,
    /// The connections that the sandbox's gateway refused while it ran.
    #[serde(default)]
    pub blocked: Vec<Endpoint>,
    /// Those that were allowed, and could not be made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreachable: Vec<Endpoint>,
    /// Whether its lasting shell ended with it. The next command there gets a new one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shell_ended: bool,
    /// Of a wait for a pattern or a port: whether that came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matched: Option<bool>,
    /// Whether the call returned because the command is blocked reading its terminal.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub waiting_for_input: bool,
    /// What its terminal shows, if it is waiting for input.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub screen: Option<String>,
    /// With `collapse_redraws`: stdout and stderr, each if it has redrawn lines.
    #[serde(default, skip_serializing_if = "are_absent")]
    pub redrawn: [Option<Box<Redrawn>>; 2],
    /// The files that it changed, where that is tracked.
    #[serde(flatten)]
    pub tracked: Tracked,
}

impl Receipt {
    /// Whether the command exited with 0.
    pub fn success(&self) -> bool {
        self.exit_code == Some(0)
    }

    /// How it ended, in a few words.
    pub fn verdict(&self) -> String {
        verdict(self.outcome, self.exit_code, self.signal)
    }

    /// The status that the command line exits with for this receipt.
    pub fn exit_status(&self) -> u8 {
        match self.outcome {
            Outcome::Exited
                if self.success()
                    && self.repairs.iter().any(|repair| repair.lost.contains(&Loss::Output)) =>
            {
                125
            }
            Outcome::Running => 0,
            Outcome::Exited => self.exit_code.unwrap_or(125),
            Outcome::Signaled => self.signal.map_or(125, |signal| signal.saturating_add(128)),
            Outcome::TimedOut => 124,
            Outcome::Cancelled => 130,
            Outcome::OomKilled => 137,
            Outcome::Lost => 125,
        }
    }
}

/// An ending in a few words.
pub fn verdict(outcome: Outcome, exit_code: Option<u8>, signal: Option<u8>) -> String {
    match (exit_code, signal) {
        (Some(code), _) => format!("exit {code}"),
        (_, Some(signal)) => format!("signal {signal}"),
        _ => outcome.to_string().replace('_', " "),
    }
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// It goes on; the call only stopped waiting.
    Running,
    /// It exited, with any code.
    Exited,
    /// A signal that Cofferdam did not send ended it.
    Signaled,
    /// Its timeout passed, and its whole tree was ended.
    TimedOut,
    /// A caller cancelled it, and its whole tree was ended.
    Cancelled,
    /// The kernel killed it at the sandbox's memory limit.
    OomKilled,
    /// Its result died with the sandbox. It may have run, wholly or in part, and is not run again.
    Lost,
}

/// One output stream: all of it, or its head and tail.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "OutputJson")]
#[schemars(with = "OutputJson")]
pub struct Output {
    /// The exact bytes kept: the head, then the tail.
    pub data: Vec<u8>,
    /// Where in the stream it begins: 0, unless a later part was asked for.
    pub offset: u64,
    /// How many bytes the command wrote, from there on.
    pub bytes: u64,
    /// How many of them are not in `data`.
    pub omitted: u64,
    /// Where they are missing, as an offset in `data`; in the stream that is `offset` further on.
    pub omitted_at: Option<u64>,
}

impl Output {
    /// `data` as text, with U+FFFD for what is not UTF-8.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.data)
    }

    /// The offset from which to read on.
    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.bytes)
    }

    /// `data`, split where bytes are missing.
    pub fn head_and_tail(&self) -> (&[u8], &[u8]) {
        self.data.split_at(self.omitted_at.map_or(self.data.len(), |at| self.data.len().min(at as usize)))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&name_of(self))
    }
}

/// One output stream: all of it, or its head and tail.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Output")]
struct OutputJson<'a> {
    text: Cow<'a, str>,
    bytes: u64,
    omitted: u64,
    lossy: bool,
    /// The exact bytes, where `text` is lossy.
    #[serde(skip_serializing_if = "Option::is_none")]
    base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    omitted_at: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u64>,
}

impl Serialize for Output {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (text, &Self { bytes, omitted, omitted_at, offset, .. }) = (self.text(), self);
        let (lossy, offset) = (matches!(text, Cow::Owned(_)), (offset > 0).then_some(offset));
        let base64 = lossy.then(|| BASE64_STANDARD.encode(&self.data));
        OutputJson { text, bytes, omitted, lossy, base64, omitted_at, offset }.serialize(serializer)
    }
}

impl TryFrom<OutputJson<'_>> for Output {
    type Error = base64::DecodeError;

    fn try_from(json: OutputJson) -> Result<Self, Self::Error> {
        let OutputJson { text, bytes, omitted, base64, omitted_at, offset, .. } = json;
        let data =
            base64.map_or_else(|| Ok(text.into_owned().into()), |exact| BASE64_STANDARD.decode(exact))?;
        Ok(Self { data, offset: offset.unwrap_or(0), bytes, omitted, omitted_at })
    }
}

/// A stream with only the last state of each line.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Redrawn {
    /// What is left of it.
    pub output: Output,
    /// How far into the exact stream its head reaches.
    pub head_end: u64,
}

impl Redrawn {
    /// What sends the cursor to the start of its line.
    pub const RETURNS: [&str; 4] = ["\r", "\x1b[G", "\x1b[0G", "\x1b[1G"];
    /// So many in a line are taken for data, such as the CR of a CRLF that `awk` has moved.
    pub const FEW: usize = 8;
}

fn are_absent(redrawn: &[Option<Box<Redrawn>>; 2]) -> bool {
    redrawn.iter().all(Option::is_none)
}
