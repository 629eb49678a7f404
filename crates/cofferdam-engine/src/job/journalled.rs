//! A job that the journal knows: what its guest says of it becomes an error or a result on the record.

use std::sync::Arc;

use cofferdam_api::{Error, Ran, Receipt, Result};
use cofferdam_protocol::Milestone;

use super::results::{ending_of, kept, record};
use super::stream::{Follower, Pause};
use crate::journal::{Call, Conclusion, Ending, Seen};
use crate::link::{Link, unresponsive, violation};
use crate::state_folder::StateFolder;

pub struct JournalledJob<'a> {
    pub home: &'a StateFolder,
    /// The sandbox's key, and its name as the caller knows it.
    pub key: i64,
    pub sandbox: &'a str,
    pub call: &'a Call,
}

/// How far one link got with a job.
pub enum Followed {
    Ended(Ending),
    Left(Option<Milestone>),
    /// It could not start, and the journal has been told.
    Failed(Error),
    Unknown,
    LinkBroke,
}

impl JournalledJob<'_> {
    /// Fails if the guest is overdue or breaks the protocol.
    pub async fn follow(&self, follower: &mut Follower<'_>, link: &Arc<Link>) -> Result<Followed> {
        Ok(match follower.follow(link).await {
            Pause::Ended(ending) => Followed::Ended(ending_of(&ending)),
            Pause::Left(milestone) => Followed::Left(milestone),
            Pause::Failed(failure) => {
                let error = Error::from_guest(failure, self.sandbox);
                let refusal = Conclusion::Failed(error.clone().for_call(self.call.id(), Ran::No));
                record(self.home, self.key, self.call, &refusal, Seen(true), follower.channel.take());
                Followed::Failed(error)
            }
            Pause::Unknown => Followed::Unknown,
            Pause::LinkBroke => Followed::LinkBroke,
            Pause::Overdue => return Err(unresponsive(self.sandbox)),
            Pause::Violation(what) => return Err(violation(self.sandbox, what)),
        })
    }

    pub fn conclude(&self, follower: &mut Follower, ending: Ending, receipt: &Receipt, seen: Seen) {
        let conclusion = kept(self.call, ending, receipt);
        record(self.home, self.key, self.call, &conclusion, seen, follower.channel.take());
    }
}
