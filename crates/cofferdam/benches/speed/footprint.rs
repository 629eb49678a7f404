//! The guest's size and idle memory, and the host's memory under a flood of output.

use std::io::{self, Read};
use std::process::Stdio;

use cofferdam_lab::{Pinned, memory_kib};

use crate::rig::{Link, Rig, Subject};
use crate::table::{Row, megabytes};

const SMALL: u64 = 2_000_000;
const FLOOD: u64 = 2_000_000_000;

pub fn run(rig: &Rig) -> Vec<Row> {
    let mut rows = vec![Row::alone("Guest program", megabytes(cofferdam_guest::PROGRAM.len() as u64))];
    for link in [Link::Direct, Link::Relay] {
        let subject = rig.subject(link);
        rows.extend(idle_memory(&subject, link).into_iter().chain([host_memory(&subject, link)]));
    }
    rows
}

/// After one command, with the link open. RSS counts the program's pages for each process, and PSS once.
fn idle_memory(subject: &Subject, link: Link) -> [Row; 2] {
    let found = subject.processes();
    let processes = found.all();
    ["Rss", "Pss"].map(|field| {
        let work = format!(
            "Idle guest, {} summed over its {} processes, {}",
            field.to_uppercase(),
            processes.len(),
            link.name()
        );
        Row::alone(work, megabytes(summed_memory(processes.iter().map(Pinned::pid), field)))
    })
}

pub fn summed_memory(processes: impl Iterator<Item = u32>, field: &str) -> u64 {
    let kib = |pid| {
        let rollup = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup"));
        let rollup = rollup.expect("it is still running");
        let line = rollup.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        line.expect("the field is there")
            .trim_end_matches("kB")
            .trim()
            .parse::<u64>()
            .expect("it is a number")
    };
    processes.map(kib).reduce(|sum, more| sum + more).expect("its processes are found") * 1024
}

fn host_memory(subject: &Subject, link: Link) -> Row {
    let [small, flood] = [SMALL, FLOOD].map(|bytes| peak_memory(subject, bytes));
    Row {
        work: format!("Peak RSS of `cofferdam exec` through 2 GB of output, {}", link.name()),
        ours: megabytes(flood),
        peer: format!("{}, itself through 2 MB", megabytes(small)),
        ratio: format!("{:.2}×", flood as f64 / small as f64),
    }
}

fn peak_memory(subject: &Subject, bytes: u64) -> u64 {
    // `cat` keeps the process there to be measured, until its input ends.
    let script = format!("dd if=/dev/zero bs=100000 count={} 2>/dev/null; cat", bytes / 100_000);
    let mut command = subject.cli("exec", &["-i", "-c", &script]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("start cofferdam");
    let output = child.stdout.as_mut().expect("its output is piped");
    assert_eq!(io::copy(&mut output.take(bytes), &mut io::sink()).expect("read its output"), bytes);
    let peak = memory_kib(child.id(), "VmHWM").expect("it is still running") * 1024;
    assert!(child.wait().expect("wait for cofferdam").success());
    peak
}
