//! Names, paths and labels, each checked for where it will go.

use std::collections::BTreeMap;

use crate::error::{Error, Result};
use crate::text::suggest;

/// Names become host names, file names and container names, so they are plain.
pub fn check_name(name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    if name.len() <= 63 && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_plain)
    {
        return Ok(());
    }
    let plain: String = name.chars().map(|c| if is_plain(c) { c } else { '-' }).collect();
    let plain: String = plain.trim_matches(['_', '.', '-']).chars().take(63).collect();
    let rule = "A name is up to 63 letters, digits, dots, dashes and underscores, and starts with a letter or digit.";
    let hint = if plain.is_empty() { rule.into() } else { format!("Did you mean {plain:?}? {rule}") };
    Err(Error::invalid(format!("{name:?} cannot be a sandbox's name"), hint))
}

/// A member's name is its group's and its service's, so it may be longer.
pub fn check_name_or_member(name: &str) -> Result<()> {
    check_name(name).or_else(|error| engine_name("sandbox", name).map(drop).map_err(|_| error))
}

/// An absolute path in the sandbox, without `.`, `..` or doubled slashes.
pub fn sandbox_path(path: &str) -> Result<String> {
    let parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty() && *part != ".").collect();
    let tidy = format!("/{}", parts.join("/"));
    if !path.starts_with('/') || parts.contains(&"..") {
        let hint = suggest(
            path,
            [tidy.as_str()].into_iter().filter(|_| !parts.contains(&"..") && !path.starts_with('~')),
            "Write it in full, starting with /.",
        );
        return Err(Error::invalid(format!("{path:?} is not a plain absolute path"), hint));
    }
    if parts.first().is_none_or(|top| [".cofferdam", "proc"].contains(top)) {
        return Err(Error::invalid(
            format!("{tidy} belongs to the sandbox itself"),
            "Choose a path such as /workspace.",
        ));
    }
    Ok(tidy)
}

/// Whether `labels` has every one of `wanted`, each `KEY` or `KEY=VALUE`.
pub fn has_labels(labels: &BTreeMap<String, String>, wanted: &[&str]) -> bool {
    wanted.iter().all(|wanted| match wanted.split_once('=') {
        Some((key, value)) => labels.get(key).is_some_and(|known| known == value),
        None => labels.contains_key(*wanted),
    })
}

pub fn label(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    if key.is_empty() || key.starts_with("cofferdam.") {
        let hint = "Write KEY=VALUE, with a key that does not start with \"cofferdam.\".";
        return Err(Error::invalid(format!("{text:?} cannot be a label"), hint));
    }
    Ok((key.into(), value.into()))
}

/// ssh could take a part for an option, or hand it to a shell in a `ProxyCommand`.
pub fn check_destination(destination: &str) -> Result<&str> {
    let address = destination.strip_prefix("ssh://").unwrap_or(destination);
    let is_plain = |part: &str| {
        !part.is_empty()
            && !part.starts_with('-')
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "_.-+:[]".contains(c))
    };
    let has_bare_port = address == destination && address.matches(':').count() == 1;
    if address.len() > 512 || has_bare_port || !address.split('@').all(is_plain) {
        let hint = "Write HOST, USER@HOST or ssh://USER@HOST:PORT. Options of ssh belong in its config.";
        return Err(Error::invalid(format!("{destination:?} cannot be an SSH destination"), hint));
    }
    Ok(destination)
}

/// These names go into the engine's URLs, so nothing that means something there may pass.
fn is_reference(name: &str, punctuation: &str) -> bool {
    name.len() <= 512
        && name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
        && !name.contains("/.")
}

pub fn engine_name(what: &str, name: &str) -> Result<String> {
    if !is_reference(name, "_.-") {
        let hint = "Such a name has letters, digits, dots, dashes and underscores.";
        return Err(Error::invalid(format!("{name:?} cannot be a {what}'s name"), hint));
    }
    Ok(name.into())
}

pub fn image_name(name: &str) -> Result<String> {
    if !is_reference(name, "_.-/:@[]") || name.contains("//") || name.ends_with([':', '/', '@']) {
        return Err(Error::invalid(
            format!("{name:?} cannot be an image's name"),
            "Write it as debian:bookworm.",
        ));
    }
    Ok(name.into())
}

/// Ids start with `snap-`, so no label can be taken for one.
pub fn check_snapshot_label(label: &str) -> Result<()> {
    let digits = label.strip_prefix("snap-").unwrap_or_default();
    let is_id = digits.len() == 12 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    let refusal = |hint: &str| {
        Error::invalid(format!("{:?} cannot be a snapshot's label", crate::text::clip(label, 100)), hint)
    };
    check_name(label).map_err(|error| refusal(error.hint()))?;
    if is_id { Err(refusal("It looks like an id. Choose another.")) } else { Ok(()) }
}
