//! Jobs, as later processes find them.

use cofferdam::{Code, Command, Input, Ran};
use cofferdam_lab::wait_until;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::library::{open, runtime};
use crate::process::assert_has;
use crate::transcript::entries;
use crate::world::{ALL, BOX, Backend, PROXIED, World, await_sleeper, parent_of, send_signal, sleepers};

crate::cases! {
    ALL => [
        a_job_is_attached_to_before_and_after_its_end,
        a_wait_ends_on_a_pattern,
        the_middle_that_a_receipt_omits_can_be_fetched,
        a_job_is_listed_while_any_descendant_lives,
        a_signal_can_be_chosen,
        input_is_sent_and_a_secret_is_not_recorded,
        after_a_restart_jobs_are_lost_and_services_run,
    ],
    PROXIED => [a_job_that_is_still_on_its_way_is_not_lost],
    &[Backend::Local] => [
        what_is_unknown_is_a_typed_error,
        input_arrives_once_across_a_cut_at_any_byte,
        input_that_may_have_been_read_is_not_said_to_be_unsent,
        a_repeated_send_waits_for_the_first,
    ],
    &[Backend::Local, Backend::DockerDirect] => [the_guest_lives_at_its_limits],
}

fn listed(world: &World) -> Value {
    let jobs = world.call("jobs", &[], "").json();
    jobs.as_array().unwrap().iter().map(|job| json!([job["id"], job["outcome"], job["processes"]])).collect()
}

fn a_job_is_attached_to_before_and_after_its_end(world: &World) {
    world.up(&[]);
    let id = world.start(&["-i"], "echo first; read line; echo got $line; echo err >&2; exit 6");
    let mut interrupted = world.spawn(&["attach", BOX, &id]);
    assert_eq!(interrupted.line(), "first\n");
    interrupted.signal(Signal::INT);
    assert_eq!(interrupted.finish().status, 130);
    for input in ["it\n", ""] {
        let finished = world.spawn(&["attach", BOX, &id]).finish_with(input.as_bytes());
        assert_eq!(
            (finished.status, finished.text(), finished.stderr),
            (6, "first\ngot it\n".into(), "err\n".into())
        );
    }
    assert_eq!(world.cli(&["output", BOX, &id, "--since", "6"]).ok(), "got it\n");
}

fn a_job_that_is_still_on_its_way_is_not_lost(world: &World) {
    let proxy = world.up_behind_proxy();
    let (sandbox, runtime) = (open(world), runtime());
    runtime.block_on(sandbox.exec(Command::script("true"))).unwrap();
    // The handle's link goes silent, so its jobs reach the guest only once it has been replaced.
    proxy.stall();
    let sleep = world.sleep();
    let starts = [("killed", sleep.as_str()), ("fed", "read line; echo got $line")].map(|(id, script)| {
        let (sandbox, command) = (sandbox.clone(), Command::script(script).id(id).detach().open_stdin());
        runtime.spawn(async move { sandbox.exec(command).await })
    });
    wait_until("the journal to have both", || {
        let log = world.cli(&["log", BOX, "--json"]).ok();
        log.contains("\"killed\"") && log.contains("\"fed\"")
    });
    let [output, kill, send, wait] =
        [&["output", "killed"][..], &["kill", "killed"], &["send", "fed", "--text=it\n"], &["wait", "fed"]]
            .map(|words| world.spawn(&[&[words[0], BOX, "--json"], &words[1..]].concat()));
    assert_ne!(output.finish().json()["outcome"], "lost");
    assert_eq!(kill.finish().json()["outcome"], "cancelled");
    assert_eq!(send.finish().json()["bytes"], 3);
    assert_eq!(wait.finish().json()["stdout"]["text"], "got it\n");
    for start in starts {
        runtime.block_on(start).unwrap().unwrap();
    }
    assert!(sleepers(&sleep).is_empty());
}

fn a_wait_ends_on_a_pattern(world: &World) {
    world.up(&[]);
    let id = world.start(
        &[],
        &format!("(until [ -e go ]; do sleep 0.02; done; echo ready on 80 >&2; {}) &", world.sleep()),
    );
    let early = world.call("wait", &[&id, "--for", "ready", "--wait", "0.1"], "").json();
    assert_eq!(early["matched"], false);
    let waiting = world.spawn(&["wait", BOX, &id, "--for", r"^ready on \d+$", "--json"]);
    world.sh("touch go");
    let receipt = waiting.finish().json();
    assert_eq!((&receipt["matched"], &receipt["stderr"]["text"]), (&json!(true), &json!("ready on 80\n")));
    let never = world.call("wait", &[&world.start(&[], "exit 3"), "--for", "ready"], "");
    assert_eq!((never.status, &never.json()["matched"]), (3, &json!(false)));
}

fn the_middle_that_a_receipt_omits_can_be_fetched(world: &World) {
    world.up(&[]);
    let whole: String = (1..=700_000).map(|number| format!("{number}\n")).collect();
    let receipt = world.receipt(&[], "seq 700000");
    let (id, at) = (receipt["id"].as_str().unwrap(), receipt["stdout"]["omitted_at"].as_u64().unwrap());
    assert!(world.cli(&["output", BOX, id, "--since", &at.to_string()]).ok() == whole[at as usize..]);

    let flood = world.start(&[], "head -c 40000000 /dev/zero; echo end");
    wait_until("the flood's end", || listed(world)[0][1] == "exited");
    let kept = world.cli(&["output", BOX, &flood, "--follow"]);
    assert!(kept.stdout.len() == 16 << 20 && kept.stdout.ends_with(b"\0end\n"), "{}", kept.stdout.len());
    assert_has(kept.stderr, "23222788 bytes");
}

fn a_job_is_listed_while_any_descendant_lives(world: &World) {
    world.up(&[]);
    let (left, main) = (world.sleep(), world.sleep());
    world.exec(&["--id", "left"], &format!("trap '' TERM; setsid {left} &")).ok();
    world.start(&["--id", "main"], &format!("exec {main}"));
    world.start(&["--id", "done"], "true");
    world.sh("true");
    wait_until("all three", || {
        listed(world) == json!([["left", "exited", 1], ["main", "running", 1], ["done", "exited", 0]])
    });
    assert_eq!(world.call("kill", &["left"], "").json()["left_running"], 0);
    assert!(sleepers(&left).is_empty());
    let waiting = world.spawn(&["wait", BOX, "main", "--json"]);
    assert_eq!(world.cli(&["kill", BOX, "main"]).ok(), "main: cancelled\n");
    assert!(sleepers(&main).is_empty());
    assert_eq!(waiting.finish().json()["outcome"], "cancelled");
    world.cli(&["wait", BOX, "done"]).ok();
    assert_eq!(listed(world), json!([]));
}

fn a_signal_can_be_chosen(world: &World) {
    world.up(&[]);
    let id = world
        .start(&[], "trap 'echo reloaded' HUP; trap 'exit 9' INT; echo ready; while :; do sleep 0.05; done");
    world.cli(&["wait", BOX, &id, "--for", "ready"]).ok();
    assert_eq!(world.call("kill", &[&id, "--signal", "sighup"], "").json()["outcome"], "running");
    world.cli(&["wait", BOX, &id, "--for", "reloaded"]).ok();
    assert_eq!(world.call("kill", &[&id, "-s", "INT"], "").json()["exit_code"], 9);
    assert_eq!(
        world.call("kill", &[&world.start(&[], &format!("exec {}", world.sleep())), "-s", "9"], "").json()["signal"],
        9
    );
}

fn input_is_sent_and_a_secret_is_not_recorded(world: &World) {
    world.up(&[]);
    let id = world.start(&["-i"], "wc -c; exit 2");
    world.call("send", &[&id, "--text", "one", "--key", "enter", "--text", "-2"], "").ok();
    world.call("send", &[&id, "--secret"], "hunter2").ok();
    world.call("send", &[&id, "--eof"], "").ok();
    assert_eq!(world.cli(&["wait", BOX, &id]).text(), "13\n");
    let error = world.call("send", &[&id, "--text", "x"], "").error("job_finished");
    assert!(error["message"].as_str().unwrap().ends_with("exit 2") && error["ran"] == "no", "{error}");
    world.call("send", &[&world.start(&[], &world.sleep()), "--text", "x"], "").error("input_closed");

    let log = json!(entries(world, &[])).to_string();
    assert!(
        log.contains(r#"\"one\" <enter> \"-2\""#) && log.contains("[secret]") && !log.contains("hunter2"),
        "{log}"
    );
}

fn input_that_may_have_been_read_is_not_said_to_be_unsent(world: &World) {
    let (proxy, sleep) = (world.up_behind_proxy(), world.sleep());
    let (sandbox, runtime) = (open(world), runtime());
    let script = Command::script(format!("read line; exec {sleep}")).detach().open_stdin();
    let job = sandbox.job(&runtime.block_on(sandbox.exec(script)).unwrap().id);
    let send = || {
        let job = job.clone();
        runtime.spawn(async move { job.send(Input::new().text("it\n")).await })
    };
    proxy.freeze_replies();
    let unanswered = send();
    send_signal(parent_of(parent_of(await_sleeper(&sleep))), Signal::KILL);
    proxy.cut();
    proxy.thaw();
    let [first, second] = [runtime.block_on(unanswered), runtime.block_on(send())]
        .map(|sent| sent.unwrap().map(drop).map_err(|error| (error.code(), error.ran())));
    assert_eq!([first, second], [Err((Code::JobFinished, Ran::Maybe)), Err((Code::JobFinished, Ran::No))]);

    let id = world.start(&["-i"], "exec 3<&0; cat <&3 > heard &");
    world.cli(&["wait", BOX, &id]).ok();
    let sent = world.call("send", &[&id, "--text", "x"], "");
    assert!(sent.status == 0 || sent.error("job_finished")["ran"] == "maybe");
}

fn a_repeated_send_waits_for_the_first(world: &World) {
    world.up(&[]);
    let id = world.start(&["-i"], "wc -c");
    let job = open(world).job(&id);
    let sends = (0..8).map(|_| job.send(Input::new().text("abc").id("once")));
    let sent = runtime().block_on(futures_util::future::try_join_all(sends)).unwrap();
    assert!(sent.iter().all(|done| done.value == 3));
    world.call("send", &[&id, "--eof"], "").ok();
    assert_eq!(world.cli(&["wait", BOX, &id]).ok(), "3\n");
}

fn input_arrives_once_across_a_cut_at_any_byte(world: &World) {
    let proxy = world.up_behind_proxy();
    let (id, mut sent) = (world.start(&["-i"], "wc -c"), 0);
    for direction in [cofferdam_lab::Direction::ToServer, cofferdam_lab::Direction::ToClient] {
        for byte in 0.. {
            proxy.cut_after(direction, byte);
            world.call("send", &[&id, "--text", "xy"], "").ok();
            sent += 2;
            if proxy.disarm() {
                break;
            }
        }
    }
    world.call("send", &[&id, "--eof"], "").ok();
    assert_eq!(world.cli(&["wait", BOX, &id]).ok(), format!("{sent}\n"));
}

fn after_a_restart_jobs_are_lost_and_services_run(world: &World) {
    let service = world.sleep();
    world.up(&["--service", &format!("echo serving; exec {service}")]);
    world.start(&["--id", "job"], &format!("echo so far; {}", world.sleep()));
    world.cli(&["wait", BOX, "job", "--for", "so far"]).ok();
    world.cli(&["stop", BOX]).ok();
    assert_eq!(listed(world), json!([["job", "lost", 0], ["@service-1", "running", 1]]));
    let lost = world.call("wait", &["job"], "");
    assert_eq!((lost.status, &lost.json()["outcome"]), (125, &json!("lost")));
    assert_eq!(lost.json()["stdout"]["text"], "so far\n");
    await_sleeper(&service);
    assert_eq!(world.cli(&["output", BOX, "@service-1"]).ok(), "serving\n");
}

fn what_is_unknown_is_a_typed_error(world: &World) {
    world.up(&[]);
    world.start(&["--id", "server", "-i"], &world.sleep());
    for verb in ["wait", "output", "kill", "attach", "screen"] {
        assert_has(&world.call(verb, &["servre"], "").error("job_not_found")["hint"], "server");
    }
    for (verb, options, hint) in [
        ("send", &["--key", "entr"][..], "enter"),
        ("kill", &["--signal", "TREM"], "TERM"),
        ("wait", &["--for", "(ready"], "backslash"),
        ("screen", &[], "-t"),
    ] {
        assert_has(
            &world.call(verb, &[&["server"], options].concat(), "").error("invalid_argument")["hint"],
            hint,
        );
    }
    assert_eq!(listed(world)[0][1], "running");
}

fn the_guest_lives_at_its_limits(world: &World) {
    let (runtime, sleep) = (runtime(), world.sleep());
    // Once at the limit of jobs, and once at that of processes.
    for (pids, at_least, at_most) in [("3000", 1_000, 1_000), ("40", 10, 20)] {
        world.up(&["--pids-limit", pids, "--recreate"]);
        let sandbox = open(world);
        runtime.block_on(async {
            let mut ids = Vec::new();
            let error = loop {
                match sandbox.exec(Command::argv(sleep.split(' ')).detach()).await {
                    Ok(receipt) => ids.push(receipt.id),
                    Err(error) => break error,
                }
            };
            assert!(
                error.code() == Code::LimitExceeded && (at_least..=at_most).contains(&ids.len()),
                "{error} after {}",
                ids.len()
            );
            assert_eq!(
                sandbox.jobs().await.unwrap().iter().filter(|job| job.processes > 0).count(),
                ids.len()
            );
            sandbox.job(&ids[0]).kill().await.unwrap();
            let receipt = sandbox.exec(Command::argv(["true"])).await.unwrap();
            assert!(receipt.success() && receipt.repairs.is_empty());
        });
    }
}
