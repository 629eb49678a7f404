//! `up`, `rm` and `stop` at once, and what a new boot has of the last one and of its waker.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use cofferdam_lab::{Image, wait_until};
use serde_json::json;

use crate::process::{Running, assert_has};
use crate::world::{BOX, Backend, DOCKER, LOCAL, MADE, World};

crate::cases! {
    MADE => [they_act_as_if_in_some_order, a_service_that_ended_runs_at_the_next_boot],
    DOCKER => [a_stalled_request_of_a_repair_is_made_again, the_loopback_has_ipv6],
    &[Backend::Local, Backend::DockerDirect, Backend::Podman] => [root_runs_commands_as_a_mounts_owner],
    LOCAL => [a_woken_sandbox_does_not_take_after_its_waker],
    &[Backend::Local] => [a_new_start_timeout_applies, a_file_that_is_replaced_meanwhile_is_mounted],
    &[Backend::DockerDirect] => [rm_names_a_frozen_repairer],
}

fn they_act_as_if_in_some_order(world: &World) {
    let up = || Running::spawn(&mut world.making(&["up", BOX, "--json"], Image::BusyBox, &[]));
    for round in 0..if world.backend.is_local() { 24 } else { 2 } {
        world.up(&[]);
        let verb = ["rm", "stop"][round % 2];
        let (other, up) = (world.spawn(&[verb, BOX, "--json"]), up());
        let (other, up) = (other.finish(), up.finish());
        assert_eq!((up.status, &up.json()["state"]), (0, &json!("running")), "{}", up.text());
        let said = if verb == "rm" {
            other.json()[0]["removed"] == true
        } else {
            other.json()["state"] == "stopped"
        };
        assert!(said && other.status == 0, "{}", other.text());
        if verb == "stop" {
            let removals: Vec<Running> = (0..4).map(|_| world.spawn(&["rm", BOX, "--json"])).collect();
            let removed = removals
                .into_iter()
                .map(|removal| removal.finish().ok())
                .filter(|said| said.contains("true"));
            assert_eq!((removed.count(), world.sandbox_folders()), (1, Vec::new()));
        }
    }
}

fn a_service_that_ended_runs_at_the_next_boot(world: &World) {
    world.up(&["--service", "sleep 0.5; echo x >> boots", "--idle", "2"]);
    wait_until("the idle stop", || world.status()["state"] == "stopped");
    world.exec(&["--timeout", "60"], "until [ $(wc -l < boots) = 2 ]; do sleep 0.05; done").ok();
}

fn a_stalled_request_of_a_repair_is_made_again(world: &World) {
    let proxy = world.up_behind_proxy();
    for (fault, request) in [(&["kill"][..], "/start"), (&["rm", "-f"], "/containers/create")] {
        world.to_container(fault);
        proxy.swallow(request);
        let call = world.spawn_exec(&["--patience", "60"], "echo hi");
        wait_until("the request to stall", || proxy.stalled() > 0);
        proxy.stop_swallowing();
        assert_eq!(call.finish().ok(), "hi\n");
        proxy.cut();
    }
}

fn rm_names_a_frozen_repairer(world: &World) {
    let proxy = world.up_behind_proxy();
    world.to_container(&["kill"]);
    proxy.swallow("/start");
    let repairer = world.spawn_exec(&["--patience", "5m"], "true");
    wait_until("the request to stall", || proxy.stalled() > 0);
    repairer.freeze();
    // As the engine does while the frozen process's request has the container.
    proxy.swallow("DELETE ");
    let error = world.cli(&["rm", BOX, "--json", "--patience", "1"]).error("unresponsive");
    assert_has(&error["message"], &format!("process {}", repairer.child.id()));
    proxy.stop_swallowing();
}

fn the_loopback_has_ipv6(world: &World) {
    for network in ["none", "on"] {
        world.up(&["--recreate", "--network", network]);
        assert_has(world.sh("cat /proc/net/if_inet6"), "00000000000000000000000000000001");
    }
}

fn root_runs_commands_as_a_mounts_owner(world: &World) {
    crate::world::needs_root();
    world.file("repo/f", "");
    std::os::unix::fs::chown(world.path("repo"), Some(1_234), Some(1_235)).unwrap();
    world.up(&["-v", "./repo:/workspace"]);
    assert_eq!(world.sh("touch made ~/own; id -u; id -g; stat -c %u ."), "1234\n1235\n1234");
    assert_eq!(world.path("repo/made").metadata().unwrap().uid(), 1_234);
}

fn a_woken_sandbox_does_not_take_after_its_waker(world: &World) {
    world.up(&[]);
    let look = "ulimit -aS; umask; grep -E 'SigIgn|SigBlk|Cpus_allowed:' /proc/self/status";
    let usual = world.sh(look);
    let wake = |script: &str| {
        world.cli(&["stop", BOX]).ok();
        let mut waker = Command::new("bash");
        waker
            .args(["-c", &format!("{script} \"$0\" exec box -- true")])
            .arg(world.command(&[]).get_program());
        world.configure(&mut waker);
        Running::spawn(&mut waker).finish().ok();
    };
    wake(
        "ulimit -S -f 200000 -n 100 -s 4000 -t 99 -v 9000000; umask 77; trap '' INT USR1 RTMIN+3; taskset 1",
    );
    assert_eq!((world.sh(look), &world.status()["caveat"]), (usual, &json!(null)));
    wake("ulimit -f 200000; nice -n 15");
    if world.sh("ulimit -f") == "200000" {
        let error = world.call("write", &["large"], vec![0; 200_001 << 10]).error("no_space");
        assert_has(&error["hint"], "file size limit");
    }
    let (caveat, kept) = (world.status()["caveat"].to_string(), world.sh("ulimit -f; nice"));
    assert_eq!(
        (caveat.contains("file size"), caveat.contains("nice 15")),
        (kept.starts_with("200000"), kept.ends_with("15")),
        "{caveat}"
    );
}

fn a_new_start_timeout_applies(world: &World) {
    world.up(&["--ready", "test ! -e unready"]);
    world.sh("touch unready");
    world.cli(&["stop", BOX]).ok();
    assert_has(
        &world.cli(&["up", BOX, "--json", "--start-timeout", "1"]).error("setup_failed")["message"],
        "1.0s",
    );
}

fn a_file_that_is_replaced_meanwhile_is_mounted(world: &World) {
    let (file, is_done) = (world.file("conf", "x"), std::sync::atomic::AtomicBool::new(false));
    let statuses: Vec<_> = std::thread::scope(|scope| {
        let (file, is_done, new) = (&file, &is_done, world.path("conf.new"));
        scope.spawn(move || {
            while !is_done.load(std::sync::atomic::Ordering::Relaxed) {
                std::fs::write(&new, "x").and_then(|()| std::fs::rename(&new, file)).unwrap();
                std::thread::sleep(std::time::Duration::from_millis(50));
            }
        });
        let runs = (0..40).map(|_| world.cli(&["run", "-v", "./conf:/conf:ro", "--", "cat", "/conf"]));
        let failures = runs.filter(|run| run.stdout != b"x").collect();
        is_done.store(true, std::sync::atomic::Ordering::Relaxed);
        failures
    });
    assert!(statuses.is_empty(), "{statuses:?}");
}
