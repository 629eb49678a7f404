//! Words, paths and files as users give them.

use std::io::Read;
use std::path::{Path, PathBuf};

use cofferdam_protocol::below_home;

use crate::error::{Error, Result};
use crate::text::{clip, suggest};

const MAX_FILE: u64 = 4 << 20;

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
