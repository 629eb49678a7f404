//! Starts a job, or finds the one that its id has started already.

use cofferdam_api::{Code, Error, Outcome, Ran, Receipt, RepairPolicy, Result, Streams};
use cofferdam_protocol::{Role, Until};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::attempt::Attempt;
use super::sandbox::Sandbox;
use crate::job::{
    ENDING_A_TREE, FIRST_CALLER, JobStream, OutputReader, Request, StdinWriter, WaitFor, bystander, results,
};
use crate::journal::{CallRecord, Conclusion, Seen};

pub async fn run(sandbox: &Sandbox, request: &Request, streams: Streams<'_>) -> Result<Receipt> {
    let mut job_stream = JobStream::new(
        request.id(),
        OutputReader::new(streams.sinks, [0, 0], request.max_output)
            .telling(streams.position)
            .skipping(streams.resume.output)
            .collapsing_redraws(request.collapses_redraws),
        sandbox.patience(),
    );
    // A detached command has its input before the call returns.
    job_stream.wait_for = match (request.detaches, &streams.stdin) {
        (false, _) => WaitFor::Output,
        (true, None) => WaitFor::Start,
        (true, Some(_)) => WaitFor::Input,
    };
    job_stream.stdin =
        StdinWriter::new(streams.stdin, FIRST_CALLER, !request.keeps_stdin).starting_at(streams.resume.input);
    job_stream.open.is_passive = sandbox.is_passive().then_some(true);
    job_stream.open.input_ahead = request.input_ahead.then_some(true);
    if request.is_connection {
        (job_stream.open.until, job_stream.passes_end_on) = (Until::AllEnd, true);
    }
    job_stream.open.hold_ms = request.hold.map_or(job_stream.open.hold_ms, cofferdam_api::units::millis);
    job_stream.may_return = streams.resume.writer.is_some() && job_stream.output.is_passed_on();
    job_stream.leaves_for_input = request.leaves_for_input;
    job_stream.open.for_input =
        request.leaves_for_input && (request.wait.is_some() || job_stream.stdin.is_done());
    (job_stream.cancel, job_stream.leave, job_stream.sizes) =
        (streams.cancel.child_token(), streams.leave, streams.sizes);
    job_stream.must_move =
        request.role == Role::Transfer && request.timeout.is_none() && !request.is_connection;
    let mut attempt = Attempt { keying: request.keying, ..Attempt::new(sandbox) };
    let mut result = start_and_follow(&mut attempt, request, job_stream).await;
    if sandbox.record().spec.track && request.may_change_files() {
        Box::pin(track(&mut attempt, request.id(), &mut result, &streams.cancel)).await;
    }
    result.map_err(|error| attempt.failed(request.id(), request.explain(error)))
}

/// A caller who has cancelled waits for no snapshot. The next call takes it.
async fn track(
    attempt: &mut Attempt<'_>,
    id: &str,
    result: &mut Result<Receipt>,
    cancel: &CancellationToken,
) {
    let (sandbox, is_own) = (attempt.sandbox, attempt.first.is_none());
    match (result, attempt.untracked.take()) {
        (Ok(receipt), Some(untracked)) => receipt.tracked = untracked,
        (Ok(receipt), None) => {
            let ending =
                sandbox.end_tracking(id, is_own, receipt.outcome != Outcome::Running, &mut receipt.repairs);
            receipt.tracked = cancel.run_until_cancelled(ending).await.unwrap_or_default();
        }
        // The id may be another call's.
        (Err(error), _) if attempt.ran == Ran::No && is_own && error.code() != Code::IdConflict => {
            sandbox.cancel_tracking(id).await
        }
        (Err(_), _) => {}
    }
}

async fn start_and_follow(
    attempt: &mut Attempt<'_>,
    request: &Request,
    mut job_stream: JobStream<'_>,
) -> Result<Receipt> {
    let sandbox = attempt.sandbox;
    let journal = &sandbox.home().journal;
    if request.keying.keyed
        && let Some(first) = journal.call(sandbox.key(), request.id())?
    {
        check_repeat(&request.fingerprint, &first)?;
        (attempt.ran, attempt.first) = (Ran::Maybe, Some(first.clone()));
        // The guest may have more of the output than the journal kept.
        match journal.conclusion(sandbox.key(), first.id())? {
            Some(Conclusion::Ended(_, outputs))
                if (job_stream.output.has_sinks() || first.keying.for_retries)
                    && results::is_cut(&outputs) => {}
            Some(conclusion) => return attempt.replay(&first, conclusion, &mut job_stream).await,
            None => {}
        }
    }
    // A client's repeat may be how its cancel reaches a command that runs.
    let mut connection = match attempt.first {
        Some(_) if job_stream.cancel.is_cancelled() => attempt.connect().await?,
        _ => attempt.connect_unless(&job_stream.cancel).await?,
    };
    if connection.record.spec.track && request.may_change_files() && attempt.first.is_none() {
        let beginning = Box::pin(sandbox.begin_tracking(request.id(), &mut attempt.repairs));
        attempt.untracked = job_stream.cancel.run_until_cancelled(beginning).await.flatten();
        connection = attempt.connect_unless(&job_stream.cancel).await?;
    }
    if connection.link.hello.edition.is_none() && attempt.first.is_none() {
        request.check_for_first_guest(&sandbox.home().notifier)?;
    }
    let mut call = request.call(&connection);
    if request.is_recorded
        && let Some(first) = journal.begin(sandbox.key(), &call)?
    {
        check_repeat(&request.fingerprint, &first)?;
        (call, attempt.first) = (first.clone(), Some(first));
    } else if request.observed_generation.is_some_and(|observed| observed != call.generation) {
        let error = Error::new(
            Code::ObserveFirst,
            format!("{} has restarted, and its desktop with it", sandbox.name()),
        );
        let refusal = Conclusion::Failed(error.clone().for_call(call.id(), Ran::No));
        results::record(sandbox.home(), sandbox.key(), &call, &refusal, Seen(true), None);
        return Err(error);
    }
    (attempt.ran, attempt.records) = (Ran::Maybe, request.is_recorded);
    job_stream.open.start = Some(request.start(&call));
    job_stream.wait_until = request.wait.map(|wait| Instant::now() + wait);
    job_stream.deadline =
        request.timeout.map(|timeout| Instant::now() + timeout + ENDING_A_TREE + job_stream.patience);
    let mut guard = CancelOnDrop(request.is_recorded.then_some((sandbox, &call)));
    let result = attempt.follow(&call, connection, &mut job_stream).await;
    guard.0 = None;
    if !request.keeps_stdin
        && !job_stream.stdin.is_done()
        && result.as_ref().is_ok_and(|receipt| receipt.outcome == Outcome::Running)
    {
        sandbox
            .home()
            .notifier
            .say("its input has not all been sent; go on with `cofferdam send`, and end it with --eof");
    }
    match (result?, job_stream.stdin.failure) {
        (receipt, Some(cause)) if !request.is_connection => {
            let error =
                Error::new(Code::IoError, "the input could not be read, so the command was cancelled");
            Err(error.with_cause(cause).after(receipt.repairs))
        }
        (receipt, _) => Ok(receipt),
    }
}

pub fn check_repeat(fingerprint: &str, first: &CallRecord) -> Result<()> {
    if first.fingerprint == fingerprint {
        return Ok(());
    }
    let message = format!("the id {:?} belongs to a call with other arguments", first.id());
    Err(Error::new(Code::IdConflict, message)
        .with_cause(format_args!("first used for: {}", first.called.command)))
}

/// A call that is dropped takes its command with it.
struct CancelOnDrop<'a>(Option<(&'a Sandbox, &'a CallRecord)>);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        let (Some((sandbox, call)), Ok(runtime)) = (self.0, tokio::runtime::Handle::try_current()) else {
            return;
        };
        let (sandbox, call) = (sandbox.clone().alone().with_repair(RepairPolicy::None), call.clone());
        runtime.spawn(async move {
            let (mut attempt, mut job_stream) =
                (Attempt::new(&sandbox), bystander(&call, sandbox.patience()));
            job_stream.cancel.cancel();
            if let Ok(connection) = attempt.connect().await {
                let _ = attempt.follow(&call, connection, &mut job_stream).await;
            }
        });
    }
}
