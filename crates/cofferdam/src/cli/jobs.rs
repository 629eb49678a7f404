//! The commands for jobs and ports.

use std::io::{self, IsTerminal};

use clap::{ArgMatches, Args, FromArgMatches, Subcommand};
use cofferdam_api::text::{clip, printable};
use cofferdam_api::{DescribeJob, Error, Result, units, verdict};
use serde_json::json;
use tokio::io::AsyncReadExt;

use super::commands::Stdio;
use super::console::table;
use super::context::Context;
use super::options::value;
use super::sink::own;
use super::terminal::Attachment;
use crate::builder::apply;
use crate::{Input, Job, JobStatus, Wait};

const MAX_SENT: u64 = 16 << 20;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum JobAction {
    /// List jobs that live, or that ended unseen
    Jobs {
        /// The sandbox's name
        name: String,
    },
    /// Wait for a job to end, print a pattern, listen on a port, or ask for input
    #[command(after_help = "\
Examples:
  id=$(cofferdam exec dev -d -c 'npm run dev')
  cofferdam wait dev $id --port 3000 --wait 60 --json | jq -e .matched

The exit status is the job's, or 0 while it runs; `matched` says whether the pattern or the port came.")]
    Wait {
        #[command(flatten)]
        job: Named,
        /// Until its output matches this regular expression
        #[arg(long = "for", value_name = "REGEX", conflicts_with = "port", allow_hyphen_values = true)]
        pattern: Option<String>,
        /// Until something listens on this TCP port
        #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
        port: Option<u16>,
        /// At most this long
        #[arg(long, value_name = "DURATION")]
        wait: Option<String>,
        #[command(flatten)]
        reading: Reading,
    },
    /// Print a job's output so far
    Output {
        #[command(flatten)]
        job: Named,
        /// Go on until all its processes have ended
        #[arg(short, long)]
        follow: bool,
        #[command(flatten)]
        reading: Reading,
    },
    /// Send a job text and keys, in the order given; with neither, stdin
    #[command(after_help = "\
Examples:
  cofferdam send dev $id --text 'print(6 * 7)' --key enter
  cofferdam send dev $id --secret < password.txt")]
    Send {
        #[command(flatten)]
        job: Named,
        #[command(flatten)]
        typed: Typed,
        /// Then end its input
        #[arg(long)]
        eof: bool,
        /// Keep it out of the transcript
        #[arg(long)]
        secret: bool,
        /// Input with the same key is sent once, from any process
        #[arg(long = "id", value_name = "KEY")]
        once: Option<String>,
    },
    /// End all of a job's processes, and return once they are gone
    Kill {
        #[command(flatten)]
        job: Named,
        /// Begin with INT, QUIT or KILL in place of TERM; any other signal is only delivered
        #[arg(short, long)]
        signal: Option<String>,
    },
    /// Show a job's output and give it stdin; on a terminal, Ctrl-P Ctrl-Q leaves
    Attach {
        #[command(flatten)]
        job: Named,
        #[command(flatten)]
        reading: Reading,
    },
    /// Print what a job's terminal shows
    Screen {
        #[command(flatten)]
        job: Named,
    },
    /// Carry a port on this machine's loopback to the sandbox's, until interrupted
    #[command(after_help = "Example:\n  cofferdam forward dev 8080:3000")]
    Forward {
        /// The sandbox's name
        name: String,
        /// The sandbox's port, after the local one if that differs; a local 0 is any free port
        #[arg(value_name = "[LOCAL:]PORT")]
        ports: String,
    },
    /// Print a URL by which a browser reaches a port in a server's sandbox
    #[command(after_help = "Example:\n  cofferdam preview dev 3000 --ttl 2h")]
    Preview {
        /// The sandbox's name
        name: String,
        /// Where its HTTP server listens
        port: u16,
        /// How long the URL works [default: 1h]
        #[arg(long, value_name = "DURATION")]
        ttl: Option<String>,
    },
}

#[derive(Args)]
pub struct Named {
    /// The sandbox's name
    name: String,
    /// The job's id
    id: String,
}

#[derive(Args)]
pub struct Reading {
    /// Start at this offset in stdout, and after a comma in stderr
    #[arg(long, value_name = "OFFSET[,OFFSET]")]
    since: Option<String>,
    /// How much of each stream's head and tail a receipt keeps [default: 1m]
    #[arg(long, value_name = "SIZE")]
    max_output: Option<String>,
}

#[derive(Args)]
struct TypedOptions {
    /// Text, with no newline added
    #[arg(long, allow_hyphen_values = true)]
    text: Vec<String>,
    /// enter, tab, escape, up, pagedown, f1, ctrl-c, alt-x, …
    #[arg(long)]
    key: Vec<String>,
}

/// `--text` and `--key`, in the order in which they were given.
pub struct Typed(Option<Input>);

impl Args for Typed {
    fn augment_args(command: clap::Command) -> clap::Command {
        TypedOptions::augment_args(command)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        TypedOptions::augment_args(command)
    }
}

impl FromArgMatches for Typed {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let TypedOptions { text, key } = TypedOptions::from_arg_matches(matches)?;
        let placed = |name, values: Vec<String>| {
            matches
                .indices_of(name)
                .into_iter()
                .flatten()
                .zip(values)
                .map(move |(index, value)| (index, name, value))
        };
        let mut parts: Vec<_> = placed("text", text).chain(placed("key", key)).collect();
        parts.sort();
        let add = |input: Input, (_, name, value): (_, _, String)| {
            if name == "key" { input.key(value) } else { input.text(value) }
        };
        Ok(Self((!parts.is_empty()).then(|| parts.into_iter().fold(Input::new(), add))))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|parsed| *self = parsed)
    }
}

impl Named {
    fn job(&self, context: &Context) -> Result<Job> {
        Ok(context.home()?.sandbox(&self.name)?.job(&self.id))
    }
}

impl Reading {
    fn apply(&self, wait: Wait) -> Result<Wait> {
        let offsets = |text: &str| {
            text.split_once(',').map_or_else(
                || Ok((units::size(text)?, 0)),
                |(out, err)| Ok((units::size(out)?, units::size(err)?)),
            )
        };
        let wait = apply(wait, value("since", self.since.as_deref(), offsets)?, |wait, (stdout, stderr)| {
            wait.since(stdout, stderr)
        });
        Ok(apply(wait, value("max-output", self.max_output.as_deref(), units::size)?, Wait::max_output))
    }
}

pub async fn perform(context: &Context, action: JobAction) -> Result<u8> {
    let (console, stdio) = (context.console, Stdio::new(context, true));
    match action {
        JobAction::Jobs { name } => {
            let listed = context.home()?.sandbox(&name)?.call(cofferdam_api::ListJobs {}).await?;
            listed.repairs.iter().for_each(|repair| console.note(repair));
            let jobs = listed.value.jobs;
            console.report(&jobs, |jobs| {
                table(["ID", "STATE", "PROCESSES", "SECONDS", "COMMAND"], jobs.iter().map(row))
            });
        }
        JobAction::Wait { job, pattern, port, wait, reading } => {
            let what = pattern.map(Wait::pattern).or(port.map(Wait::port)).unwrap_or_else(Wait::exit);
            let what = reading.apply(apply(
                what,
                value("wait", wait.as_deref(), units::duration)?,
                Wait::at_most,
            ))?;
            context.interrupt.catch_signals();
            return stdio.conclude(&job.job(context)?.wait_with(what, stdio.streams()).await?);
        }
        JobAction::Output { job, follow, reading } => {
            let what = reading.apply(if follow { Wait::all_processes() } else { Wait::nothing() })?;
            context.interrupt.catch_signals();
            let receipt = job.job(context)?.wait_with(what, stdio.streams()).await?;
            context.report(&receipt, &receipt.repairs, || {});
            return Ok(if stdio.check()? || context.interrupt.cause().is_some() {
                context.interrupt.exit_status()
            } else {
                0
            });
        }
        JobAction::Attach { job, reading } => {
            let (sandbox, mut streams) = (context.home()?.sandbox(&job.name)?, stdio.streams());
            let (called, job) =
                (sandbox.call(DescribeJob { job: job.id.clone() }).await?, sandbox.job(&job.id));
            let what = reading.apply(Wait::exit())?;
            context.interrupt.catch_signals();
            let attachment = Attachment::new(context.console.json, called.tty, &mut streams);
            return stdio.conclude(&attachment.around(job.wait_with(what, streams)).await?);
        }
        JobAction::Send { job, typed: Typed(typed), eof, secret, once } => {
            let input = match typed {
                None if !eof => Input::new().text(read_stdin().await?),
                typed => typed.unwrap_or_default(),
            };
            let input = apply(if eof { input.eof() } else { input }, once, Input::id);
            let done = job.job(context)?.send(if secret { input.secret() } else { input }).await?;
            let done = done.map(|bytes| json!({ "bytes": bytes }));
            console.replayed(done.replayed);
            context.report(&done, &done.repairs, || {});
        }
        JobAction::Kill { job, signal } => {
            let receipt = match &signal {
                Some(signal) => job.job(context)?.signal(signal).await?,
                None => job.job(context)?.kill().await?,
            };
            context.report(&receipt, &receipt.repairs, || {
                console.print(format_args!("{}: {}", printable(&receipt.id), receipt.verdict()));
            });
        }
        JobAction::Screen { job } => {
            let screen = job.job(context)?.screen().await?;
            context.report(&screen, &screen.repairs, || {
                console.print(printable(&screen.value.text));
            });
        }
        JobAction::Preview { name, port, ttl } => {
            let ttl = value("ttl", ttl.as_deref(), units::duration)?;
            let preview = context.home()?.sandbox(&name)?.preview(port, ttl).await?;
            console.report(&preview, |preview| printable(&preview.url));
        }
        JobAction::Forward { name, ports } => {
            let (local, port) = ports.split_once(':').unwrap_or((&ports, &ports));
            let invalid =
                || Error::invalid(format!("{ports:?} is not [LOCAL:]PORT"), "Write it as 3000 or 8080:3000.");
            let (local, port) = local.parse().ok().zip(port.parse().ok()).ok_or_else(invalid)?;
            let forward = context.home()?.sandbox(&name)?.forward(local, port).await?;
            let address = forward.address();
            let listening =
                json!({"address": address.to_string(), "local_port": address.port(), "port": port});
            console.report(&listening, |_| format!("{address} leads to port {port} in {name}"));
            return context.until_interrupted(async { Err(forward.ended().await) }).await;
        }
    }
    Ok(0)
}

async fn read_stdin() -> Result<Vec<u8>> {
    let nothing = || {
        Error::invalid("there is nothing to send", "Give --text, --key or --eof, or up to 16 MiB on stdin.")
    };
    let mut text = Vec::new();
    let stdin = own(io::stdin()).filter(|_| !io::stdin().is_terminal()).ok_or_else(nothing)?;
    match stdin.take(MAX_SENT + 1).read_to_end(&mut text).await {
        Ok(1..) if text.len() as u64 > MAX_SENT => {
            Err(Error::invalid("stdin holds more than 16 MiB", "Use `cofferdam attach` for more."))
        }
        Ok(1..) => Ok(text),
        _ => Err(nothing()),
    }
}

fn row(job: &JobStatus) -> [String; 5] {
    let (state, seconds) =
        (verdict(job.outcome, job.exit_code, job.signal), format!("{:.1}", job.duration_ms / 1e3));
    [job.call.id.clone(), state, job.processes.to_string(), seconds, clip(&job.call.command, 60)]
}
