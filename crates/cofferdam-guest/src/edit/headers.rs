//! Recognises the lines of a diff that are not content.

use memchr::memmem;

use super::hunk::Numbers;
use super::lines::Line;

pub const NO_FILE: &[u8] = b"/dev/null";

pub fn starts_with_any(text: &[u8], prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix.as_bytes()))
}

/// Whether `lines` begin with something that only a diff would contain.
pub fn starts_with_marker(lines: &[Line]) -> bool {
    const MARKERS: &[&str] = &[
        "@@",
        "diff -",
        "Binary files ",
        "*** Begin Patch",
        "*** Update File:",
        "*** Add File:",
        "*** Delete File:",
    ];
    lines.first().is_some_and(|line| starts_with_any(line.text, MARKERS)) || file_names(lines).is_some()
}

pub fn first_marker(lines: &[Line]) -> Option<usize> {
    (0..lines.len()).find(|&at| starts_with_marker(&lines[at..]))
}

/// Whether `text` is an added or removed line, as opposed to a bullet, rule or option in prose.
pub fn is_surely_change(text: &[u8]) -> bool {
    match text {
        [b'-', b' ', next, ..] => next.is_ascii_whitespace(),
        [b'-', b'-' | b'>', ..] => false,
        _ => is_change(text),
    }
}

pub fn is_change(text: &[u8]) -> bool {
    matches!(text, [b'+' | b'-', ..])
}

pub fn is_body(text: &[u8]) -> bool {
    matches!(text, [] | [b' ' | b'+' | b'-' | b'\\', ..])
}

/// The old and new names, if `lines` begin with a `---` and a `+++` line.
pub fn file_names<'a>(lines: &[Line<'a>]) -> Option<(&'a [u8], &'a [u8])> {
    let [old, new, ..] = lines else { return None };
    Some((file_name(old.text.strip_prefix(b"--- ")?), file_name(new.text.strip_prefix(b"+++ ")?)))
}

/// The second name of `diff --git a/NAME b/NAME`, which is all that an empty file or a change of mode has.
pub fn name_in_git_header(text: &[u8]) -> Option<Vec<u8>> {
    let names = text.strip_prefix(b"diff --git ")?;
    let second = memmem::rfind(names, if names.ends_with(b"\"") { b" \"b/" } else { b" b/" })?;
    unquoted(&names[second + 1..]).strip_prefix(b"b/").map(Vec::from)
}

/// Git puts a name in quotes, with C's escapes, unless it is plain ASCII.
pub fn unquoted(name: &[u8]) -> Vec<u8> {
    let whole = gix_quote::ansi_c::undo(name.into()).ok().filter(|(_, length)| *length == name.len());
    whole.map_or_else(|| name.into(), |(plain, _)| plain.to_vec())
}

/// Drops the timestamp that may follow a name.
pub fn file_name(field: &[u8]) -> &[u8] {
    field.split(|&byte| byte == b'\t').next().unwrap_or(field).trim_ascii()
}

/// The numbers and the anchor in what follows `@@`.
pub fn hunk_header(rest: &[u8]) -> (Option<Numbers>, Option<&[u8]>) {
    let rest = rest.trim_ascii();
    let (inside, after) = match memmem::find(rest, b"@@") {
        Some(at) => (rest[..at].trim_ascii(), rest[at + 2..].trim_ascii()),
        None => (rest, &[][..]),
    };
    let numbers = numbers(inside);
    // `@@ ... @@` and the like stand for numbers that the writer did not know.
    let is_placeholder = inside.iter().all(|byte| b".,-+? ".contains(byte));
    let anchor = match after {
        _ if numbers.is_some() || is_placeholder => after,
        [] => inside,
        _ if inside.starts_with(b"-") => after,
        _ => rest,
    };
    (numbers, (!anchor.is_empty()).then_some(anchor))
}

fn numbers(text: &[u8]) -> Option<Numbers> {
    fn range(text: &str) -> Option<(usize, usize)> {
        let (start, count) = text.split_once(',').unwrap_or((text, "1"));
        Some((start.parse().ok()?, count.parse().unwrap_or(1)))
    }
    let mut fields = str::from_utf8(text).ok()?.split_ascii_whitespace();
    let (start, old_count) = range(fields.next()?.strip_prefix('-')?)?;
    let new_count = fields.next().and_then(|field| range(field.strip_prefix('+')?)).map_or(1, |new| new.1);
    Some(Numbers { start, old_count, new_count })
}
