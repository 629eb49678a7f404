//! Running in a place whose PID 1 is someone else's. Init holds a lock, which also names its process.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::FlockOperation;
use rustix::process::{Flock, FlockType, Pid, Signal, kill_process};

use super::init::{self, Post};
use super::system::{self, Doing};
use super::tree::{self, Snapshot};
use crate::protocol::{GRACE_MS, MAGIC};

fn open_lock(folder: &Path) -> io::Result<File> {
    init::make_private(folder)?;
    File::options().create(true).append(true).open(folder.join("private/lock")).doing("open its lock")
}

fn running_init(lock: &File) -> Option<Pid> {
    rustix::process::fcntl_getlk(lock, &Flock::from(FlockType::WriteLock)).ok()??.pid
}

/// An exec's exit code cannot be trusted, so success is said in so many bytes.
pub fn confirm() -> io::Result<i32> {
    rustix::io::write(rustix::stdio::stdout(), MAGIC)?;
    Ok(0)
}

/// Starts a new init in the background, in place of any that runs. Prints the magic once it listens.
pub fn start(folder: &Path) -> io::Result<i32> {
    end_init(folder, Duration::ZERO)?;
    let lock = open_lock(folder)?;
    let post = Post::open(folder)?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    system::fork(|| {
        system::exit_code((|| {
            rustix::fs::fcntl_lock(&lock, FlockOperation::NonBlockingLockExclusive)?;
            rustix::process::setsid()?;
            confirm()?;
            rustix::stdio::dup2_stdin(&null)?;
            rustix::stdio::dup2_stdout(&null)?;
            rustix::stdio::dup2_stderr(&null)?;
            init::run(post)
        })())
    })?;
    Ok(0)
}

pub fn stop(folder: &Path) -> io::Result<i32> {
    end_init(folder, Duration::from_millis(GRACE_MS + 1_000))?;
    confirm()
}

pub fn remove(folder: &Path) -> io::Result<i32> {
    // Init leaves in good order if it can: the container's own PID 1 may never reap what is killed here.
    end_init(folder, Duration::from_millis(500))?;
    std::fs::remove_dir_all(folder).doing("remove its folder")?;
    confirm()
}

fn end_init(folder: &Path, grace: Duration) -> io::Result<()> {
    let lock = open_lock(folder)?;
    let began = Instant::now();
    while let Some(init) = running_init(&lock) {
        if began.elapsed() < grace {
            let _ = kill_process(init, Signal::TERM);
        } else {
            // Stopped, init adopts orphans but starts no new server; it goes last, so that nothing escapes.
            let _ = kill_process(init, Signal::STOP);
            let below = Snapshot::take().descendants(init, |_| false);
            tree::signal_all(&below, Signal::KILL);
            if tree::count_living(&below) == 0 || began.elapsed() > grace + Duration::from_secs(5) {
                kill_process(init, Signal::KILL).doing("end the running guest")?;
            }
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}
