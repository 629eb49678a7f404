//! All that a campaign saw, as plain data.

use std::time::{Duration, Instant};

use serde::Deserialize;

use crate::plan::{Door, Plan};
use crate::request::Request;

#[derive(Default)]
pub struct Records {
    /// Those of one shell are in their order.
    pub commands: Vec<CommandRecord>,
    pub files: Vec<FileRecord>,
    pub jobs: Vec<JobRecord>,
    pub faults: Vec<FaultRecord>,
    /// The witness files, as read from the host.
    pub witness: String,
    /// What was still there after `rm`.
    pub leftovers: Vec<(Leftover, String)>,
}

impl Records {
    /// Each operation's sandbox and calls.
    pub fn operations(&self) -> impl Iterator<Item = (&str, &[CallRecord])> {
        let commands = self.commands.iter().map(|command| (&*command.sandbox, &command.calls[..]));
        let files = self.files.iter().flat_map(|file| file.operations().map(|calls| (&*file.sandbox, calls)));
        let jobs =
            self.jobs.iter().flat_map(|job| job.steps.iter().map(|step| (&*job.sandbox, &step.calls[..])));
        commands.chain(files).chain(jobs)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Leftover {
    Process,
    Container,
    Volume,
}

#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub began: Instant,
    pub ended: Instant,
}

impl Span {
    pub fn since(began: Instant) -> Self {
        Self { began, ended: Instant::now() }
    }

    pub fn length(self) -> Duration {
        self.ended - self.began
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.began <= other.ended && other.began <= self.ended
    }
}

pub struct CommandRecord {
    pub sandbox: String,
    pub plan: Plan,
    /// In the order in which they ended.
    pub calls: Vec<CallRecord>,
}

pub struct FileRecord {
    pub sandbox: String,
    pub path: String,
    pub steps: Vec<FileStep>,
}

impl FileRecord {
    pub fn operations(&self) -> impl Iterator<Item = &[CallRecord]> {
        self.steps.iter().flat_map(|step| [&step.calls[..], &step.reads]).filter(|calls| !calls.is_empty())
    }
}

/// One change. A content of `None` is no file.
pub struct FileStep {
    /// It has an earlier change's id, and so must change nothing.
    pub is_late_repeat: bool,
    pub before: Option<String>,
    pub expected: Option<String>,
    /// What making it once more would give, if that differs.
    pub twice: Option<String>,
    /// What the host saw afterwards.
    pub found: Option<String>,
    pub calls: Vec<CallRecord>,
    /// Made during the change, or after it.
    pub reads: Vec<CallRecord>,
}

pub struct JobRecord {
    pub sandbox: String,
    pub id: String,
    /// How many it prints before it reads its input.
    pub lines: u32,
    pub exit_code: u8,
    pub steps: Vec<JobStep>,
}

pub struct JobStep {
    pub request: Request,
    pub calls: Vec<CallRecord>,
}

pub fn is_acknowledged(calls: &[CallRecord]) -> bool {
    calls.iter().any(|call| call.reply.is_success())
}

pub fn surely_did_not_run(calls: &[CallRecord]) -> bool {
    calls.iter().all(|call| matches!(&call.reply, Reply::Error(error) if error.ran == "no"))
}

pub struct CallRecord {
    pub kind: &'static str,
    pub door: Door,
    pub span: Span,
    /// The longest that it may take.
    pub bound: Duration,
    pub reply: Reply,
    /// Of the process, or the one that the library says a process would have.
    pub exit_status: Option<i32>,
    /// The command's processes that were alive just after a timeout or a kill.
    pub survivors: usize,
}

pub enum Reply {
    Receipt(Box<Receipt>),
    Done(Done),
    Error(Box<Failure>),
    /// The campaign killed the caller.
    Killed,
    /// The campaign gave up, well after the call's bound.
    Silence,
    /// Neither a result nor an error.
    Garbage(String),
}

impl Reply {
    pub fn receipt(&self) -> Option<&Receipt> {
        if let Self::Receipt(receipt) = self { Some(receipt) } else { None }
    }

    pub fn is_success(&self) -> bool {
        matches!(self, Self::Done(_)) || self.receipt().is_some_and(|receipt| receipt.outcome != "lost")
    }

    pub fn repairs(&self) -> &[Repair] {
        match self {
            Self::Receipt(receipt) => &receipt.repairs,
            Self::Done(done) => &done.repairs,
            Self::Error(error) => &error.repairs,
            Self::Killed | Self::Silence | Self::Garbage(_) => &[],
        }
    }
}

/// The result of a file call or a send.
#[derive(Deserialize)]
pub struct Done {
    pub text: Option<String>,
    pub size_after: Option<usize>,
    pub repairs: Vec<Repair>,
}

#[derive(Deserialize)]
pub struct Receipt {
    pub id: String,
    pub outcome: String,
    pub exit_code: Option<u8>,
    pub signal: Option<u8>,
    pub stdout: Output,
    pub stderr: Output,
    pub generation: u64,
    #[serde(default)]
    pub shell_ended: bool,
    pub repairs: Vec<Repair>,
}

#[derive(Deserialize, PartialEq)]
pub struct Output {
    pub text: String,
    #[serde(default)]
    pub offset: usize,
    pub bytes: usize,
    pub omitted: usize,
    pub omitted_at: Option<usize>,
}

#[derive(Debug, Deserialize)]
pub struct Repair {
    pub action: String,
}

#[derive(Debug, Deserialize)]
pub struct Failure {
    pub code: String,
    pub message: String,
    pub cause: Option<String>,
    pub ran: String,
    pub retryable: bool,
    pub id: Option<String>,
    #[serde(default)]
    pub repairs: Vec<Repair>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    LinkCut,
    LinkCutMidStream,
    LinkStall,
    EngineStall,
    GuestStall,
    Pause,
    Kill,
    Stop,
    Removal,
    GuestKill,
    CallerKill,
    SshdRestart,
    Reboot,
    ApiServerCrash,
    DaemonCrash { live_restore: bool },
}

impl Fault {
    pub fn name(self) -> &'static str {
        match self {
            Self::LinkCut => "link cut",
            Self::LinkCutMidStream => "link cut at a random byte",
            Self::LinkStall => "link stalled for good",
            Self::EngineStall => "engine stalled for a while",
            Self::GuestStall => "guest stalled for a while",
            Self::Pause => "container paused",
            Self::Kill => "sandbox killed",
            Self::Stop => "sandbox stopped",
            Self::Removal => "sandbox removed",
            Self::GuestKill => "guest killed",
            Self::CallerKill => "caller killed",
            Self::SshdRestart => "sshd restarted",
            Self::Reboot => "host rebooted",
            Self::ApiServerCrash => "API server crashed",
            Self::DaemonCrash { live_restore: true } => "daemon crashed, with live restore",
            Self::DaemonCrash { live_restore: false } => "daemon crashed, without live restore",
        }
    }

    pub fn ends_processes(self) -> bool {
        use Fault::*;
        matches!(self, Kill | Stop | Removal | GuestKill | Reboot | DaemonCrash { live_restore: false })
    }
}

pub struct FaultRecord {
    pub fault: Fault,
    /// `None` for all of them.
    pub sandbox: Option<String>,
    pub span: Span,
    /// It took effect, with a call in flight. Only these are counted.
    pub landed: bool,
}

impl FaultRecord {
    pub fn concerns(&self, sandbox: &str) -> bool {
        self.sandbox.as_deref().is_none_or(|name| name == sandbox)
    }
}
