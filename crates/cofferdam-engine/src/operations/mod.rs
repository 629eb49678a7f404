//! What each operation does. A new one implements [`Execute`], in the file of its kind.

mod desktop;
mod doctor;
mod execute;
mod files;
mod gc;
mod groups;
#[cfg(feature = "serve")]
mod history;
mod jobs;
mod lifecycle;
mod planning;
mod platform;
mod ports;
mod recreate;
mod sandboxes;
mod snapshots;
mod status;
mod transcript;

pub use self::doctor::Check;
pub use self::execute::Execute;
pub use self::gc::Collected;
