//! The sandbox's file system: an empty root with the plan's trees attached.
//!
//! The trees are detached copies, attached only after the host's root is gone. A symbolic link that the
//! sandbox left in its workspace therefore has nothing of the host to lead to.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::path::Path;

use rustix::fs::{CWD, FileType};
use rustix::mount::{
    self, MountAttrFlags, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
};

use super::identity::FIRST_HOST_ID;
use crate::system::Context;
use cofferdam_protocol::{Bind, LocalPlan, Origin};

const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const NO_SETUID_OR_DEVICES: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

pub struct Trees {
    devices: Vec<(&'static str, OwnedFd)>,
    /// A cover has no tree.
    binds: Vec<(String, Option<OwnedFd>)>,
}

fn set_attributes(tree: &OwnedFd, flags: MountAttrFlags, ids: Option<BorrowedFd>) -> io::Result<()> {
    // `struct mount_attr`: what to set, what to clear, propagation, and the user namespace of an id mapping.
    let attributes: [u64; 4] = [
        flags.bits().into(),
        0,
        MountPropagationFlags::PRIVATE.bits().into(),
        ids.map_or(0, |namespace| namespace.as_raw_fd() as u64),
    ];
    let whole_tree = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: the path is NUL-terminated, and the kernel reads only the given size of `attributes`.
    let result = unsafe {
        let size = size_of_val(&attributes);
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            whole_tree,
            attributes.as_ptr(),
            size,
        )
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn open_tree(source: &str, flags: MountAttrFlags) -> io::Result<OwnedFd> {
    let copy =
        OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let tree = mount::open_tree(CWD, source, copy).context(format_args!("mount {source}"))?;
    set_attributes(&tree, flags | MountAttrFlags::MOUNT_ATTR_NOSUID, None)
        .context(format_args!("restrict {source}"))?;
    Ok(tree)
}

fn open_bind(bind: &Bind, shifted_ids: Option<BorrowedFd>) -> io::Result<OwnedFd> {
    let mut flags = MountAttrFlags::MOUNT_ATTR_NODEV;
    flags.set(MountAttrFlags::MOUNT_ATTR_RDONLY, !bind.writable);
    let tree = open_tree(&bind.source, flags)?;
    match (bind.origin, shifted_ids) {
        (Origin::Own, Some(_)) if fs::metadata(&bind.source)?.uid() == 0 => {
            chown(&bind.source, Some(FIRST_HOST_ID), Some(FIRST_HOST_ID))?;
        }
        // The user's files keep their owners, on both sides.
        (Origin::User, Some(_)) => match set_attributes(&tree, MountAttrFlags::MOUNT_ATTR_IDMAP, shifted_ids)
        {
            Err(error) if bind.writable => {
                let message =
                    format!("the file system of {} cannot map ids, which root needs: {error}", bind.source);
                return Err(io::Error::new(io::ErrorKind::Unsupported, message));
            }
            _ => {}
        },
        _ => {}
    }
    Ok(tree)
}

pub fn open_trees(plan: &LocalPlan, shifted_ids: Option<BorrowedFd>) -> io::Result<Trees> {
    // Read-only stops chmod on the host's device files, and not writing to the devices.
    let devices = DEVICES.iter().map(|path| Ok((*path, open_tree(path, MountAttrFlags::MOUNT_ATTR_RDONLY)?)));
    let binds = plan.binds.iter().map(|bind| {
        let tree = (!bind.source.is_empty()).then(|| open_bind(bind, shifted_ids));
        Ok((bind.target.clone(), tree.transpose()?))
    });
    Ok(Trees { devices: devices.collect::<io::Result<_>>()?, binds: binds.collect::<io::Result<_>>()? })
}

fn mount_new(kind: &str, target: &str, flags: MountFlags, options: &str) -> io::Result<()> {
    fs::create_dir_all(target)?;
    mount::mount(kind, target, kind, flags, CString::new(options)?.as_c_str())
        .context(format_args!("mount {kind}"))
}

fn make_parent(path: &str) -> io::Result<()> {
    Path::new(path).parent().map_or(Ok(()), fs::create_dir_all)
}

fn attach(target: &str, tree: OwnedFd) -> io::Result<()> {
    let made = if Path::new(target).exists() {
        Ok(())
    } else if FileType::from_raw_mode(rustix::fs::fstat(&tree)?.st_mode) == FileType::Directory {
        fs::create_dir_all(target)
    } else {
        make_parent(target).and_then(|()| File::create(target).map(drop))
    };
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
    made.and_then(|()| Ok(mount::move_mount(tree, "", CWD, target, flags)?)).map_err(|error| {
        // The kernel attaches no file that has been deleted since it was opened, as by a rename over it.
        let kind = Some(error.kind()).filter(|kind| *kind == io::ErrorKind::NotFound);
        io::Error::new(kind.unwrap_or(io::ErrorKind::Other), format!("could not mount on {target}: {error}"))
    })
}

/// What cannot be reached here, with every capability, is out of the commands' reach too.
fn cover(target: &str) -> io::Result<()> {
    match fs::metadata(target).map_err(|error| error.kind()) {
        Err(io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => Ok(()),
        _ => mount_new("tmpfs", target, NO_SETUID_OR_DEVICES | MountFlags::RDONLY, "mode=755,size=4k"),
    }
}

pub fn build_root(plan: &LocalPlan, trees: Trees) -> io::Result<()> {
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .context("detach mounts")?;
    mount_new("tmpfs", "/tmp", NO_SETUID_OR_DEVICES, "mode=755,size=1m")?;
    std::env::set_current_dir("/tmp")?;
    // The kernel allows a new proc only while the host's is still in sight.
    mount_new("proc", "proc", NO_SETUID_OR_DEVICES | MountFlags::NOEXEC, "")?;
    rustix::process::pivot_root(".", ".").context("change the root")?;
    mount::unmount(".", UnmountFlags::DETACH).context("detach the host's root")?;
    std::env::set_current_dir("/")?;

    // As in a container. The guest may have to listen on a host's ports. In the host's proc, finding this file would take
    // longer with each sandbox.
    if !plan.share_network {
        let _ = fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    }
    for path in ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus"] {
        if Path::new(path).exists() {
            attach(path, open_tree(path, MountAttrFlags::MOUNT_ATTR_RDONLY)?)?;
        }
    }
    for (path, device) in trees.devices {
        attach(path, device)?;
    }
    mount_new(
        "devpts",
        "/dev/pts",
        MountFlags::NOSUID | MountFlags::NOEXEC,
        "newinstance,ptmxmode=666,mode=620",
    )?;
    mount_new("tmpfs", "/dev/shm", NO_SETUID_OR_DEVICES, &format!("mode=1777,size={}", plan.shm_bytes))?;
    mount_new("tmpfs", "/run", NO_SETUID_OR_DEVICES, "mode=755,size=64m")?;
    for (path, target) in &plan.links {
        make_parent(path).and_then(|()| symlink(target, path)).context(format_args!("link {path}"))?;
    }
    for (path, content) in &plan.files {
        make_parent(path).and_then(|()| fs::write(path, content)).context(format_args!("write {path}"))?;
    }
    for (target, tree) in trees.binds {
        tree.map_or_else(|| cover(&target), |tree| attach(&target, tree))?;
    }
    mount::mount_remount("/", MountFlags::BIND | MountFlags::RDONLY | NO_SETUID_OR_DEVICES, "")
        .context("seal the root")
}
