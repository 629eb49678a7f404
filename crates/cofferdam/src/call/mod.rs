//! A call from start to end: journal it, send it, follow it across broken links, journal its result.
//!
//! A call names the one guest boot that may run it. Sending it again is therefore always safe: that guest
//! starts it or resumes it, and any other guest refuses, which makes the call `lost`.

mod capture;
mod delivery;
mod feed;
mod follow;
mod request;
mod visit;

use std::time::Duration;

use cofferdam_guest::protocol::{self, GRACE_MS, Role, Status};
use tokio::time::Instant;

use self::capture::Capture;
use self::delivery::Delivery;
use self::feed::{FIRST_CALLER, Feed};
use self::follow::{Follower, Pause};
pub use self::request::{Request, changes_files};
pub use self::visit::{Visit, collect};
use crate::command::{Command, Source, Streams};
use crate::error::{Code, Error, Ran, Result};
use crate::home::Home;
use crate::journal::{Call, Conclusion, Ending};
use crate::link::Break;
use crate::receipt::{Outcome, Output, Receipt, Repair};
use crate::sandbox::Sandbox;
use crate::spec::RepairPolicy;
use crate::supervisor::{Connection, Patience, explain};
use crate::transcript::CallKind;

/// The longest that an honest guest takes from a timeout or a cancel to the receipt.
const ENDING_A_TREE: Duration = Duration::from_millis(GRACE_MS + 4_000);
/// How much of each stream the journal keeps of a call that has no key.
const TRANSCRIPT_OUTPUT: u64 = 16 << 10;

pub async fn exec(sandbox: &Sandbox, command: Command, mut streams: Streams<'_>) -> Result<Receipt> {
    command.check()?;
    let given: Option<Source> = command.input.clone().map(|input| Box::new(std::io::Cursor::new(input)) as _);
    streams.stdin = streams.stdin.or(given);
    let request = Request::for_command(&command, &sandbox.record(), streams.stdin.is_some());
    run(sandbox, &request, streams, command.wait.or(command.detach.then_some(Duration::ZERO))).await
}

pub async fn run(
    sandbox: &Sandbox,
    request: &Request,
    streams: Streams<'_>,
    wait: Option<Duration>,
) -> Result<Receipt> {
    let delivery = Delivery::new(streams.sinks, [0, 0], request.max_output);
    let feed = Feed::new(streams.stdin, FIRST_CALLER, !request.keeps_stdin);
    let mut follower = Follower::new(request.id(), delivery, feed, sandbox.patience());
    follower.cancel = streams.cancel.child_token();
    follower.must_move = request.role == Role::Transfer && request.timeout.is_none();
    let mut attempt = Attempt { sandbox, repairs: Vec::new(), ran: Ran::No };
    match attempt.run(request, follower, wait).await {
        Ok(receipt) => Ok(receipt),
        Err(error) => Err(request.explain(error).for_call(request.id(), attempt.ran).after(attempt.repairs)),
    }
}

struct Attempt<'a> {
    sandbox: &'a Sandbox,
    repairs: Vec<Repair>,
    ran: Ran,
}

impl Attempt<'_> {
    async fn run(
        &mut self,
        request: &Request,
        mut follower: Follower<'_>,
        wait: Option<Duration>,
    ) -> Result<Receipt> {
        let (journal, key) = (&self.sandbox.home().journal, self.sandbox.key());
        if request.keyed
            && let Some(first) = journal.call(key, request.id())?
        {
            self.check_repeat(request, &first)?;
            // The guest may have more of the output than the journal kept.
            match journal.conclusion(key, first.id())? {
                Some(Conclusion::Ended(_, outputs)) if follower.delivery.has_sinks() && is_cut(&outputs) => {}
                Some(conclusion) => return self.replay(&first, conclusion, follower).await,
                None => {}
            }
        }
        let connection = tokio::select! {
            biased;
            () = follower.cancel.cancelled() => return Err(Error::new(Code::Cancelled, "the call was cancelled")),
            connection = self.connect(None) => connection?,
        };
        let mut call = request.call(&connection);
        if let Some(first) = journal.begin(key, &call)? {
            self.check_repeat(request, &first)?;
            call = first;
        }
        self.ran = Ran::Maybe;
        follower.start = Some(request.start(&call));
        follower.wait_until = wait.map(|wait| Instant::now() + wait);
        follower.deadline =
            request.timeout.map(|timeout| Instant::now() + timeout + ENDING_A_TREE + follower.patience);
        let mut guard = CancelOnDrop(Some((self.sandbox, &call)));
        let result = self.follow(&call, connection, follower).await;
        guard.0 = None;
        result
    }

    fn check_repeat(&mut self, request: &Request, first: &Call) -> Result<()> {
        if first.fingerprint != request.fingerprint {
            let message = format!("the id {:?} belongs to a call with other arguments", first.id());
            return Err(Error::new(Code::IdConflict, message)
                .with_cause(format_args!("first used for: {}", first.called.command)));
        }
        self.ran = Ran::Maybe;
        Ok(())
    }

    async fn connect(&mut self, deadline: Option<Instant>) -> Result<Connection> {
        let left =
            deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        self.sandbox.connect(&mut Patience::new(self.sandbox.patience().min(left)), &mut self.repairs).await
    }

    async fn follow(
        &mut self,
        call: &Call,
        mut connection: Connection,
        mut follower: Follower<'_>,
    ) -> Result<Receipt> {
        let (home, name) = (self.sandbox.home(), self.sandbox.name());
        let mut fruitless_since = None;
        let ending = loop {
            let heard = follower.started;
            match follower.follow(&connection.link).await {
                Pause::Ended(ending) => break ending_of(&ending),
                Pause::Running => {
                    let ending = Ending {
                        duration_ms: follower.elapsed().as_secs_f64() * 1e3,
                        ..Ending::new(Outcome::Running)
                    };
                    return Ok(self.receipt(call, ending, follower.delivery));
                }
                Pause::Failed(failure) => {
                    self.ran = Ran::No;
                    let error = Error::from_guest(failure, name).for_call(call.id(), Ran::No);
                    record(
                        home,
                        self.sandbox.key(),
                        call,
                        &Conclusion::Failed(error.clone()),
                        follower.channel,
                    );
                    return Err(error);
                }
                Pause::Unknown => match home.journal.conclusion(self.sandbox.key(), call.id())? {
                    Some(Conclusion::Ended(ending, _))
                        if ending.outcome == Outcome::Lost && heard.is_some() =>
                    {
                        break ending;
                    }
                    Some(conclusion) => return self.replay(call, conclusion, follower).await,
                    None => break Ending::new(Outcome::Lost),
                },
                Pause::Violation(what) => return Err(explain::violation(name, what)),
                Pause::Overdue => return Err(explain::failure(Code::Unresponsive, None, &connection.record)),
                Pause::LinkBroke => {
                    if let Some(Break::Violation(what)) = connection.link.broken() {
                        return Err(explain::violation(name, what));
                    }
                    // Links that open and then break at once must not go on for ever.
                    fruitless_since =
                        fruitless_since.filter(|_| follower.started == heard).or(Some(Instant::now()));
                    if fruitless_since.is_some_and(|since| since.elapsed() > follower.patience) {
                        return Err(explain::failure(Code::Unresponsive, None, &connection.record));
                    }
                    connection = self.connect(follower.deadline).await?;
                }
            }
        };
        let receipt = self.receipt(call, ending.clone(), follower.delivery);
        record(
            home,
            self.sandbox.key(),
            call,
            &kept(call, ending, [&receipt.stdout, &receipt.stderr]),
            follower.channel,
        );
        Ok(receipt)
    }

    /// Gives the result that the journal has, as if the guest had sent it.
    async fn replay(
        &mut self,
        call: &Call,
        conclusion: Conclusion,
        mut follower: Follower<'_>,
    ) -> Result<Receipt> {
        let (ending, outputs) = match conclusion {
            Conclusion::Ended(ending, outputs) => (ending, outputs),
            Conclusion::Failed(error) => {
                self.ran = Ran::No;
                return Err(error);
            }
        };
        for (stream, output) in outputs.iter().enumerate() {
            let (head, tail) = output.head_and_tail();
            for (start, part) in [(0, head), (output.bytes.saturating_sub(tail.len() as u64), tail)] {
                let skipped =
                    part.len().min(follower.delivery.received[stream].saturating_sub(start) as usize);
                let mut offset = start + skipped as u64;
                for chunk in part[skipped..].chunks(protocol::MAX_PAYLOAD) {
                    let _ = follower.delivery.receive(stream, offset, chunk.to_vec().into());
                    follower.flush().await;
                    offset += chunk.len() as u64;
                }
            }
        }
        follower.delivery.end_at(outputs.map(|output| output.bytes));
        Ok(self.receipt(call, ending, follower.delivery))
    }

    fn receipt(&mut self, call: &Call, ending: Ending, delivery: Delivery) -> Receipt {
        let (home, mut repairs) = (self.sandbox.home(), std::mem::take(&mut self.repairs));
        // Another caller may have made the repair that cost this one its result.
        if ending.outcome == Outcome::Lost && repairs.iter().all(|repair| repair.lost.is_empty()) {
            repairs.extend(home.journal.repair_after(self.sandbox.key(), call.generation).ok().flatten());
        }
        if delivery.dropped > 0 {
            home.notifier.say(format!("{} bytes of this output are no longer kept", delivery.dropped));
        }
        let generation = self.sandbox.record().generation;
        Receipt { repairs, generation, ..receipt(call.id(), self.sandbox.name(), ending, delivery.finish()) }
    }
}

fn is_cut(outputs: &[Output; 2]) -> bool {
    outputs.iter().any(|output| output.omitted > 0)
}

fn ending_of(ending: &protocol::Ending) -> Ending {
    let (outcome, exit_code, signal) = match ending.status {
        Status::Exited(code) => (Outcome::Exited, Some(code), None),
        Status::Signaled(signal) => (Outcome::Signaled, None, Some(signal)),
        Status::TimedOut => (Outcome::TimedOut, None, None),
        Status::Cancelled => (Outcome::Cancelled, None, None),
        Status::OomKilled => (Outcome::OomKilled, None, None),
        Status::Unknown => (Outcome::Lost, None, None),
    };
    Ending {
        outcome,
        exit_code,
        signal,
        duration_ms: ending.duration_us as f64 / 1e3,
        left_running: ending.left_running,
    }
}

fn receipt(id: &str, sandbox: &str, ending: Ending, [stdout, stderr]: [Output; 2]) -> Receipt {
    let Ending { outcome, exit_code, signal, duration_ms, left_running } = ending;
    let (id, sandbox) = (id.into(), sandbox.into());
    Receipt {
        id,
        sandbox,
        outcome,
        exit_code,
        signal,
        stdout,
        stderr,
        duration_ms,
        left_running,
        generation: 0,
        repairs: Vec::new(),
    }
}

/// What the journal keeps: for a key the whole receipt, since a repeat must give it again.
fn kept(call: &Call, ending: Ending, outputs: [&Output; 2]) -> Conclusion {
    let outputs =
        if call.keyed { outputs.map(Output::clone) } else { for_transcript(call.called.kind, outputs) };
    Conclusion::Ended(ending, outputs)
}

/// A file call's stdout is the file's content, or pieces of the protocol, and is not shown.
pub fn for_transcript(kind: CallKind, outputs: [&Output; 2]) -> [Output; 2] {
    let [stdout, stderr] = outputs.map(|output| Capture::shrink(output, TRANSCRIPT_OUTPUT));
    [if kind == CallKind::File { Output::default() } else { stdout }, stderr]
}

/// The result is the caller's even if the journal cannot take it; the guest then keeps it for a later contact.
fn record(
    home: &Home,
    key: i64,
    call: &Call,
    conclusion: &Conclusion,
    channel: Option<crate::link::Channel>,
) {
    match (home.journal.conclude(key, call, conclusion), channel) {
        (Ok(()), Some(mut channel)) => channel.collected = true,
        (Ok(()), None) => {}
        (Err(error), _) => home.notifier.say(format!("the result was not recorded: {error}")),
    }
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
            let mut attempt = Attempt { sandbox: &sandbox, repairs: Vec::new(), ran: Ran::Maybe };
            let follower = visit::bystander(&call, sandbox.patience());
            follower.cancel.cancel();
            if let Ok(connection) = attempt.connect(None).await {
                let _ = attempt.follow(&call, connection, follower).await;
            }
        });
    }
}
