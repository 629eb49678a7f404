//! The bodies of the targets in `.fuzz/`. Each panics if a rule is broken, and says whether its input was accepted.

#[cfg(test)]
#[path = "../../../.fuzz/replay.rs"]
mod replay;

pub use crate::spec::fuzzing::spec_files;
pub use crate::tools::fuzzing::tool_arguments;

#[test]
fn every_target_holds_on_its_seeds() {
    replay::replay("tool_arguments", tool_arguments);
    replay::replay("spec_files", spec_files);
}
