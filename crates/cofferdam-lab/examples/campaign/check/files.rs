//! A file is whole, old or new; a change is made at most once; and one that was acknowledged is there.

use super::scene::Scene;
use super::{Breach, Findings, Violation, false_result, require};
use crate::records::{FaultRecord, FileRecord, FileStep, Reply, is_acknowledged, surely_did_not_run};

pub fn check(file: &FileRecord, faults: &[FaultRecord]) -> Vec<Violation> {
    let check_step = |(number, step): (usize, &FileStep)| {
        let scene =
            Scene { sandbox: &file.sandbox, calls: step.calls.iter().chain(&step.reads).collect(), faults };
        let sizes =
            [&step.before, &step.expected, &step.found].map(|content| content.as_ref().map(String::len));
        scene.conclude(breaches(step, &scene), || {
            format!("change {number} of {}; bytes before, expected and found: {sizes:?}", file.path)
        })
    };
    file.steps.iter().enumerate().flat_map(check_step).collect()
}

fn breaches(step: &FileStep, scene: &Scene) -> Findings {
    let mut found = Findings::new();
    let is_whole = |content: &Option<String>| *content == step.before || *content == step.expected;
    if step.twice.is_some() && step.found == step.twice {
        found.push((Breach::Double, "the change was made twice".into()));
    } else if !is_whole(&step.found) {
        found.push((Breach::TornFile, "the file is neither the old nor the new".into()));
    } else if is_acknowledged(&step.calls) {
        found.extend(false_result(require(step.found == step.expected, "acknowledged, but not there")));
    } else if surely_did_not_run(&step.calls) {
        found.extend(false_result(require(step.found == step.before, "ran=no, but the file has changed")));
    }
    for call in &step.calls {
        found.extend(false_result(match &call.reply {
            Reply::Done(done) if !step.is_late_repeat => {
                require(done.size_after == step.expected.as_ref().map(String::len), "the wrong size")
            }
            Reply::Error(error) => scene.judge_error(call, error),
            _ => Ok(()),
        }));
    }
    let acknowledged = step.calls.iter().find(|call| matches!(call.reply, Reply::Done(_)));
    for read in &step.reads {
        match &read.reply {
            Reply::Done(done) if !is_whole(&done.text) => {
                found.push((Breach::TornFile, "a read gave neither the old nor the new".into()));
            }
            Reply::Done(done) if acknowledged.is_some_and(|change| change.span.ended < read.span.began) => {
                found.extend(false_result(require(done.text == step.expected, "a later read gave the old")));
            }
            Reply::Error(error) => found.extend(false_result(scene.judge_error(read, error))),
            _ => {}
        }
    }
    found
}
