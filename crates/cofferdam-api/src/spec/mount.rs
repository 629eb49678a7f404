use std::path::Path;

use serde::{Deserialize, Serialize};

use super::names::{engine_name, sandbox_path};
use crate::error::{Error, Result};
use crate::parse::{choose, host_path};
use crate::text::nearest;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub source: Source,
    pub target: String,
    pub read_only: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub relabel: Option<Relabel>,
}

/// The SELinux label that an engine gives a mount's files.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Relabel {
    /// `z`: for all containers.
    Shared,
    /// `Z`: for this one.
    Private,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// Absolute.
    Path(String),
    Volume(String),
    /// One of a group's own volumes, as its Compose file calls it.
    Shared(String),
}

impl Mount {
    pub fn parse(text: &str, base: &Path) -> Result<Self> {
        let (source, target, mode) = match text.split(':').collect::<Vec<_>>()[..] {
            [source, target] if !source.is_empty() => (source, target, "rw"),
            [source, target, mode] if !source.is_empty() => (source, target, mode),
            [source] if source.contains('/') || source == "." => {
                let hint = format!("Did you mean \"{source}:/workspace\"? Write SRC:DST or SRC:DST:ro.");
                return Err(Error::invalid(format!("{text:?} has no destination"), hint));
            }
            _ => {
                return Err(Error::invalid(
                    format!("{text:?} is not a mount"),
                    "Write SRC:DST or SRC:DST:ro.",
                ));
            }
        };
        let (mut read_only, mut relabel) = (false, None);
        for word in mode.split(',') {
            match word.trim() {
                "z" => relabel = Some(Relabel::Shared),
                "Z" => relabel = Some(Relabel::Private),
                word => {
                    let modes = [("ro", true), ("rw", false), ("z", false), ("Z", false)];
                    read_only |= choose("a mount mode", word, &modes).map_err(|error| error.at(text))?;
                }
            }
        }
        let target = sandbox_path(target).map_err(|error| error.at(text))?;
        let source = match source.contains('/') || source.starts_with(['.', '~']) {
            true => Source::path(&base.join(host_path(source.as_ref())))?,
            false => Source::Volume(engine_name("volume", source)?),
        };
        Ok(Self { source, target, read_only, relabel })
    }

    /// Docker would make a missing source, empty, and so hide a typing mistake.
    pub fn check_on_this_machine(&self) -> Result<()> {
        let Source::Path(source) = &self.source else { return Ok(()) };
        let path = Path::new(source);
        let Err(error) = path.metadata() else { return Ok(()) };
        let siblings =
            path.parent().and_then(|parent| parent.read_dir().ok()).into_iter().flatten().flatten();
        let siblings: Vec<String> =
            siblings.take(10_000).map(|entry| entry.file_name().to_string_lossy().into()).collect();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let hint = match nearest(&name, siblings.iter().map(String::as_str)) {
            Some(near) => format!("Did you mean {:?}?", path.with_file_name(near)),
            None => "Make it first, or correct the path.".into(),
        };
        Err(Error::invalid(format!("--volume: {source} cannot be mounted"), hint).with_cause(error))
    }
}

impl Source {
    pub(super) fn path(path: &Path) -> Result<Self> {
        let absolute =
            std::path::absolute(path).ok().map(|path| path.components().collect::<std::path::PathBuf>());
        let text = absolute.and_then(|path| path.into_os_string().into_string().ok());
        text.map(Self::Path)
            .ok_or_else(|| Error::invalid(format!("{path:?} cannot be made absolute"), "Give it in full."))
    }
}
