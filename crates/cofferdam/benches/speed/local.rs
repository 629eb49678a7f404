//! Making a local sandbox, running one command in it, and removing it; and what bash costs.

use std::process::Command;

use crate::rig::{Link, Rig, Subject, succeed};
use crate::table::{Row, milliseconds};
use crate::timing::{medians, time, turn};

const ROUNDS: usize = 100;

pub fn run(rig: &Rig) -> Vec<Row> {
    let ours = || time(|| succeed(&mut rig.cofferdam(&["run", "--", "true"])));
    let start_up = || time(|| succeed(&mut rig.cofferdam(&["--version"])));
    let [ours, start_up, theirs] =
        medians(ROUNDS, [&ours, &start_up, &|| time(|| succeed(&mut bubblewrap()))]);
    let rows = [
        Row::timed("`cofferdam run -- true`, local", ours, "bubblewrap", theirs),
        Row::alone("`cofferdam --version`", milliseconds(start_up)),
    ];
    rows.into_iter().chain(shells(rig)).collect()
}

fn shells(rig: &Rig) -> [Row; 2] {
    let [bash, dash] = [&[][..], &["--interpreter", "dash -c"]]
        .map(|options| rig.subject_of(Link::Direct, |up| up.args(options)));
    let call = |subject: &Subject| turn(&|| drop(subject.exec(cofferdam::Command::script("true"))));
    let bare = || turn(&|| succeed(Command::new("/bin/bash").args(["-c", "true"]).env_clear()));
    let [bash, dash, bare] = medians(ROUNDS, [&|| call(&bash), &|| call(&dash), &bare]);
    [("a bare `bash -c`", bare), ("itself in dash", dash)]
        .map(|(peer, theirs)| Row::timed("Warm library call in bash, the default, local", bash, peer, theirs))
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
