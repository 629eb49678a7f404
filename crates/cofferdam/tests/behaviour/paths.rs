//! What a path leads to, and what a call that fails leaves behind.

use std::process::Command;

use serde_json::{Value, json};

use crate::doors::Agent;
use crate::process::{Running, assert_has};
use crate::world::{ALL, BOX, Backend, LOCAL, ROOTED, World};

crate::cases! {
    ALL => [a_remove_never_follows_a_link_or_empties_the_workspace, a_call_that_did_not_run_changed_nothing, a_tilde_is_the_home],
    ROOTED => [a_remove_that_stops_partway_says_what_went],
    LOCAL => [a_tree_of_any_depth_is_removed],
    &[Backend::Local] => [what_is_acknowledged_outlives_a_loss_of_power, a_remove_enters_no_mount],
}

fn failure(agent: &mut Agent, tool: &str, arguments: &Value) -> Value {
    agent.send(json!({"id": 1, "tool": tool, "args": arguments}));
    let mut answer = agent.receive();
    assert_eq!(answer["ok"], false, "{arguments}: {answer}");
    answer["error"].take()
}

fn a_remove_never_follows_a_link_or_empties_the_workspace(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    world.sh("mkdir -p target/in; touch target/f; ln -s target link");
    for path in ["link/", "link/.", "link//", "link/in/..", ".", "./", "/workspace", "target/..", "..", "/"] {
        let error =
            failure(&mut agent, "path", &json!({"action": "remove", "path": path, "recursive": true}));
        assert_eq!((&error["code"], &error["ran"]), (&json!("invalid_argument"), &json!("no")), "{path}");
    }
    agent.call("path", json!({"action": "remove", "path": "link", "recursive": true}));
    assert_eq!(world.sh("find . | sort"), ".\n./target\n./target/f\n./target/in");
}

fn a_call_that_did_not_run_changed_nothing(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    world.sh("mkdir d; echo a > f");
    let long = format!("new/deep/{}", "n".repeat(300));
    let diff = "--- /dev/null\n+++ b/new/g\n@@\n+g\n--- a/f\n+++ b/f\n@@\n-z\n+y\n";
    let calls = [
        ("write_file", json!({"path": long, "content": "x"})),
        ("write_file", json!({"path": "new/../f", "content": "x"})),
        ("path", json!({"action": "mkdir", "path": long})),
        ("path", json!({"action": "rename", "path": "d", "to": "d/new/d"})),
        ("exec", json!({"argv": ["no-such-program"], "cwd": "new/deep", "mkdir": true})),
        ("edit_file", json!({"diff": diff})),
    ];
    for (tool, arguments) in calls {
        assert_eq!(failure(&mut agent, tool, &arguments)["ran"], "no", "{arguments}");
        assert_eq!(world.sh("find . | sort; cat f"), ".\n./d\n./f\na", "{arguments}");
    }
}

fn a_remove_that_stops_partway_says_what_went(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    world.sh("cd /tmp; mkdir -p t/locked; touch t/a t/locked/b t/z; chown 1000 t t/a t/z");
    let remove = json!({"action": "remove", "path": "/tmp/t", "recursive": true, "user": "1000"});
    let error = failure(&mut agent, "path", &remove);
    assert_eq!((&error["code"], &error["ran"]), (&json!("permission_denied"), &json!("maybe")));
    assert_has(&error["message"], "/tmp/t/locked, after removing 1 path: a");
    assert_eq!(failure(&mut agent, "path", &remove)["ran"], "no");
    assert_eq!(world.sh("cd /tmp/t; find . -type f | sort"), "./locked/b\n./z");
}

fn a_remove_enters_no_mount(world: &World) {
    world.file("data/precious", "");
    world.up(&["-v", "./data:/workspace/top/data"]);
    let mut agent = Agent(world.spawn(&["call", BOX]));
    for path in ["top", "top/data"] {
        assert_eq!(
            failure(&mut agent, "path", &json!({"action": "remove", "path": path, "recursive": true}))["ran"],
            "no"
        );
    }
    assert!(world.path("data/precious").exists());
}

fn a_tilde_is_the_home(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    let home = world.sh("echo $HOME");
    for shell in [None, Some("main")] {
        let run = json!({"command": "pwd", "cwd": "~/proj", "mkdir": true, "in_shell": shell});
        assert_eq!(agent.call("exec", run)["stdout"]["text"], format!("{home}/proj\n"));
    }
    agent.call("write_file", json!({"path": "~/proj/a", "content": "one"}));
    agent.call("path", json!({"action": "rename", "path": "~/proj/a", "to": "~/proj/b"}));
    assert_eq!(agent.text("grep", json!({"pattern": "one", "path": "~/proj"})), "~/proj/b:1:one");
    world.sh("printf '#!/bin/sh\\necho ran' > ~/proj/tool; chmod +x ~/proj/tool");
    assert_eq!(agent.call("exec", json!({"argv": ["~/proj/tool"]}))["stdout"]["text"], "ran\n");
    agent.error("write_file", json!({"path": "~root/a", "content": ""}), "invalid_argument");
    world.cli(&["cp", "box:~/proj/b", "~/fetched"]).ok();
    assert_eq!(std::fs::read(world.path("fetched")).unwrap(), b"one");
    assert_eq!(world.sh("cat ~/proj/b; ls -A"), "one");
    agent.call("write_file", json!({"path": "./~/c", "content": ""}));
    assert_eq!(world.sh("ls -A"), "~");
}

fn a_tree_of_any_depth_is_removed(world: &World) {
    let with_few_descriptors = |arguments: &[&str]| {
        let (program, mut command) = (world.command(&[]), Command::new("sh"));
        command.args(["-c", r#"ulimit -n 256; exec "$@""#, "sh"]).arg(program.get_program()).args(arguments);
        world.configure(&mut command);
        Running::spawn(&mut command)
    };
    with_few_descriptors(&["up", BOX, "--label", world.label()]).finish().ok();
    let nest = "import os\nfor _ in range(2500): os.mkdir('d'); os.chdir('d')";
    world.sh(&format!("mkdir a b; for top in a b; do (cd $top; python3 -c \"{nest}\"); done; chmod 0 b/d/d"));
    Agent(world.spawn(&["call", BOX]))
        .call("path", json!({"action": "remove", "path": "a", "recursive": true}));
    assert_eq!(world.sh("ls"), "b");
    with_few_descriptors(&["rm", BOX]).finish().ok();
}

/// A copy of the device under a mounted file system has what a loss of power would leave.
fn what_is_acknowledged_outlives_a_loss_of_power(world: &World) {
    let script = r#"truncate -s 32M disk; mkfs.ext4 -q disk; mkdir mnt tree; mount -o loop,commit=600 disk mnt
        "$0" up box --label "$1" -v ./mnt:/workspace >/dev/null; echo three > tree/c
        after() { cp disk copy; e2fsck -fy copy >/dev/null 2>&1 || true; debugfs -R "cat $1" copy 2>/dev/null; }
        echo one | "$0" write box new/a; after new/a
        "$0" edit box new/a --old one --new two >/dev/null; after new/a
        "$0" cp tree box:.; after tree/c
        echo '{"tool": "path", "args": {"action": "rename", "path": "tree/c", "to": "b/c"}}' | "$0" call box >/dev/null
        after b/c; "$0" rm box >/dev/null"#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-ec", script]).arg(world.command(&[]).get_program()).arg(world.label());
    world.configure(&mut command);
    assert_eq!(
        Running::spawn(command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")).finish().ok(),
        "one\ntwo\nthree\nthree\n"
    );
}
