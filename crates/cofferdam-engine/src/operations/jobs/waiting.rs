//! Following a job that another call started, and ending one.

use std::time::Duration;

use async_trait::async_trait;
use cofferdam_api::{DEFAULT_MAX_OUTPUT, Error, Kill, Outcome, Receipt, Result, Streams, Wait, max_output};
use cofferdam_protocol::{Signalling, Until};
use tokio::time::Instant;

use super::job::find;

use crate::call::{Attempt, Sandbox};
use crate::job::{ENDING_A_TREE, JobStream, OutputReader, Pattern, StdinWriter};
use crate::journal::Conclusion;
use crate::operations::execute::{Call, Execute};
use crate::support::signals;

/// How long a signal that need not end a job is given to do so.
const SIGNAL_EFFECT: Duration = Duration::from_millis(100);

#[async_trait]
impl Execute for Wait {
    async fn execute(self, Call { sandbox, streams, .. }: Call<'_>) -> Result<Self::Output> {
        // For one who does not own the job, to cancel and to leave are the same.
        let (cancel, leave) = (streams.cancel.child_token(), streams.leave.clone());
        let mut following = std::pin::pin!(follow(sandbox, self, streams.cancel_on(cancel.clone()), None));
        if let Some(receipt) = leave.run_until_cancelled(following.as_mut()).await {
            return receipt;
        }
        cancel.cancel();
        following.await
    }
}

#[async_trait]
impl Execute for Kill {
    async fn execute(self, Call { sandbox, .. }: Call<'_>) -> Result<Self::Output> {
        let Self { job, signal, max_output, since, collapse_redraws } = self;
        let signalling = signal.as_deref().map_or(Ok(Signalling::Cancel), signals::parse)?;
        let wait = matches!(signalling, Signalling::Only(_)).then_some(SIGNAL_EFFECT);
        let wait = Wait { job, wait, max_output, since, collapse_redraws, ..Wait::all_processes() };
        // A job can be ended whatever has become of the rest of its group.
        follow(&sandbox.clone().alone(), wait, Streams::new(), Some(signalling)).await
    }
}

async fn follow(
    sandbox: &Sandbox,
    wait: Wait,
    streams: Streams<'_>,
    signal: Option<Signalling>,
) -> Result<Receipt> {
    let max_output = max_output(wait.max_output)?;
    let until = match (wait.until, &wait.pattern, wait.port) {
        (_, Some(_), Some(_)) => {
            return Err(Error::invalid(
                "pattern and port exclude each other",
                "Wait for one, then the other.",
            ));
        }
        (_, _, Some(0)) => return Err(Error::invalid("0 is not a port", "Give one from 1 to 65535.")),
        (Some(cofferdam_api::Until::Now), ..) => Until::Now,
        (Some(cofferdam_api::Until::Exit), ..) | (None, None, None) => Until::MainEnds,
        _ => Until::AllEnd,
    };
    let pattern = wait.pattern.as_deref().map(Pattern::new).transpose()?;
    let (call, patience) = (find(sandbox, &wait.job)?, sandbox.patience());
    let mut job_stream = JobStream::new(
        &wait.job,
        OutputReader::new(streams.sinks, wait.since, max_output)
            .looking_for(pattern)
            .telling(streams.position)
            .skipping(streams.resume.output)
            .collapsing_redraws(wait.collapse_redraws),
        patience,
    );
    let open = &mut job_stream.open;
    open.caller = streams.resume.writer.unwrap_or(open.caller);
    (open.until, open.port, open.signal) = (until, wait.port, signal);
    open.is_passive = sandbox.is_passive().then_some(true);
    open.for_input = until == Until::MainEnds && call.called.tty && streams.stdin.is_none();
    job_stream.may_return = streams.resume.writer.is_some() && job_stream.output.is_passed_on();
    job_stream.stdin = StdinWriter::new(streams.stdin, open.caller, false).starting_at(streams.resume.input);
    job_stream.leave = streams.cancel.child_token();
    (job_stream.cancel, job_stream.sizes) = (job_stream.leave.clone(), streams.sizes);
    job_stream.must_move = until == Until::Now;

    let mut attempt = Attempt::new(sandbox);
    attempt.records = wait.since == [0, 0]
        && max_output >= call.max_output.min(DEFAULT_MAX_OUTPUT)
        && until != Until::Now
        && !sandbox.is_passive();
    let result = async {
        // A job that is wholly in the journal is no reason to wake the sandbox.
        match sandbox.home().journal.conclusion(sandbox.key(), &wait.job)? {
            Some(Conclusion::Ended(ending, outputs))
                if ending.left_running == 0 && outputs.iter().all(|output| output.omitted == 0) =>
            {
                return attempt.replay(&call, Conclusion::Ended(ending, outputs), &mut job_stream).await;
            }
            _ => {}
        }
        let connection = attempt.connect_unless(&job_stream.leave).await?;
        let timeout = match signal {
            Some(_) => Some(Duration::ZERO),
            None => call.timeout_ms.filter(|_| until == Until::MainEnds).map(Duration::from_millis),
        };
        job_stream.deadline = timeout.map(|timeout| Instant::now() + timeout + ENDING_A_TREE + patience);
        job_stream.wait_until = wait.wait.map(|time| Instant::now() + time);
        attempt.follow(&call, connection, &mut job_stream).await
    };
    let mut receipt = result.await.map_err(|error| attempt.failed(&wait.job, error))?;
    if sandbox.record().spec.track
        && receipt.outcome != Outcome::Running
        && !sandbox.is_passive()
        && !cofferdam_api::is_own_job(&wait.job)
    {
        receipt.tracked = Box::pin(sandbox.end_tracking(&wait.job, false, true, &mut receipt.repairs)).await;
    }
    Ok(receipt)
}
