//! A careful user of one operation: asks again, where that is safe, whenever a call leaves the result unknown.

use std::thread;

use crate::doors::call;
use crate::plan::{Door, Manner, Repeat};
use crate::records::{CallRecord, Reply};
use crate::request::Request;
use crate::stage::Target;

const MAX_ATTEMPTS: usize = 5;

pub struct Errand {
    pub request: Request,
    pub manner: Manner,
    /// The caller's id, if the manner is keyed.
    pub id: String,
    /// The id that marks the processes which it concerns.
    pub subject: String,
}

/// Gives the calls in the order in which they ended.
pub fn carry_out(target: &Target, errand: &Errand) -> Vec<CallRecord> {
    let Manner { door, repeat, .. } = errand.manner;
    let mut calls = thread::scope(|scope| {
        let twin =
            (repeat == Repeat::Concurrently).then(|| scope.spawn(|| insist(target, errand, door.other())));
        let mut calls = insist(target, errand, door);
        calls.extend(twin.into_iter().flat_map(|twin| twin.join().expect("the second caller ends")));
        calls
    });
    if repeat == Repeat::Afterwards {
        calls.extend(insist(target, errand, door.other()));
    }
    calls.sort_by_key(|call| call.span.ended);
    calls
}

fn insist(target: &Target, errand: &Errand, door: Door) -> Vec<CallRecord> {
    let request = &errand.request;
    let mut id = (errand.manner.keyed && !request.is_idempotent()).then(|| errand.id.clone());
    let mut calls = Vec::new();
    loop {
        let call = call(target, errand, door, id.as_deref());
        let is_unknown = match &call.reply {
            Reply::Killed => {
                target.note_killed_caller();
                true
            }
            Reply::Error(error) => {
                if error.code == "crash_loop" {
                    // As the error's hint says. If this fails, the next call says so.
                    let _ = target.cli(&["up", &target.name]).output();
                }
                if request.runs_a_script() {
                    id = id.or(error.id.clone());
                    error.ran == "maybe"
                } else {
                    error.retryable || error.code == "crash_loop"
                }
            }
            _ => false,
        };
        calls.push(call);
        if !is_unknown || !(id.is_some() || request.is_idempotent()) || calls.len() == MAX_ATTEMPTS {
            return calls;
        }
    }
}
