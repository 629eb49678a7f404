//! What lies in a place and is no part of it: other mounts, and the guest's own files.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

/// As paths below `place`.
pub fn left_out(place: &Path, guest_folder: &Path) -> Vec<PathBuf> {
    let table = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
    let rows = table.split(|byte| *byte == b'\n');
    let mounts = rows.filter_map(|row| row.split(|byte| *byte == b' ').nth(4)).map(unescape);
    // On an SSH host, that folder holds every sandbox's.
    let ours = guest_folder.ancestors().find(|folder| folder.ends_with(".cofferdam")).unwrap_or(guest_folder);
    let (place, ours) = (real(place), real(ours));
    let below =
        |path: PathBuf| Some(path.strip_prefix(&place).ok().filter(|rest| *rest != Path::new(""))?.into());
    mounts.chain([ours]).filter_map(below).collect()
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

/// The kernel writes a space, a tab, a newline and a backslash as `\` and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        path.push(digits.iter().fold(0, |byte, digit| (byte << 3) | (digit & 7)));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}
