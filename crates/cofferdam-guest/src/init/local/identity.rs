//! The sandbox's user namespace.
//!
//! An ordinary user can map only itself. Root gets 65,536 ids that belong to nobody on the host, so that
//! root in the sandbox owns no file and no process outside.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use rustix::process::{Gid, Uid, WaitOptions, getegid, geteuid};
use rustix::thread::{CapabilitySet, LinkNameSpaceType, UnshareFlags};

use crate::system::{self, Context, keep_capabilities};

/// Above the ranges that `useradd` and systemd hand out.
pub const FIRST_HOST_ID: u32 = 0x7000_0000;

pub enum Identity {
    Own,
    Shifted { namespace: File },
}

impl Identity {
    pub fn prepare() -> io::Result<Self> {
        let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
        if !geteuid().is_root() || !map.split_whitespace().eq(["0", "0", "4294967295"]) {
            return Ok(Self::Own);
        }
        // Only a process outside a namespace may give it a range of ids, so a helper makes it.
        let (mut ours, mut theirs) = UnixStream::pair()?;
        let helper = system::fork(move || {
            let errno = system::unshare(UnshareFlags::NEWUSER).err().map_or(0, |error| error.raw_os_error());
            let _ = theirs.write_all(&[errno as u8]).and_then(|()| theirs.read(&mut [0]));
            0
        })?;
        let mut map_ids = || {
            let mut errno = [0];
            ours.read_exact(&mut errno)?;
            if errno[0] != 0 {
                return Err(io::Error::from_raw_os_error(errno[0].into()));
            }
            for map in ["uid_map", "gid_map"] {
                fs::write(format!("/proc/{helper}/{map}"), format!("0 {FIRST_HOST_ID} 65536"))?;
            }
            File::open(format!("/proc/{helper}/ns/user"))
        };
        let namespace = map_ids().context("make a user namespace");
        let _ = ours.write_all(&[0]);
        rustix::process::waitpid(Some(helper), WaitOptions::empty())?;
        Ok(Self::Shifted { namespace: namespace? })
    }

    pub fn shifted(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Own => None,
            Self::Shifted { namespace } => Some(namespace.as_fd()),
        }
    }

    pub fn enter(&self) -> io::Result<()> {
        let Some(namespace) = self.shifted() else {
            let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
            system::unshare(UnshareFlags::NEWUSER).context("make a user namespace")?;
            return fs::write("/proc/self/setgroups", "deny")
                .and_then(|()| fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")))
                .and_then(|()| fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")))
                .context("map the user");
        };
        rustix::thread::move_into_link_name_space(namespace, Some(LinkNameSpaceType::User))
            .and_then(|()| rustix::thread::set_thread_groups(&[]))
            .and_then(|()| rustix::thread::set_thread_gid(Gid::ROOT))
            .and_then(|()| rustix::thread::set_thread_uid(Uid::ROOT))
            .context("enter the user namespace")
    }

    /// Keeps what root needs to run commands as other users, and for anyone else nothing.
    pub fn drop_privileges(self) -> io::Result<()> {
        use CapabilitySet as Set;
        let of_root = Set::KILL | Set::SETUID | Set::SETGID | Set::CHOWN | Set::DAC_OVERRIDE | Set::FOWNER;
        let kept = if geteuid().is_root() { of_root } else { Set::empty() };
        for capability in
            (0..64).map(|bit| Set::from_bits_retain(1 << bit)).filter(|one| !kept.contains(*one))
        {
            // It fails only for numbers past the kernel's last capability.
            let _ = rustix::thread::remove_capability_from_bounding_set(capability);
        }
        keep_capabilities(kept)
            .and_then(|()| rustix::thread::set_no_new_privs(true))
            .context("drop privileges")
    }
}
