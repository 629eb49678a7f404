//! A sandbox's gateway is a process of its own, so that a job keeps its network when its caller has gone.
//!
//! Any caller starts it, and asks it before each call whether it serves the present guest. It ends with the sandbox.

mod control;
mod launch;
mod process;
mod rotation;
pub mod secrets;

pub use self::control::{attach, end, is_needed, is_running};
pub use self::launch::{serve_if_asked, start_with};
