//! What a command is to do: its script, and so the result that it must give.

use std::time::Duration;

use fastrand::Rng;

pub const PATIENCE: Duration = Duration::from_secs(15);
const ENDING_A_TREE: Duration = Duration::from_secs(6);
const AMPLE_TIMEOUT: Duration = Duration::from_secs(10);

/// In the workspace. A command appends `began ID` first, and `wrote ID` once all its output is out.
pub const WITNESS: &str = "witness";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Exit(u8),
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Repeat {
    /// Only when a call leaves the result unknown.
    IfNeeded,
    Afterwards,
    Concurrently,
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// Digits alone, so that it can be the fraction in a `sleep`, and so mark that process.
    pub id: String,
    pub keyed: bool,
    pub door: Door,
    pub repeat: Repeat,
    pub timeout: Duration,
    pub ending: Ending,
    /// Of stdout and of stderr.
    lines: [u32; 2],
    /// Comes in the middle of stdout.
    pause: Duration,
}

impl Plan {
    pub fn draw(id: String, cli_percent: u8, random: &mut Rng) -> Self {
        let ending = match random.u8(..100) {
            0..4 => Ending::Hang { ignores_term: random.u8(..5) == 0 },
            4..7 => Ending::LeaveChild,
            7..10 => Ending::Signal([1, 10, 14][random.usize(..3)]),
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
        let keyed = random.bool();
        Self {
            id,
            keyed,
            door: if random.u8(..100) < cli_percent { Door::Cli } else { Door::Library },
            repeat: match random.u8(..100) {
                0..15 if keyed => Repeat::Afterwards,
                15..22 if keyed => Repeat::Concurrently,
                _ => Repeat::IfNeeded,
            },
            timeout: match ending {
                Ending::Hang { .. } => Duration::from_millis(random.u64(50..500)),
                _ => AMPLE_TIMEOUT,
            },
            ending,
            lines: [stdout_lines, if random.u8(..4) == 0 { random.u32(..500) } else { 0 }],
            pause: Duration::from_millis(pause_ms),
        }
    }

    pub fn script(&self) -> String {
        let (id, [stdout, stderr]) = (&self.id, self.lines);
        let mut steps = vec![format!("long=3000.{id}"), format!("echo began {id} >>{WITNESS}")];
        steps.extend([format!("echo {id}"), format!("echo {id} >&2"), format!("seq 1 {}", stdout / 2)]);
        if !self.pause.is_zero() {
            steps.push(format!("sleep {}", self.pause.as_secs_f32()));
        }
        steps.push(format!("seq {} {stdout}", stdout / 2 + 1));
        if stderr > 0 {
            steps.push(format!("seq 1 {stderr} >&2"));
        }
        steps.push(format!("echo wrote {id} >>{WITNESS}"));
        steps.push(match self.ending {
            Ending::Exit(code) => format!("exit {code}"),
            Ending::LeaveChild => "sleep $long & exit 0".into(),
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

    /// Patience to reach the sandbox, the timeout, the time to end the tree, and patience to fetch the result.
    pub fn bound(&self) -> Duration {
        PATIENCE + self.timeout + ENDING_A_TREE + PATIENCE
    }
}

/// Parts of the command lines of the shells and children of commands whose id starts so. No caller's has them.
pub fn process_markers(id_prefix: &str) -> [String; 2] {
    [format!("sh -c long=3000.{id_prefix}"), format!("sleep 3000.{id_prefix}")]
}
