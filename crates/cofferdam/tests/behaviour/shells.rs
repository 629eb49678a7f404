//! Lasting shells: bash and dash on the local backend, and BusyBox's in containers.

use cofferdam_lab::{Image, wait_until};
use serde_json::{Value, json};

use crate::process::{actions, assert_has};
use crate::world::{ALL, BOX, Backend, World, await_sleeper, sleepers};

crate::cases! {
    ALL => [
        state_carries_over,
        a_dead_shell_is_replaced_and_the_receipt_says_so,
        a_result_that_outlives_its_guest_still_tells_of_the_new_shell,
        nothing_confuses_the_end_of_a_command,
        text_arrives_unchanged_and_bad_syntax_fails_at_once,
        a_timeout_spares_the_shell_and_its_earlier_jobs,
    ],
    &[Backend::DockerDirect] => [a_virtualenv_stays_active],
}

/// Runs a test once in each shell that the backend's sandbox has.
fn in_each_shell(world: &World, test: impl Fn()) {
    let interpreters: &[&str] = if world.backend.is_local() { &["bash -c", "dash -c"] } else { &["sh -c"] };
    for interpreter in interpreters {
        world.up(&["--interpreter", interpreter]);
        test();
        world.cli(&["rm", BOX]).ok();
    }
}

fn run(world: &World, options: &[&str], script: &str) -> Value {
    world.receipt(&[options, &["--in-shell", "main"]].concat(), script)
}

/// The exit code, stdout and stderr.
#[track_caller]
fn said(world: &World, script: &str) -> Value {
    let receipt = run(world, &[], script);
    assert_eq!(actions(&receipt), [""; 0], "{script}");
    json!([receipt["exit_code"], receipt["stdout"]["text"], receipt["stderr"]["text"]])
}

fn state_carries_over(world: &World) {
    in_each_shell(world, || {
        said(world, "mkdir -p sub; cd sub; plain=1; export EXPORTED=2; f() { echo \"$1\" >&2; return 5; }");
        assert_eq!(
            said(world, "pwd; echo $plain; sh -c 'echo $EXPORTED'; f e"),
            json!([5, "/workspace/sub\n1\n2\n", "e\n"])
        );
        assert_eq!(world.exec(&["--in-shell", "other"], "echo $PWD$plain").ok(), "/workspace\n");
        run(world, &["-w", "a b", "--mkdir", "-e", "Q=it's $HOME"], "true");
        assert_eq!(said(world, "echo \"$PWD $Q\"; cat"), json!([0, "/workspace/a b it's $HOME\n", ""]));
        assert_eq!(
            world.spawn_exec(&["--in-shell", "main", "-i"], "read a; cat").finish_with(b"one\ntwo\n").ok(),
            "two\n"
        );
        assert_eq!(world.cli(&["exec", BOX, "--in-shell", "main", "--", "echo", "$a", "!x"]).ok(), "$a !x\n");
        world.exec(&["--in-shell", "main", "--json", "-w", "absent"], "true").error("cwd_not_found");
    });
}

fn a_dead_shell_is_replaced_and_the_receipt_says_so(world: &World) {
    in_each_shell(world, || {
        assert_eq!(said(world, "x=1; set -eu"), json!([0, "", ""]));
        assert_eq!(
            (said(world, "false && true"), said(world, "echo $?")),
            (json!([1, "", ""]), json!([0, "1\n", ""]))
        );
        for (script, code, signal) in [
            ("false", json!(1), json!(null)),
            ("exit 3", json!(3), json!(null)),
            ("kill -9 $$", json!(null), json!(9)),
        ] {
            let receipt = run(world, &[], script);
            assert_eq!(
                (&receipt["exit_code"], &receipt["signal"], &receipt["shell_ended"]),
                (&code, &signal, &json!(true)),
                "{script}"
            );
            let next = run(world, &[], "echo ok$x");
            assert_eq!(
                (&next["stdout"]["text"], actions(&next), &next["generation"]),
                (&json!("ok\n"), vec!["shell_restarted"], &json!(1))
            );
        }
        world.cli(&["stop", BOX]).ok();
        world.sh("true");
        assert_eq!(actions(&run(world, &[], "true")), ["shell_restarted"]);
    });
}

fn a_result_that_outlives_its_guest_still_tells_of_the_new_shell(world: &World) {
    world.up(&["--idle", "2"]);
    run(world, &[], "x=1; exit 3");
    run(world, &["-d", "--id", "next"], "echo ok$x");
    wait_until("it to stop", || world.status()["state"] == "stopped");
    let receipt = run(world, &["--id", "next"], "echo ok$x");
    assert_eq!(receipt["stdout"]["text"], "ok\n");
    assert_eq!(actions(&receipt).last(), Some(&"shell_restarted"));
}

fn nothing_confuses_the_end_of_a_command(world: &World) {
    in_each_shell(world, || {
        for mischief in [
            "PS1=x PS2=y PROMPT_COMMAND='echo noise:0:'",
            "IFS=0123456789:; PATH=/nowhere",
            "echo() { :; }; command() { :; }; alias unset=: trap=: printf2=:",
            "trap : INT USR2 HUP",
            "exec >/dev/null 2>&1 </dev/null",
            "printf 'no newline'; umask 777; set -C; cd /",
        ] {
            assert_eq!(said(world, mischief)[0], 0, "{mischief}");
            assert_eq!(
                said(world, "printf out; printf err >&2; (exit 7)"),
                json!([7, "out", "err"]),
                "after {mischief}"
            );
        }
    });
}

fn text_arrives_unchanged_and_bad_syntax_fails_at_once(world: &World) {
    in_each_shell(world, || {
        let text: String =
            (0..2_000).map(|line| format!("\t{line} !! $HOME `x` \\ 'q' \"é\" ^a^b\n")).collect();
        assert!(said(world, &format!("x=kept; cat <<'END'\n{text}END")) == json!([0, text, ""]));
        for broken in ["echo \"unclosed", "if then", "echo $(", "${unset_variable?}"] {
            let result = said(world, broken);
            assert!(result[0].as_u64().unwrap() > 0 && result[2] != "", "{broken}: {result}");
            assert_eq!(said(world, "echo $x"), json!([0, "kept\n", ""]));
        }
        // After this error, bash 5.2.15 writes outside a heap block at each later quote, unless its parser is reset.
        said(world, "echo $(");
        let nested = (0..30).fold("$x".to_owned(), |inner, _| format!("\"$(echo {inner})\""));
        assert_eq!(said(world, &format!(": {nested}; echo $x")), json!([0, "kept\n", ""]));
    });
}

fn a_timeout_spares_the_shell_and_its_earlier_jobs(world: &World) {
    in_each_shell(world, || {
        let (earlier, a, b) = (world.sleep(), world.sleep(), world.sleep());
        let background = run(
            world,
            &[],
            &format!("cd /tmp; x=kept; {earlier} & f() {{ \"$@\"; touch /workspace/went-on; }}"),
        );
        assert_eq!(background["left_running"], 1);
        for script in [
            format!("setsid {a} & f {b}; touch /workspace/went-on"),
            "while :; do :; done".into(),
            format!("y=$({a}; echo)\ntouch /workspace/went-on"),
        ] {
            let receipt = run(world, &["--timeout", "0.5"], &script);
            assert_eq!(
                (&receipt["outcome"], &receipt["shell_ended"]),
                (&json!("timed_out"), &json!(null)),
                "{script}"
            );
            assert_eq!([&earlier, &a, &b].map(|sleep| sleepers(sleep).len()), [1, 0, 0]);
            assert_eq!(said(world, "echo $PWD $x; ls /workspace"), json!([0, "/tmp kept\n", ""]), "{script}");
        }
        // A server that detaches a moment after its command has returned.
        let (daemon, detach) = (world.sleep(), "until [ -e /tmp/detach ]; do sleep 0.02; done");
        said(world, &format!("({detach}; {daemon} &) &"));
        assert_eq!(
            run(world, &["--timeout", "1"], &format!("touch /tmp/detach; {b}"))["outcome"],
            "timed_out"
        );
        await_sleeper(&daemon);

        let busy = world.start(&["--in-shell", "main"], &a);
        await_sleeper(&a);
        assert_has(
            &world.exec(&["--in-shell", "main", "--json"], "touch ran").error("shell_busy")["hint"],
            &busy,
        );
        for (id, sleep) in [(background["id"].as_str().unwrap(), &earlier), (&busy, &a)] {
            assert_eq!(sleepers(sleep).len(), 1);
            world.cli(&["kill", BOX, id]).ok();
            assert!(sleepers(sleep).is_empty());
        }
        assert_eq!(said(world, "echo $x")[1], "kept\n");
    });
}

fn a_virtualenv_stays_active(world: &World) {
    world.try_up(Image::Debian, &["-u", "agent"]).ok();
    assert_eq!(
        said(world, "set -euo pipefail; python3 -m venv --without-pip env; source env/bin/activate")[0],
        0
    );
    assert_eq!(
        said(world, "python -c 'import sys; print(sys.prefix)'; id -un"),
        json!([0, "/workspace/env\nagent\n", ""])
    );
    world.exec(&["--in-shell", "main", "--json", "-u", "root"], "true").error("invalid_argument");
}
