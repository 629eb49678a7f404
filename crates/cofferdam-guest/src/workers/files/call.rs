//! What every file call has: its two streams, the lock, and some wording.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cofferdam_protocol::ByteVec;
use cofferdam_protocol::transfer::{Receiver, Sender};

pub type Input = Receiver<File>;
pub type Output = Sender<File>;

/// Lets one call at a time change a file, so that concurrent edits lose no update.
///
/// The lock is on the guest's program, which every worker has and no other process locks.
pub struct WriteLock(File);

impl WriteLock {
    /// While the process may still read the program, before it becomes the user.
    pub fn open() -> io::Result<Self> {
        File::open("/proc/self/exe").map(Self)
    }

    pub fn hold<T>(&self, work: impl FnOnce() -> T) -> T {
        let _ = self.0.lock();
        let result = work();
        let _ = self.0.unlock();
        result
    }
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn path_of<'a>(text: &'a str, exact: &'a Option<ByteVec>) -> &'a Path {
    exact.as_ref().map_or(Path::new(text), |bytes| Path::new(OsStr::from_bytes(bytes)))
}
