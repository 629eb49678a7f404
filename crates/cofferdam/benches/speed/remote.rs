//! A healthy call against a backend's own command line.

use std::process::{Command, Stdio};

use crate::rig::{Subject, succeed};
use crate::table::Row;
use crate::timing::{medians, time, turn};

const ROUNDS: usize = 30;

/// `peer` runs `sh -c true` in the same place.
pub fn calls(subject: &Subject, place: &str, (name, peer): (&str, &dyn Fn() -> Command)) -> Vec<Row> {
    let warm = || turn(&|| drop(subject.exec(cofferdam::Command::script("true"))));
    let process = || time(|| succeed(&mut subject.cli("exec", &["-c", "true"])));
    let theirs = || time(|| succeed(peer().stderr(Stdio::null())));
    let [warm, process, theirs] = medians(ROUNDS, [&warm, &process, &theirs]);
    vec![
        Row::timed(format!("Warm library call, {place}"), warm, name, theirs),
        Row::timed(format!("`cofferdam exec -c true`, {place}"), process, name, theirs),
    ]
}
