//! Cuts a diff out of the Markdown and prose around it.
//!
//! Fences in the diffed content carry a ` `, `+` or `-`, so only those in the first column count.

use super::headers::{first_marker, is_body, is_change, is_surely_change, starts_with_any};
use super::lines::Line;
use super::outcome::Error;

type Block<'l, 'a> = &'l [Line<'a>];

/// The runs of lines that make up the diff.
pub fn diff_blocks<'l, 'a>(lines: Block<'l, 'a>) -> Result<Vec<Block<'l, 'a>>, Error> {
    let first_fence = lines.iter().position(|line| fence(line.text).is_some());
    if first_fence.is_none_or(|at| began_unfenced(&lines[..at], lines[at].text)) {
        return Ok(vec![without_preamble(without_last_fence(lines))]);
    }
    let (mut certain, mut possible) = (Vec::new(), Vec::new());
    let mut rest = lines;
    while let Some((open, (marks, label))) =
        rest.iter().enumerate().find_map(|(at, line)| Some((at, fence(line.text)?)))
    {
        let inside = &rest[open + 1..];
        let closes = |line: &Line| {
            fence(line.text).is_some_and(|(closing, label)| label.is_empty() && closing.starts_with(marks))
        };
        let close = inside.iter().position(closes).unwrap_or(inside.len());
        let block = &inside[..close];
        let has_changes = block.iter().any(|line| is_change(line.text));
        if first_marker(block).is_some()
            || has_changes && matches!(label, b"" | b"diff" | b"patch" | b"udiff")
        {
            certain.push(without_preamble(block));
        } else if has_changes {
            possible.push(block);
        }
        rest = inside.get(close + 1..).unwrap_or_default();

        // A context fence that lost its space ends the block early, which must not drop the remainder.
        let prose = &rest[..rest.iter().position(|line| fence(line.text).is_some()).unwrap_or(rest.len())];
        let runs_on = prose.iter().take_while(|line| !line.text.is_empty() && is_body(line.text));
        let is_bullets = runs_on.clone().all(|line| line.text.starts_with(b"- "));
        if holds_diff(prose) || !is_bullets && runs_on.clone().any(|line| is_change(line.text)) {
            return Err(Error::invalid(
                "the diff continues outside its Markdown fence",
                "Send the diff alone. A fence that belongs to the file needs a leading space, `+` or `-`.",
            ));
        }
    }
    Ok(match (certain.is_empty(), possible.is_empty()) {
        (false, _) => certain,
        (true, false) => possible,
        (true, true) => vec![without_last_fence(lines)],
    })
}

/// The marks and the label of a fence line.
fn fence(text: &[u8]) -> Option<(&[u8], &[u8])> {
    if !starts_with_any(text, &["```", "~~~"]) {
        return None;
    }
    let (marks, label) = text.split_at(text.iter().take_while(|&&byte| byte == text[0]).count());
    Some((marks, label.trim_ascii()))
}

/// Removed lines can pass for bullets, but bullets alone seldom introduce an unlabelled fence.
fn began_unfenced(before: Block, first_fence: &[u8]) -> bool {
    holds_diff(before)
        || fence(first_fence).is_some_and(|(_, label)| label.is_empty())
            && before.iter().all(|line| is_body(line.text))
            && before.iter().any(|line| is_change(line.text))
}

fn holds_diff(lines: Block) -> bool {
    first_marker(lines).is_some() || lines.iter().any(|line| is_surely_change(line.text))
}

fn without_last_fence<'l, 'a>(lines: Block<'l, 'a>) -> Block<'l, 'a> {
    match lines.iter().rposition(|line| !line.text.is_empty()) {
        Some(last) if fence(lines[last].text).is_some() => &lines[..last],
        _ => lines,
    }
}

/// Skips prose or a commit message, but never a first hunk that merely lacks its `@@`.
fn without_preamble<'l, 'a>(lines: Block<'l, 'a>) -> Block<'l, 'a> {
    let (preamble, diff) = lines.split_at(first_marker(lines).unwrap_or(0));
    let is_prose = preamble.iter().any(|line| !is_body(line.text)) && !holds_diff(preamble);
    if is_prose { diff } else { lines }
}
