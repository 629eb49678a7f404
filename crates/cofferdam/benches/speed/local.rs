//! Making a local sandbox, running one command in it, and removing it.

use std::process::Command;
use std::time::Duration;

use crate::rig::{Rig, succeed};
use crate::table::{Row, Target};
use crate::timing::{medians, time};

const ROUNDS: usize = 100;

pub fn run(rig: &Rig) -> Vec<Row> {
    let ours = || time(|| succeed(&mut rig.cofferdam(&["run", "--", "true"])));
    let [ours, theirs] = medians(ROUNDS, [&ours, &|| time(|| succeed(&mut bubblewrap()))]);
    vec![Row::timed(
        "`cofferdam run -- true`, local",
        ours,
        "bubblewrap",
        theirs,
        Target::Within(4.0, Duration::ZERO),
    )]
}

/// The same namespaces, and the host's programs read-only.
fn bubblewrap() -> Command {
    let mut command = Command::new("bwrap");
    command.args(["--unshare-all", "--unshare-user", "--new-session", "--cap-drop", "ALL"]);
    for folder in ["/usr", "/bin", "/sbin", "/lib", "/lib64"] {
        command.args(["--ro-bind-try", folder, folder]);
    }
    command.args(["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "true"]);
    command
}
