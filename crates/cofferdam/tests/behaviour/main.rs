//! One behaviour suite, run on every backend against real servers.

mod bad_input;
mod commands;
mod containers;
mod copying;
mod doors;
mod edits;
mod engine;
mod files;
mod isolation;
mod jobs;
mod journal;
mod library;
mod life;
mod ports;
mod process;
mod retry;
mod shells;
mod terminals;
mod transcript;
mod world;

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

fn main() -> std::process::ExitCode {
    let modules = [
        bad_input::CASES,
        commands::CASES,
        containers::CASES,
        copying::CASES,
        edits::CASES,
        engine::CASES,
        jobs::CASES,
        ports::CASES,
        shells::CASES,
        terminals::CASES,
        files::CASES,
        transcript::CASES,
        isolation::CASES,
        journal::CASES,
        library::CASES,
        life::CASES,
        retry::CASES,
    ];
    let mut trials = Vec::new();
    for case in modules.iter().chain(doors::MODULES).copied().flatten() {
        for &backend in case.backends {
            let name = format!("{backend:?}::{}", case.name.trim_start_matches("behaviour::"));
            trials.push(match backend.missing() {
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
    let mut arguments = Arguments::from_args();
    // Most tests wait more than they compute.
    arguments
        .test_threads
        .get_or_insert(2 * std::thread::available_parallelism().map_or(1, usize::from).min(4));
    let conclusion = libtest_mimic::run(&arguments, trials);
    world::stop_shared_servers();
    conclusion.exit_code()
}
