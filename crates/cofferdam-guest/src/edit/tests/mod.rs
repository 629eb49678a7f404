mod diff_forms;
mod encodings;
mod properties;
mod refusals;
mod replacing;

use super::{Edited, Error, Reason, creates_file, patch, replace};

#[track_caller]
fn assert_content(result: Result<Edited, Error>, expected: &[u8], case: &str) {
    let content = result.unwrap_or_else(|refusal| panic!("{case}: {refusal:?}")).content;
    assert_eq!(content.escape_ascii().to_string(), expected.escape_ascii().to_string(), "{case}");
}

/// Each case is a file, a diff and the file that must result.
#[track_caller]
fn assert_patches<T: AsRef<[u8]>>(cases: &[(T, T, T)]) {
    for (file, diff, expected) in cases {
        let case = diff.as_ref().escape_ascii().to_string();
        assert_content(patch(Some(file.as_ref()), diff.as_ref()), expected.as_ref(), &case);
    }
}
