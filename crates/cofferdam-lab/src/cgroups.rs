//! The cgroups that a daemon's containers live in, under cgroup v1 or v2.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fd::OwnedFd;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

/// Where each hierarchy is mounted.
pub(crate) fn hierarchies() -> Vec<PathBuf> {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let cgroup_mount = |line: &str| {
        let mut fields = line.split(' ').skip(1);
        let (path, kind) = (fields.next()?, fields.next()?);
        matches!(kind, "cgroup" | "cgroup2").then(|| PathBuf::from(path))
    };
    mounts.lines().filter_map(cgroup_mount).collect()
}

/// Makes `parent` in every hierarchy, for a server that expects to find it.
pub(crate) fn create(parent: &str) {
    for hierarchy in hierarchies() {
        fs::create_dir_all(hierarchy.join(parent)).expect("make a cgroup");
        // A new cpuset of cgroup v1 has no processor and no memory.
        for file in ["cpuset.cpus", "cpuset.mems"] {
            let _ = fs::read(hierarchy.join(file))
                .and_then(|all| fs::write(hierarchy.join(parent).join(file), all));
        }
    }
}

/// Handles on the processes below `parent`. Unlike pids, they cannot come to mean another process.
pub(crate) fn members(parent: &str) -> Vec<OwnedFd> {
    let mut pids: Vec<i32> = Vec::new();
    for group in groups(parent) {
        let listed = fs::read_to_string(group.join("cgroup.procs")).unwrap_or_default();
        pids.extend(listed.lines().filter_map(|pid| pid.parse::<i32>().ok()));
    }
    pids.sort_unstable();
    pids.dedup();
    pids.into_iter().filter_map(|pid| pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()).collect()
}

/// Tries to remove `parent` from every hierarchy, and tells whether it is gone.
pub(crate) fn remove(parent: &str) -> bool {
    for group in groups(parent) {
        // Killed processes linger while they are frozen.
        let freezer = group.join("freezer.state");
        if freezer.exists() {
            let _ = fs::write(freezer, "THAWED");
        }
        let _ = fs::remove_dir(group);
    }
    groups(parent).is_empty()
}

/// `parent` and all below it, children first.
fn groups(parent: &str) -> Vec<PathBuf> {
    fn descend(group: &Path, found: &mut Vec<PathBuf>) {
        let Ok(entries) = fs::read_dir(group) else { return };
        for entry in entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            descend(&entry.path(), found);
        }
        found.push(group.to_owned());
    }
    let mut found = Vec::new();
    for hierarchy in hierarchies() {
        descend(&hierarchy.join(parent), &mut found);
    }
    found
}
