//! The guest's bytes, for an architecture.

use std::path::Path;

use bytes::Bytes;
use cofferdam_api::{Code, Error, Result};

/// Takes an architecture as engines or as Rust name it.
pub fn for_architecture(architecture: &str) -> Result<Bytes> {
    let architecture = match architecture {
        "amd64" => "x86_64",
        "arm64" => "aarch64",
        other => other,
    };
    let name = format!("cofferdam-guest-{architecture}");
    let supplied = std::env::var_os("COFFERDAM_GUEST_DIR").map(|folder| Path::new(&folder).join(&name));
    let embedded = [(std::env::consts::ARCH, cofferdam_guest::PROGRAM), cofferdam_guest::OTHER_PROGRAM]
        .into_iter()
        .find(|(own, program)| *own == architecture && !program.is_empty());
    match supplied.filter(|path| path.exists()) {
        Some(path) => std::fs::read(&path).map(Bytes::from).map_err(|error| {
            Error::new(Code::GuestUnavailable, format!("could not read {}", path.display())).with_cause(error)
        }),
        None if let Some((_, program)) = embedded => Ok(Bytes::from_static(program)),
        None => Err(Error::new(Code::Unsupported, format!("this build has no guest for {architecture}"))
            .with_hint(format!("Install a release, which has the guests for x86_64 and aarch64. Or set COFFERDAM_GUEST_DIR to a folder that holds {name}."))),
    }
}
