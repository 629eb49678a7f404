//! Calls that Cofferdam makes for itself, on one link and with no repair.

use std::sync::Arc;
use std::time::Duration;

use cofferdam_api::{CallKind, Called, Command, Outcome, Receipt, Result, Streams};
use cofferdam_protocol::{Answer, Event, Question, Role, Until};

use super::journalled::{Followed, JournalledJob};
use super::output::OutputReader;
use super::request::{Connection, Request};
use super::results::{ending_of, kept, receipt};
use super::stream::{JobStream, StopReason, WaitFor};
use crate::journal::{CallRecord, Conclusion, EndingRecord, Seen};
use crate::link::Link;
use crate::record::Record;
use crate::state_folder::StateFolder;

pub struct GuestClient {
    pub home: StateFolder,
    pub link: Arc<Link>,
    pub record: Arc<Record>,
}

/// Follows a job for the journal's sake alone.
pub fn bystander(call: &CallRecord, patience: Duration) -> JobStream<'static> {
    let output = OutputReader::new([None, None], [0, 0], call.max_output);
    JobStream::new(call.id(), output, patience)
}

impl GuestClient {
    /// `None` if the link broke. A job with no id, such as a probe, stays out of the transcript.
    pub async fn run_own(&self, id: Option<&str>, command: Command) -> Result<Option<Receipt>> {
        let mut request = Request::for_command(&command, &self.record, &Streams::new())?;
        request.role = if command.detach { Role::Service } else { Role::Command };
        self.send_own(id, request, (!command.detach).then_some(Until::MainEnds)).await
    }

    /// With no `until`, it returns once the job has started.
    pub(super) async fn send_own(
        &self,
        id: Option<&str>,
        mut request: Request,
        until: Option<Until>,
    ) -> Result<Option<Receipt>> {
        request.called.id = id.map_or(request.called.id, String::from);
        let mut call = request.call(&Connection { link: self.link.clone(), record: self.record.clone() });
        if id.is_some() {
            call = self.home.journal.begin(self.record.key, &call)?.unwrap_or(call);
        }
        let mut job_stream = bystander(&call, self.home.patience);
        (job_stream.open.start, job_stream.open.until) =
            (Some(request.start(&call)), until.unwrap_or_default());
        job_stream.wait_for = if until.is_some() { WaitFor::Output } else { WaitFor::Start };
        self.finish(&call, job_stream).await.map_err(|error| request.explain(error))
    }

    /// For each command that runs, what the journal is to say once it has been lost.
    pub async fn output_so_far(&self, results: &mut Vec<(CallRecord, Conclusion)>) {
        let calls = self.home.journal.open_calls(self.record.key).unwrap_or_default();
        for call in calls.into_iter().filter(|call| call.called.kind == CallKind::Command) {
            let mut job_stream = bystander(&call, self.home.patience);
            job_stream.open.until = Until::Now;
            if let StopReason::Left(_) = job_stream.follow(&self.link).await {
                let ending = job_stream
                    .observed
                    .main_ended
                    .as_ref()
                    .map_or(EndingRecord::new(Outcome::Lost), ending_of);
                let lost = kept(
                    &call,
                    ending.clone(),
                    &receipt(call.id(), &self.record.name, ending, job_stream.output.finish()),
                );
                results.push((call, lost));
            }
        }
    }

    /// Moves results that no caller fetched into the journal. What it does not get to stays for the next contact.
    pub async fn collect(&self, at_most: Duration) {
        let work = async {
            let Some((Event::Answer(Answer::Ids(ids)), _)) =
                self.link.ask(Question::Uncollected).next().await
            else {
                return;
            };
            for id in ids {
                let Ok(call) = self.home.journal.call(self.record.key, &id) else { return };
                // A job that the journal does not know is fetched only so that the guest may forget it.
                let call = call.unwrap_or_else(|| CallRecord {
                    called: Called { id, ..Called::default() },
                    ..CallRecord::default()
                });
                let _ = self.finish(&call, bystander(&call, at_most)).await;
            }
        };
        let _ = tokio::time::timeout(at_most, work).await;
    }

    async fn finish(&self, call: &CallRecord, mut job_stream: JobStream<'_>) -> Result<Option<Receipt>> {
        let job = JournalledJob { home: &self.home, key: self.record.key, sandbox: &self.record.name, call };
        let ending = match job.follow(&mut job_stream, &self.link).await? {
            Followed::Ended(ending) => {
                let why_new = |last| super::shell::why_new(&self.home.journal, job.key, call, last);
                EndingRecord { new_shell: job_stream.observed.new_shell.and_then(why_new), ..ending }
            }
            Followed::Left(_) => {
                let ended =
                    job_stream.observed.main_ended.as_ref().filter(|_| job_stream.open.until == Until::Now);
                ended.map_or(EndingRecord::new(Outcome::Running), ending_of)
            }
            Followed::Failed(error) => return Err(error),
            Followed::Unknown => EndingRecord::new(Outcome::Lost),
            Followed::LinkBroke => return Ok(None),
        };
        let mut receipt = receipt(call.id(), job.sandbox, ending.clone(), job_stream.output.finish());
        if !receipt.success() {
            super::results::add_failed_connections(&mut receipt, &self.home, &self.record, call, None);
        }
        if ending.outcome != Outcome::Running {
            let seen = Seen(job_stream.open.start.is_some());
            job.conclude(&mut job_stream, ending, &receipt, seen);
        }
        Ok(Some(receipt))
    }
}
