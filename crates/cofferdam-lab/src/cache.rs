//! `target/lab`: servers that were unpacked there, and archives that are built once for all test processes.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::programs;

const DEBIAN_ROOT: &str = include_str!("shell/debian-root.sh");

pub(crate) fn folder() -> PathBuf {
    let workspace =
        Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the crate is in a workspace");
    workspace.join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into())).join("lab")
}

/// The archive for this `recipe`. If there is none, `build` gets its path, and that of a folder to make and work in.
pub(crate) fn tar(name: &str, recipe: impl Hash, build: impl FnOnce(&Path, &Path)) -> PathBuf {
    let folder = folder();
    fs::create_dir_all(&folder).unwrap_or_else(|error| panic!("cannot create {}: {error}", folder.display()));
    let lock = File::create(folder.join(format!("{name}.lock"))).expect("create the cache's lock file");
    lock.lock().expect("lock the cache");

    let mut hasher = DefaultHasher::new();
    recipe.hash(&mut hasher);
    let tar = folder.join(format!("{name}-{:016x}.tar", hasher.finish()));
    if !tar.exists() {
        // A build whose starter was killed may still be running, so each has paths of its own.
        let [partial, work] =
            ["partial", "work"].map(|end| folder.join(format!("{name}.{}.{end}", std::process::id())));
        build(&partial, &work);
        fs::rename(partial, &tar).expect("move the archive into the cache");
        let _ = fs::remove_dir_all(work);
    }
    tar
}

/// It takes a minute to build.
pub(crate) fn debian_root() -> PathBuf {
    tar("debian-root", (DEBIAN_ROOT, fs::read("/etc/os-release").ok()), |tar, root| {
        // The namespaces keep debootstrap's mounts and processes off the host.
        // The environment is inherited, since it may name a proxy.
        programs::run(
            Command::new(programs::locate("unshare"))
                .args(["--mount", "--pid", "--fork", "--kill-child", "--mount-proc"])
                .args(["sh", "-euc", DEBIAN_ROOT, "sh"])
                .args([root, tar])
                .env("PATH", programs::SYSTEM_PATH),
        );
    })
}
