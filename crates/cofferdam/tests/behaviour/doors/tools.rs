//! The standard tools, and what a model reads of their results.

use std::io::{Read, Write};

use serde_json::{Value, json};

use super::Agent;
use crate::cases;
use crate::process::{actions, assert_has};
use crate::world::{ALL, BOX, Backend, DOCKER, World, sleepers};

cases! {
    ALL => [an_agent_writes_runs_edits_and_searches],
    DOCKER => [a_repair_is_told_first],
    &[Backend::Local] => [
        cut_output_says_how_to_get_the_rest,
        a_long_command_goes_on_as_a_job,
        a_prompt_is_shown_and_answered,
        a_file_is_read_by_pages,
        errors_speak_of_arguments_and_not_of_flags,
        a_forward_lasts_for_the_session,
        programs_get_bytes_labels_and_paths,
    ],
}

/// The arguments of the job call that a text suggests.
#[track_caller]
fn suggested(text: &str) -> Value {
    let start = text.find("job {").unwrap_or_else(|| panic!("no call in {text}")) + 4;
    serde_json::Deserializer::from_str(&text[start..]).into_iter().next().unwrap().unwrap()
}

fn an_agent_writes_runs_edits_and_searches(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    let script =
        json!({"path": "'src/a.sh'", "content": "echo one\necho two >&2\nexit 3\n", "message": "a plan"});
    assert_eq!(agent.text("write_file", script), "Created src/a.sh with 29 bytes.");
    let receipt =
        agent.call("exec", json!({"command": "sh a.sh", "cwd": "src", "timeout": "60", "user": null}));
    assert_eq!(
        (&receipt["exit_code"], &receipt["text"]),
        (&json!(3), &json!("Exit 3.\none\n[stderr]\ntwo\n"))
    );
    assert_eq!(
        agent.call("edit_file", json!({"path": "src/a.sh", "old": "exit 3\n", "new": ""}))["hunks"],
        1
    );
    agent.call("edit_file", json!({"path": "src/a.sh", "diff": "@@\n-echo one\n+echo uno\n"}));
    assert_eq!(
        agent.text("read_file", json!({"path": "src/a.sh"})),
        "1\techo uno\n2\techo two >&2\n[Lines 1 to 2 of 2.]"
    );
    assert_eq!(agent.text("list_files", json!({"glob": "*.sh"})), "src/a.sh");
    assert_eq!(agent.text("grep", json!({"pattern": "UNO", "ignore_case": "true"})), "src/a.sh:1:echo uno");
    let platform = agent.call("platform", Value::Null);
    let said = ["architecture", "workspace", "home"].map(|field| platform[field].as_str().unwrap()).join(" ");
    assert_eq!(world.sh("echo $(uname -m) $PWD $HOME $(id -u)"), format!("{said} {}", platform["uid"]));
    assert_has(world.cli(&["log", BOX]).ok(), "a plan");
}

fn a_repair_is_told_first(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    world.to_container(&["rm", "-f"]);
    let receipt = agent.call("exec", json!({"command": "echo hi"}));
    assert_eq!(actions(&receipt), ["recreated"]);
    let text = receipt["text"].as_str().unwrap();
    assert!(
        text.starts_with("[Sandbox repaired. recreated: ") && text.ends_with("]\nExit 0.\nhi\n"),
        "{text}"
    );
    world.to_container(&["pause"]);
    assert!(
        agent
            .error("read_file", json!({"path": "nope"}), "not_found")
            .starts_with("[Sandbox repaired. unpaused")
    );
}

fn cut_output_says_how_to_get_the_rest(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    let whole: String = (1..=20_000).map(|number| format!("{number}\n")).collect();
    let (mut receipt, mut gathered) =
        (agent.call("exec", json!({"command": "seq 20000; echo no >&2"})), String::new());
    while let Some(head) = receipt["stdout"]["omitted_at"].as_u64() {
        gathered += &receipt["stdout"]["text"].as_str().unwrap()[..head as usize];
        let text = receipt["text"].as_str().unwrap();
        assert!(text.len() < 33_000 && text.contains("\n20000\n"));
        receipt = agent.call("job", suggested(text));
        assert_eq!(receipt["stderr"]["text"], "");
    }
    assert!(gathered + receipt["stdout"]["text"].as_str().unwrap() == whole);
}

fn a_long_command_goes_on_as_a_job(world: &World) {
    let (mut agent, sleep) = (Agent::on_new_sandbox(world), world.sleep());
    let script = format!("echo start; read line; {sleep} & echo $line");
    let id = agent.call("exec", json!({"command": script, "interactive": true, "wait": 0}))["id"].take();
    let text = agent.text("job", json!({"action": "wait", "id": id, "for": "start"}));
    assert!(text.starts_with("What you waited for has come. Still running"), "{text}");
    assert_has(agent.text("job", json!({"action": "list"})), &format!("{}: running", id.as_str().unwrap()));
    agent.call("job", json!({"action": "send", "id": id, "text": "end", "key": "enter"}));
    let text = agent.text("job", suggested(&text));
    assert!(text.starts_with("Exit 0. Processes left in the background: 1.\nend\n"), "{text}");
    agent.call("job", json!({"action": "kill", "id": id}));
    assert!(sleepers(&sleep).is_empty());
    assert_has(agent.text("exec", json!({"command": sleep, "timeout": 0.1})), "Timed out after");
}

fn a_prompt_is_shown_and_answered(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    let script = r"printf 'Name? '; read name; printf '1%%\r\033[1m2%%\033[0m\nhi %s\n' $name";
    let text = agent.text("exec", json!({"command": script, "tty": true}));
    assert!(text.starts_with("Waiting for input") && text.contains("[screen]\nName?"), "{text}");
    let mut send = suggested(&text);
    assert_eq!(agent.text("job", json!({"action": "screen", "id": send["id"]})), "Name?");
    send["text"] = "ann".into();
    agent.call("job", send.clone());
    assert_eq!(
        agent.text("job", json!({"action": "wait", "id": send["id"]})),
        "Exit 0.\nName? ann\n2%\nhi ann\n"
    );
}

fn a_file_is_read_by_pages(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    world.sh(
        r"seq 20000 > lines; : > empty; printf 'a\0b' > binary; yes é | head -n 50000 | tr -d '\n' > long",
    );
    let (mut offset, mut gathered) = (json!(0), String::new());
    while !offset.is_null() {
        let mut page = agent.call("read_file", json!({"path": "lines", "offset": offset}));
        gathered += page["content"].as_str().unwrap();
        offset = page["next_offset"].take();
    }
    assert!(gathered.as_bytes() == world.read("lines"));
    let mut read = |path, offset, limit| {
        agent.text("read_file", json!({"path": path, "offset": offset, "limit": limit}))
    };
    assert_eq!(read("lines", 2, 2), "2\t2\n3\t3\n[Lines 2 to 3 of 20000. Read on with offset 4.]");
    assert_eq!(read("lines", 20_000, 1), "20000\t20000\n[Lines 20000 to 20000 of 20000.]");
    assert_eq!(read("lines", 20_001, 0), "[The file ends before line 20001. It has 20000.]");
    assert_eq!(read("empty", 1, 0), "[The file is empty.]");
    assert_has(read("binary", 1, 0), "A binary file of 3 bytes");
    let cut = agent.call("read_file", json!({"path": "long", "max_output": 5}));
    assert_eq!(
        (&cut["content"], &cut["truncated"], &cut["lossy"]),
        (&json!("éé"), &json!(true), &json!(false))
    );
    assert_has(agent.text("grep", json!({"pattern": "1", "path": "lines"})), "There are more than these 100");
}

fn errors_speak_of_arguments_and_not_of_flags(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    let id = agent.call("exec", json!({"command": world.sleep(), "detach": true}))["id"].take();
    world.sh("echo 'Pass --mkdir now' > a");
    let errors = [
        ("exec", json!({"command": "true", "cwd": "nope"}), "cwd_not_found", "mkdir: true"),
        ("exec", json!({"argv": ["ls -l"]}), "program_not_found", "as command"),
        ("exec", json!({"command": "true", "network": "on"}), "invalid_argument", "It takes: command"),
        ("exec", json!({}), "invalid_argument", "Give command"),
        ("job", json!({"action": "wait", "id": "nope"}), "job_not_found", "action list"),
        ("job", json!({"action": "screen", "id": id}), "invalid_argument", "tty: true"),
        ("job", json!({"action": "send", "id": id, "text": "a"}), "input_closed", "interactive: true"),
        ("read_file", json!({"path": "."}), "is_directory", "list_files"),
        ("grep", json!({"pattern": "("}), "invalid_argument", "fixed_strings: true"),
        ("edit_file", json!({"path": "a", "old": "now"}), "invalid_argument", "both old and new"),
    ];
    for (tool, arguments, code, remedy) in errors {
        let text = agent.error(tool, arguments, code);
        assert!(text.contains(remedy) && !text.contains("--") && !text.contains("`cofferdam"), "{text}");
    }
    let miss = json!({"path": "a", "old": "Pass --mkdir later", "new": ""});
    assert_has(agent.error("edit_file", miss, "edit_no_match"), "Pass --mkdir now");
}

fn a_forward_lasts_for_the_session(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    let server = agent.call("exec", json!({"command": "busybox nc -l -p 8000 -e cat", "detach": true}));
    assert_eq!(
        agent.call("job", json!({"action": "wait", "id": server["id"], "port": 8000}))["matched"],
        true
    );
    let address = agent.call("forward", json!({"port": "8000"}))["address"].take();
    assert_eq!(agent.call("forward", json!({"port": 8000}))["address"], address);
    let (mut client, mut echo) = (std::net::TcpStream::connect(address.as_str().unwrap()).unwrap(), [0; 2]);
    client.write_all(b"hi").and_then(|()| client.read_exact(&mut echo)).unwrap();
    assert_eq!(&echo, b"hi");
}

fn programs_get_bytes_labels_and_paths(world: &World) {
    let mut agent = Agent::on_new_sandbox(world);
    let echoed =
        agent.call("exec", json!({"argv": ["cat"], "base64": "/wA=", "raw": true, "label": {"task": 7}}));
    assert_eq!(echoed["stdout_base64"], "/wA=");
    assert_has(world.cli(&["log", BOX, "--label", "task=7"]).ok(), "cat");
    agent.call("path", json!({"action": "mkdir", "path": "a/b"}));
    agent.call("path", json!({"action": "rename", "path": "a", "to": "c"}));
    assert_eq!(agent.call("path", json!({"action": "stat", "path": "c/b"}))["entry"]["kind"], "directory");
    agent.call("path", json!({"action": "remove", "path": "c", "recursive": true}));
    assert_eq!(agent.text("list_files", json!({})), "No files.");
}
