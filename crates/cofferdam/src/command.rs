use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use cofferdam_protocol::{MAX_TERMINAL, Size};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::error::{Code, Error, Result};
use crate::limits;
use crate::units::LONGEST;

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(20 * 60);
pub(crate) const DEFAULT_TERMINAL: Size = (120, 40);
pub(crate) const DEFAULT_MAX_OUTPUT: u64 = 1 << 20;
const LARGEST_MAX_OUTPUT: u64 = 256 << 20;
/// Linux takes no more than this for a program's arguments and environment.
const MAX_ARGUMENTS: usize = 2 << 20;

#[derive(Clone, Debug)]
pub(crate) enum Text {
    Script(String),
    Argv(Vec<String>),
}

/// What to run, and how.
#[derive(Clone, Debug)]
#[must_use]
pub struct Command {
    pub(crate) text: Text,
    pub(crate) cwd: Option<String>,
    pub(crate) mkdir: bool,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) user: Option<String>,
    pub(crate) input: Option<Bytes>,
    pub(crate) open_stdin: bool,
    timeout: Option<Option<Duration>>,
    pub(crate) wait: Option<Duration>,
    pub(crate) detach: bool,
    pub(crate) id: Option<String>,
    pub(crate) max_output: u64,
    pub(crate) notes: Notes,
    pub(crate) terminal: Option<Size>,
    pub(crate) shell: Option<String>,
    pub(crate) merge: bool,
    /// Its id, where it has no key and a ULID would be too long.
    pub(crate) name: Option<String>,
}

impl Command {
    /// A script for the sandbox's interpreter: by default bash, or `sh` where there is no bash.
    pub fn script(script: impl Into<String>) -> Self {
        Self::new(Text::Script(script.into()))
    }

    /// A program and its arguments, run with no shell.
    pub fn argv(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::new(Text::Argv(argv.into_iter().map(Into::into).collect()))
    }

    fn new(text: Text) -> Self {
        Self {
            text,
            cwd: None,
            mkdir: false,
            env: BTreeMap::new(),
            user: None,
            input: None,
            open_stdin: false,
            timeout: None,
            wait: None,
            detach: false,
            id: None,
            max_output: DEFAULT_MAX_OUTPUT,
            notes: Notes::default(),
            terminal: None,
            shell: None,
            merge: false,
            name: None,
        }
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
    pub fn user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// Its whole standard input, which is otherwise empty.
    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: Some(input.into().into()), ..self }
    }

    /// Keeps its standard input open, for input sent later.
    pub fn open_stdin(self) -> Self {
        Self { open_stdin: true, ..self }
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
        self.tty_sized(DEFAULT_TERMINAL.0, DEFAULT_TERMINAL.1)
    }

    /// [`tty`](Self::tty), with another size, up to 1,000 by 500.
    pub fn tty_sized(self, columns: u16, rows: u16) -> Self {
        Self { terminal: Some((columns, rows)), ..self }
    }

    /// Gives it one pipe for stdout and stderr, so that their order is kept. All comes as stdout.
    pub fn merge(self) -> Self {
        Self { merge: true, ..self }
    }

    /// Runs it in a lasting shell, which keeps its directory, variables and functions for the next command.
    pub fn in_shell(self, name: impl Into<String>) -> Self {
        Self { shell: Some(name.into()), ..self }
    }

    /// An idempotency key: the same command with the same key gives the first run's result, in any process.
    pub fn id(self, key: impl Into<String>) -> Self {
        Self { id: Some(key.into()), ..self }
    }

    /// How many bytes of each stream the receipt keeps, half from the head and half from the tail. 1 MiB by default.
    pub fn max_output(self, bytes: u64) -> Self {
        Self { max_output: bytes, ..self }
    }

    /// Labels it in the transcript, with its task for instance.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.notes.labels.insert(key.into(), value.into());
        self
    }

    /// Commentary for the transcript.
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.notes.message = Some(message.into());
        self
    }

    pub(crate) fn effective_timeout(&self) -> Option<Duration> {
        self.timeout.unwrap_or((!self.detach && self.terminal.is_none()).then_some(DEFAULT_TIMEOUT))
    }

    pub(crate) fn check(&self) -> Result<()> {
        let words = match &self.text {
            Text::Script(script) => std::slice::from_ref(script),
            Text::Argv(argv) if argv.is_empty() => {
                return Err(Error::invalid("the command is empty", "Give a program, or a script."));
            }
            Text::Argv(argv) => argv,
        };
        limits::environment(&self.env)?;
        if let Text::Argv(argv) = &self.text {
            limits::text("the program's name", &argv[0], limits::PATH)?;
            argv.iter().try_for_each(|word| limits::text("an argument", word, limits::ARGUMENT))?;
        }
        self.cwd.iter().try_for_each(|cwd| limits::text("the working directory", cwd, limits::PATH))?;
        self.cwd.iter().try_for_each(|cwd| crate::text::refuse_others_homes(cwd))?;
        self.user.iter().try_for_each(|user| limits::text("the user", user, limits::NAME))?;
        let all = || {
            words.iter().chain(self.env.keys()).chain(self.env.values()).chain(&self.cwd).chain(&self.user)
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
        if self.terminal.is_some_and(|(columns, rows)| {
            !(2..=MAX_TERMINAL.0).contains(&columns) || !(1..=MAX_TERMINAL.1).contains(&rows)
        }) {
            return Err(Error::invalid(
                "the terminal's size is out of range",
                "Give 2 to 1,000 columns, and 1 to 500 rows.",
            ));
        }
        if self.shell.as_ref().is_some_and(|name| name.is_empty() || name.len() > 256) {
            return Err(Error::invalid("a shell's name is empty or too long", "Give one of 1 to 256 bytes."));
        }
        check_max_output(self.max_output)?;
        self.notes.check()?;
        self.id.as_deref().map_or(Ok(()), check_id)
    }
}

pub(crate) fn check_max_output(bytes: u64) -> Result<u64> {
    if bytes > LARGEST_MAX_OUTPUT {
        return Err(Error::new(Code::LimitExceeded, "a receipt keeps at most 256 MiB of a stream")
            .with_hint("Lower --max-output, and stream the output instead."));
    }
    Ok(bytes)
}

pub(crate) fn check_id(id: &str) -> Result<()> {
    if id.is_empty() || id.len() > 256 || id.starts_with('@') || id.contains(char::is_control) {
        let hint = "An id is 1 to 256 bytes of printable text, and does not start with @.";
        return Err(Error::invalid(format!("{:?} cannot be an id", crate::text::clip(id, 300)), hint));
    }
    Ok(())
}

/// What a caller adds to a call's entry in the transcript.
#[derive(Clone, Debug, Default)]
pub(crate) struct Notes {
    pub labels: BTreeMap<String, String>,
    pub message: Option<String>,
    /// Whether its key is only a client's means to retry it, which no user will repeat.
    pub key_is_for_retries: bool,
}

impl Notes {
    pub fn check(&self) -> Result<()> {
        let texts = self.labels.keys().chain(self.labels.values()).chain(&self.message);
        if texts.map(|text| text.len() + 4).sum::<usize>() > 64 << 10 {
            return Err(Error::new(
                Code::LimitExceeded,
                "a call's labels and message are larger than 64 KiB",
            )
            .with_hint("Shorten them."));
        }
        Ok(())
    }
}

pub(crate) type Source<'a> = Box<dyn AsyncRead + Send + Unpin + 'a>;
pub(crate) type Sink<'a> = Box<dyn AsyncWrite + Send + Unpin + 'a>;

/// Where a command's input comes from and its output goes while it runs.
///
/// Output arrives whole, each byte once, also across a broken link; a slow writer slows the command. If a
/// writer fails, the command is cancelled. A caller who is away for seconds, and 64 MiB behind, is told of a
/// gap by [`Loss::Output`](crate::Loss::Output).
#[derive(Default)]
#[must_use]
pub struct Streams<'a> {
    pub(crate) stdin: Option<Source<'a>>,
    pub(crate) sinks: [Option<Sink<'a>>; 2],
    pub(crate) cancel: CancellationToken,
    /// Makes the call return, and lets the command go on.
    pub(crate) leave: CancellationToken,
    pub(crate) sizes: Option<watch::Receiver<Size>>,
    pub(crate) position: Option<Position>,
    /// Whether the receipt also has the output as a reader would see it.
    pub(crate) collapses_redraws: bool,
}

/// Tells a sink where in its stream the bytes that it is being given begin, since some may have been dropped.
pub(crate) type Position = std::sync::Arc<std::sync::atomic::AtomicU64>;

impl<'a> Streams<'a> {
    /// No streams yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Feeds the command's standard input.
    pub fn stdin(self, reader: impl AsyncRead + Send + Unpin + 'a) -> Self {
        Self { stdin: Some(Box::new(reader)), ..self }
    }

    /// Receives the command's standard output.
    pub fn stdout(mut self, writer: impl AsyncWrite + Send + Unpin + 'a) -> Self {
        self.sinks[0] = Some(Box::new(writer));
        self
    }

    /// Receives the command's standard error.
    pub fn stderr(mut self, writer: impl AsyncWrite + Send + Unpin + 'a) -> Self {
        self.sinks[1] = Some(Box::new(writer));
        self
    }

    /// Says that a real terminal shows the output, and gives its columns and rows as they change.
    pub fn terminal(self, sizes: watch::Receiver<(u16, u16)>) -> Self {
        Self { sizes: Some(sizes), ..self }
    }

    /// When `token` is cancelled the command's tree is ended, and the call returns its receipt.
    pub fn cancel_on(self, token: CancellationToken) -> Self {
        Self { cancel: token, ..self }
    }
}
