use cofferdam_api::text::clip;
use cofferdam_api::{DescribeJob, Error, Kill, Result, Sent, verdict};
use cofferdam_engine::lock::locked;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::arguments::{Arguments, DEFAULT_WAIT, Scope, bytes, seconds};
use super::call::Audience;
use super::exec;
use super::output::{Tell, ToolOutput};
use super::prose::{Reader, count};
use crate::builder::apply;
use crate::{Done, Input, JobStatus, Wait};

/// How many jobs a listing's text names.
const MAX_NAMED: usize = 50;

/// Work with a command that exec started, by the id in its result. list shows jobs. wait returns when the job ends,
/// prints for, listens on port, or asks for input. output gives what it has printed so far. send types into it. screen
/// shows its terminal. kill ends all its processes.
#[derive(Deserialize, JsonSchema)]
pub struct Job {
    /// What to do: list, wait, output, send, screen or kill.
    action: Action,
    /// The job's id, for all but list.
    id: Option<String>,
    /// wait: until its output matches this regular expression. $ needs the line to have ended, so leave it off a prompt.
    #[serde(rename = "for")]
    pattern: Option<String>,
    /// wait: until something listens on this TCP port.
    port: Option<u16>,
    /// wait: at most this many seconds. Default 45.
    #[schemars(range(min = 0), extend("x-kind" = "seconds"))]
    wait: Option<f64>,
    /// output: go on until all its processes have ended, or wait has passed.
    #[serde(default)]
    follow: bool,
    /// wait, output: skip this many bytes of stdout.
    #[serde(default)]
    #[schemars(extend("x-kind" = "bytes"))]
    since: u64,
    /// wait, output: skip this many bytes of stderr.
    #[serde(default)]
    #[schemars(extend("x-kind" = "bytes"))]
    since_stderr: u64,
    /// Bytes of each stream to return, from its head and tail. Default 32768.
    #[schemars(extend("x-kind" = "bytes"))]
    max_output: Option<u64>,
    /// send: text, with no newline added.
    text: Option<String>,
    /// send: bytes, in base64.
    #[schemars(extend("x-program" = true))]
    base64: Option<String>,
    /// send: keys after the text, such as enter, tab, escape, up or ctrl-c.
    #[serde(default)]
    key: Vec<String>,
    /// send: then end its input.
    #[serde(default)]
    eof: bool,
    /// send: keep it out of the transcript.
    #[serde(default)]
    secret: bool,
    /// kill: a signal such as INT or HUP, in place of TERM and then KILL.
    signal: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    List,
    Wait,
    Output,
    Send,
    Screen,
    Kill,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "Job")]
pub enum Answer {
    Receipt(Box<exec::Commanded>),
    Jobs(Done<cofferdam_api::JobList>),
    Sent(Done<Sent>),
    Screen(Done<Shown>),
}

#[derive(Serialize, JsonSchema)]
pub struct Shown {
    screen: String,
    columns: u16,
    rows: u16,
    cursor_column: u16,
    cursor_row: u16,
}

impl Arguments for Job {
    type Result = Answer;

    async fn run(self, scope: &Scope<'_>) -> Result<ToolOutput<Answer>> {
        if self.action == Action::List {
            let listed = scope.call.unless_cancelled(scope.sandbox.call(cofferdam_api::ListJobs {})).await?;
            return Ok(listed.tell(|list| listing(&list.jobs)).map(Answer::Jobs));
        }
        let missing = || Error::invalid("this action needs id", "Action list shows the jobs and their ids.");
        let id = self.id.clone().ok_or_else(missing)?;
        let (job, called) =
            (scope.sandbox.job(&id), scope.sandbox.call(DescribeJob { job: id.clone() }).await?);
        let max_output = scope.max_output(self.max_output)?;
        let is_streamed =
            locked(&scope.call.streams).sinks[0].is_some() && scope.call.rights.audience == Audience::Program;
        let reader = Reader {
            on_terminal: called.tty,
            in_shell: called.shell.is_some(),
            has_job_tool: true,
            has_output: is_streamed && max_output == 0,
        };
        let (since, max_output) = ([self.since, self.since_stderr], Some(max_output));
        let receipt = match self.action {
            Action::Send => return self.send(scope, &job).await,
            Action::Screen => return screen(scope, &job).await,
            Action::Kill => {
                let signal = self.signal.clone();
                scope
                    .sandbox
                    .call(Kill { job: id, signal, since, max_output, collapse_redraws: true })
                    .await?
            }
            _ => {
                let wait = Wait { since, max_output, collapse_redraws: true, ..self.awaited()? };
                job.wait_with(wait, scope.call.take_streams()).await?
            }
        };
        let is_running = receipt.outcome == crate::Outcome::Running;
        let note = match (self.action, receipt.matched) {
            (Action::Kill, _) if !is_running && receipt.left_running == 0 => "None of its processes is left.",
            (_, Some(true)) if self.pattern.is_none() => {
                "Any listener on that port counts, also another job's."
            }
            (_, Some(false)) if is_running && self.pattern.is_some() && !reader.on_terminal => {
                "Some programs, such as python without -u, hold their output back unless they have a tty."
            }
            _ => "",
        };
        let mut told = exec::tell(scope, receipt, reader);
        if !note.is_empty() {
            told.text = format!("{}\n[{note}]", told.text.trim_end_matches('\n'));
        }
        Ok(told.map(|receipt| Answer::Receipt(receipt.into())))
    }
}

impl Job {
    fn awaited(&self) -> Result<Wait> {
        let wait = match (self.action, &self.pattern, self.port.filter(|port| *port > 0)) {
            (Action::Output, ..) if !self.follow => return Ok(Wait::nothing()),
            (Action::Output, ..) => Wait::all_processes(),
            (_, None, None) => Wait::exit(),
            (_, Some(pattern), None) => Wait::pattern(pattern),
            (_, None, Some(port)) => Wait::port(port),
            _ => {
                return Err(Error::invalid(
                    "for and port exclude each other",
                    "Wait for one, then the other.",
                ));
            }
        };
        Ok(wait.at_most(self.wait.map_or(DEFAULT_WAIT, seconds)))
    }

    async fn send(self, scope: &Scope<'_>, job: &crate::Job) -> Result<ToolOutput<Answer>> {
        let text = bytes(self.text, self.base64)?;
        if text.is_none() && self.key.is_empty() && !self.eof {
            return Err(Error::invalid("there is nothing to send", "Give text, key or eof."));
        }
        let mut input = self.key.into_iter().fold(apply(Input::new(), text, Input::text), Input::key);
        input = if self.eof { input.eof() } else { input };
        input = if self.secret { input.secret() } else { input };
        input.options = scope.options(None, None).await?;
        let sent = job.send(input).await?.map(|bytes| Sent { bytes });
        let text =
            |sent: &Sent| format!("Sent {}. Action wait shows what follows.", count(sent.bytes, "byte"));
        Ok(sent.tell(text).map(Answer::Sent))
    }
}

async fn screen(scope: &Scope<'_>, job: &crate::Job) -> Result<ToolOutput<Answer>> {
    let shown = scope.call.unless_cancelled(job.screen()).await?.map(|screen| {
        let crate::Screen { text, columns, rows, cursor_column, cursor_row, .. } = screen;
        Shown { screen: text, columns, rows, cursor_column, cursor_row }
    });
    let text =
        |shown: &Shown| if shown.screen.is_empty() { "[The screen is blank.]" } else { &shown.screen }.into();
    Ok(shown.tell(text).map(Answer::Screen))
}

fn listing(jobs: &[JobStatus]) -> String {
    let mut named: Vec<&JobStatus> = jobs.iter().rev().collect();
    named.sort_by_key(|job| job.processes == 0);
    let lines = named.iter().take(MAX_NAMED).map(|job| {
        let (state, command) =
            (verdict(job.outcome, job.exit_code, job.signal), clip(&job.call.command, 100));
        format!("\n{}: {state}; processes: {}; {command:?}", job.call.id, job.processes)
    });
    let cut = if jobs.len() > MAX_NAMED { format!(", the first {MAX_NAMED}") } else { String::new() };
    format!("{}, living and newest first{cut}.{}", count(jobs.len() as u64, "job"), lines.collect::<String>())
}
