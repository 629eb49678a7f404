//! The real program against a guest that lies, floods and stalls. Each call must end, within its memory cap, in a typed
//! error or a true receipt.

mod floods;
mod frames;
mod guest;
mod host;
mod lies;
mod stalls;
mod streams;

use libtest_mimic::{Arguments, Trial};

/// Lists a module's tests.
#[macro_export]
macro_rules! cases {
    ($($test:ident),* $(,)?) => {
        pub const CASES: &[(&str, fn())] = &[$((concat!(module_path!(), "::", stringify!($test)), $test)),*];
    };
}

fn main() -> std::process::ExitCode {
    // Those that wait for a deadline come first, and all at once.
    let cases = [stalls::CASES, floods::CASES, frames::CASES, lies::CASES, streams::CASES].concat();
    let trials = cases.into_iter().map(|(name, case)| {
        Trial::test(name.trim_start_matches("scripted_guest::"), move || {
            case();
            Ok(())
        })
    });
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(stalls::CASES.len() + 2);
    libtest_mimic::run(&arguments, trials.collect()).exit_code()
}
