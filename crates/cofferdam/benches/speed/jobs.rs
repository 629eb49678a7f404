//! Lasting shells, and commands that share a sandbox with many others.

use std::time::Duration;

use cofferdam::{Command, Outcome};
use futures_util::future::try_join_all;

use crate::rig::{Link, Rig, Subject};
use crate::swe_rex;
use crate::table::{Row, milliseconds};
use crate::timing::{median, medians, time, turn};

const ROUNDS: usize = 40;
const PEER_ROUNDS: usize = 7;
const SLEEPERS: usize = 500;
const CONCURRENT: usize = 16;

pub fn run(rig: &Rig) -> Vec<Row> {
    let idle = rig.subject(Link::Direct);
    let mut rows = vec![against_swe_rex(&idle), concurrent(rig, &idle)];

    // A second sandbox, so that the usual time and the crowded one can take turns.
    let crowded = rig.subject(Link::Direct);
    for _ in 0..SLEEPERS {
        let sleeper = crowded.sandbox.exec(Command::argv(["sleep", "86400"]).detach());
        assert_eq!(rig.block_on(sleeper).expect("start a job").outcome, Outcome::Running);
    }
    let [usual, usual_in_shell, among, among_in_shell] =
        medians(ROUNDS, [&|| plain(&idle), &|| in_shell(&idle), &|| plain(&crowded), &|| in_shell(&crowded)]);
    assert!(crowded.processes().all().len() > SLEEPERS, "the jobs did not last");

    let (beside, alone) = (format!("beside {SLEEPERS} sleeping jobs"), "itself in an idle sandbox");
    rows.extend([
        Row::timed("Command in a lasting shell", usual_in_shell, "a plain command", usual),
        Row::timed(format!("Plain command {beside}"), among, alone, usual),
        Row::timed(format!("Command in a lasting shell {beside}"), among_in_shell, alone, usual_in_shell),
    ]);
    rows
}

fn plain(subject: &Subject) -> Duration {
    turn(&|| drop(subject.exec(Command::script("true"))))
}

fn in_shell(subject: &Subject) -> Duration {
    turn(&|| drop(subject.exec(Command::script("true").in_shell("x"))))
}

fn against_swe_rex(subject: &Subject) -> Row {
    let work = "Command in a lasting shell, in turn with Python";
    match swe_rex::start() {
        Ok(peer) => {
            let [ours, theirs] =
                medians(PEER_ROUNDS, [&|| in_shell(subject), &|| peer.turn("run_in_session")]);
            Row::timed(work, ours, "SWE-ReX `run_in_session`, with no container", theirs)
        }
        Err(error) => Row {
            work: work.into(),
            ours: milliseconds(medians(PEER_ROUNDS, [&|| in_shell(subject)])[0]),
            peer: format!("SWE-ReX was not measured: {error}"),
            ratio: String::new(),
        },
    }
}

fn concurrent(rig: &Rig, subject: &Subject) -> Row {
    let all = || {
        let calls = (0..CONCURRENT).map(|_| subject.sandbox.exec(Command::script("sleep 0.5")));
        let receipts = rig.block_on(try_join_all(calls)).expect("receipts");
        assert!(receipts.iter().all(cofferdam::Receipt::success), "{receipts:?}");
    };
    let taken = median((0..5).map(|_| time(all)));
    Row::alone(format!("{CONCURRENT} concurrent `sleep 0.5`"), milliseconds(taken))
}
