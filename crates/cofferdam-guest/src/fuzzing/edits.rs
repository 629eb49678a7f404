//! An input is a file and the parts of an edit, with `|` between them.

use crate::edit::{Edited, Error, Reason, creates_file, patch, replace};

type Outcome = Result<Edited, Error>;

const MAX_REFUSAL: usize = 16 << 10;

fn parts<const N: usize>(input: &[u8]) -> [&[u8]; N] {
    let mut parts = input.splitn(N, |byte| *byte == b'|');
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

pub fn diffs(input: &[u8]) -> bool {
    let [file, diff] = parts(input);
    an_exact_diff_gives_its_target(file, diff);
    assert!(patch(None, diff).is_err() || creates_file(diff), "it made a file unannounced");
    let outcome = patch(Some(file), diff);
    match &outcome {
        Ok(edited) => {
            assert!(edited.hunks > 0 && (edited.content != file || creates_file(diff)));
            only_named_lines_change(file, diff, &edited.content);
        }
        Err(refusal) => is_helpful(refusal),
    }
    if str::from_utf8(diff).is_ok() && !has_bom(diff) && !creates_file(diff) {
        utf16_is_edited_alike(file, &outcome, |file| patch(Some(file), diff));
    }
    outcome.is_ok()
}

pub fn replacements(input: &[u8]) -> bool {
    let [file, old, new] = parts(input);
    let (old, new) = (String::from_utf8_lossy(old), String::from_utf8_lossy(new));
    let mut is_accepted = false;
    for all in [false, true] {
        let edit = |file: &[u8]| replace(file, &old, &new, all);
        let outcome = edit(file);
        outcome.as_ref().err().into_iter().for_each(is_helpful);
        is_accepted |= outcome.is_ok();
        let Some(text) = str::from_utf8(file).ok().filter(|_| !has_bom(input)) else { continue };
        utf16_is_edited_alike(file, &outcome, edit);
        if input.contains(&b'\r') {
            continue;
        }
        let expected = naive_replace(text, &old, &new, all);
        assert_eq!(content(&outcome), expected.clone().map(String::into_bytes));
        if text.contains('\n') {
            let crlf = |text: &str| text.replace('\n', "\r\n").into_bytes();
            assert_eq!(content(&edit(&crlf(text))), expected.map(|text| crlf(&text)), "with CRLF");
        }
    }
    is_accepted
}

fn naive_replace(text: &str, old: &str, new: &str, all: bool) -> Result<String, Reason> {
    match text.char_indices().filter(|(at, _)| text[*at..].starts_with(old)).count() {
        _ if old.is_empty() || old == new => Err(Reason::Invalid),
        0 => Err(Reason::NoMatch),
        2.. if !all => Err(Reason::Ambiguous),
        _ => Ok(text.replace(old, new)),
    }
}

fn content(outcome: &Outcome) -> Result<Vec<u8>, Reason> {
    outcome.as_ref().map(|edited| edited.content.clone()).map_err(|refusal| refusal.reason)
}

fn is_helpful(Error { message, hint, .. }: &Error) {
    assert!(!message.is_empty() && !hint.is_empty() && message.len() + hint.len() <= MAX_REFUSAL);
}

/// Anywhere, since an edit may bring one to the start. A BOM has rules of its own.
fn has_bom(bytes: &[u8]) -> bool {
    let boms: [&[u8]; 3] = [b"\xEF\xBB\xBF", b"\xFF\xFE", b"\xFE\xFF"];
    boms.iter().any(|bom| memchr::memmem::find(bytes, bom).is_some())
}

fn utf16_is_edited_alike(file: &[u8], outcome: &Outcome, edit: impl Fn(&[u8]) -> Outcome) {
    let utf16 = |bytes: &[u8]| -> Option<Vec<u8>> {
        let units = [0xFEFF].into_iter().chain(str::from_utf8(bytes).ok()?.encode_utf16());
        Some(units.flat_map(u16::to_be_bytes).collect())
    };
    if let Some(wide) = utf16(file).filter(|_| !has_bom(file)) {
        let expected = content(outcome).map(|edited| utf16(&edited).expect("a character was split"));
        assert_eq!(content(&edit(&wide)), expected, "as UTF-16");
    }
}

fn lines(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').collect()
}

/// Whatever a diff is taken to mean, a line goes only if a `-` names it, and comes only if a `+` does.
fn only_named_lines_change(file: &[u8], diff: &[u8], edited: &[u8]) {
    if has_bom(file) || has_bom(diff) {
        return;
    }
    let is_named = |line: &[u8]| {
        lines(diff).iter().any(|signed| match signed.trim_ascii() {
            [b'-' | b'+', text @ ..] => text.trim_ascii() == line,
            _ => false,
        })
    };
    let [before, after] = [file, edited].map(|text| {
        let trimmed = lines(text).into_iter().map(<[u8]>::trim_ascii);
        trimmed.filter(|line| !line.is_empty() && !is_named(line)).collect::<Vec<_>>()
    });
    assert_eq!(before, after);
}

/// The diff is one hunk, as `diff -U` writes it.
fn an_exact_diff_gives_its_target(old: &[u8], new: &[u8]) {
    if old == new || has_bom(old) || has_bom(new) {
        return;
    }
    let (from, to) = (lines(old), lines(new));
    let head = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
    let tail = from[head..].iter().rev().zip(to[head..].iter().rev()).take_while(|(a, b)| a == b).count();
    for context in [0, 1, 3] {
        let (start, after) = (head.saturating_sub(context), tail.min(context));
        let range = |lines: &[&[u8]]| {
            let count = lines.len() - tail + after - start;
            format!("{},{count}", start + count.min(1))
        };
        let mut diff = format!("--- old\n+++ new\n@@ -{} +{} @@\n", range(&from), range(&to)).into_bytes();
        let parts = [
            (b' ', &from[start..head]),
            (b'-', &from[head..from.len() - tail]),
            (b'+', &to[head..to.len() - tail]),
            (b' ', &from[from.len() - tail..][..after]),
        ];
        for (sign, lines) in parts {
            for line in lines {
                let end = if line.ends_with(b"\n") { "" } else { "\n\\ No newline at end of file\n" };
                diff.extend([&[sign], *line, end.as_bytes()].concat());
            }
        }
        // Such a diff is the same as an LF diff whose new lines should follow the file.
        let has_crlf = |text| memchr::memmem::find(text, b"\r\n").is_some();
        if has_crlf(old) && !parts.iter().flat_map(|(_, lines)| *lines).any(|line| has_crlf(line)) {
            continue;
        }
        let edited = content(&patch(Some(old), &diff)).map(|edited| edited.escape_ascii().to_string());
        assert_eq!(edited, Ok(new.escape_ascii().to_string()), "{}", diff.escape_ascii());
    }
}
