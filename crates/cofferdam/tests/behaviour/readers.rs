//! A reader that is gone, frozen or stalled changes no job's outcome.

use rustix::process::Signal;

use crate::process::assert_has;
use crate::world::{BOX, LINKS, World};

crate::cases! {
    LINKS => [a_killed_caller_holds_nothing_up, a_frozen_caller_has_all_or_is_told_of_the_gap, a_stalled_watcher_holds_nothing_up],
}

fn flood(mebibytes: u32) -> String {
    format!(
        "echo begun; until [ -e go ]; do sleep 0.02; done; rm go; dd if=/dev/zero bs=1M count={mebibytes} 2>/dev/null"
    )
}

/// Lets the flood go, and waits for its end. A reader's hold on it would outlast its timeout.
fn assert_ends_well(world: &World, id: &str) {
    world.sh("touch go");
    let receipt = world.cli(&["wait", BOX, id, "--json", "--max-output", "10"]).json();
    assert_eq!(receipt["exit_code"], 0, "{receipt}");
}

fn a_killed_caller_holds_nothing_up(world: &World) {
    world.up(&[]);
    let mut caller = world.spawn_exec(&["--id", "k", "--timeout", "3m", "--patience", "10m"], &flood(70));
    assert_eq!(caller.line(), "begun\n");
    caller.signal(Signal::KILL);
    assert_ends_well(world, "k");
}

fn a_frozen_caller_has_all_or_is_told_of_the_gap(world: &World) {
    world.up(&[]);
    for (id, mebibytes, is_whole) in [("whole", 24, true), ("cut", 80, false)] {
        let mut caller =
            world.spawn_exec(&["--id", id, "--timeout", "3m", "--patience", "10m"], &flood(mebibytes));
        assert_eq!(caller.line(), "begun\n");
        caller.freeze();
        assert_ends_well(world, id);
        caller.signal(Signal::CONT);
        let finished = caller.finish();
        assert_eq!(
            (finished.stdout.len() == (mebibytes as usize) << 20, finished.status),
            (is_whole, if is_whole { 0 } else { 125 }),
            "{}",
            finished.stderr
        );
        if !is_whole {
            assert_has(finished.stderr, "lost: output");
        }
    }
}

fn a_stalled_watcher_holds_nothing_up(world: &World) {
    world.up(&[]);
    let id = world.start(&["--timeout", "3m"], &flood(24));
    let mut watcher = world.spawn(&["output", BOX, &id, "--follow"]);
    assert_eq!(watcher.line(), "begun\n");
    assert_ends_well(world, &id);
    assert_eq!(watcher.finish().stdout.len(), 24 << 20);
}
