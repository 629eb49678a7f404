//! In a short run, backends take turns at the cases in which they only repeat each other.

use std::process::Command;

use crate::backends::Backend::{self, *};

/// Any number of backends that share a case divides this.
const TURNS: usize = 60;

/// `COFFERDAM_TEST_TURN`, or else one from the commit's hash.
pub fn current() -> usize {
    if let Ok(turn) = std::env::var("COFFERDAM_TEST_TURN") {
        return turn.trim().parse::<usize>().expect("COFFERDAM_TEST_TURN is a number") % TURNS;
    }
    let head = Command::new("git").args(["-C", env!("CARGO_MANIFEST_DIR"), "rev-parse", "HEAD"]).output();
    let hash = head
        .ok()
        .and_then(|head| usize::from_str_radix(str::from_utf8(head.stdout.get(..7)?).ok()?, 16).ok());
    hash.expect("a short run outside a git checkout needs COFFERDAM_TEST_TURN") % TURNS
}

fn taking_turns(module: &str) -> &'static [Backend] {
    match module {
        // The guest is the same everywhere.
        "commands" | "copying" | "edits" | "files" | "jobs" | "paths" | "ports" | "readers" | "scripts"
        | "searching" | "shells" | "snapshots" | "spellings" | "terminals" | "transcript" => {
            &[DockerRelay, Podman, DockerDirect, Kubernetes, Ssh, DockerExisting]
        }
        // These are one backend.
        "builds" | "containers" | "doors" | "library" | "life" | "limits" | "outages" | "races" | "retry"
        | "traces" | "updating" => &[DockerRelay, Podman, DockerExisting, DockerDirect],
        "groups" | "network" => &[DockerRelay, Podman, DockerDirect, Kubernetes],
        _ => &[],
    }
}

/// Those of a case's backends that run it. Its position in the suite spreads the cases over them.
pub fn whose(turn: usize, position: usize, name: &str, backends: &[Backend]) -> Vec<Backend> {
    let mut sharing = taking_turns(name.split("::").next().unwrap_or_default()).to_vec();
    sharing.retain(|one| backends.contains(one));
    let step = turn + position;
    let runs = |backend: &Backend| match backend {
        Server if backends.contains(&Local) => step.is_multiple_of(2),
        LocalUser if backends.contains(&Local) => !step.is_multiple_of(2),
        _ => !sharing.contains(backend) || sharing[step % sharing.len()] == *backend,
    };
    backends.iter().copied().filter(runs).collect()
}

pub fn every_case_runs_in_each_and_every_pair_in_some(cases: &[(&str, Vec<Backend>)]) {
    for (position, (name, backends)) in cases.iter().enumerate() {
        let turns: Vec<_> = (0..TURNS).map(|turn| whose(turn, position, name, backends)).collect();
        assert!(turns.iter().all(|chosen| !chosen.is_empty()), "a turn leaves {name} out");
        for backend in backends {
            let share = turns.iter().filter(|chosen| chosen.contains(backend)).count();
            assert!(share * backends.len() >= TURNS, "{backend:?} runs {name} in {share} turns");
        }
    }
}
