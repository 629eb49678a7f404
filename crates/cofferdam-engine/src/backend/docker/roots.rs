//! A snapshot's root file system, as an image. Its name holds the state folder's label and the snapshot's id.

use bollard::models::{ContainerConfig, ImageInspect};
use bollard::query_parameters::{CommitContainerOptions, ListImagesOptions};
use cofferdam_api::{Code, Error, Result};

use super::{Container, Placement, image};

impl Container {
    fn repository(&self) -> String {
        format!("localhost/cofferdam-snapshot-{}", self.context.home_label)
    }

    fn root_image(&self, snapshot: &str) -> String {
        format!("{}:{snapshot}", self.repository())
    }

    /// What a new container is made from.
    pub(super) fn image(&self) -> String {
        let root = self.context.record.root_from.as_ref();
        root.map_or_else(|| self.placement().image.id, |root| self.root_image(&root.snapshot))
    }

    /// The image that the snapshot's sandbox was made from. A commit's own settings are those of the guest.
    pub(super) async fn base_of_root(&self) -> Result<Option<ImageInspect>> {
        match Placement::of_root(&self.context.record) {
            Some(placement) => image::inspect(&self.engine, &placement.image.id).await,
            None => Ok(None),
        }
    }

    /// The guest has frozen the jobs. An engine's pause would also silence the guest, and be taken for a fault.
    pub(super) async fn save_root(&self, snapshot: &str) -> Result<u64> {
        let options = CommitContainerOptions {
            container: Some(self.id()?),
            repo: Some(self.repository()),
            tag: Some(snapshot.into()),
            pause: false,
            ..CommitContainerOptions::default()
        };
        let commit = async |docker: bollard::Docker| {
            docker.commit_container(options, ContainerConfig::default()).await
        };
        self.engine.call("save the root file system", commit).await?;
        let size = async |image: &str| {
            Ok::<_, Error>(image::inspect(&self.engine, image).await?.and_then(|it| it.size).unwrap_or(0))
        };
        let (saved, base) = (self.root_image(snapshot), self.image());
        let (saved, base) = tokio::try_join!(size(&saved), size(&base))?;
        Ok((saved - base).max(0) as u64)
    }

    pub(super) async fn has_root(&self, snapshot: &str) -> Result<bool> {
        Ok(image::inspect(&self.engine, &self.root_image(snapshot)).await?.is_some())
    }

    pub(super) async fn require_root(&self, snapshot: &str) -> Result<()> {
        let missing = || {
            Error::new(
                Code::ImageUnavailable,
                format!("the image of snapshot {snapshot} was deleted from outside"),
            )
            .with_hint(
                "`cofferdam up --recreate` starts from the sandbox's own image, and keeps the workspace.",
            )
        };
        self.has_root(snapshot).await?.then_some(()).ok_or_else(missing)
    }

    pub(super) async fn remove_root(&self, snapshot: &str) -> Result<bool> {
        image::remove(&self.engine, &self.root_image(snapshot)).await
    }

    pub(super) async fn saved_roots(&self) -> Result<Vec<String>> {
        let list = async |docker: bollard::Docker| docker.list_images(None::<ListImagesOptions>).await;
        let (images, prefix) = (self.engine.repeatable("list images", list).await?, self.root_image(""));
        let tags = images.iter().flat_map(|image| &image.repo_tags);
        Ok(tags.filter_map(|tag| tag.strip_prefix(&prefix)).map(String::from).collect())
    }
}
