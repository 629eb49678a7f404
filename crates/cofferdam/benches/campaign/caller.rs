//! A careful user of one command: asks again, by id, whenever a call leaves the result unknown.

use std::thread;

use crate::doors::call;
use crate::plan::{Door, Plan, Repeat};
use crate::records::{CallRecord, CommandRecord, Reply};
use crate::stage::Target;

const MAX_ATTEMPTS: usize = 5;

pub fn carry_out(target: &Target, plan: Plan) -> CommandRecord {
    let other_door = if plan.door == Door::Cli { Door::Library } else { Door::Cli };
    let mut calls = thread::scope(|scope| {
        let twin =
            (plan.repeat == Repeat::Concurrently).then(|| scope.spawn(|| insist(target, &plan, other_door)));
        let mut calls = insist(target, &plan, plan.door);
        calls.extend(twin.into_iter().flat_map(|twin| twin.join().expect("the second caller ends")));
        calls
    });
    if plan.repeat == Repeat::Afterwards {
        calls.extend(insist(target, &plan, other_door));
    }
    calls.sort_by_key(|call| call.span.ended);
    CommandRecord { sandbox: target.name.clone(), plan, calls }
}

fn insist(target: &Target, plan: &Plan, door: Door) -> Vec<CallRecord> {
    let (mut id, mut calls) = (plan.keyed.then(|| plan.id.clone()), Vec::new());
    loop {
        let call = call(target, plan, door, id.as_deref());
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
                id = id.or(error.id.clone());
                error.ran == "maybe" && id.is_some()
            }
            _ => false,
        };
        calls.push(call);
        if !is_unknown || calls.len() == MAX_ATTEMPTS {
            return calls;
        }
    }
}
