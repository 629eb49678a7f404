//! A lasting shell keeps its state, or the loss has a cause and is reported.
//!
//! Each command notes the id that it finds in a variable, and leaves its own. In all else it is a command like any.

use std::collections::BTreeMap;

use super::scene::Scene;
use super::witness::Witness;
use super::{Violation, false_result, require};
use crate::plan::Ending;
use crate::records::{CommandRecord, FaultRecord, Receipt, Reply};

pub fn check(commands: &[CommandRecord], witness: &Witness, faults: &[FaultRecord]) -> Vec<Violation> {
    // For each shell, the last command that surely ran there, and those since.
    let mut shells: BTreeMap<_, Vec<&CommandRecord>> = BTreeMap::new();
    let mut violations = Vec::new();
    for command in commands {
        let Some(shell) = &command.plan.shell else { continue };
        let earlier = shells.entry((&command.sandbox, shell)).or_default();
        let Some(found) = witness.of(&command.plan.id).found else {
            earlier.extend((!earlier.is_empty()).then_some(command));
            continue;
        };
        if !earlier.is_empty() {
            let calls = earlier.iter().chain([&command]).flat_map(|command| &command.calls).collect();
            let scene = Scene { sandbox: &command.sandbox, calls, faults };
            let lie = false_result(judge(earlier, command, found, &scene));
            violations
                .extend(scene.explain(Vec::from_iter(lie), || format!("{:?} found {found:?}", command.plan)));
        }
        *earlier = vec![command];
    }
    violations
}

fn receipts(command: &CommandRecord) -> impl Iterator<Item = &Receipt> {
    command.calls.iter().filter_map(|call| call.reply.receipt())
}

fn judge(
    earlier: &[&CommandRecord],
    command: &CommandRecord,
    found: &str,
    scene: &Scene,
) -> Result<(), String> {
    let says_restarted = |command: &CommandRecord| {
        command
            .calls
            .iter()
            .flat_map(|call| call.reply.repairs())
            .any(|repair| repair.action == "shell_restarted")
    };
    if !found.is_empty() {
        require(
            earlier.iter().any(|other| other.plan.id == found),
            "it found an older or another shell's state",
        )?;
        return require(!says_restarted(command), "shell_restarted, but the state is there");
    }
    // A timeout costs a shell that does not heed it.
    let was_ended = earlier.iter().any(|other| match other.plan.ending {
        Ending::ExitShell(_) => true,
        Ending::Hang { .. } => receipts(other).any(|receipt| receipt.shell_ended),
        _ => false,
    });
    let last_call = command.calls.last().expect("a command has a call");
    require(was_ended || scene.was_attacked(last_call), "the shell lost its state for no reason")?;
    // The report goes to one caller, who may have been killed, or be that of a command that was cut short.
    let since = || earlier[1..].iter().copied().chain([command]);
    let went_unheard = since().any(|other| {
        let is_cut_short = |reply: &Reply| reply.receipt().is_none_or(|receipt| receipt.outcome == "lost");
        other.calls.iter().any(|call| is_cut_short(&call.reply))
    });
    require(since().any(says_restarted) || went_unheard, "the shell lost its state, and nothing said so")
}
