use super::Reason::{Ambiguous, Invalid, NoMatch};
use super::{Error, patch};

fn refuse(file: &str, diff: &str) -> Error {
    patch(Some(file.as_bytes()), diff.as_bytes()).expect_err(diff)
}

#[test]
fn messages_name_the_cause() {
    for (diff, reason, message) in [
        ("--- a/f\n+++ b/f\n@@\n-a\n--- a/g\n+++ b/g\n@@\n-b\n", Invalid, "several files"),
        ("--- f\n+++ f\n@@ -1 +0,0 @@\n-a\n--- g.old\n+++ g\n@@\n-b\n", Invalid, "several files"),
        ("diff --git a/f b/f\nold mode 1\nnew mode 2\ndiff --git a/g b/g\n", Invalid, "several files"),
        ("*** Update File: f\n-a\n*** Add File: g\n+b\n", Invalid, "several files"),
        ("--- a/f\n+++ /dev/null\n@@\n-a\n", Invalid, "deletes"),
        ("*** Begin Patch\n*** Delete File: f\n*** End Patch\n", Invalid, "deletes"),
        ("diff --git a/f b/g\nsimilarity index 90%\nrename from f\nrename to g\n", Invalid, "renames"),
        ("*** Update File: f\n*** Move to: g\n-a\n", Invalid, "renames"),
        ("Binary files a/f and b/f differ\n", Invalid, "binary"),
        ("diff --git a/f b/f\nindex 1..2\nGIT binary patch\n", Invalid, "binary"),
        ("", Invalid, "changes nothing"),
        ("@@\n a\n", Invalid, "changes nothing"),
        ("-a\n+a\n", Invalid, "changes nothing"),
        ("--- /dev/null\n+++ f\n+a\n", Invalid, "already exists"),
        ("@@\n-a\nx\n", Invalid, "not part of a diff: x"),
        ("- a\n```\n-b\n", Invalid, "not part of a diff: ```"),
        ("```diff\n-a\n```\n-b\n```\n", Invalid, "outside its Markdown fence"),
        ("@@\n-a\n x\n@@\n x\n-b\n", Invalid, "hunks 1 and 2 overlap at line 2"),
        ("@@ -1,0 +2 @@\n+1\n@@ -1,0 +3 @@\n+2\n", Invalid, "overlap"),
        ("@@\n-a\n@@\n-z\n", NoMatch, "hunk 2 of 2"),
        ("@@\n z\n-a\n", NoMatch, "hunk 1"),
        ("@@\n-a \n", NoMatch, "hunk 1"),
        ("@@ -9,0 +10 @@\n+z\n", NoMatch, "past the end"),
        ("@@ absent\n+z\n", NoMatch, "not in the file"),
        ("-x\n", Ambiguous, "lines 2, 4"),
        ("@@ absent\n-x\n", Ambiguous, "lines 2, 4"),
        ("@@ -3 +2,0 @@\n-x\n", Ambiguous, "lines 2, 4"),
        ("@@ -9 +8,0 @@ a\n-x\n", Ambiguous, "lines 2, 4"),
        ("+z\n", Ambiguous, "no context"),
        ("@@ x\n+z\n", Ambiguous, "several places"),
        ("@@ -2 +1,0 @@\n-a\n@@ -4,0 +4 @@\n+z\n", Ambiguous, "line numbers are off"),
    ] {
        let refusal = refuse("a\nx\nb\nx\n", diff);
        assert!(refusal.reason == reason && refusal.message.contains(message), "{diff:?}: {refusal:?}");
        assert!(!refusal.hint.is_empty(), "{refusal:?}");
    }
    assert_eq!(patch(None, b"+a\n").unwrap_err().reason, Invalid);
}

#[test]
fn hints_show_the_nearest_lines_and_claim_only_what_is_so() {
    let file = |line| format!("{0}[server]\n{line}\n{0}", "# filler\n".repeat(50));
    for (line, respaced, applied) in [
        ("port = 99", false, false),
        ("port = 8080", false, false),
        ("  port=80", true, false),
        ("port = 81", false, true),
    ] {
        for diff in ["-port = 80\n+port = 81\n", "@@ -1,2 +1,2 @@\n [server]\n-port = 80\n+port = 81\n"] {
            let Error { reason, hint, .. } = refuse(&file(line), diff);
            assert!(reason == NoMatch && hint.contains(&format!("\n52: {line}\n")), "{hint}");
            assert!(hint.contains("Line 52 was expected to read: port = 80"), "{hint}");
            assert_eq!(
                (hint.contains("whitespace"), hint.contains("already")),
                (respaced, applied && diff.contains("[server]")),
                "{hint}"
            );
        }
    }
}

#[test]
fn the_nearest_lines_are_told_from_lookalikes() {
    let hint = refuse(&format!("77\nx\n{}7777\nx\n", "-\n".repeat(20)), " 7777\n-y\n").hint;
    assert!(hint.contains("Line 24 was expected to read: y"), "{hint}");
}

#[test]
fn hints_are_bounded() {
    let line = "long ".repeat(400);
    let file = format!("{line}\n").repeat(100);
    for diff in [format!("-{line}\n"), format!("-{line}!\n").repeat(50), line] {
        let refusal = refuse(&file, &diff);
        assert!(refusal.message.len() + refusal.hint.len() < 4000, "{refusal:?}");
    }
}

#[test]
fn bare_carriage_returns_are_named() {
    assert!(refuse("a\n", "--- a/f\r+++ b/f\r@@ -1 +1 @@\r-a\r+b\r").hint.contains("bare CR"));
    assert!(!refuse("a\n", "-z\r\n+b\r\n").hint.contains("bare CR"));
}
