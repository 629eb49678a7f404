//! Starts a job, or finds the one that its id has started already.

use cofferdam_api::{Code, Error, Outcome, Ran, Receipt, RepairPolicy, Result, Streams};
use cofferdam_protocol::{Role, Until};
use tokio::time::Instant;

use super::attempt::Attempt;
use super::sandbox::Sandbox;
use crate::job::{Delivery, ENDING_A_TREE, FIRST_CALLER, Feed, Follower, Request, Stay, bystander, results};
use crate::journal::{Call, Conclusion, Seen};

pub async fn run(sandbox: &Sandbox, request: &Request, streams: Streams<'_>) -> Result<Receipt> {
    let mut follower = Follower::new(
        request.id(),
        Delivery::new(streams.sinks, [0, 0], request.max_output)
            .telling(streams.position)
            .skipping(streams.resume.output)
            .collapsing_redraws(request.collapses_redraws),
        sandbox.patience(),
    );
    // A detached command has its input before the call returns.
    follower.stay = match (request.detaches, &streams.stdin) {
        (false, _) => Stay::Output,
        (true, None) => Stay::Start,
        (true, Some(_)) => Stay::Input,
    };
    follower.feed =
        Feed::new(streams.stdin, FIRST_CALLER, !request.keeps_stdin).starting_at(streams.resume.input);
    if request.is_connection {
        (follower.open.until, follower.passes_end_on) = (Until::AllEnd, true);
    }
    follower.open.hold_ms = request.hold.map_or(follower.open.hold_ms, cofferdam_api::units::millis);
    follower.leaves_for_input = request.leaves_for_input;
    follower.open.for_input = request.leaves_for_input && (request.wait.is_some() || follower.feed.is_done());
    (follower.cancel, follower.leave, follower.sizes) =
        (streams.cancel.child_token(), streams.leave, streams.sizes);
    follower.must_move =
        request.role == Role::Transfer && request.timeout.is_none() && !request.is_connection;
    let mut attempt = Attempt::new(sandbox);
    let result = start_and_follow(&mut attempt, request, follower).await;
    result.map_err(|error| attempt.failed(request.id(), request.explain(error)))
}

async fn start_and_follow(
    attempt: &mut Attempt<'_>,
    request: &Request,
    mut follower: Follower<'_>,
) -> Result<Receipt> {
    let sandbox = attempt.sandbox;
    let journal = &sandbox.home().journal;
    if request.keyed
        && let Some(first) = journal.call(sandbox.key(), request.id())?
    {
        check_repeat(&request.fingerprint, &first)?;
        (attempt.ran, attempt.first) = (Ran::Maybe, Some(first.clone()));
        // The guest may have more of the output than the journal kept.
        match journal.conclusion(sandbox.key(), first.id())? {
            Some(Conclusion::Ended(_, outputs))
                if (follower.delivery.has_sinks() || first.for_retries) && results::is_cut(&outputs) => {}
            Some(conclusion) => return attempt.replay(&first, conclusion, &mut follower).await,
            None => {}
        }
    }
    // A client's repeat may be how its cancel reaches a command that runs.
    let connection = match attempt.first {
        Some(_) if follower.cancel.is_cancelled() => attempt.connect().await?,
        _ => attempt.connect_unless(&follower.cancel).await?,
    };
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
    follower.open.start = Some(request.start(&call));
    follower.wait_until = request.wait.map(|wait| Instant::now() + wait);
    follower.deadline =
        request.timeout.map(|timeout| Instant::now() + timeout + ENDING_A_TREE + follower.patience);
    let mut guard = CancelOnDrop(request.is_recorded.then_some((sandbox, &call)));
    let result = attempt.follow(&call, connection, &mut follower).await;
    guard.0 = None;
    if !request.keeps_stdin
        && !follower.feed.is_done()
        && result.as_ref().is_ok_and(|receipt| receipt.outcome == Outcome::Running)
    {
        sandbox
            .home()
            .notifier
            .say("its input has not all been sent; go on with `cofferdam send`, and end it with --eof");
    }
    match (result?, follower.feed.failure) {
        (receipt, Some(cause)) if !request.is_connection => {
            let error =
                Error::new(Code::IoError, "the input could not be read, so the command was cancelled");
            Err(error.with_cause(cause).after(receipt.repairs))
        }
        (receipt, _) => Ok(receipt),
    }
}

pub fn check_repeat(fingerprint: &str, first: &Call) -> Result<()> {
    if first.fingerprint == fingerprint {
        return Ok(());
    }
    let message = format!("the id {:?} belongs to a call with other arguments", first.id());
    Err(Error::new(Code::IdConflict, message)
        .with_cause(format_args!("first used for: {}", first.called.command)))
}

/// A call that is dropped takes its command with it.
struct CancelOnDrop<'a>(Option<(&'a Sandbox, &'a Call)>);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        let (Some((sandbox, call)), Ok(runtime)) = (self.0, tokio::runtime::Handle::try_current()) else {
            return;
        };
        let (sandbox, call) = (sandbox.clone().with_repair(RepairPolicy::None), call.clone());
        runtime.spawn(async move {
            let (mut attempt, mut follower) = (Attempt::new(&sandbox), bystander(&call, sandbox.patience()));
            follower.cancel.cancel();
            if let Ok(connection) = attempt.connect().await {
                let _ = attempt.follow(&call, connection, &mut follower).await;
            }
        });
    }
}
