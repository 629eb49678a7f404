//! The handlers. They only translate.

mod answer;
pub mod builds;
pub mod calls;
pub mod events;
pub mod history;
pub mod mcp;
pub mod ports;
pub mod previews;
pub mod sandboxes;
pub mod snapshots;
pub mod tools;
pub mod transcript;
pub mod typed;
