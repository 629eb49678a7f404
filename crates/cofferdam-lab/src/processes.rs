//! Looking at this machine's processes through `/proc`.

use std::fs;
use std::path::Path;

/// The live processes, inside containers too, whose command line contains `marker`.
/// Arguments are joined by spaces.
pub fn processes_with(marker: &str) -> Vec<u32> {
    all_pids().filter(|&pid| command_line(pid).contains(marker) && is_alive(pid)).collect()
}

/// The live processes that were started with `marker` in their environment.
pub fn processes_given(marker: &str) -> Vec<u32> {
    let environment = |pid| fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    all_pids()
        .filter(|&pid| String::from_utf8_lossy(&environment(pid)).contains(marker) && is_alive(pid))
        .collect()
}

/// The live processes whose stderr is a file below `folder`, even a deleted one.
pub fn processes_logging_below(folder: &Path) -> Vec<u32> {
    let logs_there =
        |pid| fs::read_link(format!("/proc/{pid}/fd/2")).is_ok_and(|log| log.starts_with(folder));
    all_pids().filter(|&pid| logs_there(pid) && is_alive(pid)).collect()
}

/// A field of `/proc/PID/status` such as `VmRSS` or `VmHWM`; `None` if the process or the field is absent.
pub fn memory_kib(pid: u32, field: &str) -> Option<u64> {
    status_field(pid, field)?.parse().ok()
}

pub(crate) fn is_alive(pid: u32) -> bool {
    status_field(pid, "State").is_some_and(|state| state != "Z" && state != "X")
}

pub fn children_of(parent: u32) -> impl Iterator<Item = u32> {
    let parent = parent.to_string();
    all_pids().filter(move |&pid| status_field(pid, "PPid").as_ref() == Some(&parent))
}

pub(crate) fn all_pids() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc")
        .expect("list /proc")
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub(crate) fn command_line(pid: u32) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default()).replace('\0', " ")
}

pub(crate) fn status_field(pid: u32, field: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    value.split_whitespace().next().map(str::to_owned)
}
