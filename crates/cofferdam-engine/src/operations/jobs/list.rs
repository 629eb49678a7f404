//! Listing jobs.

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use cofferdam_api::units::exact_millis;
use cofferdam_api::{CallKind, JobList, JobStatus, ListJobs, Outcome, Result};
use cofferdam_protocol::{Answer, Question};

use crate::job::results::ending_of;
use crate::journal::{CallRecord, Conclusion, EndingRecord};
use crate::link::violation;
use crate::operations::execute::{Call, Execute};

#[async_trait]
impl Execute for ListJobs {
    async fn execute(self, Call { sandbox, .. }: Call<'_>) -> Result<Self::Output> {
        let (journal, key) = (&sandbox.home().journal, sandbox.key());
        let done = sandbox.ask(Question::Living).await?;
        let Answer::Living(living) = done.value.clone() else {
            return Err(violation(sandbox.name(), "it answered another question"));
        };
        sandbox.collect().await;
        let mut jobs: HashMap<String, (CallRecord, EndingRecord, u32)> = HashMap::new();
        for job in living {
            let running = EndingRecord {
                duration_ms: exact_millis(Duration::from_micros(job.elapsed_us)),
                ..EndingRecord::new(Outcome::Running)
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
        let status = |(call, EndingRecord { outcome, exit_code, signal, duration_ms, .. }, processes): (
            CallRecord,
            _,
            _,
        )| {
            JobStatus { call: call.called, outcome, exit_code, signal, duration_ms, processes }
        };
        Ok(done.map(|_| JobList { jobs: jobs.into_iter().map(status).collect() }))
    }
}
