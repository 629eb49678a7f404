use super::{assert_content, assert_patches, creates_file, patch};

#[test]
fn every_wrapping_of_one_change_applies() {
    for diff in [
        "--- a/f\n+++ b/f\n@@ -1,4 +1,4 @@\n a\n \n-b\n+B\n c\n",
        "--- f.orig\t2020-01-01\n+++ f\t2020-01-02\n@@ -3 +3 @@\n-b\n+B\n",
        "diff --git a/f b/f\nindex 1..2 100644\n--- a/f\n+++ b/f\n@@ -3 +3 @@ a\n-b\n+B\n",
        "Subject: x\n\n- why\n---\n f | 2 +-\n\ndiff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -3 +3 @@\n-b\n+B\n-- \n2.4\n",
        "Index: f\n=====\n--- f\n+++ f\n@@\n-b\n+B\n",
        "+++ b/f\n@@\n-b\n+B\n",
        "```diff\n@@\n-b\n+B\n```",
        "Changes:\n- one\n\n```\n-b\n+B\n```\n\n- done\n\n```sh\nmake\n```\n```yaml\n- x\n```\n",
        "~~~python\n-b\n+B\n~~~\n",
        "```diff\n-b\n+B\n",
        "-b\n+B\n```\n",
        "Here it is:\n@@\n-b\n+B\n",
        "@@\n-b\n+B",
        "@@ ... @@\n-b\n+B\n",
        "\n a\n\n-b\n+B\n\n\n",
        "--- a/f\n+++ b/f\n-b\n+B\n",
        "@@ -90,1 +7,12 @@\n a\n\n-b\n+B\n c\n",
        "@@ -3,2 +3,2 @@\n-b\n+B\n\n",
        "@@ -3,2 +3,2 @@\n-b\n+B\n c\n    \n",
        "@@ -3 +3 @@\n-b\n+B\n\n  ",
        "@@\n a\n@@\n-b\n+B\n",
        "@@\n-b\n+B\n c  \n",
        "*** Begin Patch\n*** Update File: f\n@@ a\n-b\n+B\n*** End Patch\nDone.\n",
        "*** Begin Patch\n*** Update File: f\n-b\n+B\n c\n*** End of File\n*** End Patch",
        "\u{feff}--- a/f\r\n+++ b/f\r\n@@ -1,3 +1,3 @@\r\n a\r\n\r\n-b\r\n+B\r\n",
        "\u{feff}-b\r\n+B\r\n",
    ] {
        assert_patches(&[("a\n\nb\nc\n", diff, "a\n\nB\nc\n")]);
    }
}

#[test]
fn content_may_look_like_syntax() {
    assert_patches(&[
        ("```\na\n```\n", "```diff\n ```\n-a\n+b\n ```\n+```\n```\nDone.", "```\nb\n```\n```\n"),
        ("```\na\n", "@@\n-```\n+~~~\n a\n", "~~~\na\n"),
        ("-- x\na\n", "@@\n--- x\n a\n", "a\n"),
        ("-- x\na\n", "--- x\n a\n", "a\n"),
        ("-- x\na\n", "--- a/f\n+++ b/f\n--- x\n+++ y\n a\n", "++ y\na\n"),
        ("-- x\na\nb\n", "@@\n--- x\n+++ y\n@@\n-b\n", "++ y\na\n"),
        ("-- a/x\na\nb\n", "@@ -1 +1 @@\n--- a/x\n+++ b/x\n@@ -3 +2,0 @@\n-b\n", "++ b/x\na\n"),
        ("@@\n*** End Patch\n", " @@\n-*** End Patch\n+diff --git\n", "@@\ndiff --git\n"),
    ]);
}

#[test]
fn numbers_and_anchors_choose_among_equal_matches() {
    let file = "fn a():\n x\nfn b():\n x\n";
    let (first, second) = ("fn a():\n y\nfn b():\n x\n", "fn a():\n x\nfn b():\n y\n");
    assert_patches(&[
        (file, "@@ -2 +2 @@\n- x\n+ y\n", first),
        (file, "@@ -4 +4 @@\n- x\n+ y\n", second),
        (file, "@@ -40 +40 @@\n- x\n+ y\n", second),
        (file, "@@ fn a():\n- x\n+ y\n", first),
        (file, "@@ fn b\n- x\n+ y\n", second),
        (file, "@@ -1 +1 @@ fn b():\n- x\n+ y\n", second),
        (file, "@@\n- x\n+ y\n*** End of File\n", second),
        (file, "@@ -1 +1 @@ absent\n fn b():\n- x\n+ y\n", second),
        ("A\n f\n x\nB\n f\n x\n", "@@ B\n@@ f\n- x\n", "A\n f\n x\nB\n f\n"),
        ("a \nx\na\nx\n", "@@ -1,2 +1 @@\n a\n-x\n", "a \nx\na\n"),
        ("a \nx \na\t\nx\n", " a\n-x\n", "a \nx \na\t\n"),
    ]);
}

#[test]
fn hunks_apply_in_any_order() {
    let edited = patch(Some(b"a\nb\nc\n"), b"@@ -3 +3 @@\n-c\n+C\n@@ -1 +1 @@\n-a\n+A\n").unwrap();
    assert_eq!((&edited.content[..], edited.hunks), (&b"A\nb\nC\n"[..], 2));
    assert_patches(&[
        ("a\nb\nc\n", "-c\n+C\n@@\n-a\n", "b\nC\n"),
        ("a\nb\nc\n", "```diff\n-c\n```\nand\n```diff\n-a\n```\n", "b\n"),
        ("a\nb\nc\n", "--- f\n+++ f\n@@\n-c\n--- f\n+++ f\n@@\n-a\n", "b\n"),
    ]);
}

#[test]
fn insertions_without_context() {
    assert_patches(&[
        ("a\nb\n", "@@ -0,0 +1 @@\n+0\n@@ -1,0 +3 @@\n+1\n@@ -2,0 +5 @@\n+2\n", "0\na\n1\nb\n2\n"),
        ("a\nb\n", "@@ a\n+1\n", "a\n1\nb\n"),
        ("a\nb", "@@\n+c\n*** End of File\n", "a\nb\nc"),
        ("\nb\n", "@@ -1 +1,2 @@\n+a\n\n", "a\n\nb\n"),
        ("", "+a\n", "a\n"),
    ]);
}

#[test]
fn final_newline_changes_only_when_the_diff_says_so() {
    assert_patches(&[
        ("a", "-a\n\\ No newline at end of file\n+a\n", "a\n"),
        ("a\n", "-a\n+a\n\\ No newline at end of file\n", "a"),
        ("a\nb", "-b\n\\ No newline at end of file\n", "a\n"),
        ("a\nb", "-a\n+A\n b\n\\ No newline at end of file\n", "A\nb"),
        ("a\nb", "-b\n+B\n", "a\nB"),
        ("a\nb", "-b\n", "a"),
        ("a\nb", " b\n+c\n", "a\nb\nc"),
        ("a\nb\n", "-a\n+A\n\\ No newline at end of file\n", "A\nb\n"),
    ]);
}

#[test]
fn creation() {
    for (diff, expected) in [
        ("--- /dev/null\n+++ b/f\n@@ -0,0 +1,2 @@\n+a\n+b\n\\ No newline at end of file\n", "a\nb"),
        ("```\n*** Begin Patch\n*** Add File: f\n+a\n\n+b\n\n*** End Patch\n```", "a\n\nb\n"),
        ("\u{feff}--- /dev/null\r\n+++ f\r\n+a\r\n", "a\n"),
        ("--- /dev/null\n+++ f\n@@ -0,0 +1 @@\n+a\r\n", "a\r\n"),
        ("*** Add File: f\n", ""),
    ] {
        assert!(creates_file(diff.as_bytes()), "{diff}");
        assert_content(patch(None, diff.as_bytes()), expected.as_bytes(), diff);
        assert_patches(&[("", diff, expected)]);
    }
    assert!(creates_file(b"*** Add File: f\nno plus\n"));
    assert!(!creates_file(b"@@ -1 +1 @@\n--- /dev/null\n+++ x\n"));
    assert!(!creates_file(b"@@\n+*** Add File: f\n"));
}

#[test]
fn thousands_of_unnumbered_hunks_in_a_repetitive_file() {
    let (mut file, mut diff, mut expected) = (String::new(), String::new(), String::new());
    for n in 0..3000 {
        let bits = |prefix| (0..12).map(|bit| format!("{prefix}{}\n", n >> bit & 1)).collect::<String>();
        file += &format!("{}x\n", bits(""));
        diff += &format!("@@\n{}-x\n", bits(" "));
        expected += &bits("");
    }
    assert_patches(&[(file, diff, expected)]);
}
