//! The fault campaign: concurrent commands, file calls, jobs and shells under random faults, and a check of every
//! result against what the scripts themselves wrote down and what the host sees. The soak is a long run of the same.
//!
//! The seed fixes each sandbox's sequence of operations and of faults. How they interleave is up to the machine.

mod caller;
mod cheats;
mod check;
mod doors;
mod faults;
mod file_story;
mod group_story;
mod hazards;
mod job_story;
mod library_host;
mod plan;
mod records;
mod report;
mod request;
mod round;
mod snapshot_story;
mod soak;
mod stage;

use std::process::ExitCode;
use std::time::Instant;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, ValueEnum};

use crate::cheats::Cheat;
use crate::plan::Mix;
use crate::report::Report;
use crate::round::Goal;
use crate::soak::Soak;
use crate::stage::{Link, Setting, Stage};

const FAULTS_PER_SERVER_CRASH: u64 = 100;
const OPERATIONS_PER_HAZARD: u64 = 150;

#[derive(Parser)]
#[command(name = "campaign", about = "Makes calls under random faults, and checks every result")]
struct Options {
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Make at least this many operations: commands, file calls and calls on jobs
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
    /// Call at full speed from one process, on `docker` or `local`, and fail if what either side holds grows
    #[arg(long, conflicts_with = "live_restore")]
    soak: bool,
    /// For the soak on `docker`: use the relay, and not the direct link
    #[arg(long, requires = "soak")]
    relay: bool,
    /// Prove the checks: break a promise on purpose, so that the run must fail
    #[arg(long, value_enum)]
    cheat: Option<Cheat>,
    #[arg(long, hide = true)]
    library_host: bool,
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
    if options.library_host {
        library_host::serve(options.cheat);
        return ExitCode::SUCCESS;
    }
    let passed = if options.soak { soak(&options) } else { campaign(&options) };
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

impl Options {
    /// For each of so many rounds.
    fn goal(&self, rounds: u64) -> Goal {
        let faults = self.faults.div_ceil(rounds);
        Goal {
            operations: self.commands.div_ceil(rounds),
            faults,
            crashes: faults.div_ceil(FAULTS_PER_SERVER_CRASH),
        }
    }
}

fn campaign(options: &Options) -> bool {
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
    let (began, mut random) = (Instant::now(), fastrand::Rng::with_seed(options.seed));
    let (goal, mut report) = (options.goal(settings.len() as u64), Report::default());
    for &setting in &settings {
        let tellings = goal.operations.div_ceil(OPERATIONS_PER_HAZARD);
        let stage =
            Stage::for_campaign(setting, options.cheat, hazards::SANDBOXES * tellings.div_ceil(3) as usize);
        let mut records = round::run(&stage, goal, Mix::Campaign { cli_percent: 50 }, &mut random);
        hazards::tell(&stage, tellings, &mut random, &mut report);
        records.leftovers = stage.clear();
        report.count(&records);
        report.violations.extend(check::check(&records));
    }
    report.print(options.seed, &settings, began.elapsed());
    report.violations.is_empty()
}

fn soak(options: &Options) -> bool {
    // Without live restore, no guest would outlive a crash of the daemon.
    let docker = Setting::Docker { live_restore: true };
    let (setting, link) = match (options.backend, options.relay) {
        (Backend::Local, false) => (Setting::Local, Link::Local),
        (Backend::Docker, false) => (docker, Link::Direct),
        (Backend::Docker, true) => (docker, Link::Relay),
        _ => Options::command()
            .error(ErrorKind::ArgumentConflict, "the soak runs on docker, or without --relay on local")
            .exit(),
    };
    let (began, mut random) = (Instant::now(), fastrand::Rng::with_seed(options.seed));
    let (stage, mut report) = (Stage::for_soak(setting, link, options.cheat), Report::default());
    let soak = Soak::run(stage, options.goal(1), &mut random, &mut report);
    report.print(options.seed, &[setting], began.elapsed());
    soak.print() && report.violations.is_empty()
}
