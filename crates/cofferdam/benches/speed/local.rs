//! Making a local sandbox, running one command in it, and removing it; and what bash costs.

use std::process::Command;

use crate::rig::{Link, Rig, Subject, succeed};
use crate::table::Row;
use crate::timing::{medians, time, turn};

const ROUNDS: usize = 100;

pub fn run(rig: &Rig) -> Vec<Row> {
    let ours = || time(|| succeed(&mut rig.cofferdam(&["run", "--", "true"])));
    let [ours, theirs] = medians(ROUNDS, [&ours, &|| time(|| succeed(&mut bubblewrap()))]);
    vec![Row::timed("`cofferdam run -- true`, local", ours, "bubblewrap", theirs), shells(rig)]
}

fn shells(rig: &Rig) -> Row {
    let [bash, dash] = [&[][..], &["--interpreter", "dash -c"]]
        .map(|options| rig.subject_of(Link::Direct, |up| up.args(options)));
    let call = |subject: &Subject| turn(&|| drop(subject.exec(cofferdam::Command::script("true"))));
    let [bash, dash] = medians(ROUNDS, [&|| call(&bash), &|| call(&dash)]);
    Row::timed("Warm library call in bash, the default, local", bash, "itself in dash", dash)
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
