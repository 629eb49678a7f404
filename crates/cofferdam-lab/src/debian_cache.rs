//! The Debian root file system, which takes a minute to build and so is built once for all test processes.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::programs;

const RECIPE: &str = include_str!("shell/debian-root.sh");

pub(crate) fn root_tar() -> PathBuf {
    let folder = cache_folder();
    fs::create_dir_all(&folder).unwrap_or_else(|error| panic!("cannot create {}: {error}", folder.display()));
    let lock = File::create(folder.join("debian.lock")).expect("create the cache's lock file");
    lock.lock().expect("lock the cache");

    let tar = folder.join(format!("debian-{:016x}.tar", fingerprint()));
    if !tar.exists() {
        let (root, partial) = (folder.join("debian-root"), folder.join("debian.partial"));
        // An interrupted build may have left it.
        let _ = fs::remove_dir_all(&root);
        // The namespaces keep debootstrap's mounts and processes off the host.
        // The environment is inherited, since it may name a proxy.
        programs::run(
            Command::new(programs::locate("unshare"))
                .args([
                    "--mount",
                    "--pid",
                    "--fork",
                    "--kill-child",
                    "--mount-proc",
                    "sh",
                    "-euc",
                    RECIPE,
                    "sh",
                ])
                .args([&root, &partial])
                .env("PATH", programs::SYSTEM_PATH)
                // Shares the lock, so that a build that outlives this process still keeps others out.
                .stdin(lock.try_clone().expect("share the cache's lock")),
        );
        fs::rename(partial, &tar).expect("move the Debian root file system into the cache");
        fs::remove_dir_all(root).expect("remove the unpacked Debian root file system");
    }
    tar
}

fn cache_folder() -> PathBuf {
    let workspace =
        Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the crate is in a workspace");
    workspace.join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into())).join("lab")
}

/// Changes with the recipe and the host's release.
fn fingerprint() -> u64 {
    let mut hasher = DefaultHasher::new();
    (RECIPE, fs::read("/etc/os-release").ok()).hash(&mut hasher);
    hasher.finish()
}
