//! One caller's way to a job's receipt: reconnecting and repairing as often as it takes.

use std::time::Duration;

use cofferdam_api::units::exact_millis;
use cofferdam_api::{Action, Code, Error, Loss, Outcome, Ran, Receipt, Repair, Result, Tracked};
use cofferdam_protocol::{MAX_PAYLOAD, Milestone};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::arrival;
use super::sandbox::Sandbox;
use crate::job::results::{self, ending_of};
use crate::job::{Connection, Followed, JobStream, JournalledJob, shell};
use crate::journal::{CallRecord, Conclusion, EndingRecord, Keying, Seen};
use crate::link::{Break, unresponsive, violation};
use crate::supervisor::explain;
use crate::support::patience::Patience;

pub struct Attempt<'a> {
    pub sandbox: &'a Sandbox,
    pub ran: Ran,
    /// Whether this caller sees the job's output from the beginning, and so can journal its result.
    pub records: bool,
    pub repairs: Vec<Repair>,
    /// The call that had this one's id first.
    pub first: Option<CallRecord>,
    pub keying: Keying,
    /// Why `--track` has no snapshot from before it.
    pub untracked: Option<Tracked>,
}

impl<'a> Attempt<'a> {
    pub fn new(sandbox: &'a Sandbox) -> Self {
        Self {
            sandbox,
            ran: Ran::No,
            records: true,
            repairs: Vec::new(),
            first: None,
            keying: Keying::default(),
            untracked: None,
        }
    }

    pub fn failed(self, id: &str, error: Error) -> Error {
        error.for_call(id, self.ran).after(self.repairs)
    }

    pub fn is_replay(&self) -> bool {
        self.first.as_ref().is_some_and(|first| self.keying.replays(first))
    }

    pub async fn connect(&mut self) -> Result<Connection> {
        self.sandbox.connect(&mut Patience::new(self.sandbox.patience()), &mut self.repairs, false).await
    }

    pub async fn connect_unless(&mut self, cancel: &CancellationToken) -> Result<Connection> {
        unless(cancel, self.connect()).await
    }

    /// `None` if the sandbox is stopped, and the job has been written off with it.
    async fn reconnect(
        &mut self,
        call: &CallRecord,
        job_stream: &mut JobStream<'_>,
    ) -> Result<Option<Connection>> {
        let left =
            job_stream.deadline.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
        let (sandbox, mut patience) = (self.sandbox, Patience::new(job_stream.patience.min(left)));
        let is_written_off =
            || sandbox.home().journal.conclusion(sandbox.key(), call.id()).is_ok_and(|found| found.is_some());
        // A cancel has to reach the job, so only a caller who merely leaves stops trying.
        match unless(&job_stream.leave, sandbox.connect(&mut patience, &mut self.repairs, true)).await {
            Err(error) if error.code() == Code::SandboxStopped && is_written_off() => Ok(None),
            connection => connection.map(Some),
        }
    }

    pub async fn follow(
        &mut self,
        call: &CallRecord,
        connection: Connection,
        job_stream: &mut JobStream<'_>,
    ) -> Result<Receipt> {
        let (home, key, name) = (self.sandbox.home(), self.sandbox.key(), self.sandbox.name());
        let job = JournalledJob { home, key, sandbox: name, call };
        let (mut fruitless_since, mut link, record) = (None, Some(connection.link), connection.record);
        let ending = loop {
            let (heard, progress) = (job_stream.observed.started, job_stream.progress);
            let followed = match &link {
                Some(link) if record.has_gateway() => {
                    let connection = Connection { link: link.clone(), record: record.clone() };
                    let following = Box::pin(job.follow(job_stream, link));
                    self.sandbox.watching_gateway(&connection, &mut self.repairs, following).await?
                }
                Some(link) => job.follow(job_stream, link).await?,
                None => Followed::Unknown,
            };
            match followed {
                Followed::Ended(ending) => break ending,
                Followed::Left(milestone) => return Ok(self.receipt_so_far(call, milestone, job_stream)),
                Followed::Failed(error) => {
                    self.ran = Ran::No;
                    return Err(error.for_call(call.id(), Ran::No));
                }
                Followed::Unknown => match home.journal.conclusion(key, call.id())? {
                    Some(Conclusion::Ended(ending, _))
                        if ending.outcome == Outcome::Lost && heard.is_some() =>
                    {
                        break ending;
                    }
                    Some(conclusion) => return self.replay(call, conclusion, job_stream).await,
                    None if link.as_ref().is_some_and(|link| arrival::is_awaited(call, link, job_stream)) => {
                        if !arrival::linger(job_stream).await {
                            return Ok(self.receipt_so_far(call, None, job_stream));
                        }
                    }
                    None => {
                        break job_stream
                            .observed
                            .main_ended
                            .as_ref()
                            .map_or(EndingRecord::new(Outcome::Lost), ending_of);
                    }
                },
                Followed::LinkBroke => {
                    if let Some(Break::Violation(what)) = link.as_ref().and_then(|link| link.broken()) {
                        return Err(violation(name, what));
                    }
                    // Links that open and then break at once must not go on for ever.
                    fruitless_since =
                        fruitless_since.filter(|_| job_stream.progress == progress).or(Some(Instant::now()));
                    if fruitless_since.is_some_and(|since| since.elapsed() > job_stream.patience) {
                        return Err(unresponsive(name));
                    }
                    let (made, broken) = (self.repairs.len(), link.take());
                    link = self.reconnect(call, job_stream).await?.map(|connection| connection.link);
                    // Another call on this handle may have opened the new link.
                    if let Some((old, new)) = broken.zip(link.as_ref())
                        && old.hello.boot == new.hello.boot
                        && self.repairs.len() == made
                    {
                        self.repairs.extend(
                            old.broken().and_then(|cause| explain::reconnection(cause, &self.repairs)),
                        );
                    }
                }
            }
        };
        let receipt = self.receipt(call, ending.clone(), job_stream);
        if self.records {
            job.conclude(job_stream, ending, &receipt, Seen(true));
        } else if let Some(mut channel) = job_stream.channel.take() {
            channel.collected = call.called.kind != cofferdam_api::CallKind::Command;
        }
        Ok(receipt)
    }

    /// Gives the result that the journal has, as if the guest had sent it.
    pub async fn replay(
        &mut self,
        call: &CallRecord,
        conclusion: Conclusion,
        job_stream: &mut JobStream<'_>,
    ) -> Result<Receipt> {
        if self.records {
            let _ = self.sandbox.home().journal.mark_seen(self.sandbox.key(), call.id());
        }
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
                    part.len().min(job_stream.output.received[stream].saturating_sub(start) as usize);
                let mut offset = start + skipped as u64;
                for chunk in part[skipped..].chunks(MAX_PAYLOAD) {
                    let _ = job_stream.output.receive(stream, offset, chunk.to_vec().into());
                    job_stream.flush().await;
                    offset += chunk.len() as u64;
                }
            }
        }
        job_stream.output.end_at(outputs.map(|output| output.bytes));
        Ok(self.receipt(call, ending, job_stream))
    }

    fn receipt_so_far(
        &mut self,
        call: &CallRecord,
        milestone: Option<Milestone>,
        job_stream: &mut JobStream,
    ) -> Receipt {
        let running = EndingRecord {
            duration_ms: exact_millis(job_stream.elapsed()),
            ..EndingRecord::new(Outcome::Running)
        };
        let mut receipt = self.receipt(
            call,
            job_stream.observed.main_ended.as_ref().map_or(running, ending_of),
            job_stream,
        );
        match milestone {
            Some(Milestone::Listening) => receipt.matched = Some(true),
            Some(Milestone::WaitingForInput(screen)) => {
                (receipt.waiting_for_input, receipt.screen) = (true, Some(screen.text))
            }
            Some(Milestone::Now) | None => {}
        }
        receipt
    }

    fn receipt(&mut self, call: &CallRecord, ending: EndingRecord, job_stream: &mut JobStream) -> Receipt {
        let (home, key) = (self.sandbox.home(), self.sandbox.key());
        let is_starter = job_stream.open.start.is_some();
        let heard = || {
            shell::why_new(&home.journal, key, call, job_stream.observed.new_shell.filter(|_| is_starter)?)
        };
        if let Some(cause) = ending.new_shell.clone().or_else(heard) {
            let repair = Repair::new(Action::ShellRestarted, cause, &[Loss::ShellState]);
            if is_starter {
                let _ = home.journal.note_repair(key, &repair, call.generation);
            }
            self.repairs.push(repair);
        }
        let mut repairs = std::mem::take(&mut self.repairs);
        // Another caller may have made the repair that cost this one its result.
        if ending.outcome == Outcome::Lost
            && repairs.iter().all(|repair| {
                repair.lost.iter().all(|it| *it == Loss::Connections) || repair.service.is_some()
            })
        {
            repairs.extend(home.journal.repair_after(key, call.generation).ok().flatten());
        }
        match job_stream.output.dropped {
            0 => {}
            dropped if is_starter && (!self.is_replay() || job_stream.output.is_resumed()) => {
                let cause =
                    format!("this caller was away, and {dropped} bytes of the output are no longer kept");
                repairs.push(Repair::new(Action::Reconnected, cause, &[Loss::Output]))
            }
            dropped => home.notifier.say(format!("{dropped} bytes of this output are no longer kept")),
        }
        let awaits_something = job_stream.output.has_pattern() || job_stream.open.port.is_some();
        let matched = awaits_something.then(|| job_stream.output.has_matched());
        // A job may have ended long before this caller came.
        let duration = (!is_starter && ending.outcome != Outcome::Running).then_some(ending.duration_ms);
        let mut receipt =
            results::receipt(call.id(), self.sandbox.name(), ending, job_stream.output.finish());
        if receipt.outcome == Outcome::Lost && repairs.is_empty() {
            receipt.stopped_because = home.load(key).ok().and_then(|record| record.stopped_because);
        }
        results::add_failed_connections(&mut receipt, home, &self.sandbox.record(), call, duration);
        let (replayed, redrawn) = (self.is_replay(), job_stream.output.take_redrawn());
        Receipt {
            repairs,

            matched,
            replayed,
            redrawn,
            generation: self.sandbox.record().generation,
            ..receipt
        }
    }
}

async fn unless<T>(cancel: &CancellationToken, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        () = cancel.cancelled() => Err(Error::new(Code::Cancelled, "the call was cancelled")),
        result = work => result,
    }
}
