//! From a fault to the result of the next call, on a handle whose link was open when the fault came.

use std::time::Duration;

use cofferdam::{Action, Command};

use crate::rig::{Link, Rig, Subject, succeed};
use crate::table::Row;
use crate::timing::{medians, time};

const ROUNDS: usize = 7;

pub fn run(rig: &Rig) -> Vec<Row> {
    let container = rig.peer_container();
    [Link::Direct, Link::Relay].into_iter().flat_map(|link| over(rig, link, &container)).collect()
}

fn over(rig: &Rig, link: Link, peer_container: &str) -> [Row; 4] {
    let (docker, proxy) = (rig.docker(), rig.proxy());
    let subject = rig.subject_at(link, proxy.path());
    let cut = || {
        match link {
            Link::Relay => proxy.cut(),
            Link::Direct => assert!(subject.processes().server().expect("a guest").cut_connections() > 0),
        }
        time_repair(&subject, Action::Reconnected)
    };
    let after = |fault: &[&str], action| {
        docker.cli(&[fault, &[&subject.container()]].concat());
        time_repair(&subject, action)
    };
    let peer =
        |arguments: &[&str]| time(|| succeed(docker.command().args(arguments).args(["sh", "-c", "true"])));
    let [cut, paused, exec] =
        medians(ROUNDS, [&cut, &|| after(&["pause"], Action::Unpaused), &|| peer(&["exec", peer_container])]);
    let [stopped, removed, run] = medians(
        ROUNDS,
        [&|| after(&["stop"], Action::Restarted), &|| after(&["rm", "--force"], Action::Recreated), &|| {
            peer(&["run", "--network=none", rig.image()])
        }],
    );
    let work = |fault| format!("{fault} to result, {}", link.name());
    [
        Row::timed(work("Cut link"), cut, "`docker exec`", exec),
        Row::timed(work("Paused"), paused, "`docker exec`", exec),
        Row::timed(work("Stopped"), stopped, "`docker run`", run),
        Row::timed(work("Removed"), removed, "`docker run`", run),
    ]
}

fn time_repair(subject: &Subject, expected: Action) -> Duration {
    time(|| {
        let repairs = subject.exec(Command::script("true")).repairs;
        assert!(repairs.iter().any(|repair| repair.action == expected), "not {expected:?}: {repairs:?}");
    })
}
