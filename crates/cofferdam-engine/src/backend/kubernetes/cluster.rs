//! Finds the cluster as kubectl does: `KUBECONFIG`, `~/.kube/config`, then the pod's own service account.

use std::path::PathBuf;

use cofferdam_api::spec::Options;
use cofferdam_api::text::suggest;
use cofferdam_api::{Code, Error, Result};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::config::{ExecInteractiveMode, KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde::{Deserialize, Serialize};

/// The journal stores this as JSON: fields may be added, and never renamed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Cluster {
    /// Empty for in-cluster credentials.
    kubeconfigs: Vec<PathBuf>,
    context: String,
    pub namespace: String,
}

fn unusable(error: impl std::fmt::Display) -> Error {
    Error::invalid("the kubeconfig cannot be used", "Mend it, until `kubectl version` works.")
        .with_cause(error)
}

fn read(paths: &[PathBuf]) -> Result<Kubeconfig> {
    paths.iter().try_fold(Kubeconfig::default(), |merged, path| {
        merged
            .merge(Kubeconfig::read_from(path).map_err(|error| match error {
                // The parser would quote the lines around the mistake, which may hold a key.
                kube::config::KubeconfigError::Parse(_) => {
                    unusable(format_args!("{} is not a kubeconfig", path.display()))
                }
                error => unusable(error),
            })?)
            .map_err(unusable)
    })
}

fn in_cluster() -> Result<Config> {
    Config::incluster().map_err(|_| {
        Error::invalid(
            "there is no kubeconfig, and this is no pod",
            "Set KUBECONFIG, or write ~/.kube/config.",
        )
    })
}

impl Cluster {
    pub fn discover(spec: &Options) -> Result<Self> {
        let named: Vec<PathBuf> = match std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty()) {
            Some(paths) => std::env::split_paths(&paths).collect(),
            None => dirs::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        };
        let kubeconfigs: Vec<PathBuf> = named
            .iter()
            .filter(|path| path.exists())
            .filter_map(|path| std::path::absolute(path).ok())
            .collect();
        if kubeconfigs.is_empty() && spec.context.is_none() {
            let own = in_cluster()?.default_namespace;
            return Ok(Self { namespace: spec.namespace.clone().unwrap_or(own), ..Self::default() });
        }
        let Kubeconfig { contexts, current_context, .. } = read(&kubeconfigs)?;
        let context = spec.context.clone().or(current_context).unwrap_or_default();
        let Some(found) = contexts.iter().find(|known| known.name == context) else {
            let known = contexts.iter().map(|known| known.name.as_str());
            let hint = suggest(&context, known, "Give --context one of `kubectl config get-contexts`.");
            return Err(Error::invalid(format!("the kubeconfig has no context {context:?}"), hint));
        };
        let namespace = spec.namespace.clone().or_else(|| found.context.as_ref()?.namespace.clone());
        Ok(Self { kubeconfigs, context, namespace: namespace.unwrap_or_else(|| "default".into()) })
    }

    pub async fn connect(&self) -> Result<Client> {
        let mut config = if self.kubeconfigs.is_empty() {
            in_cluster()?
        } else {
            let options = KubeConfigOptions { context: Some(self.context.clone()), ..Default::default() };
            Config::from_custom_kubeconfig(read(&self.kubeconfigs)?, &options).await.map_err(unusable)?
        };
        if let Some(plugin) = &mut config.auth_info.exec {
            // Stdin may be a command's.
            plugin.interactive_mode = Some(ExecInteractiveMode::Never);
        }
        config.default_namespace.clone_from(&self.namespace);
        config.default_retry = false;
        let refused = |error: String| {
            Error::new(Code::BackendDenied, format!("there are no credentials for {self}"))
                .with_hint("Log in to the cluster again, until `kubectl version` works.")
                .with_cause(error)
        };
        // A credential plugin is run, and waited for.
        let client = tokio::task::spawn_blocking(|| client(config).map_err(|error| error.to_string())).await;
        client.map_err(|error| refused(error.to_string()))?.map_err(refused)
    }
}

/// kube's own client leaves Nagle's algorithm on, which would hold up every second message of a link for 40 ms.
fn client(config: Config) -> kube::Result<Client> {
    if config.proxy_url.is_some() {
        return Client::try_from(config);
    }
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(config.rustls_https_connector_with_connector(connector)?);
    let service = tower::ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(tower::BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

impl std::fmt::Display for Cluster {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let context = if self.kubeconfigs.is_empty() { "in-cluster" } else { &self.context };
        write!(formatter, "{context}/{}", self.namespace)
    }
}
