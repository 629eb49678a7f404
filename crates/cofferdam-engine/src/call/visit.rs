//! Calls that Cofferdam makes for itself, on one link and with no repair.

use std::sync::Arc;
use std::time::Duration;

use cofferdam_api::{CallKind, Called, Code, Command, Error, Outcome, Receipt, Result, Streams};
use cofferdam_protocol::{Answer, Event, Question, Role, Until};

use super::delivery::Delivery;
use super::follow::{Follower, Pause, Stay};
use super::request::Request;
use super::results::{ending_of, kept, receipt, record};
use crate::journal::{Call, Conclusion, Ending, Seen};
use crate::link::Link;
use crate::record::Record;
use crate::state_folder::StateFolder;
use crate::supervisor::{Connection, explain};

pub struct Visit {
    pub home: StateFolder,
    pub link: Arc<Link>,
    pub record: Arc<Record>,
}

/// Follows a job for the journal's sake alone.
pub(super) fn bystander(call: &Call, patience: Duration) -> Follower<'static> {
    let delivery = Delivery::new([None, None], [0, 0], call.max_output);
    Follower::new(call.id(), delivery, patience)
}

impl Visit {
    /// `None` if the link broke. A job with no id, such as a probe, stays out of the transcript.
    pub async fn run_own(&self, id: Option<&str>, command: Command) -> Result<Option<Receipt>> {
        let mut request = Request::for_command(&command, &self.record, &Streams::new())?;
        request.called.id = id.map_or(request.called.id, String::from);
        request.role = if command.detach { Role::Service } else { Role::Command };
        let mut call = request.call(&Connection { link: self.link.clone(), record: self.record.clone() });
        if id.is_some() {
            call = self.home.journal.begin(self.record.key, &call)?.unwrap_or(call);
        }
        let mut follower = bystander(&call, self.home.patience);
        follower.open.start = Some(request.start(&call));
        follower.stay = if command.detach { Stay::Start } else { Stay::Output };
        self.finish(&call, follower).await.map_err(|error| request.explain(error))
    }

    /// For each command that runs, what the journal is to say once it has been lost.
    pub async fn output_so_far(&self, results: &mut Vec<(Call, Conclusion)>) {
        let calls = self.home.journal.open_calls(self.record.key).unwrap_or_default();
        for call in calls.into_iter().filter(|call| call.called.kind == CallKind::Command) {
            let mut follower = bystander(&call, self.home.patience);
            follower.open.until = Until::Now;
            if let Pause::Left(_) = follower.follow(&self.link).await {
                let ending = follower.heard.main_ended.as_ref().map_or(Ending::new(Outcome::Lost), ending_of);
                let lost = kept(
                    &call,
                    ending.clone(),
                    &receipt(call.id(), &self.record.name, ending, follower.delivery.finish()),
                );
                results.push((call, lost));
            }
        }
    }

    async fn finish(&self, call: &Call, mut follower: Follower<'_>) -> Result<Option<Receipt>> {
        let (key, name) = (self.record.key, &self.record.name);
        let ending = match follower.follow(&self.link).await {
            Pause::Ended(ending) => {
                let why_new = |last| super::shell::why_new(&self.home.journal, key, call, last);
                Ending { new_shell: follower.heard.new_shell.and_then(why_new), ..ending_of(&ending) }
            }
            Pause::Left(_) => Ending::new(Outcome::Running),
            Pause::Unknown => Ending::new(Outcome::Lost),
            Pause::LinkBroke => return Ok(None),
            Pause::Failed(failure) => {
                let error = Error::from_guest(failure, name);
                record(
                    &self.home,
                    key,
                    call,
                    &Conclusion::Failed(error.clone()),
                    Seen(true),
                    follower.channel,
                );
                return Err(error);
            }
            Pause::Overdue => return Err(explain::failure(Code::Unresponsive, None, &self.record)),
            Pause::Violation(what) => return Err(explain::violation(name, what)),
        };
        let receipt = receipt(call.id(), name, ending.clone(), follower.delivery.finish());
        if ending.outcome != Outcome::Running {
            record(
                &self.home,
                key,
                call,
                &kept(call, ending, &receipt),
                Seen(follower.open.start.is_some()),
                follower.channel,
            );
        }
        Ok(Some(receipt))
    }
}

/// Moves results that no caller fetched into the journal. What it does not get to stays for the next contact.
pub async fn collect(visit: &Visit, at_most: Duration) {
    let work = async {
        let Some((Event::Answer(Answer::Ids(ids)), _)) = visit.link.ask(Question::Uncollected).next().await
        else {
            return;
        };
        for id in ids {
            let Ok(call) = visit.home.journal.call(visit.record.key, &id) else { return };
            // A job that the journal does not know is fetched only so that the guest may forget it.
            let call = call
                .unwrap_or_else(|| Call { called: Called { id, ..Called::default() }, ..Call::default() });
            let _ = visit.finish(&call, bystander(&call, at_most)).await;
        }
    };
    let _ = tokio::time::timeout(at_most, work).await;
}
