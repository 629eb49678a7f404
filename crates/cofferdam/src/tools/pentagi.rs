//! PentAGI's two tools, for agents and prompts that were written for them.

use std::fmt::Write;
use std::time::Duration;

use cofferdam_api::{Code, DEFAULT_TIMEOUT, Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::arguments::{Arguments, DEFAULT_MAX_OUTPUT, Scope, seconds};
use super::exec::Commanded;
use super::output::{Tell, ToolOutput};
use super::read::{Content, read};
use super::search::entry_line;
use super::{exec, files};
use crate::{Command, Done, Edit, EntryKind, Files, Listing, Search, Written};

const LONGEST_TIMEOUT: Duration = Duration::from_secs(3 * 3_600);
/// How long a detached command is watched, to catch an early failure.
const EARLY_FAILURE: Duration = Duration::from_millis(500);
const MAX_FOLDER_ENTRIES: u64 = 100;

/// Run a shell command on a terminal in the sandbox, and get its exit code and merged output. It cannot be given
/// input, so use flags such as -y.
#[derive(Deserialize, JsonSchema)]
pub struct Terminal {
    /// The command.
    input: String,
    /// Where it starts. Default: the workspace.
    #[schemars(extend("x-kind" = "path"))]
    cwd: Option<String>,
    /// Leave it running in the background. Use this for servers.
    #[serde(default)]
    detach: bool,
    /// Seconds until it is killed, up to 10800. Default 1200; no limit with detach.
    #[schemars(extend("x-kind" = "seconds"))]
    timeout: Option<f64>,
}

impl Arguments for Terminal {
    type Result = Commanded;

    async fn run(self, scope: &Scope<'_>) -> Result<ToolOutput<Commanded>> {
        let timeout = self.timeout.map(seconds).filter(|time| !time.is_zero() && *time <= LONGEST_TIMEOUT);
        let command = Command::script(self.input).tty().max_output(DEFAULT_MAX_OUTPUT);
        let mut command = match self.detach {
            true => command.timeout(timeout).wait(EARLY_FAILURE),
            false => command.timeout(timeout.unwrap_or(DEFAULT_TIMEOUT)).input(""),
        };
        (command.cwd, command.interactive) = (self.cwd, self.detach);
        command.options = scope.options(None, None).await?;
        exec::run(scope, command, false).await
    }
}

/// Read, write or edit a file in the sandbox. Reading a folder gives the files in it.
#[derive(Deserialize, JsonSchema)]
pub struct File {
    /// Default: edit_file if there is a diff, write_file if there is content, else read_file.
    action: Option<Action>,
    /// The file; relative to the workspace.
    #[schemars(extend("x-kind" = "path"))]
    path: String,
    /// write_file: its whole new content.
    #[schemars(extend("x-kind" = "text"))]
    content: Option<String>,
    /// edit_file: a unified diff. Its lines must match; its line numbers need not.
    diff: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
enum Action {
    #[serde(rename = "read_file")]
    Read,
    #[serde(rename = "write_file")]
    Write,
    #[serde(rename = "edit_file")]
    Edit,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "File")]
pub enum Answer {
    Read(Done<Content>),
    Folder(Done<Listing>),
    Written(Done<Written>),
}

impl Arguments for File {
    type Result = Answer;

    async fn run(self, scope: &Scope<'_>) -> Result<ToolOutput<Answer>> {
        let (files, path) = (scope.files(None, None).await?, &self.path);
        // Empty content alone is a filled-in blank, and must not empty the file.
        let implied = match (&self.diff, self.content.as_deref()) {
            (Some(_), _) => Action::Edit,
            (None, None | Some("")) => Action::Read,
            (None, Some(_)) => Action::Write,
        };
        let missing = |name| Error::invalid(format!("this action needs {name}"), format!("Give {name}."));
        let written = match self.action.unwrap_or(implied) {
            Action::Read => return scope.call.unless_cancelled(read_any(&files, path)).await,
            Action::Write => {
                files::write(&files, path, &self.content.ok_or_else(|| missing("content"))?).await
            }
            Action::Edit => {
                files::edit(&files, path, Edit::diff(self.diff.ok_or_else(|| missing("diff"))?)).await
            }
        };
        Ok(written?.map(Answer::Written))
    }
}

async fn read_any(files: &Files, path: &str) -> Result<ToolOutput<Answer>> {
    let refusal = match read(files, path, 1, None, DEFAULT_MAX_OUTPUT).await {
        Err(error) if error.code() == Code::IsDirectory => error,
        read => return Ok(read?.tell(|content| content.describe(false)).map(Answer::Read)),
    };
    let mut listing = files.list(path, Search::new().limit(MAX_FOLDER_ENTRIES)).await?;
    listing.repairs.splice(..0, refusal.repairs().iter().cloned());
    let (mut text, mut room) = (format!("The folder {path} holds:"), DEFAULT_MAX_OUTPUT);
    for entry in &listing.value.entries {
        let _ = write!(text, "\n--- {}", entry_line(entry));
        let name = entry.path.to_str().filter(|_| entry.kind == EntryKind::File);
        let Some(name) = name else { continue };
        if entry.size > room {
            let _ = write!(text, " [{} bytes; read it by itself]", entry.size);
            continue;
        }
        let shown = match read(files, name, 1, None, room.max(1)).await {
            Ok(read) => {
                listing.repairs.extend(read.repairs);
                read.value.describe(false)
            }
            Err(error) if error.retryable() => return Err(error),
            Err(error) => format!("[{}]", error.message()),
        };
        room = room.saturating_sub(shown.len() as u64);
        let _ = write!(text, "\n{}", shown.trim_end_matches('\n'));
    }
    if listing.value.truncated {
        let _ =
            write!(text, "\n[There are more than these {MAX_FOLDER_ENTRIES}. Read a folder further down.]");
    }
    Ok(listing.tell(|_| text).map(Answer::Folder))
}
