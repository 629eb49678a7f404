use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cofferdam_api::{DEFAULT_TERMINAL, Error, Result, units};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::arguments::{Arguments, DEFAULT_WAIT, Scope, bytes, seconds};
use super::call::Audience;
use super::output::ToolOutput;
use super::prose::{self, Reader};
use crate::builder::apply;
use crate::{Command, Receipt};

/// Run a command in the sandbox, and get its exit code and output. Scripts run in bash, or in sh where there is no
/// bash. Each call starts afresh in the workspace, unless in_shell is given. One that outlasts wait goes on as a job;
/// use the job tool then, and do not run it again.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Exec {
    /// A shell script. Give this or argv.
    command: Option<String>,
    /// A program and its arguments, run with no shell.
    #[schemars(extend("x-kind" = "words"))]
    argv: Option<Vec<String>>,
    /// Where it starts; relative to the workspace.
    #[schemars(extend("x-kind" = "path"))]
    cwd: Option<String>,
    /// Make cwd if it is missing.
    mkdir: bool,
    /// Environment variables to add. A $ in a value is not expanded.
    env: BTreeMap<String, String>,
    /// Run as this user.
    user: Option<String>,
    /// Its standard input, which is otherwise empty.
    #[schemars(extend("x-kind" = "text"))]
    input: Option<String>,
    /// Its standard input, in base64.
    #[schemars(extend("x-program" = true))]
    base64: Option<String>,
    /// Seconds until all its processes are killed. Default 1200; no limit with detach or tty.
    #[schemars(range(min = 0), extend("x-kind" = "seconds"))]
    timeout: Option<f64>,
    /// Seconds until this call returns and the command goes on as a job. Default 45.
    #[schemars(range(min = 0), extend("x-kind" = "seconds"))]
    wait: Option<f64>,
    /// Return as soon as it has started. Use this for servers.
    detach: bool,
    /// Keep its standard input open, for the job tool's send.
    interactive: bool,
    /// Run it on a terminal, for REPLs and prompts. The call returns when it waits for input.
    tty: bool,
    /// The terminal's width.
    #[schemars(extend("x-program" = true))]
    columns: Option<u16>,
    /// The terminal's height.
    #[schemars(extend("x-program" = true))]
    rows: Option<u16>,
    /// The name of a lasting shell, such as main, that reads ~/.bashrc and keeps its directory and variables between calls.
    in_shell: Option<String>,
    /// Whether stderr goes into stdout, in the order of writing. Over MCP it does by default.
    merge: Option<bool>,
    /// A new key of your choice. Repeating the call with it gives the first result, and runs nothing.
    #[schemars(extend("x-unlisted" = true))]
    id: Option<String>,
    /// Bytes of each stream to return, from its head and tail. Default 32768.
    #[schemars(extend("x-kind" = "bytes"))]
    max_output: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Command")]
pub struct Commanded {
    #[serde(flatten)]
    receipt: Receipt,
    /// With `raw`, where stdout is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    stdout_base64: Option<String>,
    /// With `raw`, where stderr is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    stderr_base64: Option<String>,
}

impl Arguments for Exec {
    type Result = Commanded;

    async fn run(self, scope: &Scope<'_>) -> Result<ToolOutput<Commanded>> {
        let mut command = match (self.command, self.argv) {
            (Some(script), None) => Command::script(script),
            (None, Some(argv)) => Command::argv(argv),
            _ => {
                let hint = "Give command for a shell script, or argv for a program and its arguments.";
                return Err(Error::invalid("exec needs exactly one of command and argv", hint));
            }
        };
        (command.cwd, command.mkdir, command.env) = (self.cwd, self.mkdir, self.env);
        command.options = scope.options(self.user, self.id).await?;
        (command.in_shell, command.detach) = (self.in_shell, self.detach);
        command.merge = self.merge.unwrap_or(scope.call.rights.audience == Audience::Model);
        command.wait = self.wait.map(seconds).or((!self.detach).then_some(DEFAULT_WAIT));
        command.max_output = Some(scope.max_output(self.max_output)?);
        // A model types on after its input. A program's input ends, as it does in the library.
        command.interactive = self.interactive || (self.tty && self.base64.is_none());
        let size = (self.columns.unwrap_or(DEFAULT_TERMINAL.0), self.rows.unwrap_or(DEFAULT_TERMINAL.1));
        command.size = self.tty.then_some(size);
        command = apply(command, bytes(self.input, self.base64)?, Command::input);
        // Models that must fill in every argument write 0 for the default.
        let timeout = self.timeout.filter(|timeout| *timeout > 0.0).map(seconds);
        command = apply(
            command,
            timeout.map(|time| Some(time).filter(|time| *time < units::LONGEST)),
            Command::timeout,
        );
        run(scope, command, true).await
    }
}

pub async fn run(
    scope: &Scope<'_>,
    mut command: Command,
    has_job_tool: bool,
) -> Result<ToolOutput<Commanded>> {
    let reader = Reader {
        on_terminal: command.terminal().is_some(),
        has_job_tool,
        in_shell: command.in_shell.is_some(),
        has_output: false,
    };
    (command.short_id, command.collapse_redraws) = (scope.call.rights.audience == Audience::Model, true);
    Ok(tell(scope, scope.sandbox.exec_with(command, scope.call.take_streams()).await?, reader))
}

pub fn tell(scope: &Scope, mut receipt: Receipt, reader: Reader) -> ToolOutput<Commanded> {
    cofferdam_engine::offload::if_large(receipt.stdout.data.len() + receipt.stderr.data.len(), || {
        let (text, repairs, replayed) =
            (prose::receipt(&receipt, reader), receipt.repairs.clone(), receipt.replayed);
        receipt.redrawn = Default::default();
        let tracked = receipt.tracked.clone();
        let [stdout_base64, stderr_base64] = [&receipt.stdout.data, &receipt.stderr.data]
            .map(|data| (scope.raw && str::from_utf8(data).is_err()).then(|| STANDARD.encode(data)));
        ToolOutput::new(Commanded { receipt, stdout_base64, stderr_base64 }, &repairs, text)
            .replaying(replayed)
            .tracking(&tracked)
    })
}
