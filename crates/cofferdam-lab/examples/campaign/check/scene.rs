//! Some calls that belong together and the faults around them, with the checks that hold for every call.

use std::time::Duration;

use super::{Breach, Findings, Violation, require};
use crate::records::{CallRecord, Failure, FaultRecord, Receipt, Reply, Span};

/// A link to a dead guest may look alive for this long if it is stalled, and calls sent on it are lost.
const STALE_LINK: Duration = Duration::from_secs(5);

pub struct Scene<'a> {
    pub sandbox: &'a str,
    pub calls: Vec<&'a CallRecord>,
    pub faults: &'a [FaultRecord],
}

impl Scene<'_> {
    /// Adds what is wrong with any of the calls as such, and gives each finding the scene's history.
    pub fn conclude(&self, mut found: Findings, subject: impl Fn() -> String) -> Vec<Violation> {
        for call in &self.calls {
            if call.span.length() > call.bound || matches!(call.reply, Reply::Silence) {
                found.push((Breach::PastDeadline, format!("a call outlasted its {:.1?}", call.bound)));
            }
            if let Reply::Garbage(text) = &call.reply {
                found.push((Breach::FalseResult, format!("neither a result nor an error: {text:.300}")));
            }
            let survivor = || (Breach::LeakedProcess, "a process outlived its timeout or kill".to_owned());
            found.extend(std::iter::repeat_with(survivor).take(call.survivors));
        }
        self.explain(found, subject)
    }

    pub fn explain(&self, found: Findings, subject: impl Fn() -> String) -> Vec<Violation> {
        let explain = |(breach, what)| Violation {
            breach,
            detail: format!("{what}\n    in {}: {}\n{}", self.sandbox, subject(), self.history()),
        };
        found.into_iter().map(explain).collect()
    }

    /// From the first call's start to this one's end.
    pub fn until(&self, call: &CallRecord) -> Span {
        Span { began: self.span().began, ended: call.span.ended }
    }

    /// Whether a fault had ended the sandbox's processes by the end of this call.
    pub fn was_attacked(&self, call: &CallRecord) -> bool {
        self.faults_during(self.until(call)).any(|record| record.fault.ends_processes())
    }

    /// Every request here is sound, so an error may blame only the sandbox or the way to it.
    pub fn judge_error(&self, call: &CallRecord, error: &Failure) -> Result<(), String> {
        match error.code.as_str() {
            "backend_unreachable" | "unresponsive" | "crash_loop" | "sandbox_paused" => Ok(()),
            "guest_unavailable" | "sandbox_stopped" | "sandbox_gone" | "cancelled" | "job_finished" => {
                require(self.was_attacked(call), "it failed, though no fault ended the sandbox's processes")
            }
            _ => Err("an error that nothing here can cause".into()),
        }
    }

    fn span(&self) -> Span {
        let join = |a: Span, b: Span| Span { began: a.began.min(b.began), ended: a.ended.max(b.ended) };
        self.calls.iter().map(|call| call.span).reduce(join).expect("a scene has a call")
    }

    fn faults_during(&self, span: Span) -> impl Iterator<Item = &FaultRecord> {
        self.faults.iter().filter(move |record| {
            let felt = Span { ended: record.span.ended + STALE_LINK, ..record.span };
            record.concerns(self.sandbox) && felt.overlaps(span)
        })
    }

    /// The calls and the faults around them, in seconds from the first call.
    fn history(&self) -> String {
        let origin = self.span().began;
        let when = |span: Span| {
            let [from, to] =
                [span.began, span.ended].map(|at| (at - origin).as_secs_f64() - (origin - at).as_secs_f64());
            format!("{from:+.3} to {to:+.3}")
        };
        let describe = |call: &&CallRecord| {
            let reply = match &call.reply {
                Reply::Receipt(receipt) => {
                    let Receipt { outcome, exit_code, signal, stdout, stderr, repairs, generation, .. } =
                        &**receipt;
                    format!(
                        "{outcome}, code {exit_code:?}, signal {signal:?}, {}+{} bytes from {}, {} omitted, \
                         generation {generation}, {repairs:?}",
                        stdout.bytes, stderr.bytes, stdout.offset, stdout.omitted
                    )
                }
                Reply::Done(done) => format!("done, {:?}", done.repairs),
                Reply::Error(error) => format!("{error:?}"),
                Reply::Killed => "killed".into(),
                Reply::Silence | Reply::Garbage(_) => "no answer".into(),
            };
            format!("    {} {} by {:?}: {reply}", when(call.span), call.kind, call.door)
        };
        let faults = self.faults_during(self.span());
        let faults = faults.map(|record| format!("    {} {}", when(record.span), record.fault.name()));
        self.calls.iter().map(describe).chain(faults).collect::<Vec<_>>().join("\n")
    }
}
