use super::{Reason, assert_content, assert_patches, patch, replace};

#[test]
fn line_endings_and_bom() {
    assert_patches(&[
        ("\u{feff}a\r\nb\r\nc", "@@\n-a\n+A\n b\n-c\n+C\n+D\n", "\u{feff}A\r\nb\r\nC\r\nD"),
        ("\u{feff}a\n", "@@ -0,0 +1 @@\n+0\n", "\u{feff}0\na\n"),
        ("\u{feff}a\n", "@@\n-\u{feff}a\n+\u{feff}b\n", "\u{feff}b\n"),
        ("\u{feff}a\n", "@@\n-a\n+\u{feff}b\n", "\u{feff}b\n"),
        ("\u{feff}a\n", "@@\n-\u{feff}a\n+a\n", "a\n"),
        ("a\nb\r\nc\n", " a\n+1\n b\n+2\n c\n", "a\n1\nb\r\n2\r\nc\n"),
        ("a\r\nb\r\n", "@@\n a\r\n-b\r\n+B\r\n", "a\r\nB\r\n"),
        ("a\r\nb\r\n", "@@\n a\r\n-b\r\n+B", "a\r\nB\r\n"),
        ("a\r\nb\r\n", "@@\n a\r\n-b\r\n+b\n", "a\r\nb\n"),
        ("a\nb\n", "@@\n a\r\n-b\r\n+B\r\n", "a\nB\n"),
        ("a\r\nb\r\n", "@@\r\n-b\r\n+B\r\n", "a\r\nB\r\n"),
    ]);
}

#[test]
fn invalid_utf8_survives() {
    assert_patches::<&[u8]>(&[
        (b"caf\xE9\na\n\xFF\0", b"-a\n+b\n", b"caf\xE9\nb\n\xFF\0"),
        (b"caf\xE9\n", b"-caf\xE9\n+th\xE9\n", b"th\xE9\n"),
    ]);
    assert_content(replace(b"\xE9 a \xFF", "a", "b", false), b"\xE9 b \xFF", "replace");
}

#[test]
fn utf16_is_edited_in_its_encoding() {
    for bytes_of in [u16::to_le_bytes, u16::to_be_bytes] {
        let encode = |text: &str| -> Vec<u8> { text.encode_utf16().flat_map(bytes_of).collect() };
        let (file, expected) = (encode("\u{feff}é\r\n😀\r\n"), encode("\u{feff}ü\r\n🦀\r\n😀\r\n"));
        let damaged = [&file[..], &bytes_of(0xD800)].concat();
        assert!(replace(&damaged, "é", "ü", false).unwrap_err().message.contains("BOM says UTF-16"));
        assert_content(patch(Some(&file), "-é\n+ü\n+🦀\n".as_bytes()), &expected, "patch");
        assert_content(patch(Some(&file), &encode("\u{feff}-é\r\n+ü\r\n+🦀")), &expected, "UTF-16 diff");
        assert_content(replace(&file, "é", "ü\n🦀", false), &expected, "replace");
        assert_eq!(patch(Some(&file), b"@@ -0,0 +1 @@\n+\xE9\n").unwrap_err().reason, Reason::Invalid);
    }
}
