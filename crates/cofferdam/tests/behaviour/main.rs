//! One behaviour suite, run on every backend against real servers.

mod backends;
mod bad_input;
mod commands;
mod containers;
mod copying;
mod doors;
mod edits;
mod engine;
mod exposure;
mod files;
mod isolation;
mod jobs;
mod journal;
mod kubernetes;
mod library;
mod life;
mod paths;
mod ports;
mod process;
mod races;
mod readers;
mod retry;
mod scripts;
mod searching;
mod shells;
mod spellings;
mod ssh;
mod terminals;
mod traces;
mod transcript;
mod updating;
mod world;

use std::collections::HashMap;

use libtest_mimic::{Arguments, Trial};

use crate::world::{Backend, World};

pub struct Case {
    name: &'static str,
    backends: &'static [Backend],
    run: fn(&World),
}

/// Lists a module's tests, under the backends that each runs on.
#[macro_export]
macro_rules! cases {
    ($($backends:expr => [$($test:ident),* $(,)?]),* $(,)?) => {
        pub const CASES: &[$crate::Case] = &[$($(
            $crate::Case { name: concat!(module_path!(), "::", stringify!($test)), backends: $backends, run: $test },
        )*)*];
    };
}

/// The backends that take turns at a module's cases in a short run.
fn taking_turns(module: &str) -> &'static [Backend] {
    use Backend::{DockerExisting, DockerRelay, Kubernetes, Podman, Ssh};
    match module {
        // The guest is the same everywhere.
        "commands" | "copying" | "edits" | "files" | "jobs" | "paths" | "ports" | "readers" | "scripts"
        | "searching" | "shells" | "spellings" | "terminals" | "transcript" => {
            &[DockerRelay, Podman, Kubernetes, Ssh]
        }
        // These are one backend, and `DockerDirect` has all its cases.
        "containers" | "doors" | "library" | "life" | "races" | "retry" | "traces" => {
            &[DockerRelay, Podman, DockerExisting]
        }
        _ => &[],
    }
}

/// Whether a short run leaves this case to another backend.
fn is_a_repeat(case: &Case, position: usize, name: &str, backend: Backend) -> bool {
    let mut sharing = taking_turns(name.split("::").next().unwrap_or_default()).to_vec();
    let is_spared =
        sharing.contains(&Backend::Ssh) && matches!(backend, Backend::DockerDirect | Backend::DockerExisting);
    sharing.retain(|one| case.backends.contains(one));
    (is_spared || sharing.contains(&backend))
        && position.checked_rem(sharing.len()).is_some_and(|turn| sharing[turn] != backend)
}

fn main() -> std::process::ExitCode {
    // Those that wait longest come first, and those that need the Debian image last.
    let modules = [
        kubernetes::CASES,
        life::CASES,
        updating::CASES,
        retry::CASES,
        races::CASES,
        readers::CASES,
        engine::CASES,
        ssh::CASES,
        bad_input::CASES,
        commands::CASES,
        copying::CASES,
        edits::CASES,
        jobs::CASES,
        files::CASES,
        paths::CASES,
        spellings::CASES,
        searching::CASES,
        traces::CASES,
        transcript::CASES,
        isolation::CASES,
        exposure::CASES,
        journal::CASES,
        library::CASES,
        scripts::CASES,
        shells::CASES,
        containers::CASES,
        ports::CASES,
        terminals::CASES,
    ];
    let (mut trials, mut sample) = (Vec::new(), HashMap::<_, _>::from_iter(backends::SAMPLE.iter().copied()));
    let is_short = std::env::var_os("COFFERDAM_TEST_SHORT").is_some();
    for (position, case) in modules.iter().chain(doors::MODULES).copied().flatten().enumerate() {
        let name = case.name.trim_start_matches("behaviour::");
        for &backend in case.backends.iter().chain(sample.remove(name).unwrap_or_default()) {
            if is_short && is_a_repeat(case, position, name, backend) {
                continue;
            }
            let name = format!("{backend:?}::{name}");
            trials.push(match backend.missing().or_else(|| doors::desktop::missing(case.name)) {
                None => Trial::test(name, move || {
                    World::run(backend, case.run);
                    Ok(())
                }),
                Some(remedy) if std::env::var_os("CI").is_some() => {
                    Trial::test(name, move || Err(remedy.into()))
                }
                Some(remedy) => {
                    Trial::test(format!("{name} ({remedy})"), || Err("it cannot run here".into()))
                        .with_ignored_flag(true)
                }
            });
        }
    }
    assert!(sample.is_empty(), "the sample names cases that do not exist: {sample:?}");
    let mut arguments = Arguments::from_args();
    // Most tests wait more than they compute.
    arguments
        .test_threads
        .get_or_insert(3 * std::thread::available_parallelism().map_or(1, usize::from).min(4));
    let runs_all = arguments.filter.is_none() && !arguments.list;
    let preparing = runs_all.then(|| std::thread::spawn(backends::prepare_slow_image));
    let conclusion = libtest_mimic::run(&arguments, trials);
    preparing.map(std::thread::JoinHandle::join);
    backends::stop_shared_servers();
    world::remove_public_program();
    conclusion.exit_code()
}
