//! What each operation does. A new one implements [`Execute`], in the file of its kind.

mod desktop;
mod execute;
mod files;
mod jobs;
mod platform;
mod ports;
mod sandboxes;
pub mod status;
mod transcript;

pub use self::execute::Execute;
