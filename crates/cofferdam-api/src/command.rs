//! The request to run a command.

use std::collections::BTreeMap;
use std::time::Duration;

use cofferdam_protocol::{MAX_TERMINAL, Size};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Code, Error, Result};
use crate::hint::Hint;
use crate::json::{Data, limit, seconds};
use crate::limits;
use crate::operation::{Bulk, CallOptions, Request};
use crate::text::digest;
use crate::units::LONGEST;

/// Of a command that is neither detached nor on a terminal.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(20 * 60);
/// In columns and rows.
pub const DEFAULT_TERMINAL: Size = (120, 40);
/// Of each stream.
pub const DEFAULT_MAX_OUTPUT: u64 = 1 << 20;
const LARGEST_INLINE_INPUT: usize = 4 << 20;
const LARGEST_MAX_OUTPUT: u64 = 256 << 20;
/// Linux takes no more than this for a program's arguments and environment.
const MAX_ARGUMENTS: usize = 2 << 20;

/// What to run, and how.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Command {
    /// A script for the sandbox's interpreter. Give this or `argv`.
    pub command: Option<String>,
    /// A program and its arguments, run with no shell.
    pub argv: Option<Vec<String>>,
    /// Where it starts. A relative path starts at the workspace.
    pub cwd: Option<String>,
    /// Make that folder if it is missing.
    pub mkdir: bool,
    /// Environment variables to add.
    pub env: BTreeMap<String, String>,
    /// Its whole standard input, which is otherwise empty.
    pub input: Option<Data>,
    /// The SHA-256 of input that is streamed instead, in hexadecimal, for `id` to compare.
    pub input_sha256: Option<String>,
    /// Keep its standard input open, for input that is sent later.
    pub interactive: bool,
    /// Seconds until its process tree is ended; null for no limit. 1200 by default, and none with `detach` or `tty`.
    #[serde(with = "limit", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<limit::Json>")]
    pub timeout: Option<Option<Duration>>,
    /// Seconds until the call returns, and the command goes on as a job.
    #[serde(with = "seconds")]
    #[schemars(with = "Option<f64>")]
    pub wait: Option<Duration>,
    /// Return as soon as it has started.
    pub detach: bool,
    /// Run it on a terminal.
    pub tty: bool,
    /// Run it on a terminal of these columns and rows, in place of 120 by 40.
    pub size: Option<Size>,
    /// Run it in the lasting shell of this name.
    pub in_shell: Option<String>,
    /// Give it one pipe for stdout and stderr.
    pub merge: bool,
    /// How many bytes of each stream the receipt keeps. 1 MiB by default.
    pub max_output: Option<u64>,
    /// Also give the output with only the last state of each redrawn line, as `redrawn`.
    pub collapse_redraws: bool,
    /// If it has no id, give it one that is easy to type.
    pub short_id: bool,
    /// What the builder's methods have set, for [`Perform::perform`](crate::Perform::perform).
    #[serde(skip)]
    pub options: CallOptions,
}

impl Request for Command {
    fn set_data(&mut self, input: Data) {
        self.input = Some(input);
    }

    fn take_bulk(&mut self) -> Option<Bulk> {
        let input = self.input.take_if(|input| input.0.len() > LARGEST_INLINE_INPUT)?;
        self.input_sha256 = Some(digest(&input.0));
        Some(Bulk::Bytes(input))
    }

    fn prepare_repeat(&mut self, elapsed: Duration) -> bool {
        self.wait = self.wait.map(|wait| wait.saturating_sub(elapsed));
        true
    }

    fn wants_short_id(&self) -> bool {
        self.short_id
    }
}

impl Command {
    /// A script for the sandbox's interpreter: by default bash, or `sh` where there is no bash.
    pub fn script(script: impl Into<String>) -> Self {
        Self { command: Some(script.into()), ..Self::default() }
    }

    /// A program and its arguments, run with no shell.
    pub fn argv(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { argv: Some(argv.into_iter().map(Into::into).collect()), ..Self::default() }
    }

    /// Where it starts. A relative path starts at the workspace, and `~` is the user's home.
    pub fn cwd(self, path: impl Into<String>) -> Self {
        Self { cwd: Some(path.into()), ..self }
    }

    /// Makes the working directory if it is missing.
    pub fn mkdir(self) -> Self {
        Self { mkdir: true, ..self }
    }

    /// Sets an environment variable. Its value is not recorded.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Runs as `USER[:GROUP]`, by name or number.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.options.user = Some(user.into());
        self
    }

    /// Its whole standard input, which is otherwise empty.
    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: Some(input.into().into()), ..self }
    }

    /// Keeps its standard input open, for input sent later.
    pub fn open_stdin(self) -> Self {
        Self { interactive: true, ..self }
    }

    /// After this long its whole process tree is ended. 20 minutes by default, and none if it is detached or on a terminal.
    pub fn timeout(self, timeout: impl Into<Option<Duration>>) -> Self {
        Self { timeout: Some(timeout.into().map(|timeout| timeout.min(LONGEST))), ..self }
    }

    /// After this long the call returns [`Outcome::Running`](crate::Outcome::Running), and the command goes on.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait: Some(wait.min(LONGEST)), ..self }
    }

    /// The call returns as soon as the command has started.
    pub fn detach(self) -> Self {
        Self { detach: true, ..self }
    }

    /// Runs it on a terminal of 120 by 40, which merges stderr into stdout.
    ///
    /// Once any input of its own has ended, the call returns when the command is blocked reading that terminal.
    pub fn tty(self) -> Self {
        Self { tty: true, ..self }
    }

    /// [`tty`](Self::tty), with another size, up to 1,000 by 500.
    pub fn tty_sized(self, columns: u16, rows: u16) -> Self {
        Self { size: Some((columns, rows)), ..self }
    }

    /// Gives it one pipe for stdout and stderr, so that their order is kept. All comes as stdout.
    pub fn merge(self) -> Self {
        Self { merge: true, ..self }
    }

    /// Runs it in a lasting shell, which keeps its directory, variables and functions for the next command.
    pub fn in_shell(self, name: impl Into<String>) -> Self {
        Self { in_shell: Some(name.into()), ..self }
    }

    /// An idempotency key: the same command with the same key gives the first run's result, in any process.
    pub fn id(mut self, key: impl Into<String>) -> Self {
        self.options.id = Some(key.into());
        self
    }

    /// How many bytes of each stream the receipt keeps, half from the head and half from the tail. 1 MiB by default.
    pub fn max_output(self, bytes: u64) -> Self {
        Self { max_output: Some(bytes), ..self }
    }

    /// Labels it in the transcript, with its task for instance.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.label.insert(key.into(), value.into());
        self
    }

    /// Commentary for the transcript.
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.options.message = Some(message.into());
        self
    }

    /// The size of its terminal, if it has one.
    pub fn terminal(&self) -> Option<Size> {
        self.size.or(self.tty.then_some(DEFAULT_TERMINAL))
    }

    /// Its timeout, or the default.
    pub fn effective_timeout(&self) -> Option<Duration> {
        self.timeout.unwrap_or((!self.detach && self.terminal().is_none()).then_some(DEFAULT_TIMEOUT))
    }

    /// Refuses what no sandbox could run.
    pub fn check(&self) -> Result<()> {
        let words = match (&self.command, &self.argv) {
            (Some(script), None) => std::slice::from_ref(script),
            (None, Some(argv)) if !argv.is_empty() => argv,
            (None, _) => return Err(Error::invalid("the command is empty", "Give a program, or a script.")),
            (Some(_), Some(_)) => {
                return Err(Error::invalid("command and argv exclude each other", "Give one."));
            }
        };
        limits::environment(&self.env)?;
        if let Some(argv) = &self.argv {
            limits::text("the program's name", &argv[0], limits::PATH)?;
            argv.iter().try_for_each(|word| limits::text("an argument", word, limits::ARGUMENT))?;
        }
        self.cwd.iter().try_for_each(|cwd| limits::text("the working directory", cwd, limits::PATH))?;
        self.cwd.iter().try_for_each(|cwd| crate::parse::refuse_others_homes(cwd))?;
        let all = || {
            words
                .iter()
                .chain(self.env.keys())
                .chain(self.env.values())
                .chain(&self.cwd)
                .chain(&self.options.user)
        };
        if all().any(|word| word.contains('\0')) {
            return Err(Error::invalid(
                "the command holds a NUL byte",
                "Pass binary data on stdin or in a file.",
            ));
        }
        if all().map(|word| word.len() + 8).sum::<usize>() > MAX_ARGUMENTS {
            return Err(Error::new(
                Code::LimitExceeded,
                "the command and its environment are larger than 2 MiB",
            )
            .with_hint("Pass large data on stdin or in a file."));
        }
        if self.terminal().is_some_and(|(columns, rows)| {
            !(2..=MAX_TERMINAL.0).contains(&columns) || !(1..=MAX_TERMINAL.1).contains(&rows)
        }) {
            return Err(Error::invalid(
                "the terminal's size is out of range",
                "Give 2 to 1,000 columns, and 1 to 500 rows.",
            ));
        }
        if self.in_shell.as_ref().is_some_and(|name| name.is_empty() || name.len() > 256) {
            return Err(Error::invalid("a shell's name is empty or too long", "Give one of 1 to 256 bytes."));
        }
        max_output(self.max_output)?;
        Ok(())
    }
}

/// How much of each stream a receipt is to keep.
pub fn max_output(wanted: Option<u64>) -> Result<u64> {
    let bytes = wanted.unwrap_or(DEFAULT_MAX_OUTPUT);
    if bytes > LARGEST_MAX_OUTPUT {
        return Err(Error::new(Code::LimitExceeded, "a receipt keeps at most 256 MiB of a stream")
            .with_hint(Hint::LowerMaxOutput));
    }
    Ok(bytes)
}
