//! The Python package against the Rust library, on the same sandboxes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};

use cofferdam::Command;
use futures_util::future::join_all;

use crate::rig::{Link, Rig, Subject};
use crate::table::Row;
use crate::timer::Timer;
use crate::timing::{CALLS_PER_TURN, medians, time, turn};

const ROUNDS: usize = 100;
const CROWD_ROUNDS: usize = 7;
const CROWD: usize = 32;
const WAYS: [(&str, &str); 2] = [("blocking", "Python `exec`"), ("awaited", "Python `await exec`")];

pub fn run(rig: &Rig) -> Vec<Row> {
    let package = assemble_package(rig);
    let mut subjects = vec![rig.subject(Link::Direct)];
    let mut rows = single_calls(&subjects[0], &start(rig, &package, &subjects));
    subjects.resize_with(CROWD, || rig.subject(Link::Direct));
    rows.extend(crowds(rig, &subjects, &start(rig, &package, &subjects)));
    rows
}

fn single_calls(subject: &Subject, python: &Timer) -> Vec<Row> {
    let rust = || turn(&|| drop(subject.exec(Command::script("true"))));
    let mut rows = Vec::new();
    for (way, work) in WAYS {
        let [ours, rust] = medians(ROUNDS, [&|| python.turn(way), &rust]);
        rows.push(Row::timed(work, ours, "the Rust call", rust));
    }
    rows
}

fn crowds(rig: &Rig, subjects: &[Subject], python: &Timer) -> [Row; 2] {
    let drive = async |subject: &Subject| {
        for _ in 0..CALLS_PER_TURN {
            assert!(subject.sandbox.exec(Command::script("true")).await.expect("a receipt").success());
        }
    };
    let rust = || time(|| rig.block_on(join_all(subjects.iter().map(&drive))));
    let [threads, tasks, rust] =
        medians(CROWD_ROUNDS, [&|| python.turn("threads"), &|| python.turn("tasks"), &rust]);
    [("threads", threads), ("asyncio", tasks)].map(|(from, ours)| {
        let work = format!("{CALLS_PER_TURN} commands in each of {CROWD} sandboxes at once, from {from}");
        Row::timed(work, ours, "from Rust", rust)
    })
}

pub fn start(rig: &Rig, package: &Path, subjects: &[Subject]) -> Timer {
    let mut command = process::Command::new("python3");
    command.args(["-P", "-s", concat!(env!("CARGO_MANIFEST_DIR"), "/benches/speed/python.py")]);
    command.args(subjects.iter().map(|subject| subject.sandbox.name()));
    command.env("PYTHONPATH", package).env("COFFERDAM_HOME", rig.home()).env_remove("COFFERDAM_LINK");
    Timer::start(&mut command).expect("start Python 3.11 or later")
}

/// A folder with what the wheel would install. The extension is built in this program's profile.
pub fn assemble_package(rig: &Rig) -> PathBuf {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut cargo = process::Command::new(env!("CARGO"));
    cargo.args(["build", "--locked", "--quiet", "--package=cofferdam-python"]).current_dir(&repository);
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    // Build scripts watch the variables that Cargo has set for this program, and would run again.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_MANIFEST_", "CARGO_PKG_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    assert!(cargo.stdout(Stdio::null()).status().is_ok_and(|status| status.success()), "{cargo:?}");

    let (root, built) = (rig.scratch(), Path::new(env!("CARGO_BIN_EXE_cofferdam")));
    let package = root.join("cofferdam");
    fs::create_dir_all(&package).expect("make a folder");
    fs::copy(built.with_file_name("libcofferdam_python.so"), package.join("_native.abi3.so"))
        .expect("copy the extension");
    for entry in fs::read_dir(repository.join("python/cofferdam")).expect("list the package").flatten() {
        if entry.path().extension().is_some_and(|extension| extension == "py") {
            fs::copy(entry.path(), package.join(entry.file_name())).expect("copy a module");
        }
    }
    root
}
