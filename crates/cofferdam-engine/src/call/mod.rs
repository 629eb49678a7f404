//! A call from start to end: journal it, send it, follow it across broken links, journal its result.
//!
//! A call names the one guest boot that may run it. Sending it again is therefore always safe: that guest
//! starts it or resumes it, and any other guest refuses, which makes the call `lost`.

mod arrival;
mod attempt;
mod gateway;
mod group;
mod removal;
mod run;
mod sandbox;
#[cfg(test)]
mod tests;
mod tracking;

pub use self::attempt::Attempt;
pub use self::run::{check_repeat, run};
pub use self::sandbox::Sandbox;
