//! The fault campaign: concurrent commands under random faults, and a check of every receipt against what
//! the commands themselves wrote down.
//!
//! The seed fixes each sandbox's sequence of commands and of faults. How they interleave is up to the machine.

mod caller;
mod check;
mod doors;
mod faults;
mod library_host;
mod plan;
mod records;
mod report;
mod round;
mod stage;

use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, ValueEnum};

use crate::records::Records;
use crate::round::Goal;
use crate::stage::Setting;

#[derive(Parser)]
#[command(name = "campaign", about = "Runs commands under random faults, and checks every receipt")]
struct Options {
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Run at least this many commands
    #[arg(long, default_value_t = 1_500, value_parser = clap::value_parser!(u64).range(1..))]
    commands: u64,
    /// Inject at least this many faults
    #[arg(long, default_value_t = 150)]
    faults: u64,
    #[arg(long, value_enum, default_value_t = Backend::Docker)]
    backend: Backend,
    /// For `docker`: whether containers outlive their daemon; `both` gives half of the work to each kind of daemon
    #[arg(long, value_enum, default_value_t = LiveRestore::Both)]
    live_restore: LiveRestore,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
    #[arg(long, hide = true)]
    library_host: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Backend {
    Docker,
    Local,
    Podman,
    /// Docker 26, over TLS and over SSH
    RemoteDocker,
    Ssh,
    Kubernetes,
}

#[derive(Clone, Copy, ValueEnum)]
enum LiveRestore {
    On,
    Off,
    Both,
}

fn main() -> ExitCode {
    let options = Options::parse();
    if let Some(sandbox) = &options.library_host {
        library_host::serve(sandbox);
        return ExitCode::SUCCESS;
    }
    // `cargo test --all-targets` runs this too.
    if !options.bench {
        return ExitCode::SUCCESS;
    }
    let docker = |live_restore| Setting::Docker { live_restore };
    let settings = match (options.backend, options.live_restore) {
        (Backend::Local, _) => vec![Setting::Local],
        (Backend::Podman, _) => vec![Setting::Podman],
        (Backend::RemoteDocker, _) => vec![Setting::RemoteDocker],
        (Backend::Ssh, _) => vec![Setting::Ssh],
        (Backend::Kubernetes, _) => vec![Setting::Kubernetes],
        (Backend::Docker, LiveRestore::On) => vec![docker(true)],
        (Backend::Docker, LiveRestore::Off) => vec![docker(false)],
        (Backend::Docker, LiveRestore::Both) => vec![docker(true), docker(false)],
    };
    let rounds = settings.len() as u64;
    let goal = Goal { commands: options.commands.div_ceil(rounds), faults: options.faults.div_ceil(rounds) };
    let (began, mut random) = (Instant::now(), fastrand::Rng::with_seed(options.seed));
    let mut records = Records::default();
    for &setting in &settings {
        round::run(setting, goal, &mut random, &mut records);
    }
    let violations = check::check(&records);
    report::print(options.seed, &settings, began.elapsed(), &records, &violations);
    if violations.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
