//! Differences as a patch for `git apply`. It is always UTF-8, since any other file gets a binary patch.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cofferdam_api::{Code, Detail, Error, Hint};
use cofferdam_protocol::snapshot::{Body, Node};
use imara_diff::{Algorithm, Diff, Hunk, InternedInput};
use sha1::{Digest, Sha1};

use crate::snapshot_store::tree::Difference;
use crate::snapshot_store::{Result, Store};

/// Of a patch, and of each file in it.
const MAX_PATCH: usize = 32 << 20;
const CONTEXT: u32 = 3;
const LINK_MODE: u32 = 0o120_000;

/// One side of a file's change, as git sees it.
struct Blob {
    mode: u32,
    content: Vec<u8>,
}

pub fn describe(
    store: &Store,
    differences: &[Difference],
    detail: Detail,
) -> Result<cofferdam_api::Difference> {
    let (mut changes, mut patch) = (Vec::new(), String::new());
    for difference in differences {
        let Some(mut change) = difference.change() else { continue };
        let too_large = |what: &str| {
            let message = format!("{what} {}, which is more than a patch holds", difference.path.display());
            Error::new(Code::LimitExceeded, message).with_hint(Hint::NarrowDiff)
        };
        let is_large = |node: &Node| matches!(node.body, Body::File { size, .. } if size > MAX_PATCH as u64);
        match (detail, difference.old.iter().chain(&difference.new).any(is_large)) {
            (Detail::Names, _) | (Detail::Stat, true) => {}
            (_, true) => return Err(too_large("there are over 32 MiB in").into()),
            (_, false) => {
                let (old, new) = (blob(store, &difference.old)?, blob(store, &difference.new)?);
                change.lines = write_change(&mut patch, &difference.path, old, new, detail);
            }
        }
        match detail {
            Detail::Patch if patch.len() > MAX_PATCH => return Err(too_large("32 MiB are passed at").into()),
            Detail::Patch => {}
            _ => patch.clear(),
        }
        changes.push(change);
    }
    Ok(cofferdam_api::Difference { changes, patch: (detail == Detail::Patch).then_some(patch) })
}

fn blob(store: &Store, node: &Option<Node>) -> Result<Option<Blob>> {
    Ok(match node {
        Some(Node { body: Body::Link(target), .. }) => {
            Some(Blob { mode: LINK_MODE, content: target.to_vec() })
        }
        Some(Node { body: body @ Body::File { size, .. }, mode, .. }) => {
            let mut content = vec![0; *size as usize];
            store.content(body, |offset, data| {
                let room = content.get_mut(offset as usize..).unwrap_or_default();
                let length = room.len().min(data.len());
                room[..length].copy_from_slice(&data[..length]);
                Ok(())
            })?;
            Some(Blob { mode: if mode & 0o100 == 0 { 0o100_644 } else { 0o100_755 }, content })
        }
        _ => None,
    })
}

/// Gives the lines that were added and deleted, unless it is binary or no file.
fn write_change(
    patch: &mut String,
    path: &Path,
    old: Option<Blob>,
    new: Option<Blob>,
    detail: Detail,
) -> Option<(u64, u64)> {
    let mode = |blob: &Option<Blob>| blob.as_ref().map(|blob| blob.mode);
    let header = match (mode(&old), mode(&new)) {
        (None, None) => return None,
        (Some(was), Some(is)) if (was == LINK_MODE) != (is == LINK_MODE) => {
            let deleted = write_change(patch, path, old, None, detail);
            return write_change(patch, path, None, new, detail)
                .zip(deleted)
                .map(|(added, deleted)| (added.0, deleted.1));
        }
        (Some(was), Some(is)) if was == is => String::new(),
        (Some(was), Some(is)) => format!("old mode {was:o}\nnew mode {is:o}\n"),
        (None, Some(is)) => format!("new file mode {is:o}\n"),
        (Some(was), None) => format!("deleted file mode {was:o}\n"),
    };
    let [before, after] = [&old, &new].map(|blob| blob.as_ref().map_or(&[][..], |blob| &blob.content));
    let names = [quoted("a/", path), quoted("b/", path)];
    if before != after || !header.is_empty() {
        let _ = write!(patch, "diff --git {} {}\n{header}", names[0], names[1]);
    }
    if before == after {
        return Some((0, 0));
    }
    let text = |bytes| str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let Some((before, after)) = text(before).zip(text(after)) else {
        if detail == Detail::Patch {
            let _ = writeln!(patch, "index {}..{}\nGIT binary patch", object_id(&old), object_id(&new));
            write_literal(patch, after);
        }
        return None;
    };
    for ((sign, name), blob) in ["---", "+++"].into_iter().zip(&names).zip([&old, &new]) {
        let name = if blob.is_some() { name } else { "/dev/null" };
        // Without the tab, a space would begin the time.
        let _ = writeln!(patch, "{sign} {name}{}", if name.contains(' ') { "\t" } else { "" });
    }
    Some(write_hunks(patch, before, after))
}

fn write_hunks(patch: &mut String, before: &str, after: &str) -> (u64, u64) {
    let mut input = InternedInput::default();
    input.update_before(before.split_inclusive('\n'));
    input.update_after(after.split_inclusive('\n'));
    let mut diff = Diff::compute(Algorithm::Histogram, &input);
    diff.postprocess_lines(&input);
    let hunks: Vec<Hunk> = diff.hunks().collect();
    for group in hunks.chunk_by(|one, next| next.before.start - one.before.end <= 2 * CONTEXT) {
        let (first, last) = (&group[0], &group[group.len() - 1]);
        let (lead, trail) =
            (first.before.start.min(CONTEXT), (input.before.len() as u32 - last.before.end).min(CONTEXT));
        let range = |start: u32, end: u32| {
            let count = end + trail - (start - lead);
            format!("{},{count}", start - lead + u32::from(count > 0))
        };
        let _ = writeln!(
            patch,
            "@@ -{} +{} @@",
            range(first.before.start, last.before.end),
            range(first.after.start, last.after.end)
        );
        let mut write_lines = |sign: char, range: std::ops::Range<u32>| {
            let side = if sign == '+' { &input.after } else { &input.before };
            for line in
                side[range.start as usize..range.end as usize].iter().map(|token| input.interner[*token])
            {
                let _ = write!(
                    patch,
                    "{sign}{line}{}",
                    if line.ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" }
                );
            }
        };
        let mut next = first.before.start - lead;
        for hunk in group {
            write_lines(' ', next..hunk.before.start);
            write_lines('-', hunk.before.clone());
            write_lines('+', hunk.after.clone());
            next = hunk.before.end;
        }
        write_lines(' ', next..next + trail);
    }
    (diff.count_additions().into(), diff.count_removals().into())
}

fn object_id(blob: &Option<Blob>) -> String {
    let Some(Blob { content, .. }) = blob else { return "0".repeat(40) };
    let hash = Sha1::new().chain_update(format!("blob {}\0", content.len())).chain_update(content).finalize();
    hash.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Git's form: zlib, then base 85 in lines that each begin with a letter for their length.
fn write_literal(patch: &mut String, content: &[u8]) {
    const DIGITS: &[u8; 85] =
        b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    let _ = writeln!(patch, "literal {}", content.len());
    for line in miniz_oxide::deflate::compress_to_vec_zlib(content, 1).chunks(52) {
        patch.push(DIGITS[9 + line.len()].into());
        for group in line.chunks(4) {
            let number = (0..4).fold(0, |number, at| (number << 8) | u32::from(*group.get(at).unwrap_or(&0)));
            patch.extend(
                (0..5).rev().map(|place| char::from(DIGITS[(number / 85_u32.pow(place) % 85) as usize])),
            );
        }
        patch.push('\n');
    }
    patch.push('\n');
}

/// In quotes, with octal escapes, if it has more than printable ASCII.
fn quoted(prefix: &str, path: &Path) -> String {
    let is_plain = |byte: &u8| matches!(byte, b' '..=b'~') && !b"\"\\".contains(byte);
    let bytes = path.as_os_str().as_bytes();
    let name: String = bytes
        .iter()
        .map(|byte| if is_plain(byte) { char::from(*byte).into() } else { format!("\\{byte:03o}") })
        .collect();
    if bytes.iter().all(is_plain) && !name.ends_with(' ') {
        format!("{prefix}{name}")
    } else {
        format!("\"{prefix}{name}\"")
    }
}
