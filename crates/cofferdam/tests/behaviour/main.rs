//! One behaviour suite, run on every backend against real servers.

mod backends;
mod bad_input;
mod builds;
mod commands;
mod containers;
mod copying;
mod doors;
mod edits;
mod engine;
mod exposure;
mod files;
mod groups;
mod isolation;
mod jobs;
mod journal;
mod kubernetes;
mod library;
mod life;
mod limits;
mod network;
mod outages;
mod paths;
mod ports;
mod process;
mod project;
mod races;
mod readers;
mod retry;
mod scripts;
mod searching;
mod server;
mod serving;
mod shells;
mod snapshots;
mod spellings;
mod ssh;
mod terminals;
mod traces;
mod transcript;
mod turns;
mod updating;
mod world;

use libtest_mimic::{Arguments, Completion, Trial};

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

fn run(backend: Backend, case: &Case) -> Completion {
    match std::panic::catch_unwind(|| World::run(backend, case.run)).map_err(|panic| panic.downcast()) {
        Ok(()) => Completion::Completed,
        Err(Ok::<Box<cofferdam_lab::Skipped>, _>(skipped)) => Completion::ignored_with(skipped.0),
        Err(Err(panic)) => std::panic::resume_unwind(panic),
    }
}

fn main() -> std::process::ExitCode {
    // Those that wait longest come first, and those that need the Debian image last.
    let modules = [
        kubernetes::CASES,
        life::CASES,
        updating::CASES,
        retry::CASES,
        serving::CASES,
        outages::CASES,
        races::CASES,
        readers::CASES,
        engine::CASES,
        ssh::CASES,
        bad_input::CASES,
        builds::CASES,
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
        limits::CASES,
        project::CASES,
        journal::CASES,
        library::CASES,
        scripts::CASES,
        shells::CASES,
        containers::CASES,
        ports::CASES,
        terminals::CASES,
    ];
    let cases: Vec<&Case> = modules
        .iter()
        .chain(groups::MODULES)
        .chain(network::MODULES)
        .chain(snapshots::MODULES)
        .chain(doors::MODULES)
        .copied()
        .flatten()
        .collect();
    let names = cases.iter().map(|case| case.name.trim_start_matches("behaviour::"));
    let pairs: Vec<_> =
        names.zip(&cases).map(|(name, case)| (name, backends::of_case(name, case.backends))).collect();
    for name in backends::named_cases() {
        assert!(pairs.iter().any(|(known, _)| known.starts_with(name)), "there is no case {name}");
    }
    let turn = std::env::var_os("COFFERDAM_TEST_SHORT").map(|_| turns::current());
    turn.inspect(|turn| eprintln!("A short run. To repeat it, set COFFERDAM_TEST_TURN={turn}"));
    let mut trials = Vec::new();
    for (position, (&case, (name, backends))) in cases.iter().zip(&pairs).enumerate() {
        for backend in
            turn.map_or_else(|| backends.clone(), |turn| turns::whose(turn, position, name, backends))
        {
            let name = format!("{backend:?}::{name}");
            trials.push(
                match backend
                    .missing()
                    .or_else(|| doors::desktop::missing(case.name))
                    .or_else(|| groups::missing(case.name))
                    .or_else(|| network::missing(case.name))
                {
                    None => Trial::ignorable_test(name, move || Ok(run(backend, case))),
                    Some(remedy) if std::env::var_os("CI").is_some() => {
                        Trial::test(name, move || Err(remedy.into()))
                    }
                    Some(remedy) => {
                        Trial::test(format!("{name} ({remedy})"), || Err("it cannot run here".into()))
                            .with_ignored_flag(true)
                    }
                },
            );
        }
    }
    trials.push(Trial::test("turns::every_case_runs_in_each_and_every_pair_in_some", move || {
        turns::every_case_runs_in_each_and_every_pair_in_some(&pairs);
        Ok(())
    }));
    // There, most cases have no backend.
    trials
        .retain(|trial| cofferdam_lab::Setting::current().is_none() || !trial.name().starts_with("turns::"));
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
