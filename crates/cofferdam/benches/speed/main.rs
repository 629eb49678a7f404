//! The benchmark: Cofferdam and its peers, taking turns on one private daemon.
//!
//! To add a group, write a file with a `run` function and list it in `GROUPS`.

mod calls;
mod console;
mod copies;
mod desktop;
mod files;
mod footprint;
mod groups;
mod growth;
mod headline;
mod jobs;
mod kubernetes;
mod local;
mod machine;
mod mcp;
mod network;
mod node;
mod page;
mod peers;
mod podman;
mod python;
mod remote;
mod repair;
mod rig;
mod scale;
mod server;
mod serving;
mod snapshots;
mod ssh;
mod swe_rex;
mod table;
mod timer;
mod timing;
mod transcript;

use std::process::ExitCode;

use crate::rig::Rig;
use crate::table::Row;

const PAGE: &str = "performance.md";

type Group = (&'static str, fn(&Rig) -> Vec<Row>);

const GROUPS: &[Group] = &[
    ("headline", headline::run),
    ("growth", growth::run),
    ("calls", calls::run),
    ("files", files::run),
    ("jobs", jobs::run),
    ("snapshots", snapshots::run),
    ("groups", groups::run),
    ("network", network::run),
    ("desktop", desktop::run),
    ("python", python::run),
    ("node", node::run),
    ("mcp", mcp::run),
    ("server", server::run),
    ("peers", peers::run),
    ("scale", scale::run),
    ("console", console::run),
    ("local", local::run),
    ("footprint", footprint::run),
    ("repair", repair::run),
    ("ssh", ssh::run),
    ("podman", podman::run),
    ("kubernetes", kubernetes::run),
];

fn main() -> ExitCode {
    let (flags, wanted): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word.starts_with('-'));
    if flags == [headline::floor::FLAG] {
        headline::floor::serve();
    }
    // `cargo test --all-targets` runs this too.
    if !flags.iter().any(|flag| flag == "--bench") {
        return ExitCode::SUCCESS;
    }
    let names: Vec<&str> = GROUPS.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("There is no group {unknown:?}. The groups are: {}.", names.join(", "));
        return ExitCode::from(2);
    }
    let rig = Rig::new(flags.iter().any(|flag| flag == "--write"));
    println!("{}", table::HEADING);
    let mut results = Vec::new();
    for (name, run) in
        GROUPS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|one| one == name))
    {
        let rows = run(&rig);
        rows.iter().for_each(|row| println!("{row}"));
        results.push((*name, rows));
    }
    let (hardware, versions) = (machine::hardware(), machine::versions(&rig));
    println!("\n{hardware}; {versions}");
    let page = std::fs::read_to_string(rig::docs().join(PAGE)).expect("read the page of figures");
    rig.publish(PAGE, &page::update(&page, &results, &hardware, &versions));
    ExitCode::SUCCESS
}
