//! The console in Chromium, with a large fleet and a long transcript.

use std::process::Command;

use crate::growth::multiply_last_call;
use crate::rig::Rig;
use crate::serving::Server;
use crate::table::{Row, milliseconds};
use crate::timer::Timer;
use crate::timing::median;

const SANDBOXES: usize = 1_000;
const CALLS: u32 = 100_000;
const ROUNDS: usize = 7;
/// With their names in `console.py`.
const WORKS: [(&str, &str); 6] = [
    ("fleet", "Open the list of 1,000 running sandboxes"),
    ("filter", "Search it by label"),
    ("transcript", "Open a transcript of 100,000 calls"),
    ("link", "Open a link to the first of them"),
    ("failures", "Filter them to the one failure, which is the first"),
    ("search", "Search them for its output"),
];

pub fn run(rig: &Rig) -> Vec<Row> {
    let server = Server::start(rig, &format!("quota.sandboxes = {SANDBOXES}"));
    let (connection, names) = (server.connect(), (0..SANDBOXES).map(|number| format!("eval-{number}")));
    for (number, name) in names.clone().enumerate() {
        connection.sandbox("PUT", &name, &format!(r#"{{"label": {{"task": "{}"}}}}"#, number % 100));
    }
    connection.sandbox("POST", "eval-0/exec", r#"{"command": "echo needle; false"}"#);
    connection.sandbox("POST", "eval-0/exec", r#"{"command": "ls -l /"}"#);
    multiply_last_call(&rig.home(), CALLS);

    let mut python =
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/python/tools/bin/python"));
    python.args(["-I", concat!(env!("CARGO_MANIFEST_DIR"), "/benches/speed/console.py"), &server.address]);
    let browser = Timer::start(&mut python).expect("start Playwright");
    let row = |(way, work)| Row::alone(work, milliseconds(median(browser.samples(way, ROUNDS).into_iter())));
    let rows = WORKS.map(row).into();
    let connection = server.connect();
    names.for_each(|name| drop(connection.sandbox("DELETE", &name, "")));
    rows
}
