//! What the host and the guest hold while no call is under way, and by how much each may grow.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use cofferdam_lab::{Pinned, Usage, children_of};

use crate::stage::{Stage, Target};

pub struct Reading {
    pub name: &'static str,
    pub value: u64,
    /// What chance may add: the guest keeps its last 512 jobs, whichever they are, and some spare keepers.
    pub tolerance: u64,
}

pub struct Sample {
    /// The pid of the guest's server.
    pub guest: Option<u32>,
    pub readings: Vec<Reading>,
}

impl Sample {
    pub fn take(stage: &Stage, target: &Target) -> Self {
        let (library, processes) = (target.library().pid(), target.processes());
        let mut inside: BTreeSet<u32> = processes.all().iter().map(Pinned::pid).collect();
        // A zombie sees no files, and is found only as a child.
        inside.extend(inside.iter().flat_map(|&pid| children_of(pid)).collect::<Vec<_>>());
        let (host, guest) = (Usage::of([library]), Usage::of(inside.iter().copied()));
        let server = processes.server().map(Pinned::pid);
        let own_folders = server.into_iter().flat_map(|pid| {
            [".cofferdam", "tmp"].map(|folder| PathBuf::from(format!("/proc/{pid}/root/{folder}")))
        });
        let guest_files: Vec<_> = own_folders.flat_map(|folder| entries_below(&folder)).collect();
        // The journal itself grows, since it is the transcript.
        let is_named = |(path, _): &(PathBuf, u64), end: &str| path.to_string_lossy().ends_with(end);
        let state = entries_below(&stage.home()).into_iter().filter(|entry| !is_named(entry, ".db"));
        let (log, state): (Vec<_>, Vec<_>) = state.partition(|entry| is_named(entry, "-wal"));
        let kib = |entries: &[(PathBuf, u64)]| entries.iter().map(|(_, bytes)| bytes).sum::<u64>() >> 10;
        let readings = [
            ("host: memory, KiB", host.memory_kib, 4_096),
            ("host: descriptors", host.descriptors, 4),
            ("host: threads", host.threads, 4),
            ("host: child processes", children_of(library).count() as u64, 2),
            ("host: nameless files, KiB", host.nameless_kib, 256),
            ("host: journal's WAL, KiB", kib(&log), 4_096),
            ("host: other entries in the state folder", state.len() as u64, 8),
            ("host: their size, KiB", kib(&state), 256),
            ("guest: memory, KiB", guest.memory_kib, 2_048),
            ("guest: descriptors", guest.descriptors, 40),
            ("guest: processes", inside.len() as u64, 5),
            ("guest: threads", guest.threads, 5),
            ("guest: spool in nameless files, KiB", guest.nameless_kib, 1_024),
            ("guest: entries in its folders", guest_files.len() as u64, 8),
            ("guest: their size, KiB", kib(&guest_files), 256),
        ];
        let readings = readings.map(|(name, value, tolerance)| Reading { name, value, tolerance });
        Self { guest: server, readings: readings.into() }
    }
}

/// With the size of each regular file. It follows no link.
fn entries_below(folder: &Path) -> Vec<(PathBuf, u64)> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let Ok(metadata) = entry.metadata() else { continue };
        entries.push((entry.path(), if metadata.is_file() { metadata.len() } else { 0 }));
        if metadata.is_dir() {
            entries.extend(entries_below(&entry.path()));
        }
    }
    entries
}
