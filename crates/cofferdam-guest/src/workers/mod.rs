mod desktop;
mod files;
pub mod keeper;
pub mod ports;
pub mod runner;
pub mod shell;
mod snapshot;

use std::path::PathBuf;

use self::keeper::KeeperPool;
use crate::system::OomCounter;
use cofferdam_protocol::Settings;

/// What all jobs of one server draw on.
pub struct Resources {
    pub settings: Settings,
    pub folder: PathBuf,
    pub keepers: KeeperPool,
    pub oom: OomCounter,
}
