//! What an engine holds for a sandbox or a state folder. Ownership is a label, never a name alone.

use std::collections::HashMap;
use std::time::Duration;

use bollard::query_parameters::{
    ListContainersOptions, ListNetworksOptions, ListVolumesOptions, RemoveContainerOptions,
    RemoveVolumeOptions,
};
use cofferdam_api::{Code, Error, Result};

use super::Engine;
use super::engine::status_of;
use crate::backend::{BackendContext, Leftover};

pub use crate::backend::labels::{HOME, NAME, SANDBOX};

pub const ROLE: &str = "cofferdam.role";
pub const WORKSPACE_ROLE: &str = "workspace";
/// Of what a group's members share. It has the id of the main one.
pub const SHARED_ROLE: &str = "shared";
pub const NAME_PREFIX: &str = "cofferdam-";

const CONTAINER: &str = "container";
const NETWORK: &str = "network";
const TENANT_LABEL_PREFIX: &str = "cofferdam.label.";

impl BackendContext {
    pub(super) fn labels(&self, role: &str) -> HashMap<String, String> {
        let (record, spec) = (&self.record, &self.record.spec);
        let given = spec.member.iter().flat_map(|member| &member.labels).chain(&spec.label);
        // Proxies and updaters on an engine take orders from labels, so a tenant's go under a prefix that none of them reads.
        let given = given.map(|(key, value)| match &spec.operator_labels {
            Some(operators) if operators.get(key) != Some(value) => {
                (format!("{TENANT_LABEL_PREFIX}{key}"), value.clone())
            }
            _ => (key.clone(), value.clone()),
        });
        let ours =
            [(HOME, self.home_label.as_str()), (SANDBOX, &record.id), (NAME, &record.name), (ROLE, role)];
        let operators = spec.operator_labels.clone().into_iter().flatten();
        given.chain(operators).chain(ours.map(|(key, value)| (key.into(), value.into()))).collect()
    }
}

fn ours(kind: &'static str, name: String, labels: &HashMap<String, String>) -> Option<Leftover> {
    Some(Leftover { kind, name, sandbox_id: labels.get(SANDBOX)?.clone() })
}

fn filter(label: &str, value: &str) -> Option<HashMap<String, Vec<String>>> {
    Some([("label".into(), vec![format!("{label}={value}")])].into())
}

impl Engine {
    /// An image committed from a sandbox hands its labels to the user's own containers, so a container must
    /// also have a name of ours.
    pub(super) async fn containers(&self, label: &str, value: &str) -> Result<Vec<Leftover>> {
        let options =
            ListContainersOptions { all: true, filters: filter(label, value), ..Default::default() };
        let listed = self
            .repeatable("list containers", async |docker| {
                super::states::translate(docker.list_containers(Some(options)).await)
            })
            .await?;
        let is_ours = |name: &String| name.trim_start_matches('/').starts_with(NAME_PREFIX);
        let named = listed.into_iter().filter(|container| container.names.iter().flatten().any(is_ours));
        Ok(named.filter_map(|container| ours(CONTAINER, container.id?, &container.labels?)).collect())
    }

    /// By id, oldest first, each with its name.
    pub(super) async fn networks(&self, label: &str, value: &str) -> Result<Vec<(Leftover, String)>> {
        let options = ListNetworksOptions { filters: filter(label, value) };
        let mut listed = self
            .repeatable("list networks", async |docker| docker.list_networks(Some(options)).await)
            .await?;
        listed.sort_by(|one, other| one.created.cmp(&other.created));
        Ok(listed
            .into_iter()
            .filter_map(|network| Some((ours(NETWORK, network.id?, &network.labels?)?, network.name?)))
            .collect())
    }

    /// Each with its role.
    pub(super) async fn volumes(&self, label: &str, value: &str) -> Result<Vec<(Leftover, String)>> {
        let options = ListVolumesOptions { filters: filter(label, value) };
        let listed =
            self.repeatable("list volumes", async |docker| docker.list_volumes(Some(options)).await).await?;
        let volumes = listed.volumes.into_iter().flatten();

        Ok(volumes
            .filter_map(|volume| {
                Some((
                    ours("volume", volume.name, &volume.labels)?,
                    volume.labels.get(ROLE).cloned().unwrap_or_default(),
                ))
            })
            .collect())
    }

    /// Everything made for one state folder, containers first.
    pub async fn resources(&self, home_label: &str) -> Result<Vec<Leftover>> {
        let (containers, volumes) =
            (self.containers(HOME, home_label).await?, self.volumes(HOME, home_label).await?);
        let others = volumes.into_iter().chain(self.networks(HOME, home_label).await?);
        Ok(containers.into_iter().chain(others.map(|(resource, _)| resource)).collect())
    }

    /// By sandbox: what its containers have written, and its volumes.
    pub async fn disk_usage(&self, home_label: &str) -> Result<Vec<(String, u64)>> {
        let resources = self.resources(home_label).await?;
        // Later versions give it another shape.
        let minor = self.api_minor().unwrap_or_default().min(51);
        let said =
            self.get::<serde_json::Value>(&format!("/v1.{minor}/system/df?type=container&type=volume")).await;
        let said = said.map_err(|error| self.explain("measure its disk", error))?;
        let mut sizes = HashMap::new();
        for (list, name, size) in [("Containers", "Id", "/SizeRw"), ("Volumes", "Name", "/UsageData/Size")] {
            let items = said[list].as_array().into_iter().flatten();
            sizes
                .extend(items.filter_map(|item| Some((item[name].as_str()?, item.pointer(size)?.as_u64()?))));
        }
        let mut usage = HashMap::<String, u64>::new();
        for Leftover { name, sandbox_id, .. } in resources {
            *usage.entry(sandbox_id).or_default() += sizes.get(name.as_str()).unwrap_or(&0);
        }
        Ok(usage.into_iter().collect())
    }

    pub async fn remove(&self, resource: &Leftover) -> Result<()> {
        if resource.kind == CONTAINER {
            return self.remove_container(&resource.name).await;
        }
        if resource.kind == NETWORK {
            let removed = self
                .find("remove a network", async |docker| docker.remove_network(&resource.name).await)
                .await;
            // Docker answers Forbidden while a container is on it.
            return removed.map(drop).map_err(|error| match error.code() {
                Code::BackendDenied => Error::new(Code::GuestUnavailable, "a network is still in use")
                    .with_hint("Disconnect the container that the cause names, and try again.")
                    .with_cause(error.cause().unwrap_or_default())
                    .transient(),
                _ => error,
            });
        }
        let remove = async |docker: bollard::Docker| {
            docker.remove_volume(&resource.name, None::<RemoveVolumeOptions>).await
        };
        self.find("remove a volume", remove).await.map(drop)
    }

    pub(super) async fn remove_container(&self, id: &str) -> Result<()> {
        loop {
            let options = RemoveContainerOptions { force: true, v: true, link: false };
            match self.hedged(async |docker| docker.remove_container(id, Some(options)).await).await? {
                // Someone else is removing it.
                Err(error) if status_of(&error) == Some(409) => {
                    tokio::time::sleep(Duration::from_millis(20)).await
                }
                Err(error) if status_of(&error) != Some(404) => {
                    return Err(self.explain("remove the container", error));
                }
                _ => return Ok(()),
            }
        }
    }
}
