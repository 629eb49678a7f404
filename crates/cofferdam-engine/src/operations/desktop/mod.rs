//! A sandbox's X11 desktop. Its calls are jobs in the guest, so they work on every backend and go through repair.

mod actions;
mod exchange;
mod gesture;
mod screenshot;

pub use self::actions::displays;
