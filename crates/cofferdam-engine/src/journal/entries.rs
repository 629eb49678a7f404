//! A call and its result, as the journal keeps them.

use cofferdam_api::{CallKind, CallOptions, Called, Error, Outcome, Output};
use serde::{Deserialize, Serialize};

use crate::support::capture::Capture;

/// How much of each stream the journal keeps of a call that has no key.
pub const TRANSCRIPT_OUTPUT: u64 = 16 << 10;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CallRecord {
    #[serde(flatten)]
    pub called: Called,
    #[serde(flatten)]
    pub keying: Keying,
    /// Of input to a job: the name under which the guest counts its bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub writer: Option<u64>,
    /// A salted hash of the arguments, to tell a repeat from another call with the same id.
    pub fingerprint: String,
    /// The only guest that may run it, and that guest's clock when it was written.
    pub boot: u64,
    pub ticket: u64,
    pub generation: u64,
    pub max_output: u64,
    pub timeout_ms: Option<u64>,
}

impl CallRecord {
    pub fn id(&self) -> &str {
        &self.called.id
    }
}

/// Where a call's id comes from.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Keying {
    /// Whether the caller chose it.
    pub keyed: bool,
    /// Whether that caller is a client that did so only to be able to retry.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub for_retries: bool,
    /// Else the number by which such a client knows the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    client_call: Option<u64>,
}

impl Keying {
    pub fn of(options: &CallOptions) -> Self {
        let keyed = options.id.is_some();
        Self { keyed, for_retries: keyed && options.id_is_for_retries, client_call: options.client_call }
    }

    /// Whether a repeat is another call. A client's own retry is, to its user, still the first.
    pub fn replays(self, first: &CallRecord) -> bool {
        !first.keying.for_retries
            && (self.client_call.is_none() || self.client_call != first.keying.client_call)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EndingRecord {
    pub outcome: Outcome,
    pub exit_code: Option<u8>,
    pub signal: Option<u8>,
    pub duration_ms: f64,
    pub left_running: u32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shell_ended: bool,
    /// Why it got a new shell, if its result was fetched with no caller there to be told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub new_shell: Option<String>,
    /// As in the transcript.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub order: Vec<[u64; 2]>,
}

impl EndingRecord {
    pub fn new(outcome: Outcome) -> Self {
        Self {
            outcome,
            exit_code: None,
            signal: None,
            duration_ms: 0.0,
            left_running: 0,
            shell_ended: false,
            new_shell: None,
            order: Vec::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Conclusion {
    Ended(EndingRecord, [Output; 2]),
    /// Nothing ran.
    Failed(Error),
}

/// Whether a caller has had the result. Until one has, the job stays in the list of jobs.
#[derive(Clone, Copy)]
pub struct Seen(pub bool);

/// The stdout of a file, desktop or snapshot call is content, or pieces of the protocol, and is not shown.
pub fn for_transcript(kind: CallKind, outputs: [&Output; 2]) -> [Output; 2] {
    let [stdout, stderr] = outputs.map(|output| Capture::shrink(output, TRANSCRIPT_OUTPUT));
    [
        if matches!(kind, CallKind::File | CallKind::Desktop | CallKind::Snapshot) {
            Output::default()
        } else {
            stdout
        },
        stderr,
    ]
}
