//! Holds the other jobs still, for a snapshot of files that they keep changing.

use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpid, getppid, kill_process};

use crate::system::{Process, ProcessTable, tree};

/// A worker that gets nowhere for this long is ended by its alarm, and the server then thaws the jobs.
const STALLED_SECONDS: u32 = 15;
/// A process that waits in the kernel stops only when it comes out.
const TO_STOP: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Freezer {
    /// Parents first. They are thawed last, so that no shell sees its job stopped.
    frozen: Vec<Process>,
}

/// The processes of all jobs but this one.
pub fn others() -> Vec<Process> {
    let server = getppid().and_then(|keeper| Pid::from_raw(tree::read_stat(keeper.as_raw_pid())?.parent));
    server.map(of_jobs).unwrap_or_default()
}

fn of_jobs(server: Pid) -> Vec<Process> {
    let (table, own) = (ProcessTable::take(), getpid());
    let all =
        table.children(server).into_iter().flat_map(|keeper| table.descendants(keeper.pid, |pid| pid == own));
    all.filter(|process| !process.zombie).collect()
}

/// For the server, after a worker that had no time to.
pub fn thaw_all() {
    thaw(&of_jobs(getpid()));
}

fn thaw(processes: &[Process]) {
    for process in processes.iter().rev() {
        let _ = kill_process(process.pid, Signal::CONT);
    }
}

impl Freezer {
    /// Leaves alone what its owner has stopped.
    pub fn freeze(&mut self) {
        let began = Instant::now();
        while let running = Vec::from_iter(others().into_iter().filter(|process| !process.stopped))
            && !running.is_empty()
            && began.elapsed() < TO_STOP
        {
            for process in running {
                if self.frozen.iter().all(|known| known.identity() != process.identity()) {
                    self.frozen.push(process);
                }
                let _ = kill_process(process.pid, Signal::STOP);
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        self.note_progress();
    }

    pub fn note_progress(&self) {
        if !self.frozen.is_empty() {
            alarm(STALLED_SECONDS);
        }
    }
}

impl Drop for Freezer {
    fn drop(&mut self) {
        thaw(&self.frozen);
        alarm(0);
    }
}

fn alarm(seconds: u32) {
    // SAFETY: it takes no pointer, and the signal's default action runs no code of ours.
    unsafe { libc::alarm(seconds) };
}
