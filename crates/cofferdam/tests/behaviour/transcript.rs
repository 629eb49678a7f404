//! The record of what was done.

use cofferdam_lab::wait_until;
use serde_json::{Value, json};

use crate::process::{Running, assert_has};
use crate::world::{ALL, BOX, Backend, World};

crate::cases! {
    ALL => [everything_is_on_the_record_and_outlives_rm, a_detached_result_arrives_at_the_next_contact],
    &[Backend::Local] => [
        the_sandbox_cannot_act_on_the_readers_terminal,
        it_is_filtered_followed_and_exported,
        gc_prunes_it_and_keys_stay_good,
    ],
}

pub fn entries(world: &World, options: &[&str]) -> Vec<Value> {
    world.call("log", options, "").ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn everything_is_on_the_record_and_outlives_rm(world: &World) {
    world.up(&["-e", "OF_SPEC=hunter2", "--setup", "echo prepared"]);
    world.exec(
        &["-e", "TOKEN=hunter2", "-w", "src", "--mkdir", "--label", "task=7", "--message", "try it"],
        "echo out; echo err >&2; exit 3",
    );
    world.call("write", &["f"], "hunter2").ok();
    world.read("f");
    world.cli(&["stop", BOX]).ok();
    world.exec(&[], "seq 100000");
    world.cli(&["exec", BOX, "--", "absent", "a b"]);
    world.cli(&["rm", BOX]).ok();

    let log = entries(world, &[]);
    assert!(!json!(log).to_string().contains("hunter2"));
    let events: Vec<&str> =
        log.iter().map(|entry| entry["event"].as_str().unwrap()).filter(|event| *event != "call").collect();
    let set_up_again = if world.backend == Backend::Kubernetes { "result " } else { "" };
    assert_eq!(
        events.join(" "),
        format!("result up result result result stopped repair {set_up_again}result result removed")
    );
    let fields = ["cwd", "env_names", "labels", "message", "exit_code"].map(|field| &log[4][field]);
    assert_eq!(json!(fields), json!(["/workspace/src", ["TOKEN"], {"task": "7"}, "try it", 3]));
    let text = world.cli(&["log", BOX]).ok();
    for part in [
        "$ echo prepared\nprepared\n",
        "# task=7 try it\n/workspace/src $ echo out; echo err >&2; exit 3\nout\nerr\n[exit 3]\n",
        "write /workspace/f\nwrote 7 bytes (a new file)\n",
        &format!("-- {}: ", world.backend.revival()),
        "[572511 bytes not kept]",
        "$ absent 'a b'\n[program_not_found",
    ] {
        assert_has(&text, part);
    }
}

fn a_detached_result_arrives_at_the_next_contact(world: &World) {
    world.up(&[]);
    world.exec(&["-d"], "echo later; exit 4").ok();
    world.exec(&["-d"], &world.sleep()).ok();
    wait_until("its result", || {
        entries(world, &[])
            .iter()
            .any(|entry| entry["exit_code"] == 4 && entry["stdout"]["text"] == "later\n")
    });
    world.cli(&["stop", BOX]).ok();
    assert_eq!(entries(world, &[]).iter().filter(|entry| entry["outcome"] == "lost").count(), 1);
}

fn the_sandbox_cannot_act_on_the_readers_terminal(world: &World) {
    world.up(&[]);
    let script =
        "printf 'a\\033[2Jb\\033]0;title\\007c\\302\\233Hd\\010\\rhidden\\033]unended\\nnext\\n' # \x1b[2J";
    world.exec(&["--message", "\x1b[2J"], script).ok();
    world.call("read", &["\x1b[2J"], "");
    let acts = |text: &str| text.contains(|c: char| c.is_control() && c != '\n');
    let plain = world.cli(&["log", BOX]).ok();
    assert!(!acts(&plain) && !acts(&world.call("log", &[], "").ok()), "{plain:?}");
    assert_has(&plain, "\nabc");
    assert_has(&plain, "\nhidden\nnext\n");
    let coloured = Running::spawn(world.command(&["log", BOX]).env("CLICOLOR_FORCE", "1")).finish().ok();
    let mut sequences = coloured.split('\x1b').skip(1).peekable();
    assert!(sequences.peek().is_some());
    assert!(
        sequences
            .all(|rest| rest.trim_start_matches(|c: char| c == '[' || c.is_ascii_digit()).starts_with('m'))
    );
}

fn it_is_filtered_followed_and_exported(world: &World) {
    world.up(&[]);
    let mut follower = world.spawn(&["log", BOX, "--follow", "--label", "task=2"]);
    world.exec(&["-l", "task=1"], "echo one").ok();
    world.exec(&["-l", "task=2", "-l", "subtask=a"], "echo two").ok();
    assert_eq!(
        [follower.line(), follower.line(), follower.line()].concat(),
        "# subtask=a task=2\n/workspace $ echo two\ntwo\n"
    );
    let all = entries(world, &[]);
    assert_eq!(
        (all.len(), entries(world, &["--label", "task"]).len(), entries(world, &["--since", "1h"]).len()),
        (5, 4, 5)
    );
    assert_eq!(entries(world, &["--since", all[3]["time"].as_str().unwrap()]), all[3..]);
    world.call("log", &["--since", "yesterday"], "").error("invalid_argument");

    let cast: Vec<Value> = world
        .cli(&["log", BOX, "--asciicast"])
        .ok()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!((&cast[0]["version"], &cast[5][1], &cast[5][2]), (&json!(2), &json!("o"), &json!("two\r\n")));
    assert!(cast[1..].is_sorted_by_key(|event| event[0].as_f64().unwrap()));
    world.cli(&["rm", BOX]).ok();
    assert_eq!(follower.finish().ok(), "");
}

fn gc_prunes_it_and_keys_stay_good(world: &World) {
    world.up(&[]);
    world.exec(&[], "echo unkeyed | tr a-z A-Z").ok();
    world.exec(&["--id", "k"], "echo >> n; wc -l < n").ok();
    assert_eq!(world.as_operator(&["gc", "--json"]).json()["pruned_entries"], 0);
    world.as_operator(&["gc", "--keep", "0"]).ok();
    assert!(!world.cli(&["log", BOX]).ok().contains("UNKEYED"));
    assert_eq!(world.exec(&["--id", "k"], "echo >> n; wc -l < n").ok(), "1\n");
    world.cli(&["rm", BOX]).ok();
    world.as_operator(&["gc", "--keep", "0"]).ok();
    world.call("log", &[], "").error("sandbox_not_found");
}
