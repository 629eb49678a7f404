//! Changing the limits and labels of a sandbox that exists.

use std::time::{Duration, Instant};

use cofferdam_lab::{Image, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::process::{Finished, Running};
use crate::world::{ALL, BOX, Backend, LINKS, World, await_sleeper, parent_of, send_signal, sleepers};

crate::cases! {
    ALL => [new_limits_stop_a_running_guest],
    LINKS => [a_lifted_limit_ends_nothing_even_under_a_new_server, a_stopped_sandbox_is_not_woken],
    &[Backend::Local] => [
        up_repeats_the_first_options_and_recreate_applies_new_ones,
        labels_are_checked_as_at_up,
        a_guest_that_does_not_answer_keeps_its_limits,
        the_next_call_finishes_an_update_that_was_cut_short,
    ],
    &[Backend::DockerDirect] => [a_paused_sandbox_takes_only_labels, a_start_from_outside_keeps_the_update],
    &[Backend::Kubernetes] => [another_machine_goes_by_the_update],
}

fn update(world: &World, options: &[&str]) -> Finished {
    world.cli(&[&["update", BOX, "--json"], options].concat())
}

#[track_caller]
fn updated(world: &World, options: &[&str]) -> Value {
    serde_json::from_str(&update(world, options).ok()).unwrap()
}

/// Gives the service's `sleep` and pid, and the pid of the guest's server.
fn up_with_service(world: &World) -> (String, u32, u32) {
    let sleep = world.sleep();
    world.up(&["--service", &format!("exec {sleep}")]);
    let service = await_sleeper(&sleep);
    (sleep, service, parent_of(parent_of(service)))
}

fn await_stop(world: &World) {
    wait_until("it to stop", || world.status()["state"] == "stopped");
}

/// Sets a time to live that another update has just the time to lift. Gives a wait until it is well past.
fn set_short_ttl(world: &World) -> impl Fn() {
    updated(world, &["--ttl", "6"]);
    let set = Instant::now();
    move || wait_until("the old time to pass", || set.elapsed() > Duration::from_secs(7))
}

fn new_limits_stop_a_running_guest(world: &World) {
    let sleep = world.sleep();
    world.up(&["--service", &sleep]);
    updated(world, &["--idle", "1"]);
    await_stop(world);
    updated(world, &["--idle", "none"]);
    world.sh("true");
    await_sleeper(&sleep);
    assert!(updated(world, &["--ttl", "3"])["expires"].is_string());
    wait_until("it to end by itself", || sleepers(&sleep).is_empty());
    update(world, &["--ttl", "1h"]).error("sandbox_not_found");
    world.assert_nothing_left();
}

fn a_lifted_limit_ends_nothing_even_under_a_new_server(world: &World) {
    let (sleep, service, server) = up_with_service(world);
    let await_old_time = set_short_ttl(world);
    assert!(updated(world, &["--ttl", "none", "--idle", "1h"])["expires"].is_null());
    await_old_time();
    assert_eq!(sleepers(&sleep), [service]);

    // No call comes between the server's death and the stop, so only init can have kept the new idle time.
    updated(world, &["--idle", "3"]);
    send_signal(server, Signal::KILL);
    await_stop(world);
    assert!(world.status()["cause"].as_str().unwrap().contains("idle"));
}

fn a_stopped_sandbox_is_not_woken(world: &World) {
    world.up(&[]);
    world.cli(&["stop", BOX]).ok();
    let status = updated(world, &["--idle", "2", "--label", "a=b"]);
    assert_eq!((&status["state"], &status["labels"]["a"]), (&json!("stopped"), &json!("b")));
    world.sh("true");
    await_stop(world);
    assert_eq!(world.status()["labels"]["a"], "b");
}

fn up_repeats_the_first_options_and_recreate_applies_new_ones(world: &World) {
    let first = ["--ttl", "1h", "--idle", "1h", "--label", "a=1", "--label", "b=2"];
    world.up(&first);
    let before = world.status();
    let after = updated(world, &["--ttl", "2h", "--idle", "none", "--label", "a=3", "--remove-label", "b"]);
    assert!(after["expires"].as_str() > before["expires"].as_str());
    assert_eq!((&after["labels"]["a"], &after["labels"]["b"]), (&json!("3"), &Value::Null));
    let limits = |status: &Value| (status["expires"].clone(), status["labels"].clone());

    world.up(&first);
    world.cli(&["up", BOX, "--recreate"]).ok();
    world.up(&first);
    assert_eq!(limits(&world.status()), limits(&after));
    world.try_up(Image::BusyBox, &["--ttl", "3h"]).error("spec_conflict");
    world.try_up(Image::BusyBox, &["--recreate", "--ttl", "1ms"]).error("invalid_argument");
    world.up(&[&first[..], &["--recreate"]].concat());
    assert_eq!(limits(&world.status()), limits(&before));
}

fn labels_are_checked_as_at_up(world: &World) {
    world.up(&[]);
    let [a, b] = ["a", "b"].map(|key| format!("{key}={}", "x".repeat(40 << 10)));
    let labels = updated(world, &["--label", &a])["labels"].clone();
    for label in ["cofferdam.home=x", "=x", &b] {
        let at_up = world.try_up(Image::BusyBox, &["--label", &a, "--label", label]).json();
        update(world, &["--label", label, "--ttl", "1h"]).error(at_up["error"]["code"].as_str().unwrap());
    }
    assert_eq!((&world.status()["labels"], &world.status()["expires"]), (&labels, &Value::Null));
}

fn a_guest_that_does_not_answer_keeps_its_limits(world: &World) {
    let (sleep, service, server) = up_with_service(world);
    send_signal(server, Signal::STOP);
    update(world, &["--ttl", "1h", "--patience", "1"]).error("unresponsive");
    send_signal(server, Signal::CONT);
    assert_eq!((&world.status()["expires"], sleepers(&sleep)), (&Value::Null, vec![service]));
}

fn the_next_call_finishes_an_update_that_was_cut_short(world: &World) {
    world.up(&[]);
    // As a caller leaves the record that is killed before it has told the guest.
    let pending = "UPDATE sandboxes SET record = json_set(record, '$.spec.idle', 500, '$.has_pending_update', json('true'))";
    rusqlite::Connection::open(world.path("home/journal.db")).unwrap().execute(pending, []).unwrap();
    assert_eq!(world.receipt(&[], "true")["repairs"], json!([]));
    await_stop(world);
}

fn a_paused_sandbox_takes_only_labels(world: &World) {
    world.up(&[]);
    world.to_container(&["pause"]);
    update(world, &["--ttl", "1h"]).error("sandbox_paused");
    let status = updated(world, &["--label", "a=b"]);
    assert_eq!(
        (&status["state"], &status["expires"], &status["labels"]["a"]),
        (&json!("paused"), &Value::Null, &json!("b"))
    );
}

fn a_start_from_outside_keeps_the_update(world: &World) {
    world.up(&[]);
    world.cli(&["stop", BOX]).ok();
    updated(world, &["--idle", "2"]);
    world.to_container(&["start"]);
    world.sh("true");
    await_stop(world);
}

fn another_machine_goes_by_the_update(world: &World) {
    let elsewhere = |arguments: &[&str]| {
        Running::spawn(world.command(arguments).env("COFFERDAM_HOME", world.path("other"))).finish()
    };
    world.up(&[]);
    let await_old_time = set_short_ttl(world);
    assert!(elsewhere(&["up", BOX, "--kubernetes", "--json"]).json()["expires"].is_string());
    let expires = updated(world, &["--ttl", "1h", "--label", "a=b"])["expires"].clone();
    await_old_time();
    assert_eq!(elsewhere(&["gc", "--json"]).json()["sandboxes"], json!([]));
    let status = elsewhere(&["update", BOX, "--label", "c=d", "--json"]).json();
    assert_eq!((&status["expires"], &status["labels"]["a"]), (&expires, &json!("b")));
    assert_eq!(updated(world, &["--label", "e=f"])["labels"]["c"], "d");
}
