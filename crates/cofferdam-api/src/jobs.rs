//! The requests about jobs. Every command is one, which any process can wait for, read, write to and end.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::json::{Data, seconds};
use crate::operation::{CallOptions, Request};
use crate::receipt::Outcome;
use crate::transcript::Called;
use crate::units::LONGEST;

/// What to wait for, and which output to take meanwhile.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Wait {
    /// The job's id.
    pub job: String,
    /// How long the job is followed: `exit` by default, and `all` with a pattern or a port.
    pub until: Option<Until>,
    /// Return once its output matches this regular expression.
    pub pattern: Option<String>,
    /// Return once something listens on this TCP port.
    pub port: Option<u16>,
    /// Return after this many seconds at the latest.
    #[serde(default, with = "seconds")]
    #[schemars(with = "Option<f64>")]
    pub wait: Option<Duration>,
    /// How many bytes of each stream the receipt keeps. 1 MiB by default.
    pub max_output: Option<u64>,
    /// Take stdout and stderr from these offsets on.
    #[serde(default)]
    pub since: [u64; 2],
    /// Also give the output with only the last state of each redrawn line, as `redrawn`.
    #[serde(default)]
    pub collapse_redraws: bool,
}

/// How long a job is followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Until {
    /// Until its main process ends or, on a terminal, waits for input.
    Exit,
    /// Until all its processes have ended.
    All,
    /// Not at all.
    Now,
}

impl Request for Wait {
    fn prepare_repeat(&mut self, elapsed: Duration) -> bool {
        self.wait = self.wait.map(|wait| wait.saturating_sub(elapsed));
        true
    }
}

impl Wait {
    /// Until its main process ends or, on a terminal, waits for input.
    pub fn exit() -> Self {
        Self::default()
    }

    /// Until its stdout or stderr matches a regular expression, or all its processes have ended.
    pub fn pattern(regex: impl Into<String>) -> Self {
        Self { pattern: Some(regex.into()), ..Self::default() }
    }

    /// Until something listens on this TCP port in the sandbox, or all the job's processes have ended.
    pub fn port(port: u16) -> Self {
        Self { port: Some(port), ..Self::default() }
    }

    /// Until all its processes have ended, those in the background too.
    pub fn all_processes() -> Self {
        Self { until: Some(Until::All), ..Self::default() }
    }

    /// Not at all: just the output so far.
    pub fn nothing() -> Self {
        Self { until: Some(Until::Now), ..Self::default() }
    }

    /// After this long the receipt says how things stand.
    pub fn at_most(self, time: Duration) -> Self {
        Self { wait: Some(time.min(LONGEST)), ..self }
    }

    /// Takes output from these offsets on. The next are each stream's [`end`](crate::Output::end).
    pub fn since(self, stdout: u64, stderr: u64) -> Self {
        Self { since: [stdout, stderr], ..self }
    }

    /// How many bytes of each stream the receipt keeps. 1 MiB by default.
    pub fn max_output(self, bytes: u64) -> Self {
        Self { max_output: Some(bytes), ..self }
    }
}

/// Ends a job's processes, or signals them.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Kill {
    /// The job's id.
    pub job: String,
    /// A name, or its number on Linux. INT, QUIT, TERM and KILL go on to end the job; any other is only delivered.
    pub signal: Option<String>,
    /// How many bytes of each stream the receipt keeps. 1 MiB by default.
    pub max_output: Option<u64>,
    /// Take stdout and stderr from these offsets on.
    #[serde(default)]
    pub since: [u64; 2],
    /// Also give the output with only the last state of each redrawn line, as `redrawn`.
    #[serde(default)]
    pub collapse_redraws: bool,
}

impl Request for Kill {
    fn prepare_repeat(&mut self, _: Duration) -> bool {
        // A second signal may mean something else.
        self.signal.is_none()
    }
}

/// What to send to a job, in order.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Input {
    /// The job's id.
    pub job: String,
    /// Text and keys.
    #[serde(default)]
    pub input: Vec<InputPart>,
    /// Then end its input.
    #[serde(default)]
    pub eof: bool,
    /// Keep it out of the transcript.
    #[serde(default)]
    pub secret: bool,
    /// What the builder's methods have set, for [`Perform::perform`](crate::Perform::perform).
    #[serde(skip)]
    pub options: CallOptions,
}

/// A part of an [`Input`].
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum InputPart {
    /// These bytes, with no newline added.
    Text(Data),
    /// A key, such as `enter` or `ctrl-c`.
    Key(String),
}

impl Request for Input {
    fn set_data(&mut self, text: Data) {
        self.input.insert(0, InputPart::Text(text));
    }
}

impl Input {
    /// Nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// These bytes, with no newline added.
    pub fn text(mut self, text: impl Into<Vec<u8>>) -> Self {
        self.input.push(InputPart::Text(text.into().into()));
        self
    }

    /// A key: `enter`, `tab`, `escape`, `up`, `pagedown`, `f1`, `ctrl-c`, `alt-x` and the like, or one character.
    pub fn key(mut self, name: impl Into<String>) -> Self {
        self.input.push(InputPart::Key(name.into()));
        self
    }

    /// Then the end of input; on a terminal that is Ctrl-D.
    pub fn eof(self) -> Self {
        Self { eof: true, ..self }
    }

    /// Keeps it out of the transcript. What the job prints back is still recorded.
    pub fn secret(self) -> Self {
        Self { secret: true, ..self }
    }

    /// An idempotency key: the same input with the same key is sent once, from any process.
    pub fn id(mut self, key: impl Into<String>) -> Self {
        self.options.id = Some(key.into());
        self
    }
}

/// Input that a job has taken.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Sent {
    /// How much.
    pub bytes: u64,
}

/// Tells how a job was started.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DescribeJob {
    /// The job's id.
    pub job: String,
}

/// Shows a job's terminal.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetScreen {
    /// The job's id.
    pub job: String,
}

/// Lists every job that has a living process, and the latest thousand or more that ended with no caller to see how.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListJobs {}

impl Request for DescribeJob {}
impl Request for GetScreen {}
impl Request for ListJobs {}

/// A sandbox's jobs.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobList {
    /// Oldest first.
    pub jobs: Vec<JobStatus>,
}

/// A job in a listing.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobStatus {
    /// Its id, command and so on.
    #[serde(flatten)]
    pub call: Called,
    /// Of its main process.
    pub outcome: Outcome,
    /// As in its receipt.
    pub exit_code: Option<u8>,
    /// As in its receipt.
    pub signal: Option<u8>,
    /// As in its receipt.
    pub duration_ms: f64,
    /// How many of its processes live.
    pub processes: u32,
}

/// What a job's terminal shows.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Screen {
    /// Its rows as plain text, without trailing blanks.
    pub text: String,
    /// Its width.
    pub columns: u16,
    /// Its height.
    pub rows: u16,
    /// Counted from 0.
    pub cursor_column: u16,
    /// Counted from 0.
    pub cursor_row: u16,
}
