use std::collections::HashMap;
use std::time::Duration;

use cofferdam_protocol::{Answer, Question};
use serde::Serialize;

use crate::call::ending_of;
use crate::error::Result;
use crate::journal::{Call, Conclusion, Ending};
use crate::receipt::Outcome;
use crate::sandbox::Sandbox;
use crate::supervisor::explain;
use crate::transcript::{CallKind, Called};
use crate::units::exact_millis;

/// A job in a listing.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct JobStatus {
    /// Its id, command and so on.
    #[serde(flatten)]
    pub call: Called,
    /// Of its main process.
    pub outcome: Outcome,
    /// As in its receipt.
    pub exit_code: Option<u8>,
    /// As in its receipt.
    pub signal: Option<u8>,
    /// As in its receipt.
    pub duration_ms: f64,
    /// How many of its processes live.
    pub processes: u32,
}

impl Sandbox {
    /// Every job that has a living process, and the latest thousand or more that ended with no caller to see how.
    pub async fn jobs(&self) -> Result<Vec<JobStatus>> {
        let (journal, key) = (&self.home().journal, self.key());
        let Answer::Living(living) = self.ask(Question::Living).await?.value else {
            return Err(explain::violation(self.name(), "it answered another question"));
        };
        self.collect().await;
        let mut jobs: HashMap<String, (Call, Ending, u32)> = HashMap::new();
        for job in living {
            let running = Ending {
                duration_ms: exact_millis(Duration::from_micros(job.elapsed_us)),
                ..Ending::new(Outcome::Running)
            };
            let ending = job.ending.as_ref().map_or(running, ending_of);
            let call = journal.call(key, &job.id)?.filter(|call| call.called.kind == CallKind::Command);
            jobs.extend(call.map(|call| (job.id, (call, ending, job.processes))));
        }
        for call in journal.unseen_commands(key)? {
            if let Some(Conclusion::Ended(ending, _)) = journal.conclusion(key, call.id())? {
                jobs.entry(call.id().into()).or_insert((call, ending, 0));
            }
        }
        let mut jobs: Vec<_> = jobs.into_values().collect();
        jobs.sort_by_key(|(call, ..)| (call.generation, call.ticket));
        let status =
            |(call, Ending { outcome, exit_code, signal, duration_ms, .. }, processes): (Call, _, _)| {
                JobStatus { call: call.called, outcome, exit_code, signal, duration_ms, processes }
            };
        Ok(jobs.into_iter().map(status).collect())
    }
}
