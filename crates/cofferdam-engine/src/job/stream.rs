//! Follows one job over one link after another. It knows nothing of the journal or of repair.

use std::sync::Arc;
use std::time::Duration;

use cofferdam_api::units::millis;
use cofferdam_protocol::wire::sleep_until;
use cofferdam_protocol::{
    Ending, Event, Failure, GRACE_MS, Milestone, Open, Order, Refusal, Size, Start, Status, Until,
};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::output::OutputReader;
use super::stdin::StdinWriter;
use crate::link::{Channel, Link};

/// The longest that an honest guest takes from a timeout or a cancel to the receipt.
pub const ENDING_A_TREE: Duration = Duration::from_millis(GRACE_MS + 4_000);
/// A request is void this long after it is sent, so that one sent to a paused sandbox does not run on waking.
const START_WITHIN: Duration = Duration::from_secs(2);
/// After a cancel, a sink that takes nothing for this long is given nothing more.
const STUCK_SINK: Duration = Duration::from_secs(1);
/// How long past its wait a call goes on taking output that is already there.
const CATCH_UP: Duration = Duration::from_millis(100);
/// Output that is still taken after a deadline, for a slow sink's sake. It is more than a guest keeps of a job.
const LATE_OUTPUT: usize = 144 << 20;
/// A smaller event counts as this much of it.
const LATE_EVENT: usize = 4 << 10;

/// Why following stopped.
pub enum StopReason {
    Ended(Ending),
    /// The caller has what it came for, or waits no longer.
    Left(Option<Milestone>),
    Failed(Failure),
    /// This guest neither has the job nor may start it.
    Unknown,
    LinkBroke,
    /// The guest answers, and has not done what it had to in time.
    Overdue,
    Violation(&'static str),
}

/// What a caller stays for.
#[derive(Clone, Copy, PartialEq)]
pub enum WaitFor {
    /// Whatever its `Open` names, or its pattern.
    Output,
    Start,
    /// Until the job has taken the caller's input.
    Input,
}

pub struct JobStream<'a> {
    /// What each link is asked. With no `start`, the job is followed only if it exists.
    pub open: Open,
    pub wait_for: WaitFor,
    pub output: OutputReader<'a>,
    pub stdin: StdinWriter<'a>,
    /// Ends the job; for a caller who does not own it, the same token as `leave`.
    pub cancel: CancellationToken,
    pub leave: CancellationToken,
    /// The size of the person's terminal.
    pub sizes: Option<watch::Receiver<Size>>,
    pub wait_until: Option<Instant>,
    /// The time that the guest has to end the job, less what the caller's own sinks take.
    pub deadline: Option<Instant>,
    /// How long the guest may take to start a job or to end a cancelled one.
    pub patience: Duration,
    /// For work with no timeout that is never idle: silence for twice the patience makes it overdue.
    pub must_move: bool,
    /// Once its input has ended, the caller leaves when the job waits for more.
    pub leaves_for_input: bool,
    /// A server leaves for a client that it has lost, which repeats the call.
    pub may_return: bool,
    /// Whether the caller's stdout is shut down when the job's has ended, while input goes on.
    pub passes_end_on: bool,
    pub observed: ObservedJob,
    /// The channel last used, kept so that it can say that the result was collected.
    pub channel: Option<Channel>,
    /// Rises whenever the call gets somewhere.
    pub progress: u64,
    start_within: Duration,
    /// By how much the caller's sinks have put the deadline off, and what has come only thanks to that.
    excused: Duration,
    late_output: usize,
}

/// What the guest has said of the job so far.
#[derive(Default)]
pub struct ObservedJob {
    /// The job's age when the guest last said it, and when that was.
    pub started: Option<(Duration, Instant)>,
    pub new_shell: Option<Status>,
    pub main_ended: Option<Ending>,
    /// A link broke, so it may have said more.
    pub has_gap: bool,
}

/// Why the job has to be opened again on the same link.
enum Again {
    /// The request came too late, by the guest's clock, which was this.
    Late(u64),
    /// The caller now waits for something else.
    Changed,
}

impl<'a> JobStream<'a> {
    pub fn new(job: &str, output: OutputReader<'a>, patience: Duration) -> Self {
        Self {
            open: Open {
                job: job.into(),
                caller: fastrand::u64(1..),
                hold_ms: millis(patience * 2),
                ..Open::default()
            },
            wait_for: WaitFor::Output,
            output,
            stdin: StdinWriter::default(),
            cancel: CancellationToken::new(),
            leave: CancellationToken::new(),
            sizes: None,
            wait_until: None,
            deadline: None,
            patience,
            must_move: false,
            passes_end_on: false,
            leaves_for_input: false,
            may_return: false,
            observed: ObservedJob::default(),
            channel: None,
            progress: 0,
            start_within: START_WITHIN.min(patience),
            excused: Duration::ZERO,
            late_output: 0,
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.observed.started.map_or(Duration::ZERO, |(age, heard)| age.saturating_add(heard.elapsed()))
    }

    /// Whether the job is to be ended. A mere watcher's cancel is also its leave, and ends nothing.
    pub fn is_given_up_by_its_owner(&self) -> bool {
        self.cancel.is_cancelled() && !self.leave.is_cancelled()
    }

    pub async fn follow(&mut self, link: &Arc<Link>) -> StopReason {
        let answer_by = Instant::now() + self.patience;
        loop {
            let start_by = link.guest_clock().saturating_add(self.start_within.as_micros() as u64);
            let mut open = self.open.clone();
            open.start = open
                .start
                .filter(|_| self.observed.started.is_none())
                .map(|start| Start { start_by, ..start });
            open.from = (self.wait_for == WaitFor::Output).then_some(self.output.received);
            open.is_person = self.sizes.is_some();
            open.is_proxy = self.output.is_passed_on().then_some(true);
            let mut channel = link.open(open);
            self.stdin.resume(&channel);
            self.sizes.iter_mut().for_each(watch::Receiver::mark_changed);
            let reason = self.converse(&mut channel, answer_by).await;
            channel.is_away =
                self.may_return && self.leave.is_cancelled() && matches!(reason, Ok(StopReason::Left(_)));
            self.channel = Some(channel);
            match reason {
                Ok(reason) => {
                    self.observed.has_gap |= matches!(reason, StopReason::LinkBroke);
                    self.flush().await;
                    return reason;
                }
                Err(Again::Changed) => self.flush().await,
                Err(_) if Instant::now() > answer_by => return StopReason::Overdue,
                Err(Again::Late(clock_us)) => {
                    link.correct_clock(clock_us);
                    self.start_within = (self.start_within * 2).min(self.patience);
                }
            }
        }
    }

    async fn converse(&mut self, channel: &mut Channel, answer_by: Instant) -> Result<StopReason, Again> {
        let mut cancelled_at: Option<Instant> = None;
        let mut sink_moved = Instant::now();
        let (mut last_state, mut moved) = (None, sink_moved);
        loop {
            let (began, is_behind, has_started) =
                (Instant::now(), self.output.is_behind(), self.observed.started.is_some());
            let state = (self.progress, self.is_owed_progress(), is_behind);
            if last_state.replace(state) != Some(state) {
                moved = began;
            }
            let limits = [
                self.deadline,
                self.is_owed_progress().then(|| moved + self.patience * 2),
                (!has_started).then_some(answer_by),
                cancelled_at.map(|at| at + ENDING_A_TREE + self.patience),
            ];
            let due = limits.into_iter().flatten().min();
            let overdue = due.filter(|_| !is_behind);
            let is_late = due.is_some_and(|at| at <= began)
                || self.deadline.is_some_and(|at| at <= began + self.excused);
            let stuck = cancelled_at.filter(|_| is_behind).map(|at| at.max(sink_moved) + STUCK_SINK);
            let may_leave = has_started && cancelled_at.is_none();
            let owes_input = self.open.input_ahead.is_some() && !self.stdin.is_done();
            let wait_until = self.wait_until.filter(|_| may_leave && !owes_input);
            // Checked here too, so that a guest that floods cannot starve the timers.
            if overdue.is_some_and(|at| at <= began) || self.late_output > LATE_OUTPUT {
                return Ok(StopReason::Overdue);
            }
            if may_leave && (self.is_satisfied() || wait_until.is_some_and(|at| at + CATCH_UP <= began)) {
                return Ok(StopReason::Left(None));
            }
            if may_leave && self.leaves_for_input && !self.open.for_input && self.stdin.is_done() {
                self.open.for_input = true;
                return Err(Again::Changed);
            }
            tokio::select! {
                biased;
                () = self.leave.cancelled(), if may_leave => return Ok(StopReason::Left(None)),
                () = self.cancel.cancelled(), if cancelled_at.is_none() && !self.leave.is_cancelled() => {
                    // The caller may have left since the guard was read.
                    if self.is_given_up_by_its_owner() {
                        channel.order(Order::Cancel);
                        cancelled_at = Some(Instant::now());
                    }
                }
                size = next_size(&mut self.sizes) => channel.order(Order::Resize(size)),
                written = self.output.write() => {
                    sink_moved = Instant::now();
                    if written.is_err() {
                        self.cancel.cancel();
                    }
                }
                // Before output, so that Ctrl-C gets through to a program that floods its terminal.
                input = self.stdin.read() => match input {
                    Ok(data) => {
                        self.progress += 1;
                        self.stdin.push(channel, data);
                    }
                    // Ending the input here would pass a part off as the whole.
                    Err(error) => {
                        self.stdin.taken(0, true);
                        self.stdin.failure = Some(error);
                        self.cancel.cancel();
                    }
                },
                event = channel.next() => match event {
                    None => return Ok(StopReason::LinkBroke),
                    Some((event, payload)) => {
                        self.late_output += if is_late { payload.len().max(LATE_EVENT) } else { 0 };
                        if let Some(reason) = self.handle(event, payload)? {
                            return Ok(reason);
                        }
                    }
                },
                () = sleep_until(stuck) => self.output.drop_sinks(),
                () = sleep_until(wait_until) => return Ok(StopReason::Left(None)),
                () = sleep_until(overdue) => return Ok(StopReason::Overdue),
            }
            if let Some(ending) = self.observed.main_ended.as_ref().filter(|_| self.passes_end_on) {
                self.output.shut_down_at(ending.lengths[0]).await;
            }
            if let Some(offsets) = self.output.credit() {
                channel.order(Order::Consumed { offsets });
            }
            if is_behind {
                let taken = began.elapsed();
                (self.deadline, self.excused) = (self.deadline.map(|at| at + taken), self.excused + taken);
            }
        }
    }

    /// Whether it takes bytes to show that the call gets somewhere, and no other event will do.
    fn is_owed_progress(&self) -> bool {
        self.must_move && !self.stdin.awaits_caller()
    }

    fn waits_for(&self, milestone: &Milestone) -> bool {
        match milestone {
            Milestone::Now => self.open.until == Until::Now,
            Milestone::Listening => self.open.port.is_some(),
            Milestone::WaitingForInput(_) => self.open.for_input,
        }
    }

    fn is_satisfied(&self) -> bool {
        match self.wait_for {
            WaitFor::Output => self.output.has_matched(),
            WaitFor::Start => true,
            WaitFor::Input => self.stdin.is_done(),
        }
    }

    fn handle(&mut self, event: Event, payload: bytes::Bytes) -> Result<Option<StopReason>, Again> {
        match event {
            Event::Started { elapsed_us, new_shell } => {
                self.progress += u64::from(self.observed.started.is_none() || !self.is_owed_progress());
                (self.observed.started, self.observed.new_shell) =
                    (Some((Duration::from_micros(elapsed_us), Instant::now())), new_shell);
            }
            Event::Output { stream, offset } => {
                if payload.is_empty() {
                    return Ok(Some(StopReason::Violation("it sent output with no bytes")));
                }
                self.progress += 1;
                return Ok(self
                    .output
                    .receive(stream.into(), offset, payload)
                    .err()
                    .map(StopReason::Violation));
            }
            Event::InputTaken { offset, closed } => {
                self.progress += u64::from(self.stdin.taken(offset, closed))
            }
            Event::MainEnded(ending) => self.observed.main_ended = Some(ending),
            Event::Reached(milestone) if self.waits_for(&milestone) => {
                return Ok(Some(StopReason::Left(Some(milestone))));
            }
            Event::Ended(ending) => {
                self.output.end_at(ending.lengths);
                return Ok(Some(StopReason::Ended(ending)));
            }
            Event::Failed(failure) if self.observed.started.is_none() => {
                return Ok(Some(StopReason::Failed(failure)));
            }
            Event::Refused(Refusal::Late { clock_us }) => return Err(Again::Late(clock_us)),
            Event::Refused(_) => return Ok(Some(StopReason::Unknown)),
            Event::Failed(_) | Event::Answer(_) | Event::Reached(_) => {
                return Ok(Some(StopReason::Violation("it spoke out of turn")));
            }
        }
        Ok(None)
    }

    /// Hands over all that was received, so that a new channel starts with an empty window.
    pub async fn flush(&mut self) {
        while self.output.is_behind() {
            let stuck = async {
                self.cancel.cancelled().await;
                tokio::time::sleep(STUCK_SINK).await;
            };
            tokio::select! {
                biased;
                written = self.output.write() => if written.is_err() { self.cancel.cancel() },
                () = stuck => self.output.drop_sinks(),
            }
        }
    }
}

async fn next_size(sizes: &mut Option<watch::Receiver<Size>>) -> Size {
    if let Some(sizes) = sizes
        && sizes.changed().await.is_ok()
    {
        return *sizes.borrow_and_update();
    }
    std::future::pending().await
}
