//! The library's handles. Each method is one typed request, which the engine or a server's client carries.

mod desktop;
mod files;
mod forward;
mod groups;
mod home;
mod job;
mod sandbox;
mod snapshots;
mod transcript;
mod uploads;

pub use self::desktop::Desktop;
pub use self::files::Files;
pub use self::forward::Forward;
pub use self::groups::{Plan, PlannedService};
pub use self::home::Home;
pub use self::job::Job;
pub use self::sandbox::Sandbox;
pub use self::snapshots::Snapshots;
pub use self::transcript::Transcript;
