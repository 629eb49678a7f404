//! What `doctor` says of the cluster.

use cofferdam_api::spec::Options;
use cofferdam_api::{Code, Error, Result};
use futures_util::future::try_join_all;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::Api;
use kube::api::PostParams;

use super::api::RBAC_HINT;
use super::cluster::Cluster;

/// As in deploy/kubernetes-rbac.yaml: a group, a resource, and verbs.
const NEEDED: &[(&str, &str, &[&str])] = &[
    ("", "pods", &["create", "delete", "get", "list", "patch", "watch"]),
    ("", "pods/exec", &["create", "get"]),
    ("", "persistentvolumeclaims", &["create", "delete", "get", "list", "watch"]),
    ("", "secrets", &["create", "delete", "get", "list", "update"]),
    ("", "events", &["list"]),
    ("networking.k8s.io", "networkpolicies", &["create", "delete", "list"]),
];

pub async fn diagnose() -> Result<String> {
    let cluster = &Cluster::discover(&Options::default())?;
    let version =
        cluster.call("get the version", |client| async move { client.apiserver_version().await }).await?;
    let rights = NEEDED.iter().flat_map(|(group, resource, verbs)| {
        verbs.iter().map(move |verb| lacks(cluster, group, resource, verb))
    });
    let lacking: Vec<String> =
        try_join_all(rights.collect::<Vec<_>>()).await?.into_iter().flatten().collect();
    if !lacking.is_empty() {
        let message = format!("in {cluster} this user may not {}", lacking.join(", "));
        return Err(Error::new(Code::BackendDenied, message).with_hint(RBAC_HINT));
    }
    Ok(format!("Kubernetes {} at {cluster}, with every right that is needed", version.git_version))
}

async fn lacks(cluster: &Cluster, group: &str, path: &str, verb: &str) -> Result<Option<String>> {
    let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
    let attributes = ResourceAttributes {
        namespace: Some(cluster.namespace.clone()),
        group: Some(group.into()),
        resource: Some(resource.into()),
        subresource: Some(subresource.into()),
        verb: Some(verb.into()),
        ..Default::default()
    };
    let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
    let review = &SelfSubjectAccessReview { spec, ..Default::default() };
    let ask = |client| async move {
        Api::<SelfSubjectAccessReview>::all(client).create(&PostParams::default(), review).await
    };
    let is_allowed =
        cluster.call("ask for this user's rights", ask).await?.status.is_some_and(|status| status.allowed);
    Ok((!is_allowed).then(|| format!("{verb} {path}")))
}
