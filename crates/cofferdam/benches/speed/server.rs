//! `cofferdam serve`: one call, sixteen at once, a sandbox from a pool, and a call beside large outputs.

use std::cell::Cell;
use std::time::Duration;

use cofferdam::Command;
use cofferdam_lab::wait_until;

use crate::rig::{Link, Rig, succeed};
use crate::serving::Server;
use crate::swe_rex;
use crate::table::{Row, milliseconds};
use crate::timing::{medians, time, turn};

const ROUNDS: usize = 100;
/// As in `swe_rex.py`.
const CONNECTIONS: u32 = 16;
const CALLS_EACH: u32 = 50;

pub fn run(rig: &Rig) -> Vec<Row> {
    let mut rows = calls(rig);
    rows.extend([from_a_pool(rig), beside_large_outputs(rig)]);
    rows
}

fn calls(rig: &Rig) -> Vec<Row> {
    let policy = format!("defaults.image = {:?}\nquota.requests-per-second = 100000", rig.image());
    let (subject, server) = (rig.subject(Link::Direct), Server::start(rig, &policy));
    let connection = server.connect();
    connection.sandbox("PUT", "calls", "");
    let rust = || turn(&|| drop(subject.exec(Command::script("true"))));
    let [ours, rust] = medians(ROUNDS, [&|| turn(&|| connection.exec("calls")), &rust]);
    let mut rows = vec![Row::timed("HTTP `exec`", ours, "the Rust call", rust)];
    let crowd = || {
        let drive =
            || std::iter::repeat_n(&server.connect(), CALLS_EACH as usize).for_each(|own| own.exec("calls"));
        time(|| std::thread::scope(|scope| (0..CONNECTIONS).for_each(|_| drop(scope.spawn(drive)))))
            / (CONNECTIONS * CALLS_EACH)
    };
    let peer = swe_rex::start().expect("install SWE-ReX from PyPI");
    let [ours, theirs] = medians(5, [&crowd, &|| peer.turn("crowd")]);
    let rate = |each: Duration| format!("{:.0} a second", 1.0 / each.as_secs_f64());
    rows.push(Row {
        ours: rate(ours),
        peer: format!("{}, SWE-ReX `execute`, with no container", rate(theirs)),
        ..Row::timed(format!("HTTP `exec` on {CONNECTIONS} connections"), ours, "", theirs)
    });
    server.connect().sandbox("DELETE", "calls", "");
    rows
}

fn from_a_pool(rig: &Rig) -> Row {
    let server = Server::start(rig, &format!("defaults.image = {:?}\npools.warm.size = 2", rig.image()));
    let (connection, serial) = (server.connect(), Cell::new(0));
    let is_full = || connection.ask("GET", "/metrics", "").contains("cofferdam_pool_ready{pool=\"warm\"} 2");
    let pooled = || {
        let name = format!("pooled-{}", serial.replace(serial.get() + 1));
        wait_until("a full pool", is_full);
        let took = time(|| (connection.sandbox("PUT", &name, ""), connection.exec(&name)));
        connection.sandbox("DELETE", &name, "");
        wait_until("a full pool", is_full);
        took
    };
    let cold =
        || time(|| succeed(rig.docker().command().args(["run", "--network=none", rig.image(), "true"])));
    let [ours, theirs] = medians(15, [&pooled, &cold]);
    Row::timed("Create to first result over HTTP, from a pool", ours, "`docker run`", theirs)
}

fn beside_large_outputs(rig: &Rig) -> Row {
    let server = Server::start(rig, "quota.requests-per-second = 100000");
    let connection = server.connect();
    let names = ["loud", "quiet"];
    names.iter().for_each(|name| drop(connection.sandbox("PUT", name, "")));
    let flood = r#"{"command": "yes | head -c 16000000", "max_output": 16000000}"#;
    let worst = std::thread::scope(|scope| {
        let drive = || (0..8).for_each(|_| drop(server.connect().sandbox("POST", "loud/tools/exec", flood)));
        let loops = [(); 4].map(|()| scope.spawn(drive));
        let mut worst = Duration::ZERO;
        while !loops.iter().all(|one| one.is_finished()) {
            worst = worst.max(time(|| connection.exec("quiet")));
        }
        worst
    });
    names.iter().for_each(|name| drop(connection.sandbox("DELETE", name, "")));
    Row::alone("The slowest HTTP `exec` beside four loops of 16 MB outputs", milliseconds(worst))
}
