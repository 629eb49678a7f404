//! The guest's program as a file in memory. A process's sandboxes share one, where the kernel can keep them from harming it.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use cofferdam_protocol::names;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use crate::support::lock::locked;

static SHARED: Mutex<Option<Arc<Program>>> = Mutex::new(None);

pub struct Program {
    file: File,
    content: Bytes,
    changed: (i64, i64),
}

impl Program {
    /// Sealed, since a sandbox can open its guest's program and must not be able to change what the host runs next.
    pub fn of(content: Bytes) -> io::Result<Arc<Self>> {
        let mut shared = locked(&SHARED);
        shared.take_if(|it| it.content.as_ptr() != content.as_ptr() || it.was_touched());
        if let Some(program) = &*shared {
            return Ok(program.clone());
        }
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let descriptor = memfd_create(names::PROGRAM, flags | MemfdFlags::EXEC);
        let mut file = File::from(descriptor.or_else(|_| memfd_create(names::PROGRAM, flags))?);
        file.write_all(&content)?;
        let stays_executable = fcntl_add_seals(&file, SealFlags::EXEC).is_ok();
        fcntl_add_seals(&file, SealFlags::SEAL | SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE)?;
        let program = Arc::new(Self { changed: change_time(&file)?, file, content });
        *shared = stays_executable.then(|| program.clone());
        Ok(program)
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
    }

    /// No seal keeps a sandbox from taking away the right to read it, without which a new guest cannot map its user.
    pub fn was_touched(&self) -> bool {
        change_time(&self.file).ok() != Some(self.changed)
    }
}

fn change_time(file: &File) -> io::Result<(i64, i64)> {
    file.metadata().map(|it| (it.ctime(), it.ctime_nsec()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_program_whose_mode_was_changed_is_not_used_again() {
        let content = Bytes::from_static(b"a program");
        let first = Program::of(content.clone()).unwrap();
        while !first.was_touched() {
            first.file.set_permissions(PermissionsExt::from_mode(0o111)).unwrap();
        }
        let second = Program::of(content).unwrap();
        assert_eq!(second.file.metadata().unwrap().mode() & 0o555, 0o555);
        assert_eq!(std::fs::read(second.path()).unwrap(), b"a program");
    }
}
