//! Helpers that know nothing of sandboxes.

pub mod capture;
pub mod folders;
pub mod lock;
pub mod offload;
pub mod patience;
pub mod signals;
