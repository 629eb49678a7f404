//! A link carries channels. The host opens one to follow a job or to ask a question, and the guest answers
//! with events. A channel dies with its link; a job does not, and a new channel resumes it by offset.

use minicbor::{Decode, Encode};

use super::snapshot::SnapshotCall;
use super::{DesktopCall, Failure, FileCall};

pub const STDOUT: usize = 0;
pub const STDERR: usize = 1;

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum ToGuest {
    #[n(0)]
    Ping,
    #[n(1)]
    Open {
        #[n(0)]
        channel: u32,
        #[n(1)]
        open: Box<Open>,
    },
    #[n(2)]
    Order {
        #[n(0)]
        channel: u32,
        #[n(1)]
        order: Order,
    },
    /// `question` is `None` for a guest that does not know it.
    #[n(3)]
    Ask {
        #[n(0)]
        channel: u32,
        #[n(1)]
        question: Option<Question>,
    },
    /// From here on the link is a [`tunnel`](super::tunnel).
    #[n(4)]
    Tunnel {
        /// Whether the host has the other end of this very socket, and so can be handed descriptors.
        #[n(0)]
        is_direct: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum ToHost {
    #[n(0)]
    Hello(#[n(0)] Hello),
    #[n(1)]
    Pong {
        #[n(0)]
        clock_us: u64,
    },
    #[n(2)]
    Event {
        #[n(0)]
        channel: u32,
        #[n(1)]
        event: Event,
    },
    /// From a relay, before the greeting: the way into the sandbox works, so any silence is the guest's.
    #[n(3)]
    Relay {
        #[n(0)]
        guest_listens: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Hello {
    #[n(0)]
    pub version: u32,
    /// Drawn at random by each guest process.
    #[n(1)]
    pub boot: u64,
    #[n(2)]
    pub clock_us: u64,
    /// How the previous guest of the same init ended.
    #[n(3)]
    pub predecessor: Option<String>,
    /// Whether commands can run as another user.
    #[n(4)]
    pub is_root: bool,
    /// Whether some result waits that no caller is following.
    #[n(5)]
    pub has_uncollected: bool,
    /// See [`EDITION`](super::EDITION).
    #[n(6)]
    pub edition: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Open {
    #[n(0)]
    pub job: String,
    /// Starts the job unless the guest knows it already.
    #[n(1)]
    pub start: Option<Start>,
    /// Names the caller across links.
    #[n(2)]
    pub caller: u64,
    /// The offsets in stdout and stderr to send from; `None` sends no output.
    #[n(3)]
    pub from: Option<[u64; 2]>,
    /// How long unread output is kept for this caller after its link breaks.
    #[n(4)]
    pub hold_ms: u64,
    #[n(5)]
    pub until: Until,
    /// Also stop once this port listens.
    #[n(6)]
    pub port: Option<u16>,
    /// Also stop once the job waits for input from its terminal.
    #[n(7)]
    pub for_input: bool,
    /// A real terminal shows the output, and answers the job's queries itself.
    #[n(8)]
    pub is_person: bool,
    /// Sent once for this caller, however often it opens.
    #[n(9)]
    pub signal: Option<Signalling>,
    /// The caller's input is all there, and it will not stay while the job reads. The guest sets it aside.
    #[n(10)]
    pub input_ahead: Option<bool>,
    /// The caller only watches, and keeps the sandbox from no idle stop.
    #[n(11)]
    pub is_passive: Option<bool>,
    /// The caller passes the output on, so what it has consumed may not have arrived.
    #[n(12)]
    pub is_proxy: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(index_only)]
pub enum Until {
    #[default]
    #[n(0)]
    MainEnds,
    #[n(1)]
    AllEnd,
    /// Only the output that is there already.
    #[n(2)]
    Now,
}

/// Signals have Linux's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub enum Signalling {
    /// As `Order::Cancel`.
    #[n(0)]
    Cancel,
    /// This signal in place of TERM, then KILL.
    #[n(1)]
    EndWith(#[n(0)] u8),
    #[n(2)]
    Only(#[n(0)] u8),
}

/// Columns and rows.
pub type Size = (u16, u16);
pub const MAX_TERMINAL: Size = (1_000, 500);

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Start {
    /// No other boot may run the job.
    #[n(0)]
    pub boot: u64,
    /// The guest's clock when the host journalled the call. It orders calls for the ledger.
    #[n(1)]
    pub ticket: u64,
    /// The guest's clock after which this copy of the request is void.
    #[n(2)]
    pub start_by: u64,
    #[n(3)]
    pub launch: Launch,
    #[n(4)]
    pub timeout_ms: Option<u64>,
    #[n(5)]
    pub open_stdin: bool,
    #[n(6)]
    pub role: Role,
    /// Set for a Compose service's own command, whose other processes end with its first.
    #[n(7)]
    pub restart: Option<Restart>,
}

/// When a command starts again, as the same job.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Restart {
    #[n(0)]
    pub after_success: bool,
    #[n(1)]
    pub at_most: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
#[cbor(index_only)]
pub enum Role {
    #[n(0)]
    Command,
    /// It does not keep an idle sandbox awake.
    #[n(1)]
    Service,
    /// It is ended when its caller has gone, and its output is not kept for later.
    #[n(2)]
    Transfer,
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Launch {
    /// `None` for a guest that does not know this kind of program.
    #[n(0)]
    pub program: Option<Program>,
    #[n(1)]
    pub cwd: Option<String>,
    #[n(2)]
    pub make_cwd: bool,
    #[n(3)]
    pub env: Vec<(String, String)>,
    #[n(4)]
    pub user: Option<String>,
    #[n(5)]
    pub terminal: Option<Size>,
    /// Variables for where neither the sandbox nor the call sets them.
    #[n(6)]
    pub default_env: Vec<(String, String)>,
    /// Set if the program is a shell, and its last argument a script.
    #[n(7)]
    pub script: Option<ScriptOptions>,
    /// Whether stderr goes into stdout's pipe.
    #[n(8)]
    pub merge: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct ScriptOptions {
    /// Whether bash takes the named shell's place, where there is one.
    #[n(0)]
    pub prefers_bash: bool,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Program {
    #[n(0)]
    Argv(#[n(0)] Vec<String>),
    #[n(1)]
    File(#[n(0)] FileCall),
    #[n(2)]
    InShell(#[n(0)] ShellCall),
    /// A TCP connection to this port on the sandbox's loopback.
    #[n(3)]
    Connect(#[n(0)] u16),
    #[n(4)]
    Desktop(#[n(0)] Box<DesktopCall>),
    #[n(5)]
    Snapshot(#[n(0)] SnapshotCall),
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct ShellCall {
    #[n(0)]
    pub name: String,
    /// If there is no such shell yet, the first of these that starts becomes it.
    #[n(1)]
    pub shells: Vec<Vec<String>>,
    #[n(2)]
    pub script: String,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Order {
    /// The caller has dealt with the output before these offsets.
    #[n(0)]
    Consumed {
        #[n(0)]
        offsets: [u64; 2],
    },
    /// The payload is this writer's input from `offset` on. Bytes that the guest has already are dropped.
    #[n(1)]
    Input {
        #[n(0)]
        writer: u64,
        #[n(1)]
        offset: u64,
        #[n(2)]
        end: bool,
    },
    /// Ends the job's whole tree: TERM, then KILL.
    #[n(2)]
    Cancel,
    /// The caller leaves. `collected` means that the result is in the journal.
    #[n(3)]
    Close {
        #[n(0)]
        collected: bool,
        /// It may be back, so its output is kept as after a break.
        #[n(1)]
        away: Option<bool>,
    },
    #[n(4)]
    Resize(#[n(0)] Size),
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Event {
    /// The job's process runs, or has run.
    #[n(0)]
    Started {
        #[n(0)]
        elapsed_us: u64,
        /// Set if a shell was started for it: how the last one of that name ended, if this guest knows.
        #[n(1)]
        new_shell: Option<Status>,
    },
    /// The payload is output. An offset beyond the last byte sent means that the spool dropped some.
    #[n(1)]
    Output {
        #[n(0)]
        stream: u8,
        #[n(1)]
        offset: u64,
    },
    /// The job has taken this much of the caller's input. After `closed` it takes no more.
    #[n(2)]
    InputTaken {
        #[n(0)]
        offset: u64,
        #[n(1)]
        closed: bool,
    },
    #[n(3)]
    Ended(#[n(0)] Ending),
    #[n(4)]
    Failed(#[n(0)] Failure),
    #[n(5)]
    Refused(#[n(0)] Refusal),
    #[n(6)]
    Answer(#[n(0)] Answer),
    /// For a caller who waits for something else.
    #[n(7)]
    MainEnded(#[n(0)] Ending),
    /// The last event for a caller who did not wait for the end.
    #[n(8)]
    Reached(#[n(0)] Milestone),
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Milestone {
    #[n(0)]
    Now,
    #[n(1)]
    Listening,
    #[n(2)]
    WaitingForInput(#[n(0)] Screen),
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Screen {
    #[n(0)]
    pub text: String,
    #[n(1)]
    pub size: Size,
    /// Counted from 0.
    #[n(2)]
    pub cursor: Size,
    /// Whether the program has asked for the other codes of the arrow keys.
    #[n(3)]
    pub application_keys: bool,
}

/// Why the guest neither knows nor starts a job.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Refusal {
    /// There is no such job, and no request to start one.
    #[n(0)]
    Unknown,
    #[n(1)]
    OtherBoot,
    /// It may have run, too long ago for the ledger to tell.
    #[n(2)]
    Forgotten,
    /// It has not run, and the request came after its start-by time.
    #[n(3)]
    Late {
        #[n(0)]
        clock_us: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Ending {
    #[n(0)]
    pub status: Status,
    #[n(1)]
    pub duration_us: u64,
    /// The lengths of stdout and stderr when the main process ended.
    #[n(2)]
    pub lengths: [u64; 2],
    #[n(3)]
    pub left_running: u32,
    #[n(4)]
    pub ended_shell: Option<bool>,
    /// The streams' lengths at each moment at which stdout followed stderr.
    #[n(5)]
    pub order: Option<Vec<[u64; 2]>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub enum Status {
    #[n(0)]
    Exited(#[n(0)] u8),
    #[n(1)]
    Signaled(#[n(0)] u8),
    #[n(2)]
    TimedOut,
    #[n(3)]
    Cancelled,
    #[n(4)]
    OomKilled,
    /// The process ended, and how was lost with its keeper.
    #[n(5)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Question {
    /// Which results wait with no caller following them?
    #[n(0)]
    Uncollected,
    /// Which commands have a living process?
    #[n(1)]
    Living,
    #[n(2)]
    Screen {
        #[n(0)]
        job: String,
    },
    #[n(3)]
    Platform,
    /// The sandbox no longer stops when its owner has gone. The answer has no ids.
    #[n(4)]
    Keep,
    /// These replace the limits in the guest's settings, and count from now. The answer has no ids.
    #[n(5)]
    SetLimits {
        #[n(0)]
        idle_ms: Option<u64>,
        #[n(1)]
        ttl_ms: Option<u64>,
    },
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Platform {
    #[n(0)]
    pub distribution: Option<String>,
    #[n(1)]
    pub kernel: String,
    #[n(2)]
    pub architecture: String,
    #[n(3)]
    pub user: Option<String>,
    #[n(4)]
    pub uid: u32,
    #[n(5)]
    pub gid: u32,
    #[n(6)]
    pub home: String,
    /// What runs scripts unless the sandbox names an interpreter.
    #[n(7)]
    pub shell: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum Answer {
    #[n(0)]
    Ids(#[n(0)] Vec<String>),
    #[n(1)]
    Living(#[n(0)] Vec<LivingJob>),
    /// `None` if the guest knows no such job with a terminal.
    #[n(2)]
    Screen(#[n(0)] Option<Screen>),
    #[n(3)]
    Platform(#[n(0)] Platform),
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct LivingJob {
    #[n(0)]
    pub id: String,
    #[n(1)]
    pub elapsed_us: u64,
    #[n(2)]
    pub processes: u32,
    #[n(3)]
    pub ending: Option<Ending>,
}
