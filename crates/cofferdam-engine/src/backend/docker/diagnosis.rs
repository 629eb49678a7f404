//! What `doctor` says of the engine.

use std::path::Path;

use cofferdam_api::{Code, Error, Result};

use super::{Endpoint, Engine};

pub async fn diagnose(state_folder: &Path) -> Result<String> {
    let engine = Engine::new(Endpoint::discover()?, None, state_folder);
    let info = engine.info().await.map_err(|error| with_remedy(error, &engine.endpoint))?;
    let version = info.server_version.as_deref().unwrap_or("of unknown version");
    let limits = if info.memory_limit == Some(false) { "; it cannot enforce limits" } else { "" };
    let (host, agreed) = (&engine.endpoint.host, engine.agreed().unwrap_or_default());
    let (name, survives) = match info.live_restore_enabled {
        _ if agreed.is_podman => ("Podman", ""),
        Some(true) => ("engine", ", live-restore on"),
        _ => ("engine", ", live-restore off"),
    };
    Ok(format!("{name} {version} at {host}, API {}{survives}{limits}", agreed.api))
}

fn with_remedy(error: Error, endpoint: &Endpoint) -> Error {
    match (error.code(), endpoint.socket()) {
        (Code::BackendUnreachable, None) => {
            error.with_hint("Check DOCKER_HOST or `docker context ls`, and that the engine there runs.")
        }
        (Code::BackendUnreachable, _) if cfg!(target_os = "macos") => {
            error.with_hint("Run `open -a Docker` or `colima start`.")
        }
        (Code::BackendUnreachable, _) => error.with_hint(
            "Run `sudo systemctl start docker`, or for Podman `systemctl --user start podman.socket`; or correct DOCKER_HOST.",
        ),
        _ => error,
    }
}
