//! How much of the disk a local sandbox has. This runs outside it, with the right to enter every folder that it can make.

use std::collections::HashSet;
use std::path::Path;
use std::{fs, io};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::identity::Identity;

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW);
/// So that empty files count too.
const INODE: u64 = 256;

/// `monitor` is the pid of its monitor, if it runs.
pub fn print(folder: &Path, monitor: &str) -> io::Result<i32> {
    // From a namespace of its own, it could not look into another's processes.
    let deleted = Vec::from_iter(deleted_files(monitor));
    if !rustix::process::geteuid().is_root() {
        Identity::Own.enter()?;
    }
    let top = rustix::fs::open(folder, FOLDER, Mode::empty())?;
    let (device, mut seen, mut total) = (rustix::fs::fstat(&top)?.st_dev, HashSet::new(), 0);
    let mut count = |stat: &Stat| {
        if stat.st_dev == device && (stat.st_nlink == 1 || seen.insert(stat.st_ino)) {
            total += stat.st_blocks as u64 * 512 + INODE;
        }
    };
    deleted.iter().for_each(&mut count);
    let mut open = vec![Dir::new(top)?];
    while let Some(folder) = open.last_mut() {
        let Some(Ok(entry)) = folder.read() else {
            open.pop();
            continue;
        };
        let (parent, name) = (folder.fd()?, entry.file_name());
        let stat = rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW);
        let Some(stat) = stat.ok().filter(|_| name != c"." && name != c"..") else { continue };
        count(&stat);
        if FileType::from_raw_mode(stat.st_mode) == FileType::Directory {
            match rustix::fs::openat(parent, name, FOLDER, Mode::empty()) {
                Ok(inner) => open.push(Dir::new(inner)?),
                // What is nested too deeply to be measured could be of any size.
                Err(Errno::MFILE) => return Ok(report(u64::MAX)),
                Err(_) => {}
            }
        }
    }
    Ok(report(total))
}

fn report(bytes: u64) -> i32 {
    println!("{bytes}");
    0
}

/// Those that its processes hold open. The monitor shares its mounts, and so its `/proc`.
fn deleted_files(monitor: &str) -> impl Iterator<Item = Stat> {
    let list = |folder: std::path::PathBuf| {
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
    };
    let descriptors =
        list(format!("/proc/{monitor}/root/proc").into()).flat_map(move |process| list(process.join("fd")));
    descriptors.filter_map(|path| rustix::fs::stat(path).ok()).filter(|stat| stat.st_nlink == 0)
}
