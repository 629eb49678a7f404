//! `cofferdam call` as a stream.

use cofferdam_lab::{Image, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::Agent;
use crate::cases;
use crate::process::{Running, actions, assert_has};
use crate::world::{BOX, Backend, MADE, World, await_sleeper, sleepers};

cases! {
    MADE => [an_unnamed_sandbox_answers_all_and_goes_away],
    &[Backend::Local] => [
        a_bad_line_gets_an_error_and_the_stream_goes_on,
        options_that_change_nothing_leave_the_repair_to_the_first_call,
        calls_overlap_and_one_can_be_cancelled,
        a_signal_or_a_closed_stdout_ends_the_commands,
        a_sandbox_that_cannot_be_made_fails_each_call,
        schemas_have_the_forms_that_apis_take,
    ],
}

fn answers(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn an_unnamed_sandbox_answers_all_and_goes_away(world: &World) {
    let lines = (0..20)
        .map(|id| json!({"id": id, "tool": "exec", "args": {"command": format!("echo {id}")}}).to_string());
    let running = Running::spawn(&mut world.making(&["call"], Image::BusyBox, &[]));
    let answers = answers(&running.finish_with(lines.collect::<Vec<_>>().join("\n").as_bytes()).ok());
    assert_eq!(answers.len(), 20);
    for answer in answers {
        assert_eq!(answer["result"]["stdout"]["text"], format!("{}\n", answer["id"]));
    }
    world.assert_nothing_left();
}

fn options_that_change_nothing_leave_the_repair_to_the_first_call(world: &World) {
    world.up(&[]);
    world.cli(&["stop", BOX]).ok();
    let running = world.spawn(&["call", BOX, "--start-timeout", "1m"]);
    let answer = running.finish_with(br#"{"id": 1, "tool": "exec", "args": {"command": "true"}}"#).json();
    assert_eq!(actions(&answer["result"]), ["restarted"]);
}

fn a_bad_line_gets_an_error_and_the_stream_goes_on(world: &World) {
    world.up(&[]);
    let good =
        r#"{"id": "good", "cancel": null, "tool": "exec", "args": {"command": "printf '\\342\\200\\250'"}}"#;
    let bad = [
        b"{".to_vec(),
        b"[1]".to_vec(),
        b"\xff\xfe".to_vec(),
        b"[".repeat(10_000),
        br#"{"id": 1}"#.to_vec(),
        br#"{"id": 1, "tool": "exce"}"#.to_vec(),
        br#"{"id": 1, "tool": "exec", "arguments": {}}"#.to_vec(),
        b"x".repeat(65 << 20),
    ];
    let input = [format!("\u{feff}{good}\r\n\r\n  ").into(), bad.join(&b'\n'), good.into()].join(&b'\n');
    let output = world.spawn(&["call", BOX]).finish_with(&input).ok();
    assert!(!output.contains('\u{2028}'));
    let (good, bad): (Vec<_>, Vec<_>) = answers(&output).into_iter().partition(|answer| answer["ok"] == true);
    assert_eq!((good.len(), bad.len()), (2, 8), "{output}");
    assert_eq!(good[1]["result"]["stdout"]["text"], "\u{2028}");
    assert_eq!(bad.iter().filter(|answer| answer["id"] == 1).count(), 3);
    assert_eq!(bad.iter().filter(|answer| answer["error"]["code"] == "limit_exceeded").count(), 1);
    assert_has(&output, r#"Did you mean \"exec\"?"#);
}

fn calls_overlap_and_one_can_be_cancelled(world: &World) {
    let (mut agent, sleep) = (Agent::on_new_sandbox(world), world.sleep());
    agent.send(json!({"id": [1], "tool": "exec", "args": {"command": sleep, "wait": "none"}}));
    await_sleeper(&sleep);
    assert_eq!(agent.text("exec", json!({"command": "echo hi"})), "Exit 0.\nhi\n");
    agent.send(json!({"id": 2, "cancel": [1]}));
    assert_eq!(agent.receive()["result"]["cancelled"], true);
    let answer = agent.receive();
    assert_eq!((&answer["id"], &answer["result"]["outcome"]), (&json!([1]), &json!("cancelled")));
    assert!(sleepers(&sleep).is_empty());
}

fn a_signal_or_a_closed_stdout_ends_the_commands(world: &World) {
    for closes_stdout in [false, true] {
        let (mut agent, sleep) = (Agent::on_new_sandbox(world), world.sleep());
        agent.send(json!({"tool": "exec", "args": {"command": sleep, "wait": "none"}}));
        await_sleeper(&sleep);
        if closes_stdout {
            agent.0.stdout = None;
        } else {
            agent.0.signal(Signal::TERM);
            assert_eq!(agent.receive()["result"]["outcome"], "cancelled");
        }
        wait_until("its exit", || agent.0.child.try_wait().unwrap().is_some());
        assert_eq!(agent.0.finish().status, if closes_stdout { 141 } else { 143 });
        assert!(sleepers(&sleep).is_empty());
    }
}

fn a_sandbox_that_cannot_be_made_fails_each_call(world: &World) {
    let mut agent =
        Agent(Running::spawn(&mut world.making(&["call"], Image::BusyBox, &["--setup", "exit 3"])));
    for _ in 0..2 {
        assert_has(agent.error("platform", json!({}), "setup_failed"), "For the user, outside the sandbox");
    }
    assert_eq!(agent.0.finish().status, 125);
}

fn schemas_have_the_forms_that_apis_take(world: &World) {
    let schemas = |api, sets| world.cli(&["call", "--schemas", api, "--tools", sets]).json();
    let (anthropic, openai) = (schemas("anthropic", "standard"), schemas("openai", "standard"));
    let exec = &anthropic[0]["input_schema"];
    assert_eq!((&anthropic[0]["name"], &exec["type"]), (&json!("exec"), &json!("object")));
    assert_eq!(exec["properties"]["timeout"]["type"], "number");
    assert_eq!((&openai[0]["type"], &openai[0]["function"]["parameters"]), (&json!("function"), exec));
    assert_eq!(schemas("openai-responses", "pentagi")[0]["parameters"]["required"], json!(["input"]));
    for tool in schemas("anthropic", "standard,pentagi,paths").as_array().unwrap() {
        for (name, property) in tool["input_schema"]["properties"].as_object().unwrap() {
            assert!(
                property["type"].is_string() && property["description"].is_string(),
                "{name}: {property}"
            );
        }
        assert!(
            ["$ref", "anyOf", "oneOf", "\"x-"].iter().all(|word| !tool.to_string().contains(word)),
            "{tool}"
        );
    }
    world.assert_nothing_left();
}
