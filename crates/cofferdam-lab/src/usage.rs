//! What some processes hold of the machine.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::processes::{memory_kib, status_field};

#[derive(Debug, Default)]
pub struct Usage {
    /// Anonymous memory, resident or swapped. Pages of files come and go with the machine's load.
    pub memory_kib: u64,
    pub descriptors: u64,
    pub threads: u64,
    /// The space taken by open files that have no name, on a disk or in memory.
    pub nameless_kib: u64,
}

impl Usage {
    /// A process that is gone counts for nothing.
    pub fn of(pids: impl IntoIterator<Item = u32>) -> Self {
        let (mut usage, mut seen) = (Self::default(), HashSet::new());
        for pid in pids {
            usage.memory_kib +=
                ["RssAnon", "VmSwap"].iter().filter_map(|field| memory_kib(pid, field)).sum::<u64>();
            usage.threads += status_field(pid, "Threads").and_then(|count| count.parse().ok()).unwrap_or(0);
            for descriptor in fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten() {
                usage.descriptors += 1;
                let Ok(file) = fs::metadata(descriptor.path()) else { continue };
                if file.is_file() && file.nlink() == 0 && seen.insert((file.dev(), file.ino())) {
                    usage.nameless_kib += file.blocks() / 2;
                }
            }
        }
        usage
    }
}
