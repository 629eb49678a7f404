//! Process trees, as `/proc` shows them.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process};

/// How long a killed tree may take to go before the receipt reports what is left of it.
pub const UNKILLABLE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Process {
    pub pid: Pid,
    pub parent: i32,
    /// In ticks since the machine's boot. With the pid it names a process for good.
    pub started: u64,
    pub zombie: bool,
    pub stopped: bool,
}

impl Process {
    pub fn identity(&self) -> (Pid, u64) {
        (self.pid, self.started)
    }
}

pub fn still_lives(identity: (Pid, u64)) -> bool {
    read_stat(identity.0.as_raw_pid()).is_some_and(|now| now.identity() == identity && !now.zombie)
}

/// Linux shows 100 ticks a second on every architecture that Cofferdam runs on.
pub fn ticks_now() -> u64 {
    super::clock_us() / 10_000
}

/// Who is whose parent. Where the kernel lists each process's children, it is asked as needed, so that a
/// look at one job costs the same however many others there are; elsewhere all processes are read at once.
pub struct ProcessTable(Option<HashMap<i32, Vec<Process>>>);

fn all_processes() -> impl Iterator<Item = Process> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| read_stat(entry.file_name().to_str()?.parse().ok()?))
}

/// A process that is `wanted` and whose parent is not.
pub fn topmost(wanted: impl Fn(Pid) -> bool) -> Option<Pid> {
    let is_top =
        |process: &Process| wanted(process.pid) && !Pid::from_raw(process.parent).is_some_and(&wanted);
    all_processes().find(is_top).map(|process| process.pid)
}

impl ProcessTable {
    pub fn take() -> Self {
        if Path::new("/proc/thread-self/children").exists() { Self(None) } else { Self::of_all() }
    }

    fn of_all() -> Self {
        let mut children: HashMap<i32, Vec<Process>> = HashMap::new();
        all_processes().for_each(|process| children.entry(process.parent).or_default().push(process));
        Self(Some(children))
    }

    pub fn children(&self, parent: Pid) -> Vec<Process> {
        if let Some(all) = &self.0 {
            return all.get(&parent.as_raw_pid()).cloned().unwrap_or_default();
        }
        let threads = std::fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
        let lists: String = threads
            .filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok())
            .collect();
        lists.split_ascii_whitespace().filter_map(|pid| read_stat(pid.parse().ok()?)).collect()
    }

    /// Everything below `root`, parents first, leaving out the subtrees of `spared` processes.
    pub fn descendants(&self, root: Pid, spared: impl Fn(Pid) -> bool) -> Vec<Process> {
        let (mut found, mut seen) = (Vec::<Process>::new(), HashSet::from([root]));
        // Twice, since a process whose parent ends meanwhile moves up to the root.
        for _ in 0..2 {
            let (mut next, mut parent) = (found.len(), Some(root));
            while let Some(pid) = parent {
                found.extend(
                    self.children(pid)
                        .into_iter()
                        .filter(|child| !spared(child.pid) && seen.insert(child.pid)),
                );
                parent = found.get(next).map(|process| process.pid);
                next += 1;
            }
        }
        found
    }
}

pub fn descendants(root: Pid) -> Vec<Process> {
    ProcessTable::take().descendants(root, |_| false)
}

pub fn read_stat(pid: i32) -> Option<Process> {
    let mut buffer = [0; 512];
    let length = std::fs::File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut buffer).ok()?;
    // The name in parentheses may hold anything, parentheses too.
    let name_end = buffer[..length].iter().rposition(|byte| *byte == b')')?;
    let mut fields = std::str::from_utf8(&buffer[name_end + 1..length]).ok()?.split_ascii_whitespace();
    let state = fields.next()?;
    let parent = fields.next()?.parse().ok()?;
    let (threads, started) = (fields.nth(15)?, fields.nth(1)?.parse().ok()?);
    // A process whose first thread has left shows as a zombie while its other threads run.
    let (zombie, stopped) = (state == "Z" && threads == "1", matches!(state, "T" | "t"));
    Some(Process { pid: Pid::from_raw(pid)?, parent, started, zombie, stopped })
}

/// A stopped process would not act on the signal, so it is resumed.
pub fn ask_to_end(processes: &[Process], signal: Signal) {
    signal_all(processes, signal);
    signal_all(processes, Signal::CONT);
}

pub fn signal_all(processes: &[Process], signal: Signal) {
    for process in processes {
        let _ = kill_process(process.pid, signal);
    }
}

pub fn count_living(processes: &[Process]) -> u32 {
    processes.iter().filter(|process| !process.zombie).count() as u32
}

/// Kills and reaps everything below this process, which must be a subreaper.
pub fn clear_own_descendants() {
    // A process stuck in the kernel must not keep the sandbox down.
    let deadline = Instant::now() + Duration::from_secs(5);
    while Instant::now() < deadline {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            Ok(None) => {
                signal_all(&descendants(getpid()), Signal::KILL);
                std::thread::sleep(Duration::from_millis(1));
            }
            Err(_) => return,
        }
    }
}

/// Root without SYS_PTRACE sees into a process only under that process's ids.
pub fn as_owner_of<T>(pid: Pid, look: impl FnOnce() -> Option<T>) -> Option<T> {
    use std::os::unix::fs::MetadataExt;
    let owner = std::fs::metadata(format!("/proc/{pid}")).ok()?;
    // SAFETY: these calls take no pointers, and only change which ids this thread's file access is checked under.
    let act_as = |uid, gid| unsafe { (libc::setfsgid(gid), libc::setfsuid(uid)) };
    let (gid, uid) = act_as(owner.uid(), owner.gid());
    let seen = look();
    act_as(uid as u32, gid as u32);
    // A change of ids clears the request to be told of init's death.
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::TERM));
    seen
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn both_ways_of_looking_find_the_same_tree() {
        let script = "exec 3<&0; (cat <&3 & echo; wait); true";
        let mut shell = Command::new("sh")
            .args(["-c", script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        shell.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let [asked, scanned] = [ProcessTable::take(), ProcessTable::of_all()].map(|table| {
            table
                .descendants(Pid::from_child(&shell), |_| false)
                .iter()
                .map(Process::identity)
                .collect::<Vec<_>>()
        });
        assert_eq!((asked.len(), &asked), (2, &scanned));
        shell.wait().unwrap();
    }
}
