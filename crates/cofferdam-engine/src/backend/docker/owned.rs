//! A container that Cofferdam made, with the guest as its PID 1 and its workspace on a volume.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bollard::models::{
    ContainerInspectResponse, NetworkConnectRequest, NetworkDisconnectRequest, Volume, VolumeCreateRequest,
};
use bollard::query_parameters::{
    CreateContainerOptions, KillContainerOptions, LogsOptions, StopContainerOptions,
};
use cofferdam_api::spec::Source;
use cofferdam_api::text::random_id;
use cofferdam_api::{Code, Error, PublishedPort, Result};
use cofferdam_protocol::FOLDER;
use futures_util::StreamExt;
use tokio::time::{Instant, sleep};

use super::direct::{self, Invitation};
use super::engine::status_of;
use super::inventory::{self, NAME_PREFIX, SHARED_ROLE, WORKSPACE_ROLE};
use super::pending::{FOR_CONTAINER, FOR_SHARED};
use super::{Container, classify, config, confinement, divert, image};
use crate::backend::{
    Backend, BackendContext, Description, Leftover, ObservedState, Peer, Stream, exposure,
    withheld_in_container,
};
use crate::record::{Layout, Record};

/// After this long without an answer on the direct link, the relay is tried as well.
const DIRECT_HEAD_START: Duration = Duration::from_millis(300);

pub struct Owned(Container);

impl Owned {
    pub fn open(context: BackendContext) -> Result<Self> {
        Container::open(context).map(Self)
    }

    /// Also finds a container whose maker died before it could note the id.
    async fn find(&self) -> Result<Option<ContainerInspectResponse>> {
        let engine = &self.0.engine;
        if let Ok(id) = self.0.id()
            && let Some(found) = engine.inspect(&id).await?
        {
            return Ok(Some(found));
        }
        for labelled in
            engine.containers(inventory::SANDBOX, &self.0.context.record.id).await?.into_iter().rev()
        {
            let found = engine.inspect(&labelled.name).await?;
            if found
                .as_ref()
                .and_then(|it| it.name.as_ref())
                .is_none_or(|name| !name.ends_with(divert::SUFFIX))
            {
                self.0.change(|placement| placement.container = Some(labelled.name));
                return Ok(found);
            }
        }
        Ok(None)
    }

    async fn has_workspace(&self) -> Result<bool> {
        let (record, engine) = (&self.0.context.record, &self.0.engine);
        let volume = async |name: &str| {
            engine.find("inspect a volume", async |docker| docker.inspect_volume(name).await).await
        };
        if !self.0.has_shared_volumes().await? {
            return Ok(false);
        }
        Ok(match record.spec.mount_over(&record.layout.workspace).map(|mount| &mount.source) {
            Some(Source::Path(path)) => engine.endpoint.socket().is_none() || std::fs::metadata(path).is_ok(),
            Some(Source::Volume(name)) => volume(name).await?.is_some(),
            Some(Source::Shared(_)) => true,
            None if record.spec.no_persist => true,
            None => match self.0.placement().workspace_volume {
                Some(name) => volume(&name).await?.is_some_and(|volume| self.is_workspace(&volume.labels)),
                None => false,
            },
        })
    }

    fn is_workspace(&self, labels: &std::collections::HashMap<String, String>) -> bool {
        labels.get(inventory::SANDBOX) == Some(&self.0.context.record.id)
            && labels.get(inventory::ROLE).is_some_and(|role| role == WORKSPACE_ROLE)
    }

    /// The usual name, and then another for when something that is not ours has it.
    fn names(&self) -> [String; 2] {
        let record = &self.0.context.record;
        [&record.id, &random_id()]
            .map(|id| format!("{NAME_PREFIX}{}-{}", record.name, &id[..id.len().min(8)]))
    }

    async fn create_volume(&self, name: String, role: &str) -> Result<Volume> {
        let labels = Some(self.0.context.labels(role));
        let request = VolumeCreateRequest { name: Some(name), labels, ..VolumeCreateRequest::default() };
        self.0.engine.repeatable("make a volume", async |docker| docker.create_volume(request).await).await
    }

    async fn create_workspace(&self) -> Result<()> {
        for name in self.names() {
            let volume = self.create_volume(name, WORKSPACE_ROLE).await?;
            if self.is_workspace(&volume.labels) {
                self.0.change(|placement| placement.workspace_volume = Some(volume.name));
                break;
            }
        }
        Ok(())
    }

    async fn create_container(&self, new_workspace: bool) -> Result<()> {
        let engine = &self.0.engine;
        let [mut name, other_name] = self.names();
        loop {
            let platform = self.0.context.record.spec.platform.clone().unwrap_or_default();
            let options = CreateContainerOptions { name: Some(name.clone()), platform };
            let (body, is_asked) = (config::body(&self.0, new_workspace), AtomicBool::new(false));
            let create = async |docker: bollard::Docker| {
                let is_repeat = is_asked.swap(true, Ordering::Relaxed);
                match docker.create_container(Some(options), body).await {
                    Ok(created) => Ok(created.id),
                    // The first request has the name. It has succeeded, or may yet.
                    Err(_) if is_repeat => match self.find().await {
                        Ok(Some(ContainerInspectResponse { id: Some(id), .. })) => Ok(id),
                        _ => std::future::pending().await,
                    },
                    Err(error) => Err(error),
                }
            };
            let error = match engine.hedged(create).await? {
                Ok(id) => {
                    self.0.change(|placement| placement.container = Some(id));
                    return Ok(());
                }
                Err(error) => error,
            };
            match status_of(&error) {
                // An engine in a container or a virtual machine may not see this machine's folders.
                Some(400) if self.0.placement().has_direct_link => {
                    self.0.change(|placement| placement.has_direct_link = false)
                }
                // Podman has no status of its own for a name that is taken.
                Some(409 | 500) if name != other_name && self.find().await?.is_none() => {
                    name.clone_from(&other_name)
                }
                _ => return Err(engine.explain("make the container", error)),
            }
        }
    }

    async fn clear(&self, with_workspace: bool) -> Result<()> {
        let (engine, sandbox) = (&self.0.engine, &self.0.context.record.id);
        // Podman removes no container whose network another has joined.
        if self.0.placement().is_podman {
            engine.remove_container(&self.0.diverter_name()).await?;
        }
        // By id first, in case someone renamed it.
        if let Ok(id) = self.0.id() {
            engine.remove_container(&id).await?;
        }
        for container in engine.containers(inventory::SANDBOX, sandbox).await? {
            engine.remove(&container).await?;
        }
        for (volume, role) in engine.volumes(inventory::SANDBOX, sandbox).await? {
            if role != SHARED_ROLE && (with_workspace || role != WORKSPACE_ROLE) {
                engine.remove(&volume).await?;
            }
        }
        Ok(())
    }

    fn prepare_direct_link(&self) -> bool {
        direct::prepare(&direct::folder(&self.0.context)).is_ok()
    }
}

#[async_trait]
impl Backend for Owned {
    async fn greet(&self) -> Result<()> {
        self.0.engine.greet().await
    }

    async fn plan(&self) -> Result<Layout> {
        let (spec, engine) = (&self.0.context.record.spec, &self.0.engine);
        if engine.endpoint.socket().is_some() {
            // As Compose does. What cannot be made is told of next.
            let missing = spec.member.iter().flat_map(|member| &member.creates).filter(|path| {
                spec.volume.iter().any(|mount| mount.source == Source::Path(path.to_string()))
            });
            missing.for_each(|path| drop(std::fs::create_dir_all(path)));
            spec.volume.iter().try_for_each(|mount| mount.check_on_this_machine())?;
        }
        config::check(engine, spec).await?;
        confinement::check_remapping(engine, spec).await?;
        let found = match self.0.base_of_root().await? {
            Some(base) => base,
            None => image::obtain(engine, &self.0.context, spec.image.as_deref().unwrap_or_default()).await?,
        };
        let architecture = engine.architecture_for_guest()?;
        let config = found.config.unwrap_or_default();
        let (entrypoint, service) =
            image::service_layout(&spec.member.clone().unwrap_or_default(), config.clone());
        if spec.image_entrypoint && entrypoint.is_empty() {
            return Err(Error::invalid(
                "--image-entrypoint: the image has none",
                "Use --service, or leave it out.",
            ));
        }
        self.0.change(|placement| {
            placement.architecture = architecture;
            placement.guest_folder = FOLDER.into();
            placement.image = image::Pinned::new(
                found.id.unwrap_or_default(),
                found.repo_digests.unwrap_or_default(),
                config.volumes.unwrap_or_default(),
                spec,
            );
        });
        let layout = self.0.layout(config.working_dir, config.user, config.env).await?;
        let is_mounted = spec.mount_over(&layout.workspace).is_some();
        let layout = Layout {
            owns_workspace: !is_mounted,
            can_recreate: is_mounted || !spec.no_persist,
            entrypoint,
            service: spec.member.as_ref().and(Some(service)),
            network: spec.network.name().into(),
            withheld_capabilities: withheld_in_container(spec),
            unlabelled_mounts: confinement::unlabelled_mounts(engine, &self.0.context).await?,
            ..layout
        };
        Ok(if engine.endpoint.socket().is_some() { exposure::cover(&self.0.context, layout) } else { layout })
    }

    fn amend(&self, record: &mut Record) {
        self.0.amend(record);
    }

    fn describe(&self) -> Description {
        self.0.describe()
    }

    async fn resources(&self) -> Result<Vec<Leftover>> {
        self.0.engine.resources(&self.0.context.home_label).await
    }

    async fn remove(&self, leftover: &Leftover) -> Result<()> {
        self.0.engine.remove(leftover).await
    }

    async fn observe(&self) -> Result<ObservedState> {
        let state = self.find().await?.map(|container| container.state.unwrap_or_default());
        Ok(match state.as_ref().map_or(ObservedState::Gone, classify) {
            ObservedState::Gone | ObservedState::Stopped(_) if !self.has_workspace().await? => {
                ObservedState::WorkspaceGone
            }
            found => found,
        })
    }

    async fn ports(&self) -> Result<Vec<PublishedPort>> {
        if self.0.context.record.spec.publish.is_empty() {
            return Ok(Vec::new());
        }
        let bound = self.find().await?.and_then(|container| container.network_settings?.ports);
        Ok(config::published(bound.unwrap_or_default()))
    }

    async fn disk_usage(&self) -> Result<Vec<(String, u64)>> {
        self.0.engine.disk_usage(&self.0.context.home_label).await
    }

    async fn dial(&self) -> Result<Stream> {
        let is_direct = self.0.placement().has_direct_link && direct::is_allowed();
        let Some(Ok(invitation)) = is_direct.then(|| Invitation::send(&direct::folder(&self.0.context)))
        else {
            return self.0.relay().await;
        };
        let relay = async {
            sleep(DIRECT_HEAD_START).await;
            self.0.relay().await
        };
        tokio::select! {
            biased;
            Ok(stream) = invitation.accept() => Ok(stream),
            stream = relay => stream,
        }
    }

    async fn log_tail(&self) -> String {
        let (Ok(docker), Ok(id)) = (self.0.engine.client().await, self.0.id()) else { return String::new() };
        let options = LogsOptions { stdout: true, stderr: true, tail: "10".into(), ..LogsOptions::default() };
        let lines = docker.logs(&id, Some(options)).take(10);
        lines.map(|line| line.map(|line| line.to_string()).unwrap_or_default()).collect().await
    }

    async fn fetch(&self) -> Result<()> {
        match &self.0.context.record.root_from {
            Some(root) => self.0.require_root(&root.snapshot).await,
            None => self.0.placement().image.restore(&self.0.engine, &self.0.context).await,
        }
    }

    async fn create(&self, new_workspace: bool) -> Result<()> {
        if self.0.id().is_ok() {
            self.clear(false).await?;
        }
        if new_workspace && self.0.has_own_workspace() {
            self.create_workspace().await?;
        }
        for name in config::scratch_volumes(&self.0) {
            self.create_volume(name, "scratch").await?;
        }

        let is_near = self.0.engine.endpoint.socket().is_some();
        // Under SELinux a container cannot dial a socket of the user's.
        let is_near = is_near && !confinement::has_selinux(&self.0.engine).await?;
        let has_direct_link = is_near && direct::is_allowed() && self.prepare_direct_link();
        self.0.change(|placement| placement.has_direct_link = has_direct_link);
        FOR_SHARED.make(&self.0.context, self.0.make_shared()).await?;
        FOR_CONTAINER.make(&self.0.context, self.create_container(new_workspace)).await?;
        // Had the workspace gone just before, the engine would have made an empty one in silence.
        if !self.has_workspace().await? {
            self.clear(false).await?;
            return Err(Error::new(Code::WorkspaceLost, "the workspace was removed").transient());
        }
        Ok(())
    }

    async fn start(&self) -> Result<()> {
        let has_direct_link = self.0.placement().has_direct_link && self.prepare_direct_link();
        if self.0.engine.endpoint.socket().is_some() {
            // The engine would make a missing one of these again, empty.
            let relabelled = self.0.context.record.spec.volume.iter().filter(|mount| mount.relabel.is_some());
            relabelled.into_iter().try_for_each(|mount| mount.check_on_this_machine())?;
        }
        self.0.join_networks().await?;
        self.0.upload_guest(FOLDER, "").await?;
        match self.0.start().await {
            // The runtime has no status of its own for this, and says so only now. Nothing has run in the container.
            Err(error)
                if !self.0.context.record.made
                    && error.cause().is_some_and(|cause| cause.contains("disable_ipv6")) =>
            {
                self.0.change(|placement| placement.lacks_ipv6 = true);
                return self.clear(true).await.and(Err(error));
            }
            started => started?,
        }
        // Init needs a moment to take the doorbell, and that is much less than a relay costs.
        let deadline = Instant::now() + DIRECT_HEAD_START;
        while has_direct_link
            && direct::open_doorbell(&direct::folder(&self.0.context)).is_err()
            && Instant::now() < deadline
        {
            sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }

    async fn unpause(&self) -> Result<()> {
        self.0.unpause().await
    }

    async fn reinstall_guest(&self) -> Result<bool> {
        if self.0.has_guest_program().await? {
            return Ok(false);
        }
        self.0.upload_guest(FOLDER, "").await.map(|()| true)
    }

    async fn restart_guest(&self) -> Result<()> {
        let (id, options) = (self.0.id()?, KillContainerOptions { signal: "USR1".into() });
        self.0
            .engine
            .call("signal the guest", async |docker| docker.kill_container(&id, Some(options)).await)
            .await
    }

    async fn divert(&self) -> Result<()> {
        self.0.divert().await
    }

    async fn end_setup_network(&self) -> Result<()> {
        let (engine, container) = (&self.0.engine, self.0.id()?);
        let settings = engine.inspect(&container).await?.and_then(|found| found.network_settings?.networks);
        let networks = settings.unwrap_or_default();
        let leave = engine.call("take the set-up network away", async |docker| {
            // Podman's has another name.
            for network in networks.keys().filter(|network| *network != "none") {
                let request = NetworkDisconnectRequest { container: container.clone(), force: Some(true) };
                docker.disconnect_network(network, request).await?;
            }
            // Docker gives a container with no network at all its first one again at the next start.
            if !networks.contains_key("none") && !self.0.placement().is_podman {
                docker
                    .connect_network("none", NetworkConnectRequest { container, endpoint_config: None })
                    .await?;
            }
            Ok(())
        });
        leave.await
    }

    async fn stop(&self) -> Result<()> {
        let Some(container) = self.find().await? else { return Ok(()) };
        if container.state.as_ref().map(classify) == Some(ObservedState::Paused) {
            self.0.unpause().await?;
        }
        let seconds = self.0.context.record.time_to_stop().as_secs() as i32;
        let (id, options) =
            (self.0.id()?, StopContainerOptions { t: Some(seconds), ..StopContainerOptions::default() });
        self.0
            .engine
            .find("stop the container", async |docker| docker.stop_container(&id, Some(options)).await)
            .await
            .map(drop)
    }

    fn can_save_root(&self) -> bool {
        true
    }

    /// An image's own volumes, which a commit leaves out.
    fn root_folders(&self) -> Vec<String> {
        self.0.placement().image.volumes.iter().map(|path| path.trim_end_matches('/').into()).collect()
    }

    async fn save_root(&self, snapshot: &str) -> Result<u64> {
        self.0.save_root(snapshot).await
    }

    async fn has_root(&self, snapshot: &str) -> Result<bool> {
        self.0.has_root(snapshot).await
    }

    async fn remove_root(&self, snapshot: &str) -> Result<bool> {
        self.0.remove_root(snapshot).await
    }

    async fn saved_roots(&self) -> Result<Vec<String>> {
        self.0.saved_roots().await
    }

    async fn discard(&self) -> Result<()> {
        self.clear(false).await
    }

    async fn addresses(&self) -> Result<Vec<Peer>> {
        self.0.addresses().await
    }

    async fn meet(&self, peers: &[Peer]) -> Result<()> {
        self.0.name_peers(peers).await
    }

    async fn destroy(&self) -> Result<()> {
        let context = &self.0.context;
        while FOR_SHARED.is_pending(context) || FOR_CONTAINER.is_pending(context) {
            if self.find().await?.is_some() {
                FOR_CONTAINER.settle(context);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        self.clear(true).await
    }

    async fn destroy_shared(&self) -> Result<()> {
        self.0.remove_shared().await
    }
}
