//! Files on their way between a guest, the store and the host's disk. Nothing here reconnects or repairs.

pub mod apply;
mod capture;
mod exchange;
mod git_index;
mod intake;
pub mod patch;
mod push;
mod release;
pub mod selection;

pub use self::capture::{Captured, places};
pub use self::intake::import;
#[cfg(test)]
pub use self::intake::take_in;
