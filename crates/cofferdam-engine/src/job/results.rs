//! From the guest's account of an ending to a receipt, and to what the journal keeps of it.

use std::time::Duration;

use cofferdam_api::units::exact_millis;
use cofferdam_api::{CallKind, Done, Outcome, Output, Receipt, Repair, Tracked};
use cofferdam_protocol::Status;

use crate::journal::{CallRecord, Conclusion, EndingRecord, Seen, for_transcript};
use crate::link::Channel;
use crate::record::Record;
use crate::state_folder::StateFolder;

pub fn is_cut(outputs: &[Output; 2]) -> bool {
    outputs.iter().any(|output| output.omitted > 0)
}

pub fn ending_of(ending: &cofferdam_protocol::Ending) -> EndingRecord {
    let (outcome, exit_code, signal) = match ending.status {
        Status::Exited(code) => (Outcome::Exited, Some(code), None),
        Status::Signaled(signal) => (Outcome::Signaled, None, Some(signal)),
        Status::TimedOut => (Outcome::TimedOut, None, None),
        Status::Cancelled => (Outcome::Cancelled, None, None),
        Status::OomKilled => (Outcome::OomKilled, None, None),
        Status::Unknown => (Outcome::Lost, None, None),
    };
    let duration_ms = exact_millis(Duration::from_micros(ending.duration_us));
    let shell_ended = ending.ended_shell == Some(true);
    EndingRecord {
        exit_code,
        signal,
        duration_ms,
        left_running: ending.left_running,
        shell_ended,
        order: ending.order.iter().flatten().take(cofferdam_protocol::MAX_ORDER).copied().collect(),
        ..EndingRecord::new(outcome)
    }
}

pub fn receipt(id: &str, sandbox: &str, ending: EndingRecord, [stdout, stderr]: [Output; 2]) -> Receipt {
    Receipt {
        id: id.into(),
        replayed: false,
        redrawn: [None, None],
        sandbox: sandbox.into(),
        outcome: ending.outcome,
        exit_code: ending.exit_code,
        signal: ending.signal,
        stdout,
        stderr,
        duration_ms: ending.duration_ms,
        left_running: ending.left_running,
        generation: 0,
        repairs: Vec::new(),
        stopped_because: None,
        blocked: Vec::new(),
        unreachable: Vec::new(),
        shell_ended: ending.shell_ended,
        matched: None,
        waiting_for_input: false,
        screen: None,
        tracked: Tracked::default(),
    }
}

/// The gateway writes a refusal down before the command learns of it, so the journal has them all by now.
pub fn add_failed_connections(
    receipt: &mut Receipt,
    home: &StateFolder,
    record: &Record,
    call: &CallRecord,
    duration_ms: Option<f64>,
) {
    if call.called.kind == CallKind::Command && crate::gateway::is_needed(home, record) {
        for contact in home.journal.failures_during(record.key, call.id(), duration_ms).unwrap_or_default() {
            if contact.allowed { &mut receipt.unreachable } else { &mut receipt.blocked }
                .push(contact.endpoint);
        }
    }
}

/// The result of a call that has no receipt to give.
pub fn done<T>(value: T, replayed: bool, generation: u64, repairs: Vec<Repair>) -> Done<T> {
    Done { value, replayed, generation, repairs, tracked: Tracked::default() }
}

/// For a user's key the journal keeps the whole receipt, since a repeat must give it again. A client's retry comes
/// within moments, and gets a command's output from the guest.
pub fn kept(call: &CallRecord, ending: EndingRecord, receipt: &Receipt) -> Conclusion {
    let (kind, outputs) = (call.called.kind, [&receipt.stdout, &receipt.stderr]);
    let is_whole = call.keying.keyed && !(call.keying.for_retries && kind == CallKind::Command);
    let whole = || {
        crate::support::offload::if_large(outputs[0].data.len() + outputs[1].data.len(), || {
            outputs.map(Output::clone)
        })
    };
    Conclusion::Ended(ending, if is_whole { whole() } else { for_transcript(kind, outputs) })
}

/// The result is the caller's even if the journal cannot take it; the guest then keeps it for a later contact.
pub fn record(
    home: &StateFolder,
    key: i64,
    call: &CallRecord,
    conclusion: &Conclusion,
    seen: Seen,
    channel: Option<Channel>,
) {
    match (home.journal.conclude(key, call, conclusion, seen), channel) {
        (Ok(()), Some(mut channel)) => channel.collected = true,
        (Ok(()), None) => {}
        (Err(error), _) => home.notifier.say(format!("the result was not recorded: {error}")),
    }
}
