//! Requests to the engine, and what their failures mean. Failures are told apart by type and status, never by text.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use bollard::errors::Error as EngineError;
use bollard::models::{ContainerInspectResponse, SystemInfo};
use bollard::{API_DEFAULT_VERSION, Docker};
use cofferdam_api::{Code, Error, Result};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::{Endpoint, over_ssh};
use crate::support::lock::locked;

const FIRST_SILENCE: Duration = Duration::from_secs(3);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// Callers set the deadlines.
const NO_TIMEOUT_SECONDS: u64 = 365 * 86_400;

/// What the engine said of itself.
#[derive(Clone, Default)]
pub struct Agreed {
    pub api: String,
    pub is_podman: bool,
    /// That of its kernel. Known only after a greeting.
    pub architecture: Option<String>,
}

pub struct Engine {
    pub endpoint: Endpoint,
    pub state_folder: PathBuf,
    agreed: Mutex<Option<Agreed>>,
    connection: OnceCell<Docker>,
    info: OnceCell<SystemInfo>,
}

pub fn status_of(error: &EngineError) -> Option<u16> {
    match error {
        EngineError::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

impl Engine {
    pub fn new(endpoint: Endpoint, agreed: Option<Agreed>, state_folder: &Path) -> Self {
        let (state_folder, agreed) = (state_folder.into(), agreed.into());
        Self { endpoint, state_folder, agreed, connection: OnceCell::new(), info: OnceCell::new() }
    }

    pub fn agreed(&self) -> Option<Agreed> {
        locked(&self.agreed).clone()
    }

    fn set_agreed(&self, agreed: Option<Agreed>) {
        *locked(&self.agreed) = agreed;
    }

    fn connect(&self) -> Result<Docker, EngineError> {
        let host = &self.endpoint.host;
        if let Some(address) = host.strip_prefix("ssh://") {
            let config = self.endpoint.ssh_config.as_deref();
            return over_ssh::connect(
                address,
                config,
                &self.state_folder,
                NO_TIMEOUT_SECONDS,
                API_DEFAULT_VERSION,
            );
        }
        match (self.endpoint.socket(), &self.endpoint.tls) {
            // Bollard would report a folder that this user may not enter as a missing socket.
            (Some(socket), _) => std::fs::metadata(socket)
                .map_err(EngineError::from)
                .and_then(|_| Docker::connect_with_unix(host, NO_TIMEOUT_SECONDS, API_DEFAULT_VERSION)),
            (None, None) => Docker::connect_with_http(host, NO_TIMEOUT_SECONDS, API_DEFAULT_VERSION),
            (None, Some(folder)) => {
                // It fails only if the program has chosen a provider already.
                #[allow(deprecated, reason = "bollard enables this provider, and no other")]
                let _ = rustls::crypto::ring::default_provider().install_default();
                let [key, cert, ca] = ["key.pem", "cert.pem", "ca.pem"].map(|name| folder.join(name));
                Docker::connect_with_ssl(host, &key, &cert, &ca, NO_TIMEOUT_SECONDS, API_DEFAULT_VERSION)
            }
        }
    }

    /// A client that speaks the agreed API version.
    pub async fn client(&self) -> Result<Docker> {
        let failed = |error: EngineError| match status_of(&error) {
            // A TLS port answers plain HTTP with 400.
            Some(400) => self
                .denied(error)
                .with_hint("If the engine needs TLS, set DOCKER_TLS_VERIFY=1 and DOCKER_CERT_PATH."),
            _ => self.explain("agree on an API version", error),
        };
        let docker = self.connection.get_or_try_init(async || self.connect()).await.map_err(failed)?.clone();
        let agreed = match self.agreed() {
            Some(agreed) => agreed,
            None => agree(&docker).await.map_err(failed)?,
        };
        let api = agreed.api.clone();
        self.set_agreed(Some(agreed));
        // Bollard 0.21 leaves the version out of every path.
        Ok(docker.with_request_modifier(move |mut request| {
            let mut parts = request.uri().clone().into_parts();
            parts.path_and_query =
                parts.path_and_query.and_then(|path| format!("/v{api}{path}").parse().ok());
            if let Ok(uri) = parts.try_into() {
                *request.uri_mut() = uri;
            }
            request
        }))
    }

    /// Agrees on the API version anew.
    pub async fn greet(&self) -> Result<()> {
        self.set_agreed(None);
        self.client().await.map(drop)
    }

    pub async fn call<T>(
        &self,
        action: &str,
        request: impl AsyncFnOnce(Docker) -> Result<T, EngineError>,
    ) -> Result<T> {
        request(self.client().await?).await.map_err(|error| self.explain(action, error))
    }

    /// Like `call`, for a request that is safe to make twice.
    pub async fn repeatable<T>(
        &self,
        action: &str,
        request: impl AsyncFnOnce(Docker) -> Result<T, EngineError> + Clone,
    ) -> Result<T> {
        self.hedged(request).await?.map_err(|error| self.explain(action, error))
    }

    /// Like `repeatable`, with `None` where the object does not exist.
    pub async fn find<T>(
        &self,
        action: &str,
        request: impl AsyncFnOnce(Docker) -> Result<T, EngineError> + Clone,
    ) -> Result<Option<T>> {
        match self.hedged(request).await? {
            Err(error) if status_of(&error) == Some(404) => Ok(None),
            result => result.map(Some).map_err(|error| self.explain(action, error)),
        }
    }

    /// While a request is silent, another is made beside it. The first may only be slow, so it is not given up.
    pub async fn hedged<T>(
        &self,
        request: impl AsyncFnOnce(Docker) -> Result<T, EngineError> + Clone,
    ) -> Result<Result<T, EngineError>> {
        let docker = self.client().await?;
        let (mut first, mut silence) = (std::pin::pin!(request.clone()(docker.clone())), FIRST_SILENCE);
        if let Ok(answer) = timeout(silence, &mut first).await {
            return Ok(answer);
        }
        loop {
            silence = (silence * 2).min(LONGEST_SILENCE);
            tokio::select! {
                biased;
                answer = &mut first => return Ok(answer),
                answer = timeout(silence, request.clone()(docker.clone())) => if let Ok(answer) = answer { return Ok(answer) },
            }
        }
    }

    pub async fn inspect(&self, container: &str) -> Result<Option<ContainerInspectResponse>> {
        let inspect = || {
            self.find("inspect the container", async |docker| {
                super::states::translate(docker.inspect_container(container, None).await)
            })
        };
        match inspect().await {
            // The engine was replaced by one that no longer speaks the agreed version.
            Err(error) if error.code() == Code::InvalidArgument => {
                self.greet().await?;
                inspect().await
            }
            result => result,
        }
    }

    pub async fn info(&self) -> Result<&SystemInfo> {
        self.info.get_or_try_init(|| self.call("describe itself", async |docker| docker.info().await)).await
    }

    /// Such as `rootless`, `userns` or `selinux`.
    pub async fn has_security_option(&self, name: &str) -> Result<bool> {
        let mut options = self.info().await?.security_options.iter().flatten();
        Ok(options.any(|option| option.split(',').any(|part| part.strip_prefix("name=") == Some(name))))
    }

    /// The guest is static, so it can be native beside an image that is emulated. Under emulation it could not keep track
    /// of its children.
    pub fn architecture_for_guest(&self) -> Result<String> {
        let architecture = self.agreed().and_then(|agreed| agreed.architecture);
        let architecture = architecture.unwrap_or_else(|| std::env::consts::ARCH.into());
        crate::backend::guest_program::for_architecture(&architecture).map(|_| architecture)
    }

    /// The second number of the agreed version.
    pub fn api_minor(&self) -> Option<u32> {
        self.agreed()?.api.strip_prefix("1.")?.parse().ok()
    }

    fn denied(&self, error: EngineError) -> Error {
        Error::new(Code::BackendDenied, format!("the engine at {} refuses this client", self.endpoint.host))
            .with_cause(words(&error))
    }

    pub fn explain(&self, action: &str, error: EngineError) -> Error {
        if let Some(from_ssh) = causes(&error).find_map(|cause| cause.downcast_ref::<Error>()) {
            return from_ssh.clone();
        }
        let refused =
            |code| Error::new(code, format!("the engine could not {action}")).with_cause(words(&error));
        match status_of(&error) {
            Some(400) => refused(Code::InvalidArgument).with_hint("Correct the option that the cause names."),
            Some(401 | 403) => self.denied(error),
            Some(404 | 409 | 500) => refused(Code::GuestUnavailable)
                .with_hint("Mend what the cause names, and try again.")
                .transient(),
            _ if is_tls_failure(&error) => self
                .denied(error)
                .with_hint("Check ca.pem, cert.pem and key.pem in DOCKER_CERT_PATH or the Docker context."),
            _ if causes(&error).any(is_permission_denied) => self
                .denied(error)
                .with_hint("Run `sudo usermod -aG docker $USER` and log in again, or use rootless Docker."),
            _ => Error::new(
                Code::BackendUnreachable,
                format!("the engine at {} does not answer", self.endpoint.host),
            )
            .with_cause(words(&error)),
        }
    }
}

/// The newest API version that both sides speak.
async fn agree(docker: &Docker) -> Result<Agreed, EngineError> {
    let version = docker.version().await?;
    let numbers = |text: &str| {
        text.split_once('.').and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()))
    };
    let ours = (API_DEFAULT_VERSION.major_version, API_DEFAULT_VERSION.minor_version);
    let (major, minor) =
        version.api_version.as_deref().and_then(numbers).map_or(ours, |theirs| ours.min(theirs));
    let is_podman = version.components.iter().flatten().any(|component| component.name == "Podman Engine");
    Ok(Agreed { api: format!("{major}.{minor}"), is_podman, architecture: version.arch })
}

fn causes(error: &EngineError) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    crate::backend::causes(match error {
        EngineError::IOError { err } => err,
        EngineError::HyperResponseError { err } => err,
        other => other,
    })
}

fn is_permission_denied(cause: &(dyn std::error::Error + 'static)) -> bool {
    cause.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

fn is_tls_failure(error: &EngineError) -> bool {
    matches!(
        error,
        EngineError::CertPathError { .. }
            | EngineError::CertParseError { .. }
            | EngineError::LoadNativeCertsErrors { .. }
    ) || causes(error).any(|cause| cause.is::<rustls::Error>())
}

/// The engine's own words, or the innermost cause.
pub fn words(error: &EngineError) -> String {
    match error {
        EngineError::DockerResponseServerError { message, .. }
        | EngineError::DockerStreamError { error: message } => message.clone(),
        _ => causes(error).last().map(ToString::to_string).unwrap_or_default(),
    }
}
