//! What an engine holds for a sandbox or a state folder. Ownership is a label, never a name alone.

use std::collections::HashMap;
use std::time::Duration;

use bollard::query_parameters::{
    ListContainersOptions, ListVolumesOptions, RemoveContainerOptions, RemoveVolumeOptions,
};

use super::Engine;
use super::engine::status_of;
use crate::error::Result;

pub const HOME: &str = "cofferdam.home";
pub const SANDBOX: &str = "cofferdam.sandbox";
pub const NAME: &str = "cofferdam.name";
pub const ROLE: &str = "cofferdam.role";
pub const WORKSPACE_ROLE: &str = "workspace";
pub const NAME_PREFIX: &str = "cofferdam-";

/// A container or a volume that Cofferdam made.
#[derive(Clone, Debug)]
pub struct Belonging {
    pub name: String,
    pub sandbox_id: String,
    pub is_container: bool,
    pub is_workspace: bool,
}

impl Belonging {
    fn new(name: String, labels: &HashMap<String, String>, is_container: bool) -> Option<Self> {
        let is_workspace = !is_container && labels.get(ROLE).is_some_and(|role| role == WORKSPACE_ROLE);
        Some(Self { name, sandbox_id: labels.get(SANDBOX)?.clone(), is_container, is_workspace })
    }
}

fn filter(label: &str, value: &str) -> Option<HashMap<String, Vec<String>>> {
    Some([("label".into(), vec![format!("{label}={value}")])].into())
}

impl Engine {
    /// An image committed from a sandbox hands its labels to the user's own containers, so a container must
    /// also have a name of ours.
    pub(super) async fn containers(&self, label: &str, value: &str) -> Result<Vec<Belonging>> {
        let options =
            ListContainersOptions { all: true, filters: filter(label, value), ..Default::default() };
        let listed =
            self.call("list containers", async |docker| docker.list_containers(Some(options)).await).await?;
        let is_ours = |name: &String| name.trim_start_matches('/').starts_with(NAME_PREFIX);
        let ours = listed.into_iter().filter(|container| container.names.iter().flatten().any(is_ours));
        Ok(ours.filter_map(|container| Belonging::new(container.id?, &container.labels?, true)).collect())
    }

    pub(super) async fn volumes(&self, label: &str, value: &str) -> Result<Vec<Belonging>> {
        let options = ListVolumesOptions { filters: filter(label, value) };
        let listed =
            self.call("list volumes", async |docker| docker.list_volumes(Some(options)).await).await?;
        let volumes = listed.volumes.into_iter().flatten();
        Ok(volumes.filter_map(|volume| Belonging::new(volume.name, &volume.labels, false)).collect())
    }

    /// Everything made for one state folder, containers first.
    pub async fn belongings(&self, home_label: &str) -> Result<Vec<Belonging>> {
        Ok([self.containers(HOME, home_label).await?, self.volumes(HOME, home_label).await?].concat())
    }

    pub async fn remove(&self, belonging: &Belonging) -> Result<()> {
        if belonging.is_container {
            return self.remove_container(&belonging.name).await;
        }
        let remove = async |docker: bollard::Docker| {
            docker.remove_volume(&belonging.name, None::<RemoveVolumeOptions>).await
        };
        self.find("remove a volume", remove).await.map(drop)
    }

    pub(super) async fn remove_container(&self, id: &str) -> Result<()> {
        loop {
            let options = RemoveContainerOptions { force: true, v: true, link: false };
            match self.client().await?.remove_container(id, Some(options)).await {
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
