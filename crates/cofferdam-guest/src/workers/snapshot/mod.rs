//! Snapshot calls. Each runs in a process of its own, as root where the guest is, and follows no link.

mod capture;
mod freeze;
mod mounts;
mod restore;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use cofferdam_protocol::snapshot::{Message, SnapshotCall, Task};
use cofferdam_protocol::transfer::{Receiver, Sender};
use cofferdam_protocol::{Failure, Settings, names};
use rustix::fs::FlockOperation;
use rustix::process::{Flock, FlockType, Signal};

pub use self::freeze::thaw_all;
use crate::system::{self, User};

/// Gives the worker's exit code. `folder` is the guest's own.
pub fn serve(call: &SnapshotCall, settings: &Settings, folder: &Path) -> io::Result<i32> {
    system::ignore_signal(libc::SIGXFSZ);
    let mut input = Receiver::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
    let mut output = Sender::new(File::from(io::stdout().as_fd().try_clone_to_owned()?));
    let _turn = take_over(folder);
    let done = User::find(&settings.user).and_then(|user| match call.task {
        Task::Capture { holds, is_shared } => {
            capture::run(&call.places, &user, folder, holds, is_shared, &mut input, &mut output)
        }
        Task::Restore { adopts, syncs } => {
            restore::run(&call.places, &user, folder, restore::Options { adopts, syncs }, &mut input)?;
            output.say(&Message::Done { was_alone: false }, &[])
        }
    });
    let report = |failure: Failure| output.say(&Message::Failed(failure), &[]);
    Ok(if done.or_else(report).is_ok() { 0 } else { 1 })
}

/// Hosts take turns, so an earlier worker that still lives has lost its caller. It must not write or freeze any more.
fn take_over(folder: &Path) -> io::Result<File> {
    let lock =
        File::options().create(true).append(true).open(folder.join(names::PRIVATE).join("snapshot"))?;
    while rustix::fs::fcntl_lock(&lock, FlockOperation::NonBlockingLockExclusive).is_err() {
        let Some(held) = rustix::process::fcntl_getlk(&lock, &Flock::from(FlockType::WriteLock))? else {
            break;
        };
        let _ = held.pid.map(|pid| rustix::process::kill_process(pid, Signal::KILL));
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    Ok(lock)
}
