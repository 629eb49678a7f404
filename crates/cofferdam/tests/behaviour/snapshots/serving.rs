//! Snapshots on a server: whose they are, their quota, and pools.

use cofferdam_lab::wait_until;
use serde_json::json;

use super::{all_snapshots, sh, snapshot};
use crate::process::{Running, assert_has};
use crate::world::{BOX, Backend, World};

crate::cases! {
    &[Backend::Server] => [each_tenant_has_its_own_within_a_quota, a_pool_follows_its_label],
}

fn each_tenant_has_its_own_within_a_quota(world: &World) {
    world.server_with("[quota]\nsnapshots = \"4m\"");
    world.up(&[]);
    world.sh("head -c 2000000 /dev/urandom > first");
    let id = snapshot(world, &["--as", "base"]);
    world.sh("head -c 3000000 /dev/urandom > second");
    assert_has(&world.call("snapshot", &[], "").error("limit_exceeded")["message"], "quota of 4194304 bytes");
    world.cli(&["snapshots", "--rm", "base"]).ok();
    world.sh("rm first");
    snapshot(world, &["--as", "base"]);

    let token = world.as_operator(&["token", "new", "other", "--json"]).json()["token"].take();
    let other = |arguments: &[&str]| {
        Running::spawn(world.command(arguments).arg("--json").env("COFFERDAM_TOKEN", token.as_str().unwrap()))
            .finish()
    };
    assert_eq!(other(&["snapshots"]).json(), json!([]));
    other(&["up", BOX]).ok();
    for name in ["base", &id, all_snapshots(world)[0]["id"].as_str().unwrap()] {
        other(&["up", "copy", "--snapshot", name]).error("snapshot_not_found");
        other(&["restore", BOX, name]).error("snapshot_not_found");
        other(&["diff", BOX, name, name]).error("snapshot_not_found");
        other(&["snapshots", "--rm", name]).error("snapshot_not_found");
    }
    other(&["snapshot", BOX, "--as", "base"]).ok();
    other(&["rm", BOX]).ok();
    assert_eq!(
        (all_snapshots(world).len(), world.as_operator(&["snapshots", "--json"]).json()),
        (1, json!([]))
    );
}

fn a_pool_follows_its_label(world: &World) {
    let server = world.server_with("[pools.warm]\nsize = 1\nsnapshot = \"base\"");
    world.up(&[]);
    let pooled = || {
        let rows = world.as_operator(&["ls", "--json"]).json();
        let row =
            rows.as_array().unwrap().iter().find(|row| row["pooled"] == true && row["state"] == "running");
        row.map(|row| row["name"].as_str().unwrap().to_owned())
    };
    let mut last = None;
    for (hits, content) in [(1, "one"), (2, "two")] {
        world.sh(&format!("echo {content} > file"));
        snapshot(world, &["--as", "base"]);
        wait_until("the pool to fill anew", || {
            pooled().is_some_and(|place| Some(place) != last)
                && server.metrics().contains("ready{pool=\"warm\"} 1")
        });
        world.cli(&["up", content, "--snapshot", "base"]).ok();
        assert_eq!(sh(world, content, "cat file"), content);
        assert_has(server.metrics(), &format!("{{pool=\"warm\",result=\"hit\"}} {hits}"));
        wait_until("the pool to fill", || server.metrics().contains("ready{pool=\"warm\"} 1"));
        last = pooled();
    }
    world.cli(&["snapshots", "--rm", "base"]).ok();
    wait_until("the pool to empty", || {
        world.as_operator(&["ls", "--json"]).json().as_array().unwrap().len() == 3
    });
}
