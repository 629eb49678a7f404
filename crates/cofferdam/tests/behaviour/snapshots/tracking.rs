//! `--track`, `undo` and `diff`.

use std::process::Command;

use cofferdam_lab::wait_until;
use rustix::process::Signal;
use serde_json::json;

use super::forks::project;
use super::{PLANT, WRECK, call, changes, sh, snapshot, state};
use crate::doors::Agent;
use crate::process::assert_has;
use crate::world::{ALL, BOX, LOCAL, World};

crate::cases! {
    ALL => [results_name_what_changed_and_undo_goes_back],
    LOCAL => [
        a_job_and_a_killed_caller_are_tracked_too,
        what_the_user_has_changed_is_not_put_down_to_a_call,
        a_call_runs_though_it_cannot_be_tracked,
        git_applies_a_diff,
        a_model_reads_one_line_and_has_its_own_snapshots,
    ],
}

fn results_name_what_changed_and_undo_goes_back(world: &World) {
    world.up(&["--workdir", "/workspace", "--track"]);
    let changed = |id: &str, script: &str| changes(&world.receipt(&["--id", id], script)["changed"]);
    let start = state(world, BOX);
    assert_eq!(
        changed("make", "mkdir -p d/e .git; echo 1 > d/a; echo 1 > b; touch .git/index"),
        ["a .git", "a b", "a d/a", "a d/e"]
    );
    let made = state(world, BOX);
    assert_eq!(changed("look", "cat b; touch b; echo 1 > .git/index"), [""; 0]);
    assert_eq!(changed("edit", "echo 2 > b; rm d/a; exit 3"), ["m b", "d d/a"]);
    assert_eq!(changes(&world.call("write", &["c"], "3\n").json()["changed"]), ["a c"]);
    assert_eq!(changed("edit", "echo 2 > b; rm d/a; exit 3"), ["m b", "d d/a"], "a replay says the same");
    assert_eq!(changes(&call(world, "diff", &[])), ["a b", "a c", "a d/e"]);
    assert_has(world.exec(&[], "chmod +x c").stderr, "modified c");

    assert_eq!(call(world, "undo", &[])["undone_command"], "chmod +x c");
    assert_eq!(changes(&call(world, "undo", &[])["changed"]), ["d c"]);
    let undo = call(world, "undo", &[]);
    assert_eq!((&undo["undone"], world.sh("cat b d/a")), (&json!("edit"), "1\n1".into()));
    call(world, "undo", &[undo["id"].as_str().unwrap()]);
    assert_eq!(world.sh("cat b"), "2");
    call(world, "undo", &["look"]);
    assert_eq!(state(world, BOX), made);
    assert_eq!(call(world, "undo", &[])["undone"], "make");
    assert_eq!(state(world, BOX), start);
    assert_has(&world.call("undo", &[], "").error("snapshot_not_found")["message"], "no change left");
    world.call("undo", &["never"], "").error("snapshot_not_found");
}

fn a_job_and_a_killed_caller_are_tracked_too(world: &World) {
    world.up(&["--track"]);
    let gate = |name| {
        format!("touch /tmp/{name}-began; until [ -e /tmp/{name} ]; do sleep 0.02; done; echo > {name}")
    };
    let job = world.start(&[], &gate("job"));
    let waiting = world.spawn(&["wait", BOX, &job, "--json"]);
    let open =
        |name: &str| std::fs::write(world.sandbox_folders()[0].join("root/tmp").join(name), "").unwrap();
    open("job");
    assert_eq!(changes(&waiting.finish().json()["changed"]), ["a job"]);

    let caller = world.spawn_exec(&["--id", "killed"], &gate("killed"));
    wait_until("the command", || world.sandbox_folders()[0].join("root/tmp/killed-began").exists());
    caller.signal(Signal::KILL);
    caller.finish();
    open("killed");
    wait_until("its file", || world.sandbox_folders()[0].join("workspace/killed").exists());
    assert_eq!(changes(&world.receipt(&[], "true")["changed"]), [""; 0]);
    assert_eq!(call(world, "undo", &[])["undone"], "killed");
    assert_eq!(world.sh("ls"), "job");
}

fn what_the_user_has_changed_is_not_put_down_to_a_call(world: &World) {
    world.up(&["--track", "-v", &format!("{}:/workspace", project(world, &[("mine", "1\n")]))]);
    world.sh("true");
    std::fs::write(world.path("project/mine"), "2\n").unwrap();
    assert_eq!(changes(&world.receipt(&[], "echo > theirs")["changed"]), ["a theirs"]);
    call(world, "undo", &[]);
    assert_eq!(world.sh("ls; cat mine"), "mine\n2");
    world.sh("echo > theirs");
    std::fs::write(world.path("project/mine"), "3\n").unwrap();
    world.sh("echo > later");
    assert_eq!(changes(&call(world, "undo", &[])["changed"]), ["d later"]);
    let error = world.call("undo", &[], "").error("apply_conflict");
    assert_eq!((&error["ran"], world.sh("ls; cat mine")), (&json!("no"), "mine\ntheirs\n3".into()));
}

fn a_call_runs_though_it_cannot_be_tracked(world: &World) {
    world.up(&["--track"]);
    let receipt = world.receipt(&[], "mkdir -p $(seq -s / 250); echo ran");
    assert_eq!((&receipt["stdout"]["text"], &receipt["changed"]), (&json!("ran\n"), &json!(null)));
    assert_has(&receipt["untracked"], "over 200 folders deep");
    assert_has(&world.receipt(&[], "rm -r 1")["untracked"], "over 200 folders deep");
    let receipt = world.receipt(&[], "mkdir many; cd many; touch $(seq 1200)");
    assert_eq!((changes(&receipt["changed"]).len(), &receipt["changed_omitted"]), (1_000, &json!(200)));
}

fn git_applies_a_diff(world: &World) {
    world.up(&[]);
    let texts = r"printf 'a\r\nb\r\nc' > crlf; printf 'caf\351\n' > latin; head -c 5000 /dev/urandom > binary; seq 50 > 'lines '";
    world.sh(&format!("{PLANT}; {texts}; rm pipe; ln -s run becomes-file; printf x > open"));
    let first = snapshot(world, &[]);
    world.cli(&["cp", &format!("{BOX}:."), "copy"]).ok();
    let edits = r"printf 'a\r\nB\r\nc\n' > crlf; printf 'th\351\n' > latin; head -c 70 /dev/urandom > binary; printf y >> open
        sed -i '1d; 5s/.*/x/; 12s/.*/y/; 20d; $a z' 'lines '; rm becomes-file; echo f > becomes-file; : > é; rm a\ b*; rm -f secret";
    world.sh(&format!("touch pipe; {WRECK}; {edits}; chmod 755 new/er"));
    let patch = world.cli(&["diff", BOX]).ok();
    assert_eq!(world.cli(&["diff", BOX, &first, &snapshot(world, &[])]).ok(), patch);
    let in_copy = |script: &str| {
        let output =
            Command::new("bash").args(["-c", script]).current_dir(world.path("copy")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
    };
    world.file("patch", &patch);
    in_copy("chmod -R u+w .; rm -r .git; git apply ../patch");
    let look = "export LC_ALL=C; rm -rf .git; find . -type f -exec md5sum {} + | sort; find . -type l -printf '%p %l\n' | sort; find . -type f -perm -100";
    assert_eq!(in_copy(look), sh(world, BOX, look));
    assert_has(world.cli(&["diff", BOX, "--stat"]).ok(), "modified lines  (+3 -4)");
    assert!(
        patch.contains("ignored/y") && !world.cli(&["diff", BOX, "--gitignore"]).ok().contains("ignored/y")
    );
    assert_eq!(changes(&call(world, "diff", &["--exclude", "*", "--exclude", "!crlf"])), ["m crlf"]);
}

fn a_model_reads_one_line_and_has_its_own_snapshots(world: &World) {
    world.cli(&["up", "other", "--label", world.label()]).ok();
    world.cli(&["snapshot", "other", "--as", "theirs"]).ok();
    world.up(&["--track"]);
    let mut agent = Agent(world.spawn(&["call", BOX, "--tools", "standard,snapshots"]));
    let script = "mkdir .cache; touch .cache/$(seq -s ' .cache/' 20); echo 1 > a.py; echo done";
    let line = "[Files: added a.py, .cache/1, .cache/10, .cache/11, .cache/12, .cache/13, .cache/14, .cache/15; and 13 more]";
    assert_eq!(agent.text("exec", json!({"command": script})), format!("Exit 0.\ndone\n{line}"));
    assert_eq!(agent.text("exec", json!({"command": "cat a.py"})), "Exit 0.\n1\n");
    let taken = agent.call("snapshot", json!({}))["id"].take();
    assert_has(
        agent.text("edit_file", json!({"path": "a.py", "old": "1", "new": "2"})),
        "\n[Files: modified a.py]",
    );
    assert_has(agent.text("diff", json!({"from": taken})), "@@ -1,1 +1,1 @@\n-1\n+2\n");
    assert_has(agent.text("diff", json!({"max_output": 20})), "added    a.py (+1 -0)");
    assert_has(agent.text("undo", json!({})), "back to before `edit /workspace/a.py`");
    assert_has(agent.text("snapshot", json!({"list": true})), taken.as_str().unwrap());
    agent.call("restore", json!({"snapshot": taken}));
    assert_has(
        agent.error("restore", json!({"snapshot": "theirs"}), "snapshot_not_found"),
        "snapshot with list: true",
    );
    agent.error("diff", json!({"from": "theirs"}), "snapshot_not_found");
}
