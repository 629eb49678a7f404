//! The npm package against the Rust library, on the same sandbox.

use std::process;

use cofferdam::Command;

use crate::rig::{Link, Rig};
use crate::table::Row;
use crate::timer::Timer;
use crate::timing::{medians, turn};

const ROUNDS: usize = 200;

pub fn run(rig: &Rig) -> Vec<Row> {
    let mut build = process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../typescript/build"));
    build.env("COFFERDAM_PROGRAM", env!("CARGO_BIN_EXE_cofferdam"));
    assert!(build.status().is_ok_and(|status| status.success()), "{build:?}");
    let (subject, mut node) = (rig.subject(Link::Direct), process::Command::new("node"));
    node.args([concat!(env!("CARGO_MANIFEST_DIR"), "/benches/speed/node.mjs"), subject.sandbox.name()]);
    node.env("COFFERDAM_HOME", rig.home()).env_remove("COFFERDAM_LINK");
    let node = Timer::start(&mut node).expect("start Node 20 or later");
    // Node compiles what it has run often.
    node.samples("exec", 1_000);
    let rust = || turn(&|| drop(subject.exec(Command::script("true"))));
    let [ours, rust] = medians(ROUNDS, [&|| node.turn("exec"), &rust]);
    vec![Row::timed("Node `await exec`", ours, "the Rust call", rust)]
}
