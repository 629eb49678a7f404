//! A job that the journal knows: what its guest says of it becomes an error or a result on the record.

use std::sync::Arc;

use cofferdam_api::{Error, Ran, Receipt, Result};
use cofferdam_protocol::Milestone;

use super::results::{ending_of, kept, record};
use super::stream::{JobStream, StopReason};
use crate::journal::{CallRecord, Conclusion, EndingRecord, Seen};
use crate::link::{Link, unresponsive, violation};
use crate::state_folder::StateFolder;

pub struct JournalledJob<'a> {
    pub home: &'a StateFolder,
    /// The sandbox's key, and its name as the caller knows it.
    pub key: i64,
    pub sandbox: &'a str,
    pub call: &'a CallRecord,
}

/// How far one link got with a job.
pub enum Followed {
    Ended(EndingRecord),
    Left(Option<Milestone>),
    /// It could not start, and the journal has been told.
    Failed(Error),
    Unknown,
    LinkBroke,
}

impl JournalledJob<'_> {
    /// Fails if the guest is overdue or breaks the protocol.
    pub async fn follow(&self, job_stream: &mut JobStream<'_>, link: &Arc<Link>) -> Result<Followed> {
        Ok(match job_stream.follow(link).await {
            StopReason::Ended(ending) => Followed::Ended(ending_of(&ending)),
            StopReason::Left(milestone) => Followed::Left(milestone),
            StopReason::Failed(failure) => {
                let error = Error::from_guest(failure, self.sandbox);
                let refusal = Conclusion::Failed(error.clone().for_call(self.call.id(), Ran::No));
                record(self.home, self.key, self.call, &refusal, Seen(true), job_stream.channel.take());
                Followed::Failed(error)
            }
            StopReason::Unknown => Followed::Unknown,
            StopReason::LinkBroke => Followed::LinkBroke,
            StopReason::Overdue => return Err(unresponsive(self.sandbox)),
            StopReason::Violation(what) => return Err(violation(self.sandbox, what)),
        })
    }

    pub fn conclude(&self, job_stream: &mut JobStream, ending: EndingRecord, receipt: &Receipt, seen: Seen) {
        let conclusion = kept(self.call, ending, receipt);
        record(self.home, self.key, self.call, &conclusion, seen, job_stream.channel.take());
    }
}
