//! The bodies of the targets in `.fuzz/`. Each panics if a rule is broken, and says whether its input was accepted.

mod edits;
mod frames;
#[cfg(test)]
#[path = "../../../../.fuzz/replay.rs"]
mod replay;

pub use self::edits::{diffs, replacements};
pub use self::frames::{guest_frames, host_frames, transfer};

#[test]
fn every_target_holds_on_its_seeds() {
    replay::replay("host_frames", host_frames);
    replay::replay("guest_frames", guest_frames);
    replay::replay("transfer", transfer);
    replay::replay("diffs", diffs);
    replay::replay("replacements", replacements);
}
