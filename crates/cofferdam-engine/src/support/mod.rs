//! Helpers that know nothing of sandboxes.

pub mod capture;
pub mod folders;
pub mod lock;
pub mod offload;
pub mod patience;
pub mod signals;

/// Boxes the future of an `async fn`. Its body is then compiled once, here, and not again in each crate that awaits it.
/// A warm call also does not carry the room for it about.
pub use async_recursion::async_recursion as boxed;
