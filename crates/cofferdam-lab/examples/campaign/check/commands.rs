//! A command runs at most once, and each of its receipts is true.

use super::scene::Scene;
use super::witness::{Testimony, Witness};
use super::{Breach, Violation, false_result, require};
use crate::plan::{Ending, Repeat};
use crate::records::{CallRecord, CommandRecord, FaultRecord, Output, Receipt, Reply};

/// What a receipt keeps of a stream, and what the journal does for a call that had no id.
const KEPT: usize = 1 << 20;
const KEPT_WITHOUT_ID: usize = 16 << 10;

struct Case<'a> {
    command: &'a CommandRecord,
    testimony: Testimony<'a>,
    scene: Scene<'a>,
}

pub fn check(command: &CommandRecord, witness: &Witness, faults: &[FaultRecord]) -> Vec<Violation> {
    let scene = Scene { sandbox: &command.sandbox, calls: command.calls.iter().collect(), faults };
    let case = Case { command, testimony: witness.of(&command.plan.id), scene };
    let runs = case.testimony.began;
    let double = (runs > 1).then(|| (Breach::Double, format!("it ran {runs} times")));
    let lies = command.calls.iter().filter_map(|call| false_result(case.judge(call)));
    case.scene.conclude(double.into_iter().chain(lies).collect(), || {
        format!("{:?}, {:?}", command.plan, case.testimony)
    })
}

impl Case<'_> {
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
            Reply::Done(_) => Err("a result that is no receipt".into()),
            Reply::Error(_) | Reply::Killed | Reply::Silence | Reply::Garbage(_) => Ok(()),
        }
    }

    fn judge_outcome(&self, call: &CallRecord, receipt: &Receipt) -> Result<(), String> {
        let plan = &self.command.plan;
        let (so_far, was_attacked) = (self.scene.until(call), || self.scene.was_attacked(call));
        let status = match (receipt.outcome.as_str(), receipt.exit_code, receipt.signal) {
            ("exited", Some(code), None) => {
                require(self.testimony.began > 0, "exited, but it never began")?;
                require(self.testimony.wrote > 0, "exited, but it never got to its end")?;
                let planned = [Ending::Exit(code), Ending::ExitShell(code)].contains(&plan.ending)
                    || (plan.ending, code) == (Ending::LeaveChild, 0);
                let ends_shell = plan.ending == Ending::ExitShell(code);
                require(receipt.shell_ended == ends_shell || was_attacked(), "shell_ended is wrong")?;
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
        require(!plan.manner.keyed || receipt.id == plan.id, "another call's id")?;
        require(call.exit_status == Some(status), "the exit status contradicts the receipt")
    }

    /// What is shown must be what was written there. Only a command that was cut short may show less than all.
    fn judge_output(&self, receipt: &Receipt, stream: usize, output: &Output) -> Result<(), String> {
        let (plan, is_lost) = (&self.command.plan, receipt.outcome == "lost");
        let whole = plan.output(stream);
        // A shell may tell of a child that a signal has ended.
        let of_bash = output.text.rsplit_once("bash: line ").filter(|(_, notice)| notice.contains("Killed"));
        let before_notice = (of_bash.map(|(own, _)| own)).or_else(|| {
            ["Terminated\n", "Killed\n"].iter().find_map(|notice| output.text.strip_suffix(notice))
        });
        if let Some(own) = before_notice.filter(|_| stream == 1 && receipt.outcome != "exited") {
            return require(whole.starts_with(own), "output that it did not write");
        }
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
        let kept = if plan.manner.keyed || self.command.calls.len() == 1 { KEPT } else { KEPT_WITHOUT_ID };
        require(is_lost || output.text.len() >= output.bytes.min(kept), "output was left out needlessly")
    }

    fn judge_repeat(&self, receipt: &Receipt) -> Result<(), String> {
        let first = self.command.calls.iter().find_map(|call| call.reply.receipt());
        let first = first.unwrap_or(receipt);
        let same_ending = (&first.outcome, first.exit_code, first.signal)
            == (&receipt.outcome, receipt.exit_code, receipt.signal);
        require(same_ending, "a repeat ended differently")?;
        // Two callers at once may each have heard a different part before the sandbox died.
        let may_differ = receipt.outcome == "lost" && self.command.plan.manner.repeat == Repeat::Concurrently;
        let same_output = first.stdout == receipt.stdout && first.stderr == receipt.stderr;
        require(same_output || may_differ, "a repeat gave other output")
    }
}
