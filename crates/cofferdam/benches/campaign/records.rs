//! All that a campaign saw, as plain data.

use std::time::{Duration, Instant};

use serde::Deserialize;

use crate::plan::{Door, Plan};

#[derive(Default)]
pub struct Records {
    pub commands: Vec<CommandRecord>,
    pub faults: Vec<FaultRecord>,
    /// The witness files, as read from the host.
    pub witness: String,
    /// What was still there after `rm`.
    pub leftovers: Vec<(Leftover, String)>,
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

pub struct CallRecord {
    pub door: Door,
    pub span: Span,
    pub reply: Reply,
    /// Of the process, or the one that the library says a process would have.
    pub exit_status: Option<i32>,
    /// The command's processes that were alive just after a `timed_out` receipt.
    pub survivors: usize,
}

pub enum Reply {
    Receipt(Box<Receipt>),
    Error(Failure),
    /// The campaign killed the caller.
    Killed,
    /// The campaign gave up, well after the call's bound.
    Silence,
    /// Neither a receipt nor an error.
    Garbage(String),
}

#[derive(Deserialize)]
pub struct Receipt {
    pub id: String,
    pub outcome: String,
    pub exit_code: Option<u8>,
    pub signal: Option<u8>,
    pub stdout: Output,
    pub stderr: Output,
    pub repairs: Vec<Repair>,
}

#[derive(Deserialize, PartialEq)]
pub struct Output {
    pub text: String,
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
    pub id: Option<String>,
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
