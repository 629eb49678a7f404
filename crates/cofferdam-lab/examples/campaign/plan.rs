//! What a command is to do: its script, and so the result that it must give.

use std::time::Duration;

use cofferdam_lab::{processes_given, processes_with};

use fastrand::Rng;

use crate::request::Request;
use crate::stage::Link;

pub const PATIENCE: Duration = Duration::from_secs(15);
/// After a crash of the API server, the scheduler and the kubelet may each back off for a minute.
pub const POD_START: Duration = Duration::from_secs(150);
const ENDING_A_TREE: Duration = Duration::from_secs(6);
const AMPLE_TIMEOUT: Duration = Duration::from_secs(10);

/// In the workspace. A command appends `began ID` first, and `wrote ID` once all its output is out.
pub const WITNESS: &str = "witness";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Exit(u8),
    /// Takes its lasting shell with it.
    ExitShell(u8),
    /// Exits with 0, and leaves a child for `rm` to end.
    LeaveChild,
    Signal(u8),
    /// Runs into its timeout, with children that try to get away.
    Hang {
        ignores_term: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Door {
    Cli,
    Library,
}

impl Door {
    pub fn other(self) -> Self {
        if self == Self::Cli { Self::Library } else { Self::Cli }
    }
}

/// What the operations of a round are like.
#[derive(Clone, Copy, PartialEq)]
pub enum Mix {
    /// Slow, varied and through both doors, so that faults meet them in every state.
    Campaign { cli_percent: u8 },
    /// Mostly quick commands, and all through the library.
    Soak,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Repeat {
    /// Only when a call leaves the result unknown.
    IfNeeded,
    Afterwards,
    Concurrently,
}

/// How an operation is asked for.
#[derive(Clone, Copy, Debug)]
pub struct Manner {
    pub keyed: bool,
    pub door: Door,
    pub repeat: Repeat,
}

impl Manner {
    pub fn draw(mix: Mix, random: &mut Rng) -> Self {
        let Mix::Campaign { cli_percent } = mix else {
            // A key costs an fsync.
            return Self { keyed: random.u8(..50) == 0, door: Door::Library, repeat: Repeat::IfNeeded };
        };
        let keyed = random.bool();
        Self {
            keyed,
            door: if random.u8(..100) < cli_percent { Door::Cli } else { Door::Library },
            repeat: match random.u8(..100) {
                0..15 if keyed => Repeat::Afterwards,
                15..22 if keyed => Repeat::Concurrently,
                _ => Repeat::IfNeeded,
            },
        }
    }

    pub fn once(self) -> Self {
        Self { repeat: Repeat::IfNeeded, ..self }
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// Digits alone, so that it can be the fraction in a `sleep`, and so mark that process.
    pub id: String,
    pub manner: Manner,
    pub shell: Option<String>,
    pub timeout: Duration,
    pub ending: Ending,
    /// Of stdout and of stderr.
    lines: [u32; 2],
    /// Comes in the middle of stdout.
    pause: Duration,
}

impl Plan {
    pub fn draw(id: String, shell: Option<String>, mix: Mix, random: &mut Rng) -> Self {
        let manner = Manner::draw(mix, random);
        if mix == Mix::Soak {
            return Self::draw_quick(id, shell, manner, random);
        }
        // A trap or a signal would be the lasting shell's own.
        let is_alone = shell.is_none();
        let ending = match random.u8(..100) {
            0..4 => Ending::Hang { ignores_term: is_alone && random.u8(..5) == 0 },
            4..7 => Ending::LeaveChild,
            7..10 if is_alone => Ending::Signal([1, 10, 14][random.usize(..3)]),
            7..15 if !is_alone => Ending::ExitShell(random.u8(..)),
            10..40 => Ending::Exit(random.u8(1..)),
            _ => Ending::Exit(0),
        };
        let stdout_lines = match random.u8(..200) {
            // More than a receipt keeps, and than the link's window holds.
            0 => random.u32(170_000..250_000),
            1..12 => random.u32(2_000..40_000),
            _ => random.u32(..200),
        };
        let pause_ms = match random.u8(..100) {
            0..3 => random.u64(500..1_500),
            3..60 => random.u64(10..300),
            _ => 0,
        };
        Self {
            id,
            manner,
            shell,
            timeout: match ending {
                Ending::Hang { .. } => Duration::from_millis(random.u64(50..500)),
                _ => AMPLE_TIMEOUT,
            },
            ending,
            lines: [stdout_lines, if random.u8(..4) == 0 { random.u32(..500) } else { 0 }],
            pause: Duration::from_millis(pause_ms),
        }
    }

    fn draw_quick(id: String, shell: Option<String>, manner: Manner, random: &mut Rng) -> Self {
        let (ending, timeout) = match random.u16(..2_000) {
            0 => (Ending::Hang { ignores_term: false }, Duration::from_millis(50)),
            1..400 => (Ending::Exit(random.u8(1..)), AMPLE_TIMEOUT),
            _ => (Ending::Exit(0), AMPLE_TIMEOUT),
        };
        // These spill to the spool's file.
        let stdout_lines = if random.u8(..50) == 0 { random.u32(2_000..8_000) } else { 0 };
        Self { id, manner, shell, timeout, ending, lines: [stdout_lines, 0], pause: Duration::ZERO }
    }

    pub fn request(&self) -> Request {
        Request::Exec { script: self.script(), timeout: self.timeout, shell: self.shell.clone() }
    }

    fn script(&self) -> String {
        let (id, [stdout, stderr]) = (&self.id, self.lines);
        let mut steps = vec![format!("long=3000.{id}"), format!("echo began {id} >>{WITNESS}")];
        if self.shell.is_some() {
            steps.push(format!("found=$trail trail={id}; echo found {id} $found >>{WITNESS}"));
        }
        steps.extend([format!("echo {id}"), format!("echo {id} >&2")]);
        let count = |from, to| (from <= to).then(|| format!("seq {from} {to}"));
        steps.extend(count(1, stdout / 2));
        if !self.pause.is_zero() {
            steps.push(format!("sleep {}", self.pause.as_secs_f32()));
        }
        steps.extend(count(stdout / 2 + 1, stdout));
        if stderr > 0 {
            steps.push(format!("seq 1 {stderr} >&2"));
        }
        steps.push(format!("echo wrote {id} >>{WITNESS}"));
        steps.push(match self.ending {
            Ending::Exit(code) if self.shell.is_some() => format!("(exit {code})"),
            Ending::Exit(code) | Ending::ExitShell(code) => format!("exit {code}"),
            Ending::LeaveChild => "sleep $long & true".into(),
            Ending::Signal(signal) => format!("kill -{signal} $$"),
            Ending::Hang { ignores_term } => {
                let trap = if ignores_term { "trap '' TERM; " } else { "" };
                format!("{trap}(setsid sleep $long &); sleep $long & wait")
            }
        });
        steps.join("; ")
    }

    /// All of stdout (0) or stderr (1).
    pub fn output(&self, stream: usize) -> String {
        let numbers = (1..=self.lines[stream]).map(|number| number.to_string());
        [self.id.clone()].into_iter().chain(numbers).map(|line| line + "\n").collect()
    }
}

/// Patience to reach the sandbox, the timeout, the time to end the tree, and patience to fetch the result. A pod's
/// start counts against the start timeout instead.
pub fn bound(request: &Request, link: Link) -> Duration {
    let timeout = if let Request::Exec { timeout, .. } = request { *timeout } else { AMPLE_TIMEOUT };
    PATIENCE + timeout + ENDING_A_TREE + PATIENCE + if link == Link::Pod { POD_START } else { Duration::ZERO }
}

/// The shells and children of commands whose id starts so. A shell is handed its script in a variable.
pub fn processes_of(id_prefix: &str) -> Vec<u32> {
    [processes_given(&format!("=long=3000.{id_prefix}")), processes_with(&format!("sleep 3000.{id_prefix}"))]
        .concat()
}
