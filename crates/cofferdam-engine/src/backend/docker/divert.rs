//! Diverts a container's connections to its guest.
//!
//! That takes NET_ADMIN, which the sandbox must never have. So a second container joins its network for a moment, with a
//! copy of the guest's program that no command can have touched.

use bollard::errors::Error as EngineError;
use bollard::models::{ContainerCreateBody, HealthConfig, HostConfig};
use bollard::query_parameters::{CreateContainerOptions, UploadToContainerOptions, WaitContainerOptions};
use cofferdam_api::text::random_id;
use cofferdam_api::{Code, Error, Result};
use futures_util::StreamExt;

use super::inventory::NAME_PREFIX;
use super::{Container, archive};
use crate::backend::guest_program;

pub const SUFFIX: &str = "-divert";

impl Container {
    pub(super) fn diverter_name(&self) -> String {
        format!("{NAME_PREFIX}{}{SUFFIX}", self.context.record.id)
    }

    pub(super) async fn divert(&self) -> Result<()> {
        let (spec, mut arguments) = (&self.context.record.spec, self.peer_blocks().await?);
        // Other runtimes have a kernel or a network stack of their own.
        let shares_kernel = spec
            .runtime
            .as_deref()
            .is_none_or(|name| ["runc", "crun", "youki"].iter().any(|it| name.contains(it)));
        let has_peers = !arguments.is_empty();
        // Podman gives such a container no resolv.conf of our choosing.
        arguments.extend((spec.read_only && self.placement().is_podman).then(|| "any-name-server".into()));
        let is_diverted = shares_kernel && self.run_diverter(arguments).await?;
        if has_peers && !is_diverted {
            // Even a network with no way out leads to the engine's own machine.
            return Err(Error::new(
                Code::Unsupported,
                "this engine cannot keep a group's services to their gateway",
            )
            .with_hint("It needs nftables in the engine's kernel, and a runtime that shares that kernel."));
        }
        Ok(())
    }

    async fn run_diverter(&self, arguments: Vec<String>) -> Result<bool> {
        let (engine, name, file) = (&self.engine, self.diverter_name(), random_id());
        let program = guest_program::for_architecture(&self.placement().architecture)?;
        let body = ContainerCreateBody {
            image: Some(self.image()),
            user: Some("0:0".into()),
            entrypoint: Some([vec![format!("/{file}"), "divert".into()], arguments].concat()),
            cmd: Some(Vec::new()),
            working_dir: Some("/".into()),
            labels: Some(self.context.labels("divert")),
            healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..HealthConfig::default() }),
            host_config: Some(HostConfig {
                network_mode: Some(format!("container:{}", self.id()?)),
                cap_drop: Some(vec!["ALL".into()]),
                cap_add: Some(vec!["NET_ADMIN".into()]),
                security_opt: Some(vec!["no-new-privileges".into()]),
                init: Some(false),
                ..HostConfig::default()
            }),
            ..ContainerCreateBody::default()
        };
        let archive = archive::pieces([(file, 0o755, Some(program))].into_iter());
        let archive = archive.map_err(|error| Error::state("pack the guest", error))?;
        let platform = self.context.record.spec.platform.clone().unwrap_or_default();
        // A caller that was killed may have left one.
        engine.remove_container(&name).await?;
        let ran = engine.call("divert the container's connections", async |docker| {
            let options = CreateContainerOptions { name: Some(name.clone()), platform };
            let id = docker.create_container(Some(options), body).await?.id;
            let options = UploadToContainerOptions { path: "/".into(), ..Default::default() };
            docker
                .upload_to_container(
                    &id,
                    Some(options),
                    bollard::body_stream(futures_util::stream::iter(archive)),
                )
                .await?;
            docker.start_container(&id, None).await?;
            match docker.wait_container(&id, None::<WaitContainerOptions>).next().await {
                Some(Err(EngineError::DockerContainerWaitError { code: 1, .. })) => Ok(false),
                Some(ended) => ended.map(|_| true),
                None => Err(std::io::Error::from(std::io::ErrorKind::UnexpectedEof).into()),
            }
        });
        let ran = ran.await;
        engine.remove_container(&name).await.and(ran)
    }
}
