//! A process that holds one long-lived library handle, and makes a call on it for each connection.
//!
//! It is a process of its own because `COFFERDAM_LINK` applies to a whole process.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use cofferdam::{Command, Home};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::plan::PATIENCE;

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub script: String,
    pub timeout: Duration,
    pub id: Option<String>,
}

/// Stdin is the listening socket.
pub fn serve(name: &str) {
    set_parent_process_death_signal(Some(Signal::KILL)).expect("end with the campaign");
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned().expect("take the listener"));
    let runtime = tokio::runtime::Runtime::new().expect("start a runtime");
    let sandbox = Home::open().and_then(|home| home.sandbox(name)).expect("open the sandbox");
    let sandbox = sandbox.with_patience(PATIENCE);
    for stream in listener.incoming() {
        let (stream, sandbox) = (stream.expect("accept a caller"), sandbox.clone());
        let request = io::read_to_string(&stream).expect("read a request");
        let Request { script, timeout, id } = serde_json::from_str(&request).expect("parse a request");
        let mut command = Command::script(script).timeout(timeout);
        if let Some(id) = id {
            command = command.id(id);
        }
        runtime.spawn(async move {
            let (status, reply) = match sandbox.exec(command).await {
                Ok(receipt) => (receipt.exit_status(), json!(receipt)),
                Err(error) => (125, json!({ "error": error })),
            };
            tokio::task::spawn_blocking(move || {
                io::Write::write_all(&mut &stream, format!("{status} {reply}").as_bytes())
            });
        });
    }
}
