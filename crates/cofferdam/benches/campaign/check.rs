//! The checker: a pure function from the records to the promises that were broken.

use std::collections::HashMap;
use std::time::Duration;

use crate::plan::{Ending, Repeat};
use crate::records::{
    CallRecord, CommandRecord, FaultRecord, Leftover, Output, Receipt, Records, Reply, Span,
};

/// What a receipt keeps of a stream, and what the journal does for a call that had no id.
const KEPT: usize = 1 << 20;
const KEPT_WITHOUT_ID: usize = 16 << 10;
/// A link to a dead guest may look alive for this long if it is stalled, and calls sent on it are lost.
const STALE_LINK: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Breach {
    Double,
    FalseResult,
    PastDeadline,
    LeakedProcess,
    LeakedContainer,
    LeakedVolume,
}

pub struct Violation {
    pub breach: Breach,
    pub detail: String,
}

/// How often a command wrote each of its two lines.
#[derive(Clone, Copy, Debug, Default)]
struct Testimony {
    began: u32,
    wrote: u32,
}

pub fn check(records: &Records) -> Vec<Violation> {
    let mut violations = Vec::new();
    let mut testimonies: HashMap<&str, Testimony> = HashMap::new();
    for line in records.witness.lines() {
        match line.split_once(' ') {
            Some(("began", id)) => testimonies.entry(id).or_default().began += 1,
            Some(("wrote", id)) => testimonies.entry(id).or_default().wrote += 1,
            _ => violations
                .push(Violation { breach: Breach::FalseResult, detail: format!("stray line {line:?}") }),
        }
    }
    for command in &records.commands {
        let testimony = testimonies.get(command.plan.id.as_str()).copied().unwrap_or_default();
        let case = Case { command, testimony, faults: &records.faults };
        for (breach, what) in case.breaches() {
            violations.push(Violation { breach, detail: format!("{what}\n{}", case.history()) });
        }
    }
    for (leftover, what) in &records.leftovers {
        let breach = match leftover {
            Leftover::Process => Breach::LeakedProcess,
            Leftover::Container => Breach::LeakedContainer,
            Leftover::Volume => Breach::LeakedVolume,
        };
        violations.push(Violation { breach, detail: format!("{leftover:?} left after rm: {what}") });
    }
    violations
}

struct Case<'a> {
    command: &'a CommandRecord,
    testimony: Testimony,
    faults: &'a [FaultRecord],
}

fn require(holds: bool, otherwise: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

impl Case<'_> {
    fn breaches(&self) -> Vec<(Breach, String)> {
        let (plan, mut found) = (&self.command.plan, Vec::new());
        if self.testimony.began > 1 {
            found.push((Breach::Double, format!("it ran {} times", self.testimony.began)));
        }
        for call in &self.command.calls {
            if call.span.length() > plan.bound() || matches!(call.reply, Reply::Silence) {
                found.push((Breach::PastDeadline, format!("a call outlasted its {:.1?}", plan.bound())));
            }
            if let Err(lie) = self.judge(call) {
                found.push((Breach::FalseResult, lie));
            }
            let survivor = (Breach::LeakedProcess, "a process outlived the timeout".to_owned());
            found.extend(std::iter::repeat_n(survivor, call.survivors));
        }
        found
    }

    fn judge(&self, call: &CallRecord) -> Result<(), String> {
        match &call.reply {
            Reply::Receipt(receipt) => {
                self.judge_outcome(call, receipt)?;
                self.judge_output(receipt, 0, &receipt.stdout)?;
                self.judge_output(receipt, 1, &receipt.stderr)?;
                self.judge_repeat(receipt)
            }
            Reply::Error(error) if error.ran == "no" => {
                let not_over = |other: &&CallRecord| other.span.ended >= call.span.began;
                let another_may_have = self.command.calls.iter().filter(not_over).count() > 1;
                require(self.testimony.began == 0 || another_may_have, "ran=no, but it ran")
            }
            Reply::Garbage(text) => Err(format!("neither a receipt nor an error: {text:.300}")),
            Reply::Error(_) | Reply::Killed | Reply::Silence => Ok(()),
        }
    }

    fn judge_outcome(&self, call: &CallRecord, receipt: &Receipt) -> Result<(), String> {
        let plan = &self.command.plan;
        let so_far = Span { began: self.span().began, ended: call.span.ended };
        let was_attacked = || self.faults_during(so_far).any(|record| record.fault.ends_processes());
        let status = match (receipt.outcome.as_str(), receipt.exit_code, receipt.signal) {
            ("exited", Some(code), None) => {
                require(self.testimony.began > 0, "exited, but it never began")?;
                require(self.testimony.wrote > 0, "exited, but it never got to its end")?;
                let planned =
                    plan.ending == Ending::Exit(code) || (plan.ending, code) == (Ending::LeaveChild, 0);
                require(planned, "the wrong exit code")?;
                i32::from(code)
            }
            ("signaled", None, Some(signal)) => {
                let planned = plan.ending == Ending::Signal(signal) && self.testimony.wrote > 0;
                require(
                    planned || (matches!(signal, 9 | 15) && was_attacked()),
                    "a signal that nobody sent",
                )?;
                128 + i32::from(signal)
            }
            ("timed_out", None, None) => {
                require(so_far.length() >= plan.timeout, "timed out before its timeout")?;
                let was_unfinished = matches!(plan.ending, Ending::Hang { .. }) || self.testimony.wrote == 0;
                require(was_unfinished, "timed out, but it had finished")?;
                124
            }
            ("lost", None, None) => {
                require(was_attacked(), "lost, though no fault ended the sandbox's processes")?;
                125
            }
            _ => return Err("an outcome that nothing here can cause".into()),
        };
        require(!plan.keyed || receipt.id == plan.id, "another call's id")?;
        require(call.exit_status == Some(status), "the exit status contradicts the receipt")
    }

    /// What is shown must be what was written there. Only a command that was cut short may show less than all.
    fn judge_output(&self, receipt: &Receipt, stream: usize, output: &Output) -> Result<(), String> {
        let (plan, is_lost) = (&self.command.plan, receipt.outcome == "lost");
        let whole = plan.output(stream);
        require(self.testimony.began > 0 || output.bytes == 0, "output, but it never began")?;
        require(
            is_lost || self.testimony.wrote == 0 || output.bytes == whole.len(),
            "the wrong amount of output",
        )?;
        require(output.text.len() + output.omitted == output.bytes, "the output's counts do not add up")?;
        let written = whole.get(..output.bytes).ok_or("more output than it wrote")?;
        let parts = output.text.split_at_checked(output.omitted_at.unwrap_or(output.text.len()));
        let is_true = parts.is_some_and(|(head, tail)| written.starts_with(head) && written.ends_with(tail));
        require(is_true, "output that it did not write")?;
        let kept = if plan.keyed || self.command.calls.len() == 1 { KEPT } else { KEPT_WITHOUT_ID };
        require(is_lost || output.text.len() >= output.bytes.min(kept), "output was left out needlessly")
    }

    fn judge_repeat(&self, receipt: &Receipt) -> Result<(), String> {
        let first = self.command.calls.iter().find_map(|call| match &call.reply {
            Reply::Receipt(first) => Some(&**first),
            _ => None,
        });
        let first = first.unwrap_or(receipt);
        let same_ending = (&first.outcome, first.exit_code, first.signal)
            == (&receipt.outcome, receipt.exit_code, receipt.signal);
        require(same_ending, "a repeat ended differently")?;
        // Two callers at once may each have heard a different part before the sandbox died.
        let may_differ = receipt.outcome == "lost" && self.command.plan.repeat == Repeat::Concurrently;
        let same_output = first.stdout == receipt.stdout && first.stderr == receipt.stderr;
        require(same_output || may_differ, "a repeat gave other output")
    }

    fn span(&self) -> Span {
        let spans = self.command.calls.iter().map(|call| call.span);
        let join = |a: Span, b: Span| Span { began: a.began.min(b.began), ended: a.ended.max(b.ended) };
        spans.reduce(join).expect("a command has a call")
    }

    fn faults_during(&self, span: Span) -> impl Iterator<Item = &FaultRecord> {
        self.faults.iter().filter(move |record| {
            let felt = Span { ended: record.span.ended + STALE_LINK, ..record.span };
            record.concerns(&self.command.sandbox) && felt.overlaps(span)
        })
    }

    /// The calls and the faults around them, in seconds from the first call.
    fn history(&self) -> String {
        let (CommandRecord { sandbox, plan, calls }, origin) = (self.command, self.span().began);
        let when = |span: Span| {
            let [from, to] =
                [span.began, span.ended].map(|at| (at - origin).as_secs_f64() - (origin - at).as_secs_f64());
            format!("{from:+.3} to {to:+.3}")
        };
        let mut lines = vec![format!("    in {sandbox}: {plan:?}, {:?}", self.testimony)];
        for call in calls {
            let reply = match &call.reply {
                Reply::Receipt(receipt) => {
                    let Receipt { outcome, exit_code, signal, stdout, stderr, repairs, .. } = &**receipt;
                    format!(
                        "{outcome}, code {exit_code:?}, signal {signal:?}, {}+{} bytes, {} omitted, {repairs:?}",
                        stdout.bytes, stderr.bytes, stdout.omitted
                    )
                }
                Reply::Error(error) => format!("{error:?}"),
                Reply::Killed => "killed".into(),
                Reply::Silence | Reply::Garbage(_) => "no answer".into(),
            };
            lines.push(format!("    {} {:?} call: {reply}", when(call.span), call.door));
        }
        let faults = self.faults_during(self.span());
        lines.extend(faults.map(|record| format!("    {} {}", when(record.span), record.fault.name())));
        lines.join("\n")
    }
}
