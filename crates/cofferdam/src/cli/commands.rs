//! `run` and `exec`.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};

use cofferdam_api::{Error, Result};
use rustix::process::Signal;

use super::context::Context;
use super::options::CommandOptions;
use super::sink::{Sink, own};
use super::terminal::Attachment;
use crate::{Command, Outcome, Receipt, Sandbox, Spec, Streams};

pub async fn run(context: &Context, spec: Spec, options: &CommandOptions) -> Result<u8> {
    let outlives =
        [("--detach", options.detach), ("--wait", options.wait.is_some()), ("--id", options.id.is_some())];
    if let Some((option, _)) = outlives.iter().find(|(_, is_given)| *is_given) {
        let message = format!("{option} needs a sandbox that outlives the call");
        return Err(Error::invalid(message, "Use `cofferdam up NAME`, then `cofferdam exec NAME`."));
    }
    let (command, home) = (options.command(&[], None)?, context.home()?);
    context.interrupt.catch_signals();
    let Some(sandbox) = context.interrupt.token.run_until_cancelled(home.create(spec)).await.transpose()?
    else {
        home.settle().await;
        return Ok(context.interrupt.exit_status());
    };
    let stdio = Stdio { is_temporary: true, ..Stdio::new(context, true) };
    let status = stream(stdio, &sandbox, command, options).await;
    if let Err(error) = sandbox.remove().await {
        context.console.note(format_args!("{} is left for `cofferdam gc`: {error}", sandbox.name()));
    }
    status
}

pub async fn exec(
    context: &Context,
    sandbox: &Sandbox,
    command: Command,
    options: &CommandOptions,
) -> Result<u8> {
    context.interrupt.catch_signals();
    stream(Stdio::new(context, !options.detach), sandbox, command, options).await
}

async fn stream(
    stdio: Stdio<'_>,
    sandbox: &Sandbox,
    command: Command,
    options: &CommandOptions,
) -> Result<u8> {
    let context = stdio.context;
    let skips_start_up = command.in_shell.is_none();
    let mut streams = stdio.streams();
    let receipt = if (options.interactive || options.tty) && !options.detach {
        Attachment::new(context.console.json, options.tty, &mut streams)
            .around(sandbox.exec_with(command, streams))
            .await?
    } else {
        sandbox.exec_with(command, streams).await?
    };
    if options.detach && !context.console.json {
        context.console.print(&receipt.id);
    }
    if receipt.exit_code == Some(127) && skips_start_up && !context.console.json {
        context
            .console
            .note("if ~/.bashrc puts that program on the PATH, use --in-shell NAME, which reads it");
    }
    stdio.conclude(&receipt)
}

/// This process's stdout and stderr, as the place for a command's output.
pub struct Stdio<'a> {
    context: &'a Context,
    shows_output: bool,
    /// Whether the sandbox is removed after the command.
    is_temporary: bool,
    failure: Arc<OnceLock<io::Error>>,
}

impl<'a> Stdio<'a> {
    pub fn new(context: &'a Context, shows_output: bool) -> Self {
        context.console.clear_progress();
        Self {
            context,
            shows_output: shows_output && !context.console.json,
            is_temporary: false,
            failure: Arc::default(),
        }
    }

    fn sink(&self, stream: impl AsFd) -> Option<cofferdam_api::Sink<'static>> {
        let file = self.shows_output.then(|| own(stream))??;
        Some(Box::new(Sink::new(file, self.failure.clone())))
    }

    pub fn stdout(&self) -> Option<cofferdam_api::Sink<'static>> {
        self.sink(io::stdout())
    }

    pub fn streams(&self) -> Streams<'static> {
        if self.shows_output {
            self.context.interrupt.watch_stdout();
        }
        Streams {
            sinks: [self.stdout(), self.sink(io::stderr())],
            cancel: self.context.interrupt.token.clone(),
            ..Streams::new()
        }
    }

    /// True if the reader has gone. Output that could not be written otherwise makes even a good call a failure.
    pub fn check(&self) -> Result<bool> {
        let Some(error) = self.failure.get() else { return Ok(false) };
        if error.kind() != io::ErrorKind::BrokenPipe {
            return Err(super::console::unwritable(error));
        }
        self.context.interrupt.raise(Signal::PIPE);
        Ok(true)
    }

    /// Says what the bytes alone do not, and gives the exit status.
    pub fn conclude(&self, receipt: &Receipt) -> Result<u8> {
        let Context { console, interrupt, .. } = self.context;
        let lost_reader = self.check().map_err(|error| error.for_call(&receipt.id, crate::Ran::Maybe))?;
        console.replayed(receipt.replayed);
        console.repairs(&receipt.repairs);
        console.failed_connections(receipt, self.is_temporary);
        console.tracked(&receipt.tracked);
        match receipt.outcome {
            _ if console.json => drop(console.print_json(receipt)),
            _ if receipt.matched == Some(true) => {}
            _ if receipt.matched == Some(false) => {
                console.note(format_args!("what was waited for has not come ({})", receipt.verdict()))
            }
            _ if receipt.shell_ended => {
                console.note(format_args!("the shell ended with this command ({})", receipt.verdict()))
            }
            _ if receipt.waiting_for_input => {
                console.note(format_args!("waiting for input, as job {}", receipt.id))
            }
            Outcome::Running if self.shows_output => {
                console.note(format_args!("still running, as job {}", receipt.id))
            }
            Outcome::TimedOut => console.note("the command timed out, and all its processes were ended"),
            Outcome::OomKilled => console.note("the command was killed at the sandbox's memory limit"),
            Outcome::Lost => {
                receipt.stopped_because.iter().for_each(|cause| console.note(cause));
                console.note("the command's result was lost; it may have run, and was not run again")
            }
            Outcome::Cancelled if interrupt.cause().is_none() => console.note("the command was cancelled"),
            _ => {}
        }
        let gave_up = receipt.outcome == Outcome::Running && interrupt.cause().is_some();
        let was_interrupted = gave_up || receipt.outcome == Outcome::Cancelled || lost_reader;
        Ok(if was_interrupted { interrupt.exit_status() } else { receipt.exit_status() })
    }
}
