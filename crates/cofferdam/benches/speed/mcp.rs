//! A call through `cofferdam mcp`, against the library's on the same sandbox.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use cofferdam::Command;
use serde_json::{Value, json};

use crate::rig::{Link, Rig};
use crate::table::Row;
use crate::timing::{medians, turn};

const ROUNDS: usize = 100;

pub fn run(rig: &Rig) -> Vec<Row> {
    let subject = rig.subject(Link::Direct);
    let mut server =
        subject.cli("mcp", &[]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("start it");
    let answers = RefCell::new(BufReader::new(server.stdout.take().expect("its output is piped")).lines());
    let send = |mut message: Value| {
        message["jsonrpc"] = "2.0".into();
        server
            .stdin
            .as_ref()
            .expect("its input is piped")
            .write_all(format!("{message}\n").as_bytes())
            .expect("send");
    };
    let ask = |method: &str, parameters: Value| -> Value {
        send(json!({"id": fastrand::u32(..), "method": method, "params": parameters}));
        serde_json::from_str(&answers.borrow_mut().next().expect("an answer").expect("a line")).expect("JSON")
    };
    let client = json!({"name": "speed", "version": "1"});
    ask("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}));
    send(json!({"method": "notifications/initialized"}));
    let call = || {
        let answer = ask("tools/call", json!({"name": "exec", "arguments": {"command": "true"}}));
        assert_eq!(answer["result"]["_meta"]["cofferdam/result"]["exit_code"], 0, "{answer}");
    };
    let [ours, rust] =
        medians(ROUNDS, [&|| turn(&call), &|| turn(&|| drop(subject.exec(Command::script("true"))))]);
    assert!(server.wait().expect("wait for it").success());
    vec![Row::timed("MCP `exec`, on stdio", ours, "the Rust call", rust)]
}
