//! What an engine holds for a sandbox or a state folder. Ownership is a label, never a name alone.

use std::collections::HashMap;
use std::time::Duration;

use bollard::query_parameters::{
    ListContainersOptions, ListVolumesOptions, RemoveContainerOptions, RemoveVolumeOptions,
};
use cofferdam_api::Result;

use super::Engine;
use super::engine::status_of;
use crate::backend::Leftover;

pub use crate::backend::labels::{HOME, NAME, SANDBOX};

pub const ROLE: &str = "cofferdam.role";
pub const WORKSPACE_ROLE: &str = "workspace";
pub const NAME_PREFIX: &str = "cofferdam-";

const CONTAINER: &str = "container";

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
            .repeatable("list containers", async |docker| docker.list_containers(Some(options)).await)
            .await?;
        let is_ours = |name: &String| name.trim_start_matches('/').starts_with(NAME_PREFIX);
        let named = listed.into_iter().filter(|container| container.names.iter().flatten().any(is_ours));
        Ok(named.filter_map(|container| ours(CONTAINER, container.id?, &container.labels?)).collect())
    }

    /// Each with whether it is a workspace.
    pub(super) async fn volumes(&self, label: &str, value: &str) -> Result<Vec<(Leftover, bool)>> {
        let options = ListVolumesOptions { filters: filter(label, value) };
        let listed =
            self.repeatable("list volumes", async |docker| docker.list_volumes(Some(options)).await).await?;
        let volumes = listed.volumes.into_iter().flatten();
        let is_workspace =
            |labels: &HashMap<_, _>| labels.get(ROLE).is_some_and(|role| role == WORKSPACE_ROLE);
        Ok(volumes
            .filter_map(|volume| {
                Some((ours("volume", volume.name, &volume.labels)?, is_workspace(&volume.labels)))
            })
            .collect())
    }

    /// Everything made for one state folder, containers first.
    pub async fn resources(&self, home_label: &str) -> Result<Vec<Leftover>> {
        let (containers, volumes) =
            (self.containers(HOME, home_label).await?, self.volumes(HOME, home_label).await?);
        Ok(containers.into_iter().chain(volumes.into_iter().map(|(volume, _)| volume)).collect())
    }

    pub async fn remove(&self, resource: &Leftover) -> Result<()> {
        if resource.kind == CONTAINER {
            return self.remove_container(&resource.name).await;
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
