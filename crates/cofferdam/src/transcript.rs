//! What was done in a sandbox, as kept outside it.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use crate::error::{Error, Result};
use crate::home::Home;
use crate::receipt::{Outcome, Output, Repair};
use crate::spec::has_labels;

const POLL: Duration = Duration::from_millis(100);

/// One entry of a transcript.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// Rises with each entry.
    pub seq: u64,
    /// In RFC 3339.
    pub time: String,
    /// The same, in milliseconds since 1970.
    pub time_ms: u64,
    /// What happened.
    #[serde(flatten)]
    pub happening: Happening,
}

/// What an [`Event`] tells of.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Happening {
    /// A call was sent.
    Call(Called),
    /// A call ended.
    Result(Box<Ended>),
    /// A fault was repaired.
    Repair(Repair),
    /// The sandbox was made or brought back with `up`.
    Up,
    /// It was stopped with `stop`.
    Stopped,
    /// It was removed.
    Removed,
}

/// A call as the transcript has it. The values of its environment are not recorded.
#[derive(Clone, Debug, Default, Serialize, serde::Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Called {
    /// Its id.
    pub id: String,
    /// What sort of call it is.
    pub kind: CallKind,
    /// The script, the quoted arguments, or what was done to which path.
    pub command: String,
    /// Where it started.
    pub cwd: String,
    /// Who it ran as; empty for the sandbox's first user.
    pub user: String,
    /// Whether it ran on a terminal.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub tty: bool,
    /// The lasting shell that it ran in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shell: Option<String>,
    /// The names of the variables that it was given.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub env_names: Vec<String>,
    /// The caller's labels.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// The caller's commentary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// What sort of call a [`Called`] is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, serde::Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallKind {
    /// A command.
    #[default]
    Command,
    /// A file call. Its result's stderr says what it did; no content is recorded.
    File,
    /// Input sent to a job.
    Input,
    /// A screenshot, or another desktop call. Its result's stderr says what it did.
    Desktop,
}

/// A call's result as the transcript has it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Ended {
    /// The call.
    #[serde(flatten)]
    pub call: Called,
    /// `None` if it could not be started.
    pub outcome: Option<Outcome>,
    /// As in its receipt.
    pub exit_code: Option<u8>,
    /// As in its receipt.
    pub signal: Option<u8>,
    /// As in its receipt.
    pub duration_ms: f64,
    /// At most 16 KiB of it.
    pub stdout: Output,
    /// At most 16 KiB of it.
    pub stderr: Output,
    /// The lengths of stdout and stderr at each moment at which stdout followed stderr. Between two, stdout came first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub order: Vec<[u64; 2]>,
    /// Why it could not be started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
}

/// A reader of the transcript of every sandbox that has had one name, oldest entry first.
#[derive(Debug)]
#[must_use]
pub struct Transcript {
    home: Home,
    name: String,
    after: u64,
    /// Up to here the journal has nothing more of this sandbox.
    searched: u64,
    since_ms: u64,
    tail: Option<u32>,
    labels: Vec<String>,
}

impl Home {
    /// The transcript of a sandbox, which outlives its removal.
    pub fn transcript(&self, name: &str) -> Result<Transcript> {
        self.journal.find(name)?.ok_or_else(|| self.not_found(name))?;
        Ok(Transcript {
            home: self.clone(),
            name: name.into(),
            after: 0,
            searched: 0,
            tail: None,
            since_ms: 0,
            labels: Vec::new(),
        })
    }
}

impl Transcript {
    /// Starts after the entry with this number.
    pub fn after(self, seq: u64) -> Self {
        Self { after: seq, ..self }
    }

    /// Leaves out what happened before `time`.
    pub fn since(self, time: SystemTime) -> Self {
        Self {
            since_ms: time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64),
            ..self
        }
    }

    /// Starts this many entries from the end. Labels choose among those.
    pub fn tail(self, count: u32) -> Self {
        Self { tail: Some(count), ..self }
    }

    /// Only calls that have this label, `KEY` or `KEY=VALUE`.
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.labels.push(label.into());
        self
    }

    /// The next few entries; none once there are no more. Results that wait in the sandbox are fetched first.
    pub async fn read(&mut self) -> Result<Vec<Event>> {
        if let (Some(_), Ok(sandbox)) = (self.tail, self.home.sandbox(&self.name)) {
            sandbox.collect().await;
        }
        let events = self.read_recorded()?;
        if let (true, Ok(sandbox)) = (events.is_empty(), self.home.sandbox(&self.name)) {
            sandbox.collect().await;
            return self.read_recorded();
        }
        Ok(events)
    }

    /// Like [`read`](Self::read), but waits for more. It gives none only once the sandbox has been removed.
    pub async fn follow(&mut self) -> Result<Vec<Event>> {
        let mut sandbox = None;
        for round in 0_u64.. {
            let is_removed = self.home.sandbox(&self.name).map(|found| sandbox.get_or_insert(found)).is_err();
            let events = self.read_recorded()?;
            if is_removed || !events.is_empty() {
                return Ok(events);
            }
            if let Some(sandbox) = sandbox.as_ref().filter(|_| round % 10 == 2) {
                sandbox.collect().await;
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(Vec::new())
    }

    /// The PNG that the call with this id took, if it is among the last few, which are kept.
    pub fn screenshot(&self, id: &str) -> Result<Option<Vec<u8>>> {
        self.home.journal.screenshot(&self.name, id)
    }

    fn read_recorded(&mut self) -> Result<Vec<Event>> {
        if let Some(count) = self.tail.take() {
            self.after =
                self.after.max(self.home.journal.seq_before_last(std::slice::from_ref(&self.name), count)?);
        }
        if self.searched == 0 && self.since_ms > 0 {
            self.searched = self.home.journal.seq_before_time(self.since_ms)?;
        }
        let wanted: Vec<&str> = self.labels.iter().map(String::as_str).collect();
        let last = self.home.journal.last_seq()?;
        // Numbers are used again once the latest entries have been pruned.
        self.searched = self.searched.min(last).max(self.after);
        while self.searched < last {
            let mut events;
            (events, self.searched) =
                self.home.journal.events(&self.name, self.searched, last, self.since_ms)?;
            events.retain(|event| match &event.happening {
                Happening::Call(call) => has_labels(&call.labels, &wanted),
                Happening::Result(ended) => has_labels(&ended.call.labels, &wanted),
                _ => wanted.is_empty(),
            });
            if !events.is_empty() {
                return Ok(events);
            }
        }
        Ok(Vec::new())
    }
}
