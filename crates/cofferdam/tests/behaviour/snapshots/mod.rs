//! Snapshots, and what is built on them.

mod copying;
mod faults;
mod forks;
mod restoring;
mod serving;
mod tracking;

use serde_json::Value;

use crate::world::{BOX, World};

pub const MODULES: &[&[crate::Case]] =
    &[copying::CASES, faults::CASES, forks::CASES, restoring::CASES, serving::CASES, tracking::CASES];

/// Every kind of thing that a workspace holds.
const PLANT: &str = r#"set -e
    mkdir -p src/deep/er empty ignored .git locked
    echo one > src/a; echo two > src/deep/er/b; : > nothing; echo x > ignored/x; echo ignored > .gitignore
    echo ref > .git/HEAD; printf '#!/bin/sh\n' > run; chmod 750 run; echo s > secret; chmod 400 secret
    echo in > locked/in; chmod 555 locked; seq 100000 > large; ln large twin; mkfifo pipe
    ln -s src/a link; ln -s /nowhere dangling; ln -s src folder-link
    echo odd > "$(printf 'a b\n\377"\\')"; echo dash > ./-rf
    touch -t 200102030405.06 src/a empty"#;

const WRECK: &str = r#"set -e
    chmod 755 locked; rm -r locked src/deep ./-rf pipe; rmdir empty; echo file > empty; rm nothing; mkdir nothing
    echo ONE > src/a; touch -t 200102030405.06 src/a; chmod 644 run; rm twin; cp large twin; echo more >> large
    rm link; ln -s run link; rm folder-link; mkdir -p folder-link/x new/er; echo new > new/er/file; chmod 500 new/er
    echo y > ignored/y; echo other > .git/HEAD"#;

/// All that a snapshot is to keep, as the sandbox's own programs see it.
#[track_caller]
fn state(world: &World, name: &str) -> String {
    let script = "find . -exec stat -c '%N %F %a %u %g %y' {} + | sort; find . -type f -exec stat -c '%n %h' {} + | sort
        find . -type f -exec md5sum {} + | sort";
    sh(world, name, script)
}

#[track_caller]
fn sh(world: &World, name: &str, script: &str) -> String {
    let finished = world.cli(&["exec", name, "-c", script]);
    assert_eq!(finished.status, 0, "{}", finished.stderr);
    String::from_utf8_lossy(&finished.stdout).trim_end().into()
}

/// `cofferdam VERB box ARGUMENTS… --json`, which must succeed.
#[track_caller]
fn call(world: &World, verb: &str, arguments: &[&str]) -> Value {
    let finished = world.cli(&[&[verb, BOX, "--json"], arguments].concat());
    finished.ok();
    finished.json()
}

#[track_caller]
fn snapshot(world: &World, arguments: &[&str]) -> String {
    call(world, "snapshot", arguments)["id"].as_str().unwrap().into()
}

/// A list of `{path, change}`, in short.
#[track_caller]
fn changes(list: &Value) -> Vec<String> {
    let line = |it: &Value| format!("{:.1} {}", it["change"].as_str().unwrap(), it["path"].as_str().unwrap());
    list.as_array().unwrap_or_else(|| panic!("{list}")).iter().map(line).collect()
}

fn all_snapshots(world: &World) -> Vec<Value> {
    world.cli(&["snapshots", "--json"]).json().as_array().unwrap().clone()
}

/// What the stores take on the disk.
fn stored_bytes(world: &World) -> u64 {
    world
        .path("home/snapshots")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().metadata().unwrap().len())
        .sum()
}
