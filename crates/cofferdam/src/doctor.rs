//! Which backends work here, found by trying them.

use std::time::Duration;

use serde::Serialize;

use crate::backend::docker::{Endpoint, Engine};
use crate::command::Command;
use crate::error::{Code, Error, Result};
use crate::home::Home;
use crate::spec::Spec;
use crate::supervisor::Patience;

const AT_MOST: Duration = Duration::from_secs(5);

/// Whether one backend works.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// `local` or `docker`.
    pub backend: String,
    /// Whether it works.
    pub ok: bool,
    /// What was found, or the cause of the failure.
    pub detail: String,
    /// What fixes it.
    pub remedy: Option<String>,
}

impl Check {
    fn new(backend: &str, result: Result<String>) -> Self {
        let remedy = result.as_ref().err().map(|error| error.hint().into());
        Self {
            backend: backend.into(),
            ok: result.is_ok(),
            detail: result.unwrap_or_else(|error| error.to_string()),
            remedy,
        }
    }
}

impl Home {
    /// Tries each backend.
    pub async fn doctor(&self) -> Vec<Check> {
        let hasty = self.clone().with_patience(self.patience.min(AT_MOST));
        let patience = Patience::new(hasty.patience);
        let (local, docker) = tokio::join!(hasty.try_local(), patience.within("answer", try_docker()));
        vec![Check::new("local", local), Check::new("docker", docker)]
    }

    async fn try_local(&self) -> Result<String> {
        let sandbox = self.create(Spec::local()).await?;
        let receipt = sandbox.exec(Command::script("exit 0").timeout(AT_MOST)).await;
        sandbox.remove().await?;
        match receipt? {
            receipt if receipt.success() => Ok("a command ran in a new sandbox".into()),
            receipt => Err(Error::new(Code::GuestUnavailable, "`sh` fails in a new sandbox")
                .with_cause(receipt.stderr.text())),
        }
    }
}

async fn try_docker() -> Result<String> {
    let engine = Engine::new(Endpoint::discover()?, None);
    let info = engine.info().await.map_err(|error| match (error.code(), engine.endpoint.socket()) {
        (Code::BackendUnreachable, None) => error.with_hint("Check DOCKER_HOST or `docker context ls`, and that the engine there runs."),
        (Code::BackendUnreachable, _) if cfg!(target_os = "macos") => error.with_hint("Run `open -a Docker` or `colima start`."),
        (Code::BackendUnreachable, _) => error.with_hint(
            "Run `sudo systemctl start docker`, after `sudo apt install docker.io` if it is missing; or correct DOCKER_HOST.",
        ),
        _ => error,
    })?;
    let version = info.server_version.as_deref().unwrap_or("of unknown version");
    let limits = if info.memory_limit == Some(false) { "; it cannot enforce limits" } else { "" };
    let survives = if info.live_restore_enabled == Some(true) { "on" } else { "off" };
    let (host, api) = (&engine.endpoint.host, engine.api().unwrap_or_default());
    Ok(format!("engine {version} at {host}, API {api}, live-restore {survives}{limits}"))
}
