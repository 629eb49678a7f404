//! A process that holds long-lived library handles, and makes a call on one for each connection.
//!
//! It is a process of its own because `COFFERDAM_LINK` applies to a whole process, and so that the soak measures
//! the library and not its checker.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::{Child, Command};

use clap::ValueEnum;
use cofferdam::Home;
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::cheats::Cheat;
use crate::plan::PATIENCE;
use crate::request::Request;

#[derive(Serialize, Deserialize)]
pub struct Message {
    pub sandbox: String,
    pub request: Request,
    pub id: Option<String>,
}

pub struct LibraryHost {
    pub socket: PathBuf,
    process: Child,
}

impl LibraryHost {
    /// `this_program` has the environment that leads to the sandboxes.
    pub fn start(mut this_program: Command, socket: PathBuf, cheat: Option<Cheat>) -> Self {
        let listener = UnixListener::bind(&socket).expect("listen for library calls");
        let cheat = cheat.and_then(|cheat| cheat.to_possible_value());
        this_program.arg("--library-host").args(cheat.map(|cheat| format!("--cheat={}", cheat.get_name())));
        let process = this_program.stdin(OwnedFd::from(listener)).spawn();
        Self { socket, process: process.expect("start the library's process") }
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }
}

impl Drop for LibraryHost {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Stdin is the listening socket.
pub fn serve(cheat: Option<Cheat>) {
    set_parent_process_death_signal(Some(Signal::KILL)).expect("end with the campaign");
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned().expect("take the listener"));
    let runtime = tokio::runtime::Runtime::new().expect("start a runtime");
    let (home, mut handles) = (Home::open().expect("open the state folder"), HashMap::new());
    for stream in listener.incoming() {
        let stream = stream.expect("accept a caller");
        let message = io::read_to_string(&stream).expect("read a request");
        let Message { sandbox, request, id } = serde_json::from_str(&message).expect("parse a request");
        let open = |name: &String| home.sandbox(name).expect("open the sandbox").with_patience(PATIENCE);
        let sandbox = handles.entry(sandbox).or_insert_with_key(open).clone();
        runtime.spawn(async move {
            let result = match cheat {
                Some(cheat) => cheat.perform(&sandbox, request, id).await,
                None => request.perform(&sandbox, id).await,
            };
            let (status, reply) = result.unwrap_or_else(|error| (125, json!({ "error": error })));
            stream.set_nonblocking(true)?;
            tokio::net::UnixStream::from_std(stream)?.write_all(format!("{status} {reply}").as_bytes()).await
        });
    }
}
