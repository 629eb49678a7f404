//! The program that Cofferdam puts in a sandbox.
//!
//! This crate is a part of `cofferdam`, which pins its exact version. Its items are not a stable interface.

#[cfg(target_os = "linux")]
mod edit;
#[cfg(all(target_os = "linux", any(test, fuzzing)))]
pub mod fuzzing;
#[cfg(target_os = "linux")]
mod guest;

#[cfg(target_os = "linux")]
pub use guest::main;

/// The guest as a static Linux program, for the architecture that this crate was built for.
pub static PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest"));
