//! Plain commands: status, output, input, timeouts and cancellation.

use cofferdam_lab::{Image, wait_until};
use rustix::process::Signal;
use serde_json::json;

use crate::process::{Running, assert_has, random_bytes};
use crate::world::{ALL, BOX, Backend, MADE, ROOTED, World, await_sleeper, sleepers};

crate::cases! {
    ALL => [
        a_receipt_has_the_documented_fields,
        statuses_are_told_apart,
        what_cannot_start_is_an_error_and_runs_nothing,
        output_is_byte_exact,
        a_receipt_keeps_head_and_tail,
        input_is_empty_unless_asked_for,
        arguments_and_environment_stay_text,
        a_timeout_ends_the_whole_tree,
        a_command_that_ignores_term_is_killed,
        background_processes_live_on_and_are_counted,
        a_wait_returns_and_the_command_goes_on,
        an_interrupt_or_a_closed_stdout_ends_the_tree,
        a_killed_keeper_lets_no_process_escape,
    ],
    MADE => [run_leaves_nothing_behind],
    ROOTED => [users_are_switched],
    &[Backend::Local] => [every_exit_code_arrives, a_broken_stdin_or_stdout_is_a_failure, help_and_completions_are_there],
}

fn a_receipt_has_the_documented_fields(world: &World) {
    world.up(&[]);
    let mut receipt = world.receipt(&[], "echo hi");
    assert_eq!(receipt["id"].take().as_str().unwrap().len(), 26);
    assert!(receipt["duration_ms"].take().as_f64().unwrap() > 0.0);
    let expected = json!({
        "id": null, "replayed": false, "sandbox": BOX, "outcome": "exited", "exit_code": 0, "signal": null,
        "stdout": {"text": "hi\n", "bytes": 3, "omitted": 0, "lossy": false},
        "stderr": {"text": "", "bytes": 0, "omitted": 0, "lossy": false},
        "duration_ms": null, "left_running": 0, "generation": 1, "repairs": [], "blocked": [],
    });
    assert_eq!(receipt, expected);
}

fn statuses_are_told_apart(world: &World) {
    world.up(&[]);
    for (script, status, outcome, exit_code, signal) in [
        ("exit 124", 124, "exited", json!(124), json!(null)),
        ("exit 137", 137, "exited", json!(137), json!(null)),
        ("exit 255", 255, "exited", json!(255), json!(null)),
        ("no-such-program", 127, "exited", json!(127), json!(null)),
        ("kill -TERM $$", 143, "signaled", json!(null), json!(15)),
        ("kill -KILL $$", 137, "signaled", json!(null), json!(9)),
        ("kill -PIPE $$", 141, "signaled", json!(null), json!(13)),
    ] {
        let finished = world.exec(&["--json"], script);
        let receipt = finished.json();
        let found = (finished.status, &receipt["outcome"], &receipt["exit_code"], &receipt["signal"]);
        assert_eq!(found, (status, &json!(outcome), &exit_code, &signal), "{script}");
        assert_eq!(world.exec(&[], script).status, status);
    }
}

fn every_exit_code_arrives(world: &World) {
    world.up(&[]);
    (0..=255).for_each(|code| assert_eq!(world.exec(&[], &format!("exit {code}")).status, code));
}

fn what_cannot_start_is_an_error_and_runs_nothing(world: &World) {
    world.up(&[]);
    world.sh("mkdir app; echo 'touch ran' > plain; printf '#!/bin/sh\\r\\n' > crlf; chmod +x crlf");
    for (arguments, code, status, hint) in [
        (&["--", "slep"][..], "program_not_found", 127, "sleep"),
        (&["--", "./missing"], "program_not_found", 127, "path"),
        (&["--", "./plain"], "not_executable", 126, "chmod"),
        (&["--", "./app"], "not_executable", 126, "file"),
        (&["--", "./crlf"], "not_executable", 126, "CRLF"),
        (
            &["-w", "ap", "-c", "touch /workspace/ran"],
            "cwd_not_found",
            125,
            "/workspace holds: app, crlf, plain.",
        ),
        (&["-u", "nobdy", "-c", "touch ran"], "user_not_found", 125, "nobody"),
    ] {
        let finished = world.cli(&[&["exec", BOX, "--json"], arguments].concat());
        let error = finished.error(code);
        assert_eq!((finished.status, &error["ran"]), (status, &json!("no")));
        assert_has(&error["hint"], hint);
    }
    assert_eq!(world.sh("ls"), "app\ncrlf\nplain");
    assert_eq!(world.exec(&["-w", "a/b", "--mkdir"], "pwd").ok(), "/workspace/a/b\n");
}

fn output_is_byte_exact(world: &World) {
    world.up(&[]);
    let script = r"printf 'a\377\000b'; echo e >/dev/stderr; exit 4";
    let streamed = world.exec(&[], script);
    assert_eq!((streamed.status, &streamed.stdout[..], &streamed.stderr[..]), (4, &b"a\xff\0b"[..], "e\n"));
    let expected =
        json!({"text": "a\u{fffd}\0b", "bytes": 4, "omitted": 0, "lossy": true, "base64": "Yf8AYg=="});
    assert_eq!(world.receipt(&[], script)["stdout"], expected);
}

fn a_receipt_keeps_head_and_tail(world: &World) {
    world.up(&[]);
    let script = r"echo BEGIN; head -c 5000000 /dev/zero | tr '\0' x; echo; echo FAILED";
    for (options, kept) in [(&[][..], 1 << 20), (&["--max-output", "1k"], 1024)] {
        let stdout = &world.receipt(options, script)["stdout"];
        let text = stdout["text"].as_str().unwrap();
        assert!(text.starts_with("BEGIN\nxx") && text.ends_with("xx\nFAILED\n"));
        assert_eq!(
            (text.len(), &stdout["bytes"], &stdout["omitted"]),
            (kept, &json!(5_000_014), &json!(5_000_014 - kept))
        );
    }
    assert_eq!(world.exec(&["--max-output", "1k"], script).stdout.len(), 5_000_014);
}

fn input_is_empty_unless_asked_for(world: &World) {
    world.up(&[]);
    assert_eq!(world.spawn_exec(&[], "cat").finish_with(b"unseen").ok(), "");
    let input = random_bytes(6_000_000);
    let echoed = world.spawn_exec(&["-i"], "cat").finish_with(&input);
    assert!(echoed.status == 0 && echoed.stdout == input, "{}", echoed.stderr);
    assert_eq!(world.spawn_exec(&["-i"], "head -c 3").finish_with(&input).stdout, input[..3]);
}

fn arguments_and_environment_stay_text(world: &World) {
    world.up(&["-e", "A=spec", "-e", "B=spec"]);
    let text = "$(touch ran) `x` 'q' \"d\" * \n é";
    assert_eq!(
        world.cli(&["exec", BOX, "--", "printf", "%s|", text, "", "--json"]).ok(),
        format!("{text}||--json|")
    );
    let mut command =
        world.command(&["exec", BOX, "-e", &format!("B={text}"), "-e", "C", "-c", r#"printf %s "$A$B$C$D""#]);
    assert_eq!(
        Running::spawn(command.env("C", "named").env("D", "unnamed")).finish().ok(),
        format!("spec{text}named")
    );
    assert_eq!(world.sh("ls; echo $(ls /proc/self/fd)"), "0 1 2 3");
}

fn a_timeout_ends_the_whole_tree(world: &World) {
    world.up(&[]);
    let [a, b, c, d] = [(); 4].map(|()| world.sleep());
    let finished = world
        .exec(&["--json", "--timeout", "1"], &format!("echo so far; {a} & setsid {b} & (setsid {c} &); {d}"));
    assert!([a, b, c, d].iter().all(|sleep| sleepers(sleep).is_empty()));
    let receipt = finished.json();
    assert_eq!(
        (finished.status, &receipt["outcome"], &receipt["exit_code"]),
        (124, &json!("timed_out"), &json!(null))
    );
    assert_eq!((&receipt["stdout"]["text"], &receipt["left_running"]), (&json!("so far\n"), &json!(0)));
}

fn a_command_that_ignores_term_is_killed(world: &World) {
    world.up(&[]);
    let sleep = world.sleep();
    let receipt = world.receipt(
        &["--timeout", "1"],
        &format!("trap '' TERM; {sleep} & trap 'echo term' TERM; while :; do wait; done"),
    );
    assert_eq!((&receipt["outcome"], &receipt["stdout"]["text"]), (&json!("timed_out"), &json!("term\n")));
    assert!(sleepers(&sleep).is_empty());
}

fn background_processes_live_on_and_are_counted(world: &World) {
    world.up(&[]);
    let sleep = world.sleep();
    let receipt = world.receipt(&[], &format!("{sleep} & echo hi"));
    assert_eq!((&receipt["stdout"]["text"], &receipt["left_running"]), (&json!("hi\n"), &json!(1)));
    world.sh("mkfifo go; (cat go; head -c 3000000 /dev/zero && touch survived) &");
    world.sh("echo > go; until [ -e survived ]; do sleep 0.02; done");
    assert_eq!(sleepers(&sleep).len(), 1);
}

fn a_wait_returns_and_the_command_goes_on(world: &World) {
    world.up(&[]);
    let script = "echo start; until [ -e go ]; do sleep 0.02; done; echo done";
    wait_until("the first output", || {
        let finished = world.exec(&["--json", "--id", "job", "--wait", "0.1"], script);
        assert_eq!((finished.status, &finished.json()["outcome"]), (0, &json!("running")));
        finished.json()["stdout"]["text"] == "start\n"
    });
    world.sh("touch go");
    assert_eq!(world.cli(&["wait", BOX, "job"]).ok(), "start\ndone\n");
}

fn an_interrupt_or_a_closed_stdout_ends_the_tree(world: &World) {
    world.up(&[]);
    for (signal, status) in [(Some(Signal::INT), 130), (Some(Signal::TERM), 143), (None, 141)] {
        let sleep = world.sleep();
        let mut running = world.spawn_exec(&[], &format!("setsid {sleep} & wait"));
        await_sleeper(&sleep);
        match signal {
            Some(signal) => running.signal(signal),
            None => running.stdout = None,
        }
        assert_eq!(running.finish().status, status);
        assert!(sleepers(&sleep).is_empty());
    }
    let mut flood = world.spawn_exec(&[], "yes");
    assert_eq!(flood.line(), "y\n");
    flood.signal(Signal::INT);
    assert_eq!(
        flood.child.wait().unwrap().code(),
        Some(130),
        "a reader that is stuck must not hold a cancel up"
    );
}

fn a_killed_keeper_lets_no_process_escape(world: &World) {
    world.up(&[]);
    let (bystander, sleep) = (world.sleep(), world.sleep());
    world.exec(&["-d"], &bystander).ok();
    let receipt = world.receipt(&[], &format!("setsid {sleep} & kill -KILL $PPID; wait"));
    assert!(receipt["outcome"] == "signaled" || receipt["outcome"] == "lost", "{receipt}");
    assert!(sleepers(&sleep).is_empty());
    assert_eq!((sleepers(&bystander).len(), &world.receipt(&[], "true")["generation"]), (1, &json!(1)));
}

fn run_leaves_nothing_behind(world: &World) {
    let script = format!("{} & pwd; echo $A; exit 3", world.sleep());
    let finished =
        Running::spawn(&mut world.making(&["run"], Image::BusyBox, &["-e", "A=b", "-c", &script])).finish();
    assert_eq!(
        (finished.status, finished.text(), finished.stderr),
        (3, "/workspace\nb\n".into(), String::new())
    );
    world.assert_nothing_left();

    let sleep = world.sleep();
    let running = Running::spawn(&mut world.making(&["run"], Image::BusyBox, &["-c", &sleep]));
    await_sleeper(&sleep);
    running.signal(Signal::INT);
    assert_eq!(running.finish().status, 130);
    world.assert_nothing_left();
}

fn users_are_switched(world: &World) {
    world.up(&[]);
    if world.sh("id -u") != "0" {
        return drop(world.exec(&["--json", "-u", "0"], "true").error("unsupported"));
    }
    let script =
        "id -u; id -G; echo to-stdout > /dev/stdout; touch file || ls /.cofferdam*/private || echo denied";
    assert_eq!(world.exec(&["-u", "1234:77"], script).ok(), "1234\n77\nto-stdout\ndenied\n");
}

fn help_and_completions_are_there(world: &World) {
    assert_has(world.cli(&["up", "--help"]).ok(), "--setup-network");
    assert_has(world.cli(&["--help"]).ok(), "Examples:");
    for shell in ["bash", "zsh", "fish"] {
        assert_has(world.cli(&["completions", shell]).ok(), "start-timeout");
    }
    let complain = |variable| {
        Running::spawn(world.command(&["status", "x"]).env("CLICOLOR_FORCE", "1").env(variable, "1")).finish()
    };
    assert!(complain("OTHER").stderr.contains('\x1b') && !complain("NO_COLOR").stderr.contains('\x1b'));
}

fn a_broken_stdin_or_stdout_is_a_failure(world: &World) {
    world.up(&[]);
    world.sh("touch file");
    for arguments in [
        &["exec", BOX, "--", "echo"][..],
        &["exec", BOX, "--json", "--", "true"],
        &["files", BOX],
        &["log", BOX],
    ] {
        let output =
            world.command(arguments).stdout(std::fs::File::create("/dev/full").unwrap()).output().unwrap();
        assert_eq!(output.status.code(), Some(125), "{arguments:?}");
        assert_has(String::from_utf8_lossy(&output.stderr), "io_error");
    }
    let output = world
        .command(&["exec", BOX, "-i", "--", "cat"])
        .stdin(std::fs::File::open("/").unwrap())
        .output()
        .unwrap();
    assert_has(String::from_utf8_lossy(&output.stderr), "Is a directory");
}
