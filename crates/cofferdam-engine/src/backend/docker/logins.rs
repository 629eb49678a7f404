//! An engine has no logins of its own. They come from the user's Docker configuration.

use std::collections::HashMap;

use bollard::auth::DockerCredentials;
use cofferdam_api::Notifier;
use cofferdam_api::spec::ImageReference;
use docker_credential::{CredentialRetrievalError, DockerCredential};

use super::endpoint;

/// The key under which Docker stores the login for images that name no registry.
const DEFAULT_REGISTRY: &str = "https://index.docker.io/v1/";

pub async fn for_image(image: &str, notifier: &Notifier) -> Option<DockerCredentials> {
    find(ImageReference::parse(image).registry.unwrap_or(DEFAULT_REGISTRY), notifier).await
}

pub async fn find(registry: &str, notifier: &Notifier) -> Option<DockerCredentials> {
    let is_default = ["docker.io", "index.docker.io", "registry-1.docker.io"].contains(&registry);
    let server = if is_default { DEFAULT_REGISTRY } else { registry }.to_owned();
    let base = DockerCredentials { serveraddress: Some(server.clone()), ..DockerCredentials::default() };
    match tokio::task::spawn_blocking(move || docker_credential::get_credential(&server)).await.ok()? {
        Ok(DockerCredential::IdentityToken(token)) => {
            Some(DockerCredentials { identitytoken: Some(token), ..base })
        }
        Ok(DockerCredential::UsernamePassword(name, password)) => {
            Some(DockerCredentials { username: Some(name), password: Some(password), ..base })
        }
        Err(
            CredentialRetrievalError::HelperCommunicationError
            | CredentialRetrievalError::MalformedHelperResponse,
        ) => {
            notifier.say("Docker's credential helper failed, so there is no login");
            None
        }
        Err(_) => None,
    }
}

/// By registry, for an engine that wants them before it knows which it needs.
pub async fn all(notifier: &Notifier) -> HashMap<String, DockerCredentials> {
    let (settings, mut logins) = (endpoint::client_settings().unwrap_or_default(), HashMap::new());
    for (registry, _) in ["auths", "credHelpers"]
        .iter()
        .filter_map(|key| settings[key].as_object())
        .flatten()
        .collect::<Vec<_>>()
    {
        logins.extend(find(registry, notifier).await.map(|login| (registry.clone(), login)));
    }
    logins
}
