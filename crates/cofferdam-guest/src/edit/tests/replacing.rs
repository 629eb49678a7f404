use super::{Reason, assert_content, replace};

#[test]
fn replaces_the_only_match() {
    for (file, old, new, expected) in [
        ("a b c", "b", "", "a  c"),
        ("a\r\nb\r\nc", "a\nb", "x\ny\nz", "x\r\ny\r\nz\r\nc"),
        ("a\nb\nc", "a\r\nb", "x\r\ny", "x\ny\nc"),
        ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
        ("a\r\nb\r\n", "\nb", "", "a\r\n"),
        ("a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "a\nB\nc\nd", "a\r\nB\nc\r\nd\n"),
        ("a\r\nb", "a\r", "x\r", "x\r\nb"),
        ("\u{feff}a\n", "a", "b", "\u{feff}b\n"),
        ("\u{feff}a\n", "\u{feff}a", "b", "b\n"),
    ] {
        assert_content(replace(file.as_bytes(), old, new, false), expected.as_bytes(), file);
    }
}

#[test]
fn replaces_all() {
    for (file, old, new, expected, places) in [
        ("aaaaa", "aa", "b", "bba", 2),
        ("a\r\na\n", "a", "b\nc", "b\r\nc\r\nb\nc\n", 2),
        ("a\r\nb\r\nc\n", "\r\n", "\n", "a\nb\nc\n", 2),
    ] {
        let edited = replace(file.as_bytes(), old, new, true).unwrap();
        assert_eq!((&edited.content[..], edited.hunks), (expected.as_bytes(), places));
    }
}

#[test]
fn refusals_say_why() {
    for (file, old, new, reason, hint) in [
        ("a", "", "b", Reason::Invalid, "To insert"),
        ("a", "a", "a", Reason::Invalid, "differs"),
        ("x\r\ny\r\nx\r\n", "x", "z", Reason::Ambiguous, "lines 1, 3:"),
        ("aaa", "aa", "b", Reason::Ambiguous, "lines 1:"),
        ("a\n\n\tif x {\n", "  if x {", "if y {", Reason::NoMatch, "line 3 differs only in whitespace"),
        ("a\nport = 81\n", "a\nport = 80", "a\nport = 81", Reason::NoMatch, "applied already"),
        ("a\nport = 99\n", "port = 80", "port = 81", Reason::NoMatch, "2: port = 99"),
        ("", "a", "b", Reason::NoMatch, "empty"),
    ] {
        let refusal = replace(file.as_bytes(), old, new, false).unwrap_err();
        assert!(refusal.reason == reason && refusal.hint.contains(hint), "{file:?}: {refusal:?}");
    }
}

#[test]
fn new_text_that_is_elsewhere_is_not_called_applied() {
    let file = "def f():\n    return None\n\ndef g():\n    return 1\n}\nend\n";
    for (old, new) in
        [("return value", "return None"), ("    pass\n", "    return None\n"), ("}\nfin", "}\nend")]
    {
        let refusal = replace(file.as_bytes(), old, new, false).unwrap_err();
        assert!(!refusal.hint.contains("already") && refusal.hint.contains("Nearest lines"), "{refusal:?}");
    }
}

#[test]
fn a_long_line_is_shown_where_it_differs() {
    let file = format!("{0}listen(port=99){0}", "x;".repeat(5000));
    let hint = replace(file.as_bytes(), "listen(port=80)", "", false).unwrap_err().hint;
    assert!(hint.contains("port=99") && hint.len() < 500, "{hint}");
}

#[test]
fn a_huge_result_is_refused() {
    assert_eq!(replace(&[b'a'; 1000], "a", &"b".repeat(300_000), true).unwrap_err().reason, Reason::Invalid);
}
