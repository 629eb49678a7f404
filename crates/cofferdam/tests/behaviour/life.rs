//! Sandboxes that stop, die and are removed, and what brings them back.

use cofferdam_lab::{Image, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::process::{Running, actions, assert_has};
use crate::world::{ALL, BOX, Backend, CONTAINERS, DOCKER, IMAGES, LINKS, MADE, World};
use crate::world::{await_sleeper, parent_of, send_signal, sleepers};

crate::cases! {
    ALL => [
        ten_calls_that_meet_a_stop_make_one_repair,
        a_killed_guest_comes_back_and_its_jobs_are_lost,
        a_wedged_guest_is_replaced,
        an_idle_sandbox_stops_keeps_results_and_wakes,
        a_sandbox_ends_at_its_time_to_live,
        rm_ends_calls_and_they_cannot_bring_it_back,
    ],
    MADE => [
        up_is_safe_to_repeat_and_recreate_keeps_the_workspace,
        set_up_runs_once_and_services_at_each_boot,
        a_failed_up_leaves_nothing,
        a_killed_owner_leaves_a_sandbox_that_stops_and_is_collected,
        a_lost_workspace_is_never_replaced_in_silence,
    ],
    LINKS => [a_sandbox_that_keeps_dying_is_a_crash_loop, a_killed_up_is_finished_by_the_next_call],
    CONTAINERS => [ten_calls_that_meet_a_pause_or_a_kill_make_one_repair, the_policy_limits_repairs, a_deleted_guest_costs_no_job],
    DOCKER => [a_removed_container_is_made_again, rm_works_from_any_state],
    IMAGES => [a_command_over_the_memory_limit_is_oom_killed],
    &[Backend::Local] => [sandboxes_are_listed_and_removed_by_label],
}

/// The repairs that ten calls at once report between them. All must succeed, in `generation`.
#[track_caller]
pub fn ten_calls(world: &World, generation: u64) -> Vec<Value> {
    let calls: Vec<_> = (0..10).map(|_| world.spawn_exec(&["--json"], "cat kept")).collect();
    let receipts = calls.into_iter().map(|call| call.finish().json());
    let repairs = receipts.flat_map(|receipt| {
        assert_eq!(
            (&receipt["stdout"]["text"], &receipt["generation"]),
            (&json!("yes\n"), &json!(generation)),
            "{receipt}"
        );
        receipt["repairs"].as_array().unwrap().clone()
    });
    repairs.collect()
}

#[track_caller]
pub fn assert_one(repairs: &[Value], action: &str, cause: &str, lost: &[&str]) {
    assert_eq!(repairs.len(), 1, "{repairs:?}");
    assert_eq!((&repairs[0]["action"], &repairs[0]["lost"]), (&json!(action), &json!(lost)));
    assert_has(&repairs[0]["cause"], cause);
}

/// Starts a call that sleeps, and gives it with its `sleep` and the guest's pid.
pub fn sleeping_call(world: &World, options: &[&str]) -> (Running, String, u32) {
    let sleep = world.sleep();
    let running = world.spawn_exec(&[options, &["--json"]].concat(), &format!("echo x >> n; exec {sleep}"));
    let guest = parent_of(parent_of(await_sleeper(&sleep)));
    (running, sleep, guest)
}

fn ten_calls_that_meet_a_stop_make_one_repair(world: &World) {
    world.up(&[]);
    let sleep = world.sleep();
    world.sh(&format!("echo yes > kept; echo too > /tmp/kept; {sleep} &"));
    let (under_way, ..) = sleeping_call(world, &[]);
    world.cli(&["stop", BOX]).ok();
    assert_eq!(under_way.finish().json()["outcome"], "lost");
    assert!(sleepers(&sleep).is_empty() && world.status()["state"] == "stopped");
    let (lost, outside) = match world.backend {
        Backend::Kubernetes => (&["processes", "files_outside_workspace"][..], ""),
        _ => (&["processes"][..], "too"),
    };
    assert_one(&ten_calls(world, 2), world.backend.revival(), "stopped", lost);
    assert_eq!(
        (world.sh("cat /tmp/kept; true"), &world.status()["state"]),
        (outside.into(), &json!("running"))
    );
}

fn ten_calls_that_meet_a_pause_or_a_kill_make_one_repair(world: &World) {
    world.up(&[]);
    world.sh("echo yes > kept");
    world.to_container(&["pause"]);
    assert_eq!(world.status()["state"], "paused");
    assert_one(&ten_calls(world, 1), "unpaused", "paused", &[]);
    world.to_container(&["kill"]);
    assert_one(&ten_calls(world, 2), "restarted", "137", &["processes"]);
    world.to_container(&["restart"]);
    assert_one(&ten_calls(world, 3), "restarted", "from outside", &["processes"]);
}

fn a_removed_container_is_made_again(world: &World) {
    world.try_up(Image::NonRoot, &["--setup", "echo set up >> /log"]).ok();
    world.sh("echo yes > kept; rm seed.txt; touch /tmp/outside");
    world.to_container(&["rm", "-f"]);
    assert_one(&ten_calls(world, 2), "recreated", "removed", &["processes", "files_outside_workspace"]);
    assert_eq!(world.sh("ls /app /tmp | grep -v :; cat /log"), "kept\n\nset up");

    let (running, ..) = sleeping_call(world, &[]);
    world.to_container(&["rm", "-f"]);
    let finished = running.finish();
    let receipt = finished.json();
    assert_eq!(
        (finished.status, &receipt["outcome"], &receipt["exit_code"]),
        (125, &json!("lost"), &json!(null))
    );
    assert_eq!(world.sh("cat n; rm n kept"), "x");
    world.to_container(&["rm", "-f"]);
    assert_eq!(world.sh("ls"), "", "an emptied workspace must not be filled from the image again");
}

fn a_killed_guest_comes_back_and_its_jobs_are_lost(world: &World) {
    world.up(&[]);
    let (running, sleep, guest) = sleeping_call(world, &["--id", "doomed"]);
    send_signal(guest, Signal::KILL);
    let receipt = running.finish().json();
    assert_eq!((&receipt["outcome"], &receipt["generation"]), (&json!("lost"), &json!(2)));
    assert_one(receipt["repairs"].as_array().unwrap(), "guest_restarted", "signal 9", &["processes"]);
    assert!(sleepers(&sleep).is_empty());
    let repeat = world.receipt(&["--id", "doomed"], &format!("echo x >> n; exec {sleep}"));
    assert_eq!((&repeat["outcome"], actions(&repeat)), (&json!("lost"), vec!["guest_restarted"]));
    assert_eq!(world.sh("cat n"), "x");
}

fn a_wedged_guest_is_replaced(world: &World) {
    world.up(&[]);
    let (running, sleep, guest) = sleeping_call(world, &[]);
    send_signal(guest, Signal::STOP);
    let receipt = running.finish().json();
    assert_eq!(
        (&receipt["outcome"], actions(&receipt)),
        (&json!("lost"), vec!["guest_restarted"]),
        "{receipt}"
    );
    assert!(sleepers(&sleep).is_empty());
}

fn a_deleted_guest_costs_no_job(world: &World) {
    world.up(&[]);
    let sleep = world.sleep();
    world.sh(&format!("{sleep} & rm -rf /.cofferdam* 2>/dev/null; true"));
    assert_eq!(world.receipt(&[], "true")["generation"], 1);
    assert_eq!(sleepers(&sleep).len(), 1);
    world.sh("rm -rf /.cofferdam* 2>/dev/null; true");
    world.to_container(&["kill"]);
    assert_eq!(actions(&world.receipt(&[], "true")), ["restarted"]);
}

fn the_policy_limits_repairs(world: &World) {
    world.up(&["--repair", "safe"]);
    world.to_container(&["pause"]);
    assert_eq!(world.exec(&["--json", "--repair", "none"], "touch ran").error("sandbox_paused")["ran"], "no");
    assert_eq!(actions(&world.receipt(&[], "true")), ["unpaused"]);
    world.to_container(&["kill"]);
    assert_has(&world.exec(&["--json"], "touch ran").error("sandbox_stopped")["message"], "137");
    assert_eq!(actions(&world.cli(&["up", BOX, "--json"]).json()), ["restarted"]);
    assert_eq!(world.sh("ls"), "");
    world.to_container(&["rm", "-f"]);
    world.exec(&["--json"], "true").error("sandbox_gone");
}

fn a_command_over_the_memory_limit_is_oom_killed(world: &World) {
    world.up(&["--memory", "64m"]);
    for script in ["exec tail /dev/zero", "tail /dev/zero; exit"] {
        let finished = world.exec(&["--json"], script);
        assert_eq!((finished.status, &finished.json()["outcome"]), (137, &json!("oom_killed")));
    }
    assert_eq!(world.exec(&[], "head -c 100000000 /dev/zero > /dev/shm/filler").status, 1);
    let receipt = world.receipt(&[], "kill -KILL $$");
    assert_eq!((&receipt["outcome"], &receipt["generation"]), (&json!("signaled"), &json!(1)));
}

pub fn lose_workspace(world: &World) {
    if world.backend.is_local() {
        world.cli(&["stop", BOX]).ok();
        std::fs::remove_dir_all(world.sandbox_folders()[0].join("workspace")).unwrap();
    } else if world.backend == Backend::Ssh {
        world.cli(&["stop", BOX]).ok();
        world.host().run("rm -r /workspace; chmod 777 /");
    } else if world.backend == Backend::Kubernetes {
        world.kubectl(&["delete", "pvc,pod", &world.container(), "--wait=false"]);
        wait_until("the pod to end", || world.status()["state"] == "workspace_lost");
    } else {
        let volume = world.to_container(&[
            "inspect",
            "-f",
            r#"{{range .Mounts}}{{if eq .Destination "/workspace"}}{{.Name}}{{end}}{{end}}"#,
        ]);
        world.to_container(&["rm", "-f"]);
        world.docker().cli(&["volume", "rm", &volume]);
        assert_eq!(world.status()["state"], "workspace_lost");
        // One that merely has its name is not ours.
        world.docker().cli(&["volume", "create", &volume]);
    }
}

fn a_lost_workspace_is_never_replaced_in_silence(world: &World) {
    world.up(&[]);
    world.sh("touch file");
    lose_workspace(world);
    world.exec(&["--json"], "true").error("workspace_lost");
    assert_eq!(world.status()["state"], "workspace_lost");
    assert_has(&world.cli(&["up", BOX, "--json"]).json()["repairs"][0]["lost"], r#","workspace"]"#);
    assert_eq!((world.sh("ls"), &world.status()["generation"]), (String::new(), &json!(2)));
}

fn up_is_safe_to_repeat_and_recreate_keeps_the_workspace(world: &World) {
    let making = || {
        Running::spawn(&mut world.making(
            &["up", BOX],
            Image::BusyBox,
            &["-e", "A=1", "--setup", "echo >> /tmp/log"],
        ))
    };
    for up in [making(), making(), making()] {
        up.finish().ok();
    }
    assert_eq!(world.sh("touch kept; wc -l < /tmp/log"), "1");
    assert_eq!(world.cli(&["up", BOX, "--json"]).json()["generation"], 1);
    assert_has(&world.try_up(Image::BusyBox, &["-e", "A=2"]).error("spec_conflict")["message"], "--env");
    assert_eq!(actions(&world.try_up(Image::BusyBox, &["-e", "A=2", "--recreate"]).json()), ["recreated"]);
    let outside = if world.backend == Backend::Ssh { "\nlog" } else { "" };
    assert_eq!(world.sh("echo $A; ls; ls /tmp"), format!("2\nkept{outside}"));
    world.try_up(Image::BusyBox, &["--setup", "exit 1", "--recreate"]).error("setup_failed");
    world.try_up(Image::BusyBox, &["-u", "nobdy", "--recreate"]).error("user_not_found");
    world.up(&["--recreate"]);
    assert_eq!(world.sh("ls"), "kept");
}

fn set_up_runs_once_and_services_at_each_boot(world: &World) {
    let sleep = world.sleep();
    let service = format!("sleep 0.2; echo service >> log; touch /dev/shm/ready; exec {sleep}");
    world.up(&["--setup", "echo set-up >> log", "--service", &service, "--ready", "rm /dev/shm/ready"]);
    assert_eq!(world.sh("cat log"), "set-up\nservice");
    world.cli(&["stop", BOX]).ok();
    let second = if world.backend == Backend::Kubernetes { "set-up\nservice" } else { "service" };
    assert_eq!(world.sh("cat log"), format!("set-up\nservice\n{second}"));
    send_signal(parent_of(parent_of(await_sleeper(&sleep))), Signal::KILL);
    assert_eq!(world.sh("cat log"), format!("set-up\nservice\n{second}\nservice"));
    await_sleeper(&sleep);
    assert_eq!(sleepers(&sleep).len(), 1);
}

fn a_failed_up_leaves_nothing(world: &World) {
    let sleep = world.sleep();
    // The start itself counts too.
    let limit = if world.backend == Backend::Kubernetes { "20" } else { "6" };
    for (options, code, said) in [
        (&["--setup", "echo why >&2; exit 3"][..], "setup_failed", "why"),
        (&["--ready", "echo not yet; false", "--start-timeout", limit], "setup_failed", "not yet"),
        (&["--setup", &sleep, "--start-timeout", limit], "setup_failed", "--start-timeout"),
        (&["-u", "nobdy"], "user_not_found", "nobody"),
    ] {
        assert_has(world.try_up(Image::BusyBox, options).error(code), said);
        world.assert_nothing_left();
    }
    let running = Running::spawn(&mut world.making(&["up", BOX], Image::BusyBox, &["--setup", &sleep]));
    await_sleeper(&sleep);
    running.signal(Signal::INT);
    assert_eq!(running.finish().status, 130);
    world.assert_nothing_left();
    assert_eq!(world.cli(&["ls", "--json"]).json(), json!([]));
}

fn a_killed_up_is_finished_by_the_next_call(world: &World) {
    let sleep = world.sleep();
    let setup = format!("echo x >> n; {sleep}; true");
    let up = Running::spawn(&mut world.making(&["up", BOX], Image::BusyBox, &["--setup", &setup]));
    let sleeper = await_sleeper(&sleep);
    up.signal(Signal::KILL);
    let call = world.spawn_exec(&[], "cat n");
    send_signal(sleeper, Signal::KILL);
    assert_eq!(call.finish().ok(), "x\n");
}

fn a_sandbox_that_keeps_dying_is_a_crash_loop(world: &World) {
    let service = "[ -e poison ] && kill -KILL -1; true";
    world.up(&["--service", service, "--ready", "! [ -e poison ]"]);
    world.sh("touch poison");
    world.cli(&["stop", BOX]).ok();
    let error = world.exec(&["--json"], "touch ran").error("crash_loop");
    // Only a guest that is PID 1 outlives this, and has a log that is kept.
    if !matches!(world.backend, Backend::Ssh | Backend::Kubernetes) {
        assert_has(&error["cause"], "killed by signal 9");
    }
    assert_eq!(error["ran"], "no");
    world.up(&["--recreate"]);
    assert_eq!(world.sh("ls"), "poison");
}

fn an_idle_sandbox_stops_keeps_results_and_wakes(world: &World) {
    world.up(&["--idle", "2", "--repair", "safe"]);
    let script = "echo x >> n; sleep 3; head -c 3000000 /dev/zero; echo done; exit 5";
    world.exec(&["-d", "--id", "job"], script).ok();
    wait_until("it to stop", || world.status()["state"] == "stopped");
    let receipt = world.receipt(&["--id", "job"], script);
    assert_eq!(
        (&receipt["exit_code"], &receipt["stdout"]["bytes"]),
        (&json!(5), &json!(3_000_005)),
        "{}",
        receipt["error"]
    );
    assert!(receipt["stdout"]["text"].as_str().unwrap().ends_with("\0done\n"));
    // A server has fetched the result by itself, so only the next call wakes the sandbox.
    let waker = if world.backend == Backend::Server { world.receipt(&[], "true") } else { receipt };
    assert_has(&waker["repairs"], "idle");
    assert_eq!(world.sh("cat n"), "x");
}

fn a_sandbox_ends_at_its_time_to_live(world: &World) {
    let sleep = world.sleep();
    world.up(&["--ttl", if world.backend == Backend::Kubernetes { "30" } else { "10" }, "--service", &sleep]);
    await_sleeper(&sleep);
    wait_until("it to stop by itself", || sleepers(&sleep).is_empty());
    if world.backend == Backend::Server {
        wait_until("the server to collect it", || world.server().log().contains("expired"));
    } else {
        assert_eq!(world.cli(&["gc", "--json"]).json()["sandboxes"], json!([BOX]));
    }
    world.exec(&["--json"], "true").error("sandbox_not_found");
    world.assert_nothing_left();
}

fn a_killed_owner_leaves_a_sandbox_that_stops_and_is_collected(world: &World) {
    let sleep = world.sleep();
    let owner =
        Running::spawn(&mut world.making(&["run"], Image::BusyBox, &["--patience", "10", "-c", &sleep]));
    await_sleeper(&sleep);
    assert_eq!(world.as_operator(&["gc", "--json"]).json()["sandboxes"], json!([]));
    owner.signal(Signal::KILL);
    wait_until("it to stop by itself", || sleepers(&sleep).is_empty());
    // A listing spends only a moment on a removal, and the next one goes on with it.
    wait_until("a listing to collect it", || world.cli(&["ls", "--json"]).json() == json!([]));
    world.assert_nothing_left();
}

fn rm_ends_calls_and_they_cannot_bring_it_back(world: &World) {
    world.up(&[]);
    let (running, ..) = sleeping_call(world, &[]);
    let mut in_words = world.spawn_exec(&[], &format!("echo begun; exec {}", world.sleep()));
    in_words.line();
    let racers: Vec<_> = (0..4).map(|_| world.spawn_exec(&["--json"], "true")).collect();
    world.cli(&["rm", BOX]).ok();
    assert_has(in_words.finish().stderr, "It may have run. `cofferdam log`");
    assert_eq!(running.finish().error("sandbox_not_found")["ran"], "maybe");
    for result in racers.into_iter().map(|racer| racer.finish().json()) {
        assert!(result["exit_code"] == 0 || result["error"]["code"] == "sandbox_not_found", "{result}");
    }
    world.assert_nothing_left();
    assert_eq!(world.cli(&["rm", BOX, "--json"]).json(), json!([{"name": BOX, "removed": false}]));
}

fn rm_works_from_any_state(world: &World) {
    for verb in [&["pause"][..], &["kill"], &["rm", "-f"]] {
        world.try_up(Image::NonRoot, &[]).ok();
        world.to_container(verb);
        for rm in [world.spawn(&["rm", BOX]), world.spawn(&["rm", BOX])] {
            rm.finish().ok();
        }
        world.assert_nothing_left();
    }
}

fn sandboxes_are_listed_and_removed_by_label(world: &World) {
    for (name, label) in [("a", "task=1"), ("b", "task=2"), ("c", "other")] {
        Running::spawn(&mut world.making(&["up", name], Image::BusyBox, &["--label", label])).finish().ok();
    }
    let names = |options: &[&str]| -> String {
        let listed = world.cli(&[&["ls", "--json"], options].concat()).json();
        listed.as_array().unwrap().iter().map(|status| status["name"].as_str().unwrap()).collect()
    };
    assert_eq!([names(&[]), names(&["--label", "task"]), names(&["--label", "task=2"])], ["abc", "ab", "b"]);
    world.cli(&["rm", "--label", "task=1"]).ok();
    assert_eq!(names(&[]), "bc");
}
