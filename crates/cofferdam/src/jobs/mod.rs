//! Every command is a job, which any process can wait for, read, write to and end.

mod input;
mod list;
mod signals;

use std::time::Duration;

use cofferdam_protocol::{Answer, Question, Signalling, Until};
use serde::Serialize;
use tokio::time::Instant;

pub use self::input::Input;
pub use self::list::JobStatus;
use crate::call::{Attempt, Delivery, ENDING_A_TREE, Feed, Follower, Pattern};
use crate::command::{DEFAULT_MAX_OUTPUT, Streams, check_max_output};
use crate::error::{Code, Error, Result};
use crate::files::Done;
use crate::journal::{Call, Conclusion};
use crate::receipt::Receipt;
use crate::sandbox::Sandbox;
use crate::supervisor::explain;
use crate::transcript::CallKind;
use crate::units::LONGEST;

/// How long a signal that need not end a job is given to do so.
const SIGNAL_EFFECT: Duration = Duration::from_millis(100);

/// A handle on a job, by the id in its receipt. Dropping a call on it leaves the job running.
#[derive(Clone, Debug)]
pub struct Job {
    sandbox: Sandbox,
    id: String,
}

/// What to wait for, and which output to take meanwhile.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Wait {
    until: Until,
    pattern: Option<String>,
    port: Option<u16>,
    at_most: Option<Duration>,
    since: [u64; 2],
    max_output: Option<u64>,
}

impl Wait {
    /// Until its main process ends or, on a terminal, waits for input.
    pub fn exit() -> Self {
        Self::default()
    }

    /// Until its stdout or stderr matches a regular expression, or all its processes have ended.
    pub fn pattern(regex: impl Into<String>) -> Self {
        Self { pattern: Some(regex.into()), ..Self::all_processes() }
    }

    /// Until something listens on this TCP port in the sandbox, or all the job's processes have ended.
    pub fn port(port: u16) -> Self {
        Self { port: Some(port), ..Self::all_processes() }
    }

    /// Until all its processes have ended, those in the background too.
    pub fn all_processes() -> Self {
        Self { until: Until::AllEnd, ..Self::default() }
    }

    /// Not at all: just the output so far.
    pub fn nothing() -> Self {
        Self { until: Until::Now, ..Self::default() }
    }

    /// After this long the receipt says how things stand.
    pub fn at_most(self, time: Duration) -> Self {
        Self { at_most: Some(time.min(LONGEST)), ..self }
    }

    /// Takes output from these offsets on. The next are each stream's [`end`](crate::Output::end).
    pub fn since(self, stdout: u64, stderr: u64) -> Self {
        Self { since: [stdout, stderr], ..self }
    }

    /// How many bytes of each stream the receipt keeps. 1 MiB by default.
    pub fn max_output(self, bytes: u64) -> Self {
        Self { max_output: Some(bytes), ..self }
    }
}

/// What a job's terminal shows.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Screen {
    /// Its rows as plain text, without trailing blanks.
    pub text: String,
    /// Its width.
    pub columns: u16,
    /// Its height.
    pub rows: u16,
    /// Counted from 0.
    pub cursor_column: u16,
    /// Counted from 0.
    pub cursor_row: u16,
    #[serde(skip)]
    application_keys: bool,
}

impl Job {
    pub(crate) fn new(sandbox: Sandbox, id: &str) -> Self {
        Self { sandbox, id: id.into() }
    }

    /// Waits, and gives a receipt with the job's output from its beginning, or from [`Wait::since`].
    pub async fn wait(&self, wait: Wait) -> Result<Receipt> {
        self.wait_with(wait, Streams::new()).await
    }

    /// [`wait`](Self::wait), with output streamed, and input too. A cancel ends the wait, and not the job.
    pub async fn wait_with(&self, wait: Wait, streams: Streams<'_>) -> Result<Receipt> {
        self.follow(wait, streams, None).await
    }

    /// Ends all its processes, with TERM and after two seconds KILL. Returns once all are gone.
    pub async fn kill(&self) -> Result<Receipt> {
        self.end(None, Wait::all_processes()).await
    }

    /// Sends a signal, by name or by its number on Linux, to all its processes.
    ///
    /// After INT, QUIT, TERM or KILL it goes on as [`kill`](Self::kill) does. Any other is only delivered.
    pub async fn signal(&self, signal: &str) -> Result<Receipt> {
        self.end(Some(signal), Wait::all_processes()).await
    }

    pub(crate) async fn end(&self, signal: Option<&str>, wait: Wait) -> Result<Receipt> {
        let signalling = signal.map_or(Ok(Signalling::Cancel), signals::parse)?;
        let wait = if let Signalling::Only(_) = signalling { wait.at_most(SIGNAL_EFFECT) } else { wait };
        self.follow(wait, Streams { collapses_redraws: true, ..Streams::new() }, Some(signalling)).await
    }

    /// What its terminal shows now, or showed last.
    pub async fn screen(&self) -> Result<Done<Screen>> {
        if !self.call()?.called.tty {
            return Err(Error::invalid(
                format!("job {} has no terminal", self.id),
                "Read it with `cofferdam output`, or run it with -t.",
            ));
        }
        let done = self.sandbox.ask(Question::Screen { job: self.id.clone() }).await?;
        let Answer::Screen(screen) = done.value.clone() else {
            return Err(
                explain::violation(self.sandbox.name(), "it answered another question").after(done.repairs)
            );
        };
        let Some(screen) = screen else {
            let error =
                Error::new(Code::JobFinished, format!("the screen of job {} is no longer kept", self.id));
            return Err(error.with_hint("`cofferdam wait` gives its result.").after(done.repairs));
        };
        let ((columns, rows), (cursor_column, cursor_row)) = (screen.size, screen.cursor);
        Ok(done.map(|_| Screen {
            text: screen.text,
            columns,
            rows,
            cursor_column,
            cursor_row,
            application_keys: screen.application_keys,
        }))
    }

    pub(crate) fn call(&self) -> Result<Call> {
        let (journal, key) = (&self.sandbox.home().journal, self.sandbox.key());
        journal.call(key, &self.id)?.filter(|call| call.called.kind == CallKind::Command).ok_or_else(|| {
            let error =
                Error::new(Code::JobNotFound, format!("{} has no job {:?}", self.sandbox.name(), self.id));
            let known = journal.unseen_commands(key).unwrap_or_default();
            let hint = crate::text::suggest(&self.id, known.iter().map(Call::id), error.hint());
            error.with_hint(hint)
        })
    }

    async fn follow(&self, wait: Wait, streams: Streams<'_>, signal: Option<Signalling>) -> Result<Receipt> {
        let max_output = check_max_output(wait.max_output.unwrap_or(DEFAULT_MAX_OUTPUT))?;
        let pattern = wait.pattern.as_deref().map(Pattern::new).transpose()?;
        let (call, patience) = (self.call()?, self.sandbox.patience());
        let mut follower = Follower::new(
            &self.id,
            Delivery::new(streams.sinks, wait.since, max_output)
                .looking_for(pattern)
                .telling(streams.position)
                .collapsing_redraws(streams.collapses_redraws),
            patience,
        );
        let open = &mut follower.open;
        (open.until, open.port, open.signal) = (wait.until, wait.port, signal);
        open.for_input = wait.until == Until::MainEnds && call.called.tty && streams.stdin.is_none();
        follower.feed = Feed::new(streams.stdin, open.caller, false);
        follower.leave = streams.cancel.child_token();
        (follower.cancel, follower.sizes) = (follower.leave.clone(), streams.sizes);
        follower.must_move = wait.until == Until::Now;

        let mut attempt = Attempt::new(&self.sandbox);
        attempt.records = wait.since == [0, 0]
            && max_output >= call.max_output.min(DEFAULT_MAX_OUTPUT)
            && wait.until != Until::Now;
        let result = async {
            // A job that is wholly in the journal is no reason to wake the sandbox.
            match self.sandbox.home().journal.conclusion(self.sandbox.key(), &self.id)? {
                Some(Conclusion::Ended(ending, outputs))
                    if ending.left_running == 0 && outputs.iter().all(|output| output.omitted == 0) =>
                {
                    return attempt.replay(&call, Conclusion::Ended(ending, outputs), &mut follower).await;
                }
                _ => {}
            }
            let connection = attempt.connect_unless(&follower.leave).await?;
            let timeout = match signal {
                Some(_) => Some(Duration::ZERO),
                None => call.timeout_ms.filter(|_| wait.until == Until::MainEnds).map(Duration::from_millis),
            };
            follower.deadline = timeout.map(|timeout| Instant::now() + timeout + ENDING_A_TREE + patience);
            follower.wait_until = wait.at_most.map(|time| Instant::now() + time);
            attempt.follow(&call, connection, &mut follower).await
        };
        result.await.map_err(|error| attempt.failed(&self.id, error))
    }
}
