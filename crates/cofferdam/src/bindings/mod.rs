//! What the Python and TypeScript packages share: calls by name, with JSON in and events out.

mod call;
mod event;
mod exit;
mod handles;
mod operations;
pub(crate) mod pipe;

pub use self::call::{Call, Request};
pub use self::event::Event;
pub use self::exit::wind_down;
pub use self::handles::{Handles, Place};
