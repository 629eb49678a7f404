//! Cofferdam, its peers and the floor, taking turns in one Debian container.

mod chart;
pub mod floor;

use std::process;
use std::time::Duration;

use cofferdam::Command;
use cofferdam_lab::Pinned;
use futures_util::future::join_all;

use self::chart::{Panel, Unit};
use crate::calls::exec_by_api;
use crate::footprint::summed_memory;
use crate::rig::{Link, Rig, Subject, succeed};
use crate::table::Row;
use crate::timer::Timer;
use crate::timing::{medians, percentile, time};
use crate::{python, swe_rex};

const AT_ONCE: usize = 16;
const FLOOD_BYTES: usize = 256 << 20;
const ROUNDS: usize = 40;
/// Calls at the start of a turn that are not counted, since the others' turns have left the caches cold.
const WARM_UP: usize = 3;

const RUST: &str = "Cofferdam, Rust";
const PYTHON: &str = "Cofferdam, Python";
const OURS: &str = "Cofferdam";
const FLOOR: &str = "floor";
const BARE: &str = "bare server";
const REX: &str = "SWE-ReX";
const API: &str = "Engine API";
const DOCKER: &str = "docker CLI";

fn flood_script() -> String {
    format!("head -c {FLOOD_BYTES} /dev/zero")
}

struct Field<'a> {
    rig: &'a Rig,
    image: &'a str,
    container: String,
    floor: Timer,
    python: Timer,
    rex: Timer,
    subject: &'a Subject<'a>,
}

pub fn run(rig: &Rig) -> Vec<Row> {
    let (docker, image) = (rig.docker(), swe_rex::image(rig));
    // SWE-ReX needs a port. This network is the private daemon's.
    let subject = rig.subject_of(Link::Direct, |up| {
        up.args(["--image", image, "--network", "host", "--interpreter", "sh -c"])
            .env("DOCKER_HOST", docker.host())
    });
    let container = subject.container();
    let idle_guest = subject.processes();
    let ours_idle = summed_memory(idle_guest.all().iter().map(Pinned::pid), "Pss");
    let rex = swe_rex::start_in(rig, &container);
    let with_rex = subject.processes();
    let is_new = |process: &&Pinned| idle_guest.all().iter().all(|old| old.pid() != process.pid());
    let rex_idle = summed_memory(with_rex.all().iter().filter(is_new).map(Pinned::pid), "Pss");

    let program = std::env::current_exe().expect("find this program");
    docker.cli(&["cp", &program.to_string_lossy(), &format!("{container}:/floor")]);
    let floor = Timer::start(docker.command().args(["exec", "-i", &container, "/floor", floor::FLAG]));
    let python = python::start(rig, &python::assemble_package(rig), std::slice::from_ref(&subject));
    let field = Field {
        rig,
        image,
        container,
        floor: floor.expect("start the floor"),
        python,
        rex,
        subject: &subject,
    };

    let [median, tail] = field.warm_calls();
    let memory = [(OURS, ours_idle), (REX, rex_idle)].map(|(name, bytes)| (name, bytes as f64 / 1e6));
    let panels = [
        median,
        tail,
        field.crowd(),
        field.whole_process(),
        field.flood(),
        field.creation(),
        Panel::new("Idle memory in the sandbox (PSS)", Unit::Megabytes, memory),
    ];
    rig.publish("speed.svg", &chart::draw(&panels, &crate::machine::hardware()));
    compare(&panels)
}

fn compare([median, tail, crowd, process, flood, creation, memory]: &[Panel; 7]) -> Vec<Row> {
    let multiple = |panel: &Panel, ours, peer| {
        panel.row(ours, peer, format!("{:.2}×", panel.value(ours) / panel.value(peer)))
    };
    let ahead = |panel: &Panel, ours, peer| {
        panel.row(ours, peer, format!("{:.1}× faster", panel.advantage(ours, peer)))
    };
    let share = crowd.advantage(OURS, FLOOR);
    let smaller = format!("{:.0}× less", memory.advantage(OURS, REX));
    vec![
        multiple(median, RUST, FLOOR),
        multiple(median, PYTHON, FLOOR),
        multiple(median, RUST, BARE),
        ahead(median, RUST, API),
        ahead(median, PYTHON, API),
        multiple(tail, RUST, FLOOR),
        multiple(tail, PYTHON, FLOOR),
        crowd.row(OURS, FLOOR, format!("{:.0}%", share * 100.0)),
        ahead(process, OURS, DOCKER),
        ahead(flood, OURS, DOCKER),
        multiple(creation, OURS, DOCKER),
        memory.row(OURS, REX, smaller),
    ]
}

impl Field<'_> {
    fn docker_exec(&self, container: &str, script: &str) -> process::Command {
        let mut command = self.rig.docker().command();
        command.args(["exec", container, "sh", "-c", script]);
        command
    }

    fn warm_calls(&self) -> [Panel; 2] {
        let engine = self.rig.engine();
        let each = |count, call: &dyn Fn()| (0..count).map(|_| time(call)).collect();
        let by_api = || self.rig.block_on(exec_by_api(&engine, &self.container)).expect("an exec");
        type Turn<'a> = &'a dyn Fn(usize) -> Vec<Duration>;
        let contenders: [(&str, usize, Turn); 6] = [
            (FLOOR, 100, &|count| self.floor.samples("spawn", count)),
            (BARE, 100, &|count| self.floor.samples("ask", count)),
            (RUST, 100, &|count| each(count, &|| drop(self.subject.exec(Command::script("true"))))),
            (PYTHON, 100, &|count| self.python.samples("blocking", count)),
            (REX, 25, &|count| self.rex.samples("execute", count)),
            (API, 5, &|count| each(count, &by_api)),
        ];
        let mut samples = contenders.map(|(name, ..)| (name, Vec::new()));
        for _ in 0..ROUNDS {
            for ((_, count, turn), (_, times)) in contenders.iter().zip(&mut samples) {
                times.extend(&turn(WARM_UP + count)[WARM_UP..]);
            }
        }
        [("Warm `sh -c true`, median", 50), ("Warm `sh -c true`, 99th percentile", 99)].map(
            |(title, rank)| {
                Panel::of_times(
                    title,
                    samples.each_ref().map(|(name, times)| (*name, percentile(times, rank))),
                )
            },
        )
    }

    fn crowd(&self) -> Panel {
        const CALLS_EACH: usize = 50;
        let drive = async |_| {
            for _ in 0..CALLS_EACH {
                assert!(
                    self.subject.sandbox.exec(Command::script("true")).await.expect("a receipt").success()
                );
            }
        };
        let ours =
            || time(|| self.rig.block_on(join_all((0..AT_ONCE).map(&drive)))) / (AT_ONCE * CALLS_EACH) as u32;
        let [floor, ours, rex] =
            medians(9, [&|| self.floor.samples("crowd", CALLS_EACH)[0], &ours, &|| self.rex.turn("crowd")]);
        let rates =
            [(FLOOR, floor), (OURS, ours), (REX, rex)].map(|(name, each)| (name, each.as_secs_f64().recip()));
        Panel::new("Calls, 16 at once", Unit::PerSecond, rates)
    }

    fn whole_process(&self) -> Panel {
        let whole = |mut command: process::Command| time(|| succeed(&mut command));
        let ours = || whole(self.subject.cli("exec", &["-c", "true"]));
        let [ours, docker] = medians(ROUNDS, [&ours, &|| whole(self.docker_exec(&self.container, "true"))]);
        Panel::of_times("A whole `exec` process", [(OURS, ours), (DOCKER, docker)])
    }

    fn flood(&self) -> Panel {
        let ours = || floor::time_flood(&mut self.subject.cli("exec", &["-c", &flood_script()]));
        let docker = || floor::time_flood(&mut self.docker_exec(&self.container, &flood_script()));
        let [pipe, ours, docker] = medians(7, [&|| self.floor.turn("flood"), &ours, &docker]);
        let rate = |(name, time): (_, Duration)| (name, FLOOD_BYTES as f64 / 1e6 / time.as_secs_f64());
        Panel::new(
            "256 MiB of stdout",
            Unit::MegabytesPerSecond,
            [(FLOOR, pipe), (OURS, ours), (DOCKER, docker)].map(rate),
        )
    }

    /// Removal is not timed.
    fn creation(&self) -> Panel {
        let (rig, daemon) = (self.rig, self.rig.docker());
        let cofferdam = |arguments: &[&str]| {
            succeed(
                rig.cofferdam(arguments).env("DOCKER_HOST", daemon.host()).stderr(process::Stdio::null()),
            );
        };
        let ours = || {
            let taken = time(|| {
                cofferdam(&["up", "fresh", "--image", self.image]);
                cofferdam(&["exec", "fresh", "-c", "true"]);
            });
            cofferdam(&["rm", "fresh"]);
            taken
        };
        let docker = || {
            let taken = time(|| {
                daemon.cli(&[
                    "run",
                    "--detach",
                    "--name=fresh",
                    "--network=none",
                    self.image,
                    "sleep",
                    "600",
                ]);
                succeed(&mut self.docker_exec("fresh", "true"));
            });
            daemon.cli(&["rm", "--force", "fresh"]);
            taken
        };
        let [ours, docker, rex] = medians(11, [&ours, &docker, &|| self.rex.turn("deploy")]);
        Panel::of_times("Create to first result", [(OURS, ours), (DOCKER, docker), (REX, rex)])
    }
}
