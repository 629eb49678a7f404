//! Text from users and from sandboxes.

pub fn clip(text: &str, max_bytes: usize) -> String {
    match text.len() > max_bytes {
        true => format!("{}…", &text[..text.floor_char_boundary(max_bytes)]),
        false => text.into(),
    }
}

/// The length without a last character that may yet be completed.
pub fn whole_characters(bytes: &[u8]) -> usize {
    let is_unfinished = |start: &usize| {
        str::from_utf8(&bytes[*start..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(is_unfinished).unwrap_or(bytes.len())
}

/// The candidate that a typing mistake could have turned into `word`.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = clip(word, 200).to_lowercase();
    let distances =
        candidates.into_iter().map(|known| (strsim::osa_distance(&word, &known.to_lowercase()), known));
    distances.min().filter(|(distance, _)| *distance <= word.len().div_ceil(3)).map(|(_, known)| known)
}

/// "Did you mean …?" where a candidate is near, and else `otherwise`.
pub fn suggest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>, otherwise: &str) -> String {
    nearest(word, candidates).map_or_else(|| otherwise.into(), |known| format!("Did you mean {known:?}?"))
}

/// SHA-256, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    use sha2::Digest;
    sha2::Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Shows control characters, and those that reorder text, as escapes, so that they cannot act on a terminal.
pub fn printable(text: &str) -> String {
    let acts = |c: char| {
        (c.is_control() && c != '\n' && c != '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars().flat_map(|c| if acts(c) { c.escape_default().collect() } else { vec![c] }).collect()
}

/// JSON escapes the first 32 control characters. A terminal acts on the others too, and some readers end a line at
/// Unicode's separators.
pub fn json_line(value: &impl serde::Serialize) -> String {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    let mut json = serde_json::to_string(value).unwrap_or_default();
    if json.contains(acts) {
        json =
            json.chars().map(|c| if acts(c) { format!("\\u{:04x}", c as u32) } else { c.into() }).collect();
    }
    json + "\n"
}

/// The name that JSON has for a variant.
pub fn name_of(variant: impl serde::Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|value| value.as_str().map(String::from)).unwrap_or_default()
}

/// An id that a model can read and type again.
pub fn short_id(letters: usize) -> String {
    let letter = || fastrand::choice(b"23456789abcdefghjkmnpqrstuvwxyz").map(|letter| char::from(*letter));
    std::iter::once('j').chain(std::iter::from_fn(letter).take(letters)).collect()
}

/// 64 random bits, in hexadecimal.
pub fn random_id() -> String {
    format!("{:016x}", ulid::Ulid::generate().random() as u64)
}
