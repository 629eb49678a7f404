//! The paths that a Git index tracks, from versions 2 to 4 of its format. The bytes may be anything.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

pub const MAX_SIZE: u64 = 64 << 20;
/// What an entry has before its object's name.
const STAT: usize = 40;

/// None if it is no index that can be read.
pub fn paths(index: &[u8]) -> BTreeSet<PathBuf> {
    // Nothing in the file says whether its hashes are SHA-1 or SHA-256.
    [20, 32].into_iter().find_map(|hash| read(index, hash)).unwrap_or_default()
}

fn read(index: &[u8], hash: usize) -> Option<BTreeSet<PathBuf>> {
    let (&[version, count], mut rest) = index.strip_prefix(b"DIRC").and_then(|rest| {
        let (header, rest) = rest.split_at_checked(8)?;
        Some((header.as_chunks::<4>().0.first_chunk::<2>()?, rest))
    })?;
    let (mut path, mut paths, mut bytes) = (Vec::new(), BTreeSet::new(), 0);
    for _ in 0..u32::from_be_bytes(count) {
        let flags = u16::from_be_bytes(*rest.get(STAT + hash..)?.first_chunk()?);
        let mut at = STAT + hash + if flags & 0x4000 == 0 { 2 } else { 4 };
        let is_compressed = u32::from_be_bytes(version) == 4;
        let dropped = if is_compressed { varint(rest, &mut at)? } else { path.len() };
        path.truncate(path.len().checked_sub(dropped)?);
        let end = at + rest.get(at..)?.iter().position(|byte| *byte == 0)?;
        path.extend(&rest[at..end]);
        bytes += path.len() as u64;
        if path.is_empty() || path.len().min(0xfff) != usize::from(flags & 0xfff) || bytes > MAX_SIZE {
            return None;
        }
        paths.insert(OsStr::from_bytes(&path).into());
        rest = rest.get(if is_compressed { end + 1 } else { (end + 1).next_multiple_of(8) }..)?;
    }
    Some(paths)
}

/// Each byte that has a successor also adds one.
fn varint(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let byte = *bytes.get(*at)?;
        *at += 1;
        value = value.checked_mul(128)?.checked_add(usize::from(byte & 0x7f))?;
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?;
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    #[test]
    fn what_git_writes_is_read_and_a_part_of_it_does_no_harm() {
        let long = format!("d/{}", "n".repeat(200));
        for (format, version) in [("sha1", 2), ("sha1", 4), ("sha256", 2), ("sha256", 4)] {
            let folder = tempfile::tempdir().unwrap();
            let script = format!(
                "git init -q --object-format={format}; mkdir d; touch a {long} d/z later; git add a d
                git add -N later; git update-index --index-version {version}"
            );
            let git = Command::new("sh").args(["-ec", &script]).current_dir(&folder).output().unwrap();
            assert!(git.status.success(), "{git:?}");
            let index = std::fs::read(folder.path().join(".git/index")).unwrap();
            assert_eq!(super::paths(&index), ["a", &long, "d/z", "later"].map(Into::into).into());
            assert!((0..400).all(|length| super::paths(&index[..length]).is_empty()));
        }
    }
}
