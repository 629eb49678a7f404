//! Text from users and from sandboxes.

use std::io::Read;
use std::path::{Path, PathBuf};

use cofferdam_protocol::below_home;

use crate::error::{Error, Result};

const MAX_FILE: u64 = 4 << 20;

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

/// Picks one of a few words, in any letter case.
pub fn choose<T: Copy>(what: &str, word: &str, choices: &[(&str, T)]) -> Result<T> {
    let names = || choices.iter().map(|(name, _)| *name);
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word.trim()));
    found.map(|(_, value)| *value).ok_or_else(|| {
        let all = format!("Choose from: {}.", names().collect::<Vec<_>>().join(", "));
        Error::invalid(format!("{word:?} is not {what}"), suggest(word, names(), &all))
    })
}

/// A settings file as editors save it: UTF-8 or UTF-16, with or without a BOM, with any line endings.
pub fn read_settings_file(path: &Path) -> Result<String> {
    let unreadable = |why: &str, hint| Error::invalid(format!("{} {why}", path.display()), hint);
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable("cannot be read", "Check the path.").with_cause(error))?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(unreadable("is larger than 4 MiB", "Check the path; mount large data instead."));
    }
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        return Err(unreadable(&format!("is not {} text", encoding.name()), "Save it as UTF-8."));
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// A path of this machine, where `~` is the caller's home.
pub fn host_path(path: &Path) -> PathBuf {
    match (path.to_str().and_then(below_home), dirs::home_dir()) {
        (Some(rest), Some(home)) => {
            let mut full = home.into_os_string();
            full.push(rest);
            full.into()
        }
        _ => path.into(),
    }
}

/// A shell reads `~NAME/` as that user's home, so a folder of that name is hardly what is meant.
pub fn refuse_others_homes(path: &str) -> Result<()> {
    match path.strip_prefix('~').and_then(|rest| rest.split_once('/')) {
        Some((name, _)) if name.starts_with(|first: char| first.is_ascii_lowercase()) => Err(Error::invalid(
            format!("~{} is not expanded", clip(name, 100)),
            "Write ~/ for your own home, or the path in full. For a folder of that name, put ./ first.",
        )),
        _ => Ok(()),
    }
}

/// SHA-256, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    use sha2::Digest;
    sha2::Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Shows control characters, and those that reorder text, as escapes, so that they cannot act on a terminal.
#[cfg(feature = "cli")]
pub fn printable(text: &str) -> String {
    let acts = |c: char| {
        (c.is_control() && c != '\n' && c != '\t')
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars().flat_map(|c| if acts(c) { c.escape_default().collect() } else { vec![c] }).collect()
}

/// JSON escapes the first 32 control characters. A terminal acts on the others too, and some readers end a line at
/// Unicode's separators.
#[cfg(feature = "cli")]
pub fn json_line(value: &impl serde::Serialize) -> String {
    let acts = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    let mut json = serde_json::to_string(value).unwrap_or_default();
    if json.contains(acts) {
        json =
            json.chars().map(|c| if acts(c) { format!("\\u{:04x}", c as u32) } else { c.into() }).collect();
    }
    json + "\n"
}
