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
    match supplied.filter(|path| path.exists()) {
        Some(path) => std::fs::read(&path).map(Bytes::from).map_err(|error| {
            Error::new(Code::GuestUnavailable, format!("could not read {}", path.display())).with_cause(error)
        }),
        None if architecture == std::env::consts::ARCH => Ok(Bytes::from_static(cofferdam_guest::PROGRAM)),
        None => Err(Error::new(Code::Unsupported, format!("this build has no guest for {architecture}"))
            .with_hint(format!(
                "Set COFFERDAM_GUEST_DIR to a folder that holds {name}, or use another image."
            ))),
    }
}
