//! A group's snapshot has every member, and the volumes.

use serde_json::json;

use super::{DB, ROWS, SHOP, up};
use crate::cases;
use crate::world::Backend::*;
use crate::world::{BOX, IMAGES, World};

cases! {
    IMAGES => [a_group_is_forked_and_restored_whole],
    &[DockerDirect] => [a_snapshot_is_of_one_moment_in_all_members],
}

fn a_group_is_forked_and_restored_whole(world: &World) {
    up(world, SHOP);
    world.sh("echo own >file");
    world.sh_in(DB, "echo before >>/data/rows; echo its >file; touch /installed");
    world.cli(&["snapshot", BOX, "--as", "base"]).ok();
    world.sh_in(DB, "echo after >>/data/rows; rm file");

    world.cli(&["restore", BOX, "base"]).ok();
    assert_eq!([world.sh(ROWS), world.sh_in(DB, "cat file")], ["seeded\nbefore", "its"]);
    assert_eq!(world.cli(&["output", DB, "@entrypoint", "--json"]).json()["outcome"], "running");
    world.cli(&["undo", BOX]).ok();
    assert_eq!([world.sh(ROWS), world.sh_in(DB, "ls")], ["seeded\nbefore\nafter", ""]);

    world.cli(&["rm", BOX]).ok();
    world.cli(&["gc"]).ok();
    assert_eq!(world.cli(&["snapshots", "--json"]).json().as_array().unwrap().len(), 1);
    world.cli(&["up", "fork", "--snapshot", "base"]).ok();
    assert_eq!(world.sh_in("fork", &format!("cat file; {ROWS}")), "own\nseeded\nbefore");
    assert_eq!(
        world.sh_in("fork.db", "cat file; ls /installed 2>/dev/null | wc -l"),
        if world.backend == Kubernetes { "its\n0" } else { "its\n1" }
    );

    world.cli(&["snapshots", "--rm", "base"]).ok();
    world.cli(&["rm", "fork"]).ok();
    assert_eq!(world.cli(&["snapshots", "--json"]).json(), json!([]));
    assert_eq!(world.cli(&["gc", "--json"]).json()["leftovers"], json!([]));
}

fn a_snapshot_is_of_one_moment_in_all_members(world: &World) {
    let compose = "services: {a: {image: BUSYBOX, volumes: [vol:/v]}, b: {image: BUSYBOX, volumes: [vol:/v]}}\nvolumes: {vol: }";
    up(world, compose);
    // The volume is in the other member's snapshot.
    world.start(&[], "while :; do echo >>own; echo >>/v/shared; done");
    world.sh("until [ -s /v/shared ]; do :; done");
    world.cli(&["fork", BOX, "fork"]).ok();
    let ahead = world.sh_in("fork", "echo $(($(wc -l <own) - $(wc -l </v/shared)))");
    assert!(["0", "1"].contains(&ahead.as_str()), "{ahead}");
}
