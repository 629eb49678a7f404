//! A job starts at most once, hears each line at most once, and its output is read by offset with each byte once.

use super::scene::Scene;
use super::witness::{Testimony, Witness};
use super::{Breach, Findings, Violation, false_result, require};
use crate::records::{CallRecord, FaultRecord, JobRecord, JobStep, Receipt, Reply, surely_did_not_run};
use crate::request::Request;

struct Case<'a> {
    job: &'a JobRecord,
    testimony: Testimony<'a>,
    scene: Scene<'a>,
}

pub fn check(job: &JobRecord, witness: &Witness, faults: &[FaultRecord]) -> Vec<Violation> {
    let calls = job.steps.iter().flat_map(|step| &step.calls).collect();
    let case =
        Case { job, testimony: witness.of(&job.id), scene: Scene { sandbox: &job.sandbox, calls, faults } };
    case.scene.conclude(case.breaches(), || format!("job {}, {:?}", job.id, case.testimony))
}

impl Case<'_> {
    fn breaches(&self) -> Findings {
        let (Testimony { began, heard, .. }, mut found) = (&self.testimony, Findings::new());
        if *began > 1 {
            found.push((Breach::Double, format!("it started {began} times")));
        }
        let mut sent = Vec::new();
        for step in &self.job.steps {
            let effects = match &step.request {
                Request::Start { .. } => *began as usize,
                Request::Send { text, .. } => {
                    sent.push(text.trim_end());
                    let times = heard.iter().filter(|word| **word == text.trim_end()).count();
                    found.extend(
                        (times > 1).then(|| (Breach::Double, format!("it heard {text:?} {times} times"))),
                    );
                    times
                }
                _ => 0,
            };
            let is_denied = effects > 0 && surely_did_not_run(&step.calls);
            found.extend(false_result(require(!is_denied, "ran=no, but it ran")));
            found.extend(step.calls.iter().filter_map(|call| false_result(self.judge(step, call))));
        }
        let was_sent = heard.iter().all(|word| sent.contains(word));
        found.extend(false_result(require(was_sent, "it heard what nobody sent")));
        found
    }

    fn judge(&self, step: &JobStep, call: &CallRecord) -> Result<(), String> {
        match &call.reply {
            Reply::Receipt(receipt) => {
                self.judge_outcome(step, call, receipt)?;
                self.judge_output(step, receipt)
            }
            // The job may be on its way out for a reason of the story's own.
            Reply::Error(error)
                if matches!(error.code.as_str(), "job_finished" | "input_closed")
                    && (self.was_killed(call) || self.scene.was_attacked(call)) =>
            {
                Ok(())
            }
            Reply::Error(error) => self.scene.judge_error(call, error),
            _ => Ok(()),
        }
    }

    fn was_killed(&self, by: &CallRecord) -> bool {
        let kills = self.job.steps.iter().filter(|step| matches!(step.request, Request::Kill { .. }));
        kills.flat_map(|step| &step.calls).any(|kill| kill.span.began <= by.span.ended)
    }

    fn judge_outcome(&self, step: &JobStep, call: &CallRecord, receipt: &Receipt) -> Result<(), String> {
        match (receipt.outcome.as_str(), &step.request) {
            ("running", Request::Kill { .. } | Request::Wait { pattern: None, .. }) => {
                Err("it returned while the job ran".into())
            }
            ("running", Request::Wait { pattern: Some(word), .. }) => {
                require(receipt.stdout.text.contains(word), "it returned before the pattern came")
            }
            ("running", _) => Ok(()),
            ("exited", _) => {
                require(JobRecord::is_told_to_exit(&self.testimony.heard), "exited, but nobody told it to")?;
                require(receipt.exit_code == Some(self.job.exit_code), "the wrong exit code")
            }
            ("cancelled", _) => require(self.was_killed(call), "cancelled, but nobody killed it"),
            ("lost" | "signaled", _) => require(
                self.scene.was_attacked(call),
                "it died, though no fault ended the sandbox's processes",
            ),
            _ => Err("an outcome that nothing here can cause".into()),
        }
    }

    /// Each read starts where the last one ended, so together they are the whole output if each is true.
    fn judge_output(&self, step: &JobStep, receipt: &Receipt) -> Result<(), String> {
        let since = match step.request {
            Request::Start { .. } => return Ok(()),
            Request::Output { since, .. } | Request::Wait { since, .. } => since,
            _ => 0,
        };
        let (output, whole) = (&receipt.stdout, self.job.output(&self.testimony.heard));
        require(output.omitted == 0 && output.text.len() == output.bytes, "output was left out")?;
        require(output.bytes == 0 || output.offset == since, "output from another offset")?;
        let rest = whole.get(since..).unwrap_or_default();
        require(rest.starts_with(&output.text), "output that it did not write there")?;
        require(receipt.outcome != "exited" || output.text == rest, "exited, with less than all its output")
    }
}
