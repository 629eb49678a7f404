//! Snapshots and restores that are cut short, and a store that is full or damaged.

use cofferdam::Command;
use cofferdam_lab::{Direction, wait_until};
use rustix::process::Signal;
use serde_json::json;

use super::{all_snapshots, call, snapshot, state, stored_bytes};
use crate::process::actions;
use crate::world::{BOX, Backend, World};

const PROXIED: &[Backend] = &[Backend::Local, Backend::DockerRelay, Backend::Ssh, Backend::Kubernetes];

crate::cases! {
    PROXIED => [a_cut_link_costs_neither, a_killed_restore_is_finished_by_the_next_call],
    &[Backend::Local] => [
        a_killed_snapshot_is_absent_and_thaws_the_jobs,
        damage_is_named_taken_back_and_mended,
        a_full_disk_loses_no_snapshot,
    ],
}

const FILL: &str = "for i in $(seq 12); do head -c 500000 /dev/urandom > $i; done";

fn a_cut_link_costs_neither(world: &World) {
    let proxy = world.up_behind_proxy();
    world.sh(FILL);
    let filled = state(world, BOX);
    proxy.cut_after(Direction::ToClient, 3_000_000);
    let taken = snapshot(world, &["--workspace-only"]);
    assert!(!proxy.disarm(), "the link was not cut");
    world.sh(FILL);
    proxy.cut_after(Direction::ToServer, 3_000_000);
    call(world, "restore", &[&taken]);
    assert!(!proxy.disarm(), "the link was not cut");
    assert_eq!(state(world, BOX), filled);
}

fn a_killed_restore_is_finished_by_the_next_call(world: &World) {
    let proxy = world.up_behind_proxy();
    world.sh(FILL);
    let (filled, taken) = (state(world, BOX), snapshot(world, &["--workspace-only"]));
    world.sh(FILL);
    let replaced = state(world, BOX);
    // A handle whose link is open reads no record.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let warm = (world.backend == Backend::Local).then(|| world.home().sandbox(BOX).unwrap());
    let on_warm =
        || warm.as_ref().map(|warm| runtime.block_on(warm.exec(Command::script("cat * | md5sum"))).unwrap());
    on_warm();
    proxy.stall_after(Direction::ToServer, 3_000_000);
    let caller = world.spawn(&["restore", BOX, &taken, "--id", "r"]);
    wait_until("the restore to stall", || proxy.stalled() > 0);
    caller.signal(Signal::KILL);
    caller.finish();
    if world.backend == Backend::Server {
        world.server().kill_and_restart();
    }
    let receipt = on_warm().map_or_else(|| world.receipt(&[], "cat * | md5sum"), |receipt| json!(receipt));
    assert!(actions(&receipt).contains(&"restored"), "{receipt}");
    assert_eq!(
        (state(world, BOX), receipt["stdout"]["text"].as_str().unwrap().trim_end()),
        (filled, &*world.sh("cat * | md5sum"))
    );
    assert_eq!(call(world, "restore", &[&taken, "--id", "r"])["replayed"], true);
    call(world, "undo", &[]);
    assert_eq!(state(world, BOX), replaced);
}

fn a_killed_snapshot_is_absent_and_thaws_the_jobs(world: &World) {
    let proxy = world.up_behind_proxy();
    let workspace = world.sandbox_folders()[0].join("workspace");
    world.start(&[], "while :; do echo >> beats; head -c 300000 /dev/urandom > noise; done");
    world.sh(FILL);
    let beats = || workspace.join("beats").metadata().map_or(0, |file| file.len());
    // The later cuts come when all is sent that stands still, so that the job is frozen for the rest.
    for bytes in [3_000_000, 3_300_000, 500_000] {
        proxy.stall_after(Direction::ToClient, bytes);
        let count = all_snapshots(world).len();
        let caller = world.spawn(&["snapshot", BOX, "--workspace-only"]);
        wait_until("a stall or a snapshot", || proxy.stalled() > 0 || all_snapshots(world).len() > count);
        caller.signal(Signal::KILL);
        caller.finish();
        proxy.disarm();
        proxy.cut();
        let before = beats();
        wait_until("the job to go on", || beats() > before);
    }
    for listed in all_snapshots(world) {
        call(world, "restore", &[listed["id"].as_str().unwrap()]);
        assert_eq!(world.sh("cat [0-9]* | wc -c"), "6000000");
    }
    world.cli(&["rm", BOX]).ok();
    world.as_operator(&["gc"]).ok();
    assert!(stored_bytes(world) < 600_000, "{}", stored_bytes(world));
}

fn damage_is_named_taken_back_and_mended(world: &World) {
    world.up(&[]);
    world.sh("echo whole > a");
    let whole = snapshot(world, &[]);
    world.sh("echo first > a; echo precious content > z");
    let damaged = snapshot(world, &[]);
    world.sh("echo present > a; rm z");
    let file = world.path("home/snapshots").read_dir().unwrap().flatten().map(|entry| entry.path());
    let store =
        rusqlite::Connection::open(file.into_iter().find(|path| path.extension().unwrap() == "db").unwrap())
            .unwrap();
    let flip = "UPDATE contents SET data = CAST('precious CONTENT\n' AS BLOB) WHERE data = CAST('precious content\n' AS BLOB)";
    assert_eq!(store.execute(flip, []), Ok(1));
    let error = world.call("restore", &[&damaged], "").error("snapshot_damaged");
    assert_eq!((&error["ran"], world.sh("ls; cat a")), (&json!("no"), "a\npresent".into()));
    call(world, "restore", &[&whole]);
    assert_eq!(world.sh("cat a; echo precious content > again"), "whole");
    snapshot(world, &[]);
    call(world, "restore", &[&damaged]);
    assert_eq!(world.sh("cat z"), "precious content");
}

fn a_full_disk_loses_no_snapshot(world: &World) {
    let script = r#"mkdir -p home/snapshots; mount -t tmpfs -o size=40m tmpfs home/snapshots
        "$0" up box --label "$1" >&2; "$0" exec box -c 'seq 100000 > small'; "$0" snapshot box --as base >&2
        "$0" exec box -c 'head -c 30000000 /dev/urandom > large'
        "$0" snapshot box --json || "$0" restore box base --json || "$0" exec box -c 'wc -c < large; rm large small'
        "$0" restore box base >&2; "$0" exec box -c 'ls; wc -l < small'; "$0" rm box >&2"#;
    let mut command = std::process::Command::new("unshare");
    command
        .args(["--map-root-user", "--mount", "sh", "-ec", script])
        .arg(world.command(&[]).get_program())
        .arg(world.label());
    world.configure(&mut command);
    let output = crate::process::Running::spawn(&mut command).finish().ok();
    let lines: Vec<&str> = output.lines().collect();
    for refusal in &lines[..2] {
        let error = &serde_json::from_str::<serde_json::Value>(refusal).unwrap()["error"];
        assert_eq!((&error["code"], &error["ran"]), (&json!("no_space"), &json!("no")), "{error}");
    }
    assert_eq!(lines[2..], ["30000000", "small", "100000"]);
}
