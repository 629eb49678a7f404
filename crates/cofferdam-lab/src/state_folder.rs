//! A daemon's folder and its cgroup parent of the same name, and the sweeping of abandoned ones.

use std::fs::{self, DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use crate::wait::holds_within;
use crate::{cgroups, processes};

const PREFIX: &str = "cofferdam-lab-";

pub(crate) struct StateFolder {
    name: String,
    path: PathBuf,
    /// Shows that the folder is in use to sweepers in other pid namespaces, who cannot see its owner.
    _lock: File,
}

impl StateFolder {
    pub(crate) fn create() -> Self {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        sweep();
        loop {
            let name = format!("{PREFIX}{}-{}", std::process::id(), SERIAL.fetch_add(1, Ordering::Relaxed));
            let path = std::env::temp_dir().join(&name);
            // Others may pass through: a test may reach the socket as another user.
            match DirBuilder::new().mode(0o711).create(&path) {
                Ok(()) => {
                    let lock = File::open(&path).expect("open the state folder");
                    lock.lock().expect("lock the state folder");
                    return Self { name, path, _lock: lock };
                }
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => panic!("cannot create {}: {error}", path.display()),
            }
        }
    }

    pub(crate) fn cgroup_parent(&self) -> &str {
        &self.name
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path.join(name)
    }

    pub(crate) fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.join(name);
        fs::write(&path, content).unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
        path
    }
}

impl Drop for StateFolder {
    fn drop(&mut self) {
        if !holds_within(Duration::from_secs(10), || cgroups::remove(&self.name)) {
            eprintln!("cannot remove the cgroup {}", self.name);
        }
        if let Err(error) = fs::remove_dir_all(&self.path) {
            eprintln!("cannot remove {}: {error}", self.path.display());
        }
    }
}

/// Removes what killed tests left behind. Whatever resists is tried again by the next sweep.
fn sweep() {
    let temp = std::env::temp_dir();
    let places = cgroups::hierarchies().into_iter().chain([temp.clone()]);
    for entry in places.filter_map(|place| fs::read_dir(place).ok()).flatten().flatten() {
        let Ok(name) = entry.file_name().into_string() else { continue };
        let made_by_root = || entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == 0);
        if owner(&name).is_none_or(processes::is_alive) || !made_by_root() {
            continue;
        }
        let folder = temp.join(&name);
        let lock = File::open(&folder);
        if lock.as_ref().is_ok_and(|lock| lock.try_lock().is_err()) {
            continue;
        }
        if cgroups::remove(&name) && entry.path() == folder {
            let _ = fs::remove_dir_all(folder);
        }
    }
}

fn owner(name: &str) -> Option<u32> {
    let (pid, serial) = name.strip_prefix(PREFIX)?.split_once('-')?;
    serial.parse::<u32>().ok().and(pid.parse().ok())
}
