//! The promises, for each member.

use cofferdam_lab::wait_until;
use rustix::process::Signal;

use super::{DB, ROWS, SHOP, remove_from_outside, repairs, status, up, write};
use crate::cases;
use crate::world::Backend::*;
use crate::world::{BOX, DOCKER, IMAGES, World};

cases! {
    IMAGES => [a_removed_database_comes_back_with_its_volume],
    DOCKER => [a_killed_up_is_removed_or_finished, a_lost_volume_is_told_of],
    &[DockerDirect, DockerRelay] => [a_pruned_network_is_made_again],
    &[DockerDirect] => [a_group_goes_with_its_owner],
}

fn a_removed_database_comes_back_with_its_volume(world: &World) {
    up(world, SHOP);
    world.sh_in(DB, "echo more >>/data/rows");
    remove_from_outside(world, DB);
    let error = world.exec(&["--json", "--repair", "safe"], "touch ran").error("sandbox_gone");
    assert!(error["message"].as_str().unwrap().contains(DB) && error["ran"] == "no");
    remove_from_outside(world, "box.seed");
    let receipt = world.receipt(&[], &format!("ls; {ROWS}"));
    assert_eq!(repairs(&receipt), [("db", "recreated"), ("seed", "recreated")]);
    assert_eq!(
        (receipt["stdout"]["text"].as_str(), receipt["generation"].as_u64()),
        (Some("seeded\nmore\n"), Some(1))
    );

    // One that was stopped on purpose stays so, until it is called itself.
    world.cli(&["stop", DB]).ok();
    assert_eq!(repairs(&world.receipt(&[], "true")), []);
    assert_eq!(status(world, DB)["state"], "stopped");
    assert_eq!(world.sh_in(DB, ROWS), "seeded\nmore");
}

fn a_killed_up_is_removed_or_finished(world: &World) {
    write(world, SHOP);
    let filter = format!("label={}", world.label());
    for (kind, then) in [("volume", "rm"), ("network", "rm"), ("container", "rm"), ("container", "exec")] {
        let running = world.up_from(BOX, &["--compose", "task/compose.yaml"]);
        wait_until(kind, || !world.docker().cli(&[kind, "ls", "-q", "--filter", &filter]).is_empty());
        running.signal(Signal::KILL);
        running.finish();
        if then == "exec" {
            assert_eq!(world.sh(ROWS), "seeded");
        }
        world.cli(&["rm", BOX]).ok();
        world.assert_nothing_left();
    }
}

fn a_lost_volume_is_told_of(world: &World) {
    up(world, SHOP);
    remove_from_outside(world, DB);
    remove_from_outside(world, "box.seed");
    let volumes =
        world.docker().cli(&["volume", "ls", "-q", "--filter", &format!("label={}", world.label())]);
    world.docker().cli(&["volume", "rm", volumes.lines().find(|name| name.ends_with("-data")).unwrap()]);
    assert!(
        world.exec(&["--json"], "true").error("workspace_lost")["message"]
            .as_str()
            .unwrap()
            .contains("a volume")
    );
    world.cli(&["up", BOX]).ok();
    assert_eq!(world.sh(ROWS), "seeded");
}

fn a_pruned_network_is_made_again(world: &World) {
    up(world, SHOP);
    world.cli(&["stop", BOX]).ok();
    world.docker().cli(&["network", "prune", "--force", "--filter", &format!("label={}", world.label())]);
    assert_eq!(world.sh(ROWS), "seeded");
}

fn a_group_goes_with_its_owner(world: &World) {
    write(world, SHOP);
    let run = |script: &str| {
        crate::process::Running::spawn(
            world.placing(&["run", "--compose", "task/compose.yaml"]).args(["-c", script]),
        )
    };
    assert_eq!(run(ROWS).finish().ok(), "seeded\n");
    world.assert_nothing_left();
    let sleep = world.sleep();
    let running = run(&sleep);
    crate::world::await_sleeper(&sleep);
    running.signal(Signal::KILL);
    running.finish();
    world.cli(&["gc"]).ok();
    world.assert_nothing_left();
}
