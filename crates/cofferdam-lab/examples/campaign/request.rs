//! What a caller can ask for, in the terms of each door.

use std::time::Duration;

use cofferdam::{Command, Edit, Input, Receipt, Sandbox, Wait};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Serialize, Deserialize)]
pub enum Request {
    Exec { script: String, timeout: Duration, shell: Option<String> },
    Write { path: String, content: String },
    Edit { path: String, old: String, new: String },
    Read { path: String },
    Start { script: String },
    Output { job: String, since: usize },
    Send { job: String, text: String },
    Wait { job: String, since: usize, pattern: Option<String> },
    Kill { job: String },
}

impl Request {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Exec { shell: None, .. } => "command",
            Self::Exec { shell: Some(_), .. } => "command in a shell",
            Self::Write { .. } => "file: write",
            Self::Edit { .. } => "file: edit",
            Self::Read { .. } => "file: read",
            Self::Start { .. } => "job: start",
            Self::Output { .. } => "job: output",
            Self::Send { .. } => "job: send",
            Self::Wait { .. } => "job: wait",
            Self::Kill { .. } => "job: kill",
        }
    }

    /// Whether it may be asked again with no id.
    pub fn is_idempotent(&self) -> bool {
        matches!(self, Self::Read { .. } | Self::Output { .. } | Self::Wait { .. } | Self::Kill { .. })
    }

    pub fn runs_a_script(&self) -> bool {
        matches!(self, Self::Exec { .. } | Self::Start { .. })
    }

    /// The command line's verb, and what follows the sandbox's name.
    pub fn arguments(&self) -> (&'static str, Vec<String>) {
        let option = |name: &str, value: &dyn ToString| format!("--{name}={}", value.to_string());
        match self.clone() {
            Self::Exec { script, timeout, shell } => {
                let words = ["-c".into(), script, option("timeout", &timeout.as_secs_f64())];
                ("exec", words.into_iter().chain(shell.map(|name| option("in-shell", &name))).collect())
            }
            Self::Write { path, .. } => ("write", vec![path]),
            Self::Edit { path, old, new } => ("edit", vec![path, option("old", &old), option("new", &new)]),
            Self::Read { path } => ("read", vec![path]),
            Self::Start { script } => ("exec", vec!["-d".into(), "-i".into(), "-c".into(), script]),
            Self::Output { job, since } => ("output", vec![job, option("since", &since)]),
            Self::Send { job, text } => ("send", vec![job, option("text", &text)]),
            Self::Wait { job, since, pattern } => {
                let words = [job, option("since", &since)];
                ("wait", words.into_iter().chain(pattern.map(|pattern| option("for", &pattern))).collect())
            }
            Self::Kill { job } => ("kill", vec![job]),
        }
    }

    /// Makes the call on a handle. Gives the exit status and the JSON that the command line would.
    pub async fn perform(self, sandbox: &Sandbox, id: Option<String>) -> cofferdam::Result<(u8, Value)> {
        let files = || id.iter().fold(sandbox.files(), |files, id| files.id(id));
        let exec = |command| sandbox.exec(id.iter().fold(command, |command: Command, id| command.id(id)));
        let with_status = |receipt: Receipt| (receipt.exit_status(), json!(receipt));
        Ok(match self {
            Self::Exec { script, timeout, shell } => {
                let command = Command::script(script).timeout(timeout);
                with_status(exec(shell.into_iter().fold(command, Command::in_shell)).await?)
            }
            // Streamed, as the command line does it, so that either door can repeat the other's call.
            Self::Write { path, content } => (0, json!(files().write_from(&path, content.as_bytes()).await?)),
            Self::Edit { path, old, new } => (0, json!(files().edit(&path, Edit::replace(old, new)).await?)),
            Self::Read { path } => {
                let done = files().read(&path).await?;
                (0, json!({ "text": String::from_utf8_lossy(&done.value), "repairs": done.repairs }))
            }
            Self::Start { script } => with_status(exec(Command::script(script).detach().open_stdin()).await?),
            Self::Output { job, since } => {
                (0, json!(sandbox.job(&job).wait(Wait::nothing().since(since as u64, 0)).await?))
            }
            Self::Send { job, text } => {
                let input = id.iter().fold(Input::new().text(text), Input::id);
                (0, json!({ "repairs": sandbox.job(&job).send(input).await?.repairs }))
            }
            Self::Wait { job, since, pattern } => {
                let wait = pattern.map_or_else(Wait::exit, Wait::pattern).since(since as u64, 0);
                with_status(sandbox.job(&job).wait(wait).await?)
            }
            Self::Kill { job } => (0, json!(sandbox.job(&job).kill().await?)),
        })
    }
}
