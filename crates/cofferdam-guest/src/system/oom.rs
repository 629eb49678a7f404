//! Kills for want of memory.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use cofferdam_protocol::Status;

/// A cluster has the kernel kill all of a container when one process runs out of memory. That can be switched off where
/// cgroups are writable. Elsewhere the lowest score, which needs `CAP_SYS_RESOURCE`, spares at least the guest.
pub fn outlive_commands() {
    const GROUP: &str = "/sys/fs/cgroup/memory.oom.group";
    if fs::read(GROUP).is_ok_and(|setting| setting.starts_with(b"1")) && fs::write(GROUP, "0").is_err() {
        let _ = fs::write("/proc/self/oom_score_adj", "-1000");
    }
}

/// This process's own score. When memory runs out, the kernel should pick a command and not the guest.
pub struct OomScore(Option<(File, Vec<u8>)>);

impl OomScore {
    /// Only root can open it once tracing is forbidden.
    pub fn open() -> Self {
        const PATH: &str = "/proc/self/oom_score_adj";
        Self(File::options().write(true).open(PATH).ok().zip(fs::read(PATH).ok()))
    }

    /// The children that `start` makes inherit the highest score.
    pub fn raised_for<T>(&self, start: impl FnOnce() -> T) -> T {
        let Some((file, own)) = &self.0 else { return start() };
        let _ = file.write_at(b"1000", 0);
        let started = start();
        let _ = file.write_at(own, 0);
        started
    }
}

/// The kernel's count of such kills in this cgroup, which tells one from any other SIGKILL.
pub struct OomCounter(Option<File>);

impl OomCounter {
    pub fn open() -> Self {
        let files = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];
        Self(files.iter().find_map(|path| File::open(path).ok()))
    }

    /// Takes a kill for the kernel's if the count has risen. A shell reports its killed child as exit 137.
    pub fn blame(&self, status: Status, count_before: Option<u64>) -> Status {
        let killed = matches!(status, Status::Signaled(9) | Status::Exited(137));
        if killed && self.read() > count_before { Status::OomKilled } else { status }
    }

    pub fn read(&self) -> Option<u64> {
        let mut buffer = [0; 512];
        let length = self.0.as_ref()?.read_at(&mut buffer, 0).ok()?;
        let text = std::str::from_utf8(&buffer[..length]).ok()?;
        text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
    }
}
