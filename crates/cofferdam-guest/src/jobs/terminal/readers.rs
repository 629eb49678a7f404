//! Whether a process is blocked waiting for input from a terminal. The kernel is asked; nothing is guessed
//! from the output.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
use std::sync::LazyLock;

use rustix::io::Errno;
use rustix::process::Pid;

use super::Pty;
use crate::system::tree;

/// `/dev/tty`, as major and minor number.
const OWN_TERMINAL: (u32, u32) = (5, 0);
const MAX_WATCHED: u64 = 1_024;

/// gVisor refuses an empty read whether or not anyone else reads.
static REFUSES_EVERY_EMPTY_READ: LazyLock<bool> = LazyLock::new(|| {
    Pty::open((1, 1)).is_ok_and(|unread| unread.open_slave().is_ok_and(|slave| refuses_empty_read(&slave)))
});

pub fn is_being_read(terminal: &Pty, processes: impl IntoIterator<Item = Pid>) -> bool {
    let Ok(slave) = terminal.open_slave() else { return false };
    let Ok(device) = rustix::fs::fstat(&slave).map(|stat| stat.st_rdev) else { return false };
    if rustix::io::ioctl_fionread(&slave) != Ok(0) {
        return false;
    }
    (refuses_empty_read(&slave) && !*REFUSES_EVERY_EMPTY_READ)
        || processes
            .into_iter()
            .any(|pid| tree::as_owner_of(pid, || polls(pid, device).then_some(())).is_some())
}

/// One reader at a time holds a terminal's lock, so even an empty read fails while another blocks in one.
fn refuses_empty_read(slave: &OwnedFd) -> bool {
    rustix::io::ioctl_fionbio(slave, true).is_ok()
        && rustix::io::read(slave, &mut [0_u8; 0][..]) == Err(Errno::AGAIN)
}

fn polls(pid: Pid, device: u64) -> bool {
    let is_terminal = |descriptor: u64| {
        let file = fs::metadata(format!("/proc/{pid}/fd/{descriptor}"))
            .ok()
            .filter(|file| file.file_type().is_char_device());
        file.is_some_and(|file| {
            [device, rustix::fs::makedev(OWN_TERMINAL.0, OWN_TERMINAL.1)].contains(&file.rdev())
        })
    };
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads
        .take(64)
        .filter_map(|thread| awaited(pid, &fs::read_to_string(thread.path().join("syscall")).ok()?))
        .flatten()
        .any(is_terminal)
}

/// The descriptors that a thread waits to read, from the system call that it is in.
fn awaited(pid: Pid, call: &str) -> Option<Vec<u64>> {
    let mut words = call.split_ascii_whitespace();
    let number: libc::c_long = words.next()?.parse().ok()?;
    let mut argument = || u64::from_str_radix(words.next()?.trim_start_matches("0x"), 16).ok();
    let (first, second) = (argument()?, argument()?);
    let memory = |address, length: u64| {
        let mut bytes = vec![0; length as usize];
        File::open(format!("/proc/{pid}/mem")).ok()?.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    };
    #[cfg(target_arch = "x86_64")]
    let number = match number {
        libc::SYS_poll => libc::SYS_ppoll,
        libc::SYS_select => libc::SYS_pselect6,
        libc::SYS_epoll_wait => libc::SYS_epoll_pwait,
        other => other,
    };
    match number {
        libc::SYS_ppoll => {
            let entries = memory(first, second.min(MAX_WATCHED) * 8)?;
            let reading = entries
                .as_chunks::<8>()
                .0
                .iter()
                .filter(|entry| i16::from_ne_bytes([entry[4], entry[5]]) & libc::POLLIN != 0);
            Some(
                reading
                    .map(|entry| u32::from_ne_bytes([entry[0], entry[1], entry[2], entry[3]]).into())
                    .collect(),
            )
        }
        libc::SYS_pselect6 => {
            let count = first.min(MAX_WATCHED);
            let bits = memory(second, count.div_ceil(8))?;
            Some(
                (0..count)
                    .filter(|descriptor| bits[*descriptor as usize / 8] >> (descriptor % 8) & 1 == 1)
                    .collect(),
            )
        }
        libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 => {
            let watched = fs::read_to_string(format!("/proc/{pid}/fdinfo/{first}")).ok()?;
            let reading = watched.lines().filter_map(|line| {
                match line.split_ascii_whitespace().collect::<Vec<_>>()[..] {
                    ["tfd:", descriptor, "events:", events, ..]
                        if u32::from_str_radix(events, 16).ok()? & 1 == 1 =>
                    {
                        descriptor.parse().ok()
                    }
                    _ => None,
                }
            });
            Some(reading.take(MAX_WATCHED as usize).collect())
        }
        _ => None,
    }
}
