use std::path::Path;
use std::process::Command;

use fastrand::Rng;

use super::{Reason, assert_content, creates_file, patch, replace};

const ROUNDS: u64 = 60;
const TOOLS: [&[&str]; 4] = [
    &["diff", "-u"],
    &["diff", "-U1"],
    &["diff", "-U0"],
    &["git", "diff", "--no-index", "--no-color", "--no-ext-diff"],
];
const LINES: &[&str] = &["a", "a", "a", "b", "b ", "", "", "-- x", "++ x", "```", "@@", "\\ x", " é", "-- "];

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

/// A file and an edited copy. With `unique`, no line but the blank one repeats.
fn file_pair(rng: &mut Rng, endings: &[&str], unique: bool) -> [String; 2] {
    let mut serial = 0;
    let mut line = |rng: &mut Rng| {
        serial += 1;
        match (pick(rng, LINES), pick(rng, endings)) {
            ("", ending) if unique => format!("{ending}{serial}{ending}"),
            (text, ending) if unique => format!("{text}{serial}{ending}"),
            (text, ending) => format!("{text}{ending}"),
        }
    };
    let old: Vec<String> = (0..rng.usize(usize::from(unique)..40)).map(|_| line(rng)).collect();
    let mut new = old.clone();
    for _ in 0..rng.usize(1..5) {
        let start = rng.usize(..=new.len());
        let end = new.len().min(start + rng.usize(..3));
        new.splice(start..end, (0..rng.usize(..3)).map(|_| line(rng)).collect::<Vec<_>>());
    }
    let bom = pick(rng, &["", "", "\u{feff}"]);
    [old, new].map(|lines| {
        let text = format!("{bom}{}", lines.concat());
        if rng.u8(..4) == 0 { text.trim_end_matches(['\r', '\n']).into() } else { text }
    })
}

fn real_diff(dir: &Path, tool: &[&str], old: &str, new: &str) -> String {
    std::fs::write(dir.join("old"), old).unwrap();
    std::fs::write(dir.join("new"), new).unwrap();
    let output = Command::new(tool[0])
        .args(&tool[1..])
        .args(["old", "new"])
        .current_dir(dir)
        .envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1"), ("LC_ALL", "C")])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn real_diffs_give_the_target() {
    let dir = tempfile::tempdir().unwrap();
    for seed in 0..ROUNDS * 2 {
        let rng = &mut Rng::with_seed(seed);
        let endings = pick::<&[&str]>(rng, &[&["\n"], &["\r\n"], &["\n", "\r\n"]]);
        let [old, new] = file_pair(rng, endings, false);
        for tool in TOOLS.iter().filter(|_| old != new) {
            let diff = real_diff(dir.path(), tool, &old, &new);
            // Such a diff is the same as an LF diff whose new lines should follow the file.
            if endings.len() > 1 && !diff.contains('\r') && old.contains('\r') {
                continue;
            }
            let case = format!("seed {seed}: {old:?} {diff:?}");
            assert_content(patch(Some(old.as_bytes()), diff.as_bytes()), new.as_bytes(), &case);
        }
    }
}

fn mangle(rng: &mut Rng, diff: &str, keep_numbers: bool) -> String {
    let (header, body) = diff.split_at(diff.find("\n@@").unwrap() + 1);
    let mut hunks: Vec<String> = Vec::new();
    let (strip_blanks, strip_cr) = (rng.bool(), rng.bool());
    for line in body.split_inclusive('\n') {
        if line.starts_with("@@") {
            hunks.push(match rng.u8(..3) {
                _ if keep_numbers => line.into(),
                0 => "@@\n".into(),
                _ => format!("@@ -{},{} +1,{} @@\n", rng.u8(..60), rng.u8(..9), rng.u8(..9)),
            });
        } else {
            let line = if strip_blanks && matches!(line, " \n" | " \r\n") { &line[1..] } else { line };
            *hunks.last_mut().unwrap() += &if strip_cr { line.replace('\r', "") } else { line.into() };
        }
    }
    rng.shuffle(&mut hunks);
    let body = hunks.join(pick(rng, &["", "\n"]));
    let diff = match rng.u8(..3) {
        0 => format!("{header}{body}"),
        1 => format!("*** Begin Patch\n*** Update File: f\n{body}*** End Patch\n"),
        _ => body,
    };
    let diff = if rng.bool() { format!("Try:\n\n```diff\n{diff}```\n\n- Done.\n") } else { diff };
    let diff = if rng.bool() { diff.replace('\n', "\r\n") } else { diff };
    format!("{}{diff}", pick(rng, &["", "\u{feff}"]))
}

#[test]
fn mangled_diffs_give_the_target() {
    let dir = tempfile::tempdir().unwrap();
    for seed in 0..ROUNDS * 2 {
        let rng = &mut Rng::with_seed(seed);
        let (ending, unique) = (pick(rng, &["\n", "\r\n"]), rng.bool());
        let [old, new] = file_pair(rng, &[ending], unique);
        // A file without a line ending has none for new lines to follow.
        if old == new || !old.contains('\n') {
            continue;
        }
        let diff = real_diff(dir.path(), pick(rng, &[TOOLS[0], TOOLS[3]]), &old, &new);
        for _ in 0..10 {
            let diff = mangle(rng, &diff, !unique);
            let case = format!("seed {seed}: {old:?} {diff:?}");
            assert_content(patch(Some(old.as_bytes()), diff.as_bytes()), new.as_bytes(), &case);
        }
    }
}

#[test]
fn unnumbered_hunks_agree_with_a_naive_search() {
    for seed in 0..ROUNDS * 30 {
        let rng = &mut Rng::with_seed(seed);
        let mut word = |length: std::ops::Range<usize>| -> Vec<&str> {
            (0..rng.usize(length)).map(|_| pick(rng, &["a\n", "b\n"])).collect()
        };
        let (file, context, removed) = (word(0..20), [word(1..4), word(1..4)], word(1..7));
        let hunk = |sign, lines: &[&str]| format!("@@\n{sign}{}", lines.join(sign));
        let diff = hunk(" ", &context[0]) + &hunk(" ", &context[1]) + &hunk("-", &removed);
        let find = |lines: &[&str]| (0..file.len()).filter(|&at| file[at..].starts_with(lines)).collect();
        let [first, second, places]: [Vec<usize>; 3] = [find(&context[0]), find(&context[1]), find(&removed)];
        let expected = match places[..] {
            _ if first.is_empty() || second.is_empty() || places.is_empty() => Err(Reason::NoMatch),
            [at] => Ok((file[..at].concat() + &file[at + removed.len()..].concat()).into_bytes()),
            _ => Err(Reason::Ambiguous),
        };
        let result = patch(Some(file.concat().as_bytes()), diff.as_bytes());
        assert_eq!(result.map(|edited| edited.content).map_err(|refusal| refusal.reason), expected, "{seed}");
    }
}

#[test]
fn garbage_never_panics() {
    let pieces: Vec<&[u8]> =
        b"\n|\n|\n|\r\n|\r|\n-|\n+|\n |-|+| |a|a|\n-a\n|\n a\n|\n@@|\n@@ a\n|\n@@ -1,0 +1 @@\n|\
        \n@@ -2,2 +0,18446744073709551615 @@|@@ -18446744073709551615,0\n|\n\\|\n```|--- |\n+++ |/dev/null|\
        \n*** End of File\n|*** Add File:|\xFF\xFE|\xFE\xFF|\xEF\xBB\xBF|\xED\xA0\x80|\xD8|\0"
            .split(|&byte| byte == b'|')
            .collect();
    for seed in 0..ROUNDS * 200 {
        let rng = &mut Rng::with_seed(seed);
        let mut garbage =
            |most| -> Vec<u8> { (0..rng.usize(..most)).flat_map(|_| pick(rng, &pieces)).copied().collect() };
        let (file, diff, old, new) = (garbage(20), garbage(10), garbage(3), garbage(3));
        let _ = patch(Some(&file), &diff);
        let _ = patch((!creates_file(&diff)).then_some(b"a\n\na"), &diff);
        let _ = replace(&file, &String::from_utf8_lossy(&old), &String::from_utf8_lossy(&new), rng.bool());
    }
}
