//! Follows one job over one link after another. It knows nothing of the journal or of repair.

use std::sync::Arc;
use std::time::Duration;

use cofferdam_guest::protocol::{Ending, Event, Failure, Open, Order, Refusal, Start};
use cofferdam_guest::wire::sleep_until;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::delivery::Delivery;
use super::feed::Feed;
use crate::link::{Channel, Link};
use crate::units::millis;

/// A request is void this long after it is sent, so that one sent to a paused sandbox does not run on waking.
const START_WITHIN: Duration = Duration::from_secs(2);
/// After a cancel, a sink that takes nothing for this long is given nothing more.
const STUCK_SINK: Duration = Duration::from_secs(1);

/// Why following stopped.
pub enum Pause {
    Ended(Ending),
    /// The wait is over, and the job goes on.
    Running,
    Failed(Failure),
    /// This guest neither has the job nor may start it.
    Unknown,
    LinkBroke,
    /// The guest answers, and has not ended the job when it had to.
    Overdue,
    Violation(&'static str),
}

pub struct Follower<'a> {
    pub job: String,
    /// `None` to follow a job only if it exists.
    pub start: Option<Start>,
    pub delivery: Delivery<'a>,
    pub feed: Feed<'a>,
    pub cancel: CancellationToken,
    pub wait_until: Option<Instant>,
    /// The time that the guest has to end the job, less what the caller's own sinks take.
    pub deadline: Option<Instant>,
    /// How long the guest may take to start a job or to end a cancelled one, and keeps output for a broken link.
    pub patience: Duration,
    /// For a job with no timeout that is never idle: silence for twice the patience makes it overdue.
    pub must_move: bool,
    /// The job's age when the guest last said it, and when that was.
    pub started: Option<(Duration, Instant)>,
    /// The channel last used, kept so that it can say that the result was collected.
    pub channel: Option<Channel>,
    caller: u64,
    start_within: Duration,
}

impl<'a> Follower<'a> {
    pub fn new(job: &str, delivery: Delivery<'a>, feed: Feed<'a>, patience: Duration) -> Self {
        Self {
            job: job.into(),
            start: None,
            delivery,
            feed,
            cancel: CancellationToken::new(),
            wait_until: None,
            deadline: None,
            patience,
            must_move: false,
            started: None,
            channel: None,
            caller: fastrand::u64(..),
            start_within: START_WITHIN.min(patience),
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.map_or(Duration::ZERO, |(age, heard)| age.saturating_add(heard.elapsed()))
    }

    pub async fn follow(&mut self, link: &Arc<Link>) -> Pause {
        let answer_by = Instant::now() + self.patience;
        loop {
            let start_by = link.guest_clock().saturating_add(self.start_within.as_micros() as u64);
            let mut channel = link.open(Open {
                job: self.job.clone(),
                start: self
                    .start
                    .clone()
                    .filter(|_| self.started.is_none())
                    .map(|start| Start { start_by, ..start }),
                caller: self.caller,
                from: Some(self.delivery.received),
                hold_ms: millis(self.patience * 2),
            });
            self.feed.resume(&channel);
            let pause = self.converse(&mut channel, answer_by).await;
            self.channel = Some(channel);
            match pause {
                Ok(pause) => {
                    self.flush().await;
                    return pause;
                }
                Err(_) if Instant::now() > answer_by => return Pause::Overdue,
                Err(Late(clock_us)) => {
                    link.correct_clock(clock_us);
                    self.start_within = (self.start_within * 2).min(self.patience);
                }
            }
        }
    }

    async fn converse(&mut self, channel: &mut Channel, answer_by: Instant) -> Result<Pause, Late> {
        let mut cancelled_at: Option<Instant> = None;
        let mut sink_moved = Instant::now();
        loop {
            let (began, is_behind) = (Instant::now(), self.delivery.is_behind());
            let limits = [
                self.deadline,
                (self.must_move && !self.feed.awaits_caller()).then(|| began + self.patience * 2),
                self.started.is_none().then_some(answer_by),
                cancelled_at.map(|at| at + super::ENDING_A_TREE + self.patience),
            ];
            let overdue = limits.into_iter().flatten().min().filter(|_| !is_behind);
            let stuck = cancelled_at.filter(|_| is_behind).map(|at| at.max(sink_moved) + STUCK_SINK);
            let wait_until = self.wait_until.filter(|_| self.started.is_some() && cancelled_at.is_none());
            // A guest that floods must not starve the timers.
            if overdue.is_some_and(|at| at <= began) {
                return Ok(Pause::Overdue);
            }
            tokio::select! {
                biased;
                () = self.cancel.cancelled(), if cancelled_at.is_none() => {
                    channel.order(Order::Cancel);
                    cancelled_at = Some(Instant::now());
                }
                written = self.delivery.write() => {
                    sink_moved = Instant::now();
                    if written.is_err() {
                        self.cancel.cancel();
                    }
                }
                event = channel.next() => match event {
                    None => return Ok(Pause::LinkBroke),
                    Some((event, payload)) => {
                        if let Some(pause) = self.handle(event, payload)? {
                            return Ok(pause);
                        }
                    }
                },
                input = self.feed.read() => match input {
                    Ok(data) => self.feed.push(channel, data),
                    // Ending the input here would pass a part off as the whole.
                    Err(_) => {
                        self.feed.taken(0, true);
                        self.cancel.cancel();
                    }
                },
                () = sleep_until(stuck) => self.delivery.drop_sinks(),
                () = sleep_until(wait_until) => return Ok(Pause::Running),
                () = sleep_until(overdue) => return Ok(Pause::Overdue),
            }
            if let Some(offsets) = self.delivery.credit() {
                channel.order(Order::Consumed { offsets });
            }
            if is_behind {
                self.deadline = self.deadline.map(|deadline| deadline + began.elapsed());
            }
            if wait_until.is_some_and(|at| at + CATCH_UP <= began) {
                return Ok(Pause::Running);
            }
        }
    }

    fn handle(&mut self, event: Event, payload: bytes::Bytes) -> Result<Option<Pause>, Late> {
        Ok(match event {
            Event::Started { elapsed_us } => {
                self.started = Some((Duration::from_micros(elapsed_us), Instant::now()));
                None
            }
            Event::Output { stream, offset } => {
                self.delivery.receive(stream.into(), offset, payload).err().map(Pause::Violation)
            }
            Event::InputTaken { offset, closed } => {
                self.feed.taken(offset, closed);
                None
            }
            Event::Ended(ending) => {
                self.delivery.end_at(ending.lengths);
                Some(Pause::Ended(ending))
            }
            Event::Failed(_) if self.started.is_some() => {
                Some(Pause::Violation("it denied a start that it had confirmed"))
            }
            Event::Failed(failure) => Some(Pause::Failed(failure)),
            Event::Refused(Refusal::Late { clock_us }) => return Err(Late(clock_us)),
            Event::Refused(_) => Some(Pause::Unknown),
            Event::Answer(_) => Some(Pause::Violation("it answered a question that was not asked")),
        })
    }

    /// Hands over all that was received, so that a new channel starts with an empty window.
    pub async fn flush(&mut self) {
        while self.delivery.is_behind() {
            let stuck = async {
                self.cancel.cancelled().await;
                tokio::time::sleep(STUCK_SINK).await;
            };
            tokio::select! {
                biased;
                written = self.delivery.write() => if written.is_err() { self.cancel.cancel() },
                () = stuck => self.delivery.drop_sinks(),
            }
        }
    }
}

/// How long past its wait a call goes on taking output that is already there.
const CATCH_UP: Duration = Duration::from_millis(100);

/// The request came too late, by the guest's clock, which was this.
struct Late(u64);
