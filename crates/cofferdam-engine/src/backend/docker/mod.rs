//! The backend for Docker and Podman, for containers that Cofferdam makes and for those that the user already has.

mod adopted;
mod archive;
mod build;
mod config;
mod confinement;
mod diagnosis;
mod direct;
mod divert;
mod endpoint;
mod engine;
mod exec;
mod image;
mod inventory;
mod logins;
mod over_ssh;
mod owned;
mod pending;
mod raw;
mod roots;
mod shared;
mod states;
mod subnets;

use std::sync::Mutex;

use bollard::models::{ContainerState, ContainerStateStatusEnum};
use bollard::query_parameters::{ContainerArchiveInfoOptions, UploadToContainerOptions};
use bytes::Bytes;
use cofferdam_api::{Error, Result};
use cofferdam_protocol::names;
use serde::{Deserialize, Serialize};

use self::endpoint::Endpoint;
use self::engine::{Agreed, Engine};
use super::{
    BackendContext, DEFAULT_WORKSPACE, Description, ObservedState, SHARES_NETWORK, Stop, Stream, caller,
    exposure, guest_program, user_for_mounts,
};
use crate::record::{Layout, Record};
use crate::support::lock::locked;

pub use self::adopted::Adopted;
pub use self::build::{Builder, clear_builds, hold_builds};
pub use self::confinement::blame_labels;
pub use self::diagnosis::diagnose;
#[cfg(feature = "kubernetes")]
pub use self::image::service_layout;
pub use self::owned::Owned;

/// The journal stores this as JSON: fields may be added, and never renamed.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Placement {
    endpoint: Endpoint,
    /// The API version last agreed, which spares later processes a slow request.
    api: Option<String>,
    is_podman: bool,
    architecture: String,
    container: Option<String>,
    guest_folder: String,
    image: image::Pinned,
    workspace_volume: Option<String>,
    /// Those of its group's that it has mounted, each with the mark that tells it from a later one of its name.
    shared_volumes: Vec<(String, Option<String>)>,
    has_direct_link: bool,
    /// Whether the engine has refused to switch IPv6 on, as where the kernel has none.
    lacks_ipv6: bool,
    /// Of an adopted container: its start time when the guest was last put in it.
    started_at: Option<String>,
}

impl Placement {
    /// Where the sandbox was whose root this one starts from.
    fn of_root(record: &Record) -> Option<Self> {
        let root = record.root_from.as_ref()?;
        serde_json::from_value(root.placement.clone()).ok().filter(|it: &Self| !it.endpoint.host.is_empty())
    }
}

/// What both kinds of container have in common.
struct Container {
    context: BackendContext,
    engine: Engine,
    placement: Mutex<Placement>,
}

impl Container {
    fn open(context: BackendContext) -> Result<Self> {
        let mut placement = match context.placement()? {
            Some(placement) => placement,
            None => {
                let root = Placement::of_root(&context.record).filter(|_| !Endpoint::is_named());
                let endpoint = root.map_or_else(Endpoint::discover, |source| Ok(source.endpoint))?;
                Placement { endpoint, ..Placement::default() }
            }
        };
        placement.endpoint.ssh_config.clone_from(&context.record.spec.ssh_config);
        let agreed = placement.api.clone().map(|api| Agreed {
            api,
            is_podman: placement.is_podman,
            architecture: None,
        });
        let engine = Engine::new(placement.endpoint.clone(), agreed, &context.state_folder);
        Ok(Self { context, engine, placement: placement.into() })
    }

    fn placement(&self) -> Placement {
        let (agreed, placement) = (self.engine.agreed(), locked(&self.placement));
        Placement {
            is_podman: agreed.as_ref().map_or(placement.is_podman, |agreed| agreed.is_podman),
            api: agreed.map(|agreed| agreed.api),
            ..placement.clone()
        }
    }

    fn amend(&self, record: &mut Record) {
        record.placement = serde_json::to_value(self.placement()).unwrap_or_default();
    }

    fn describe(&self) -> Description {
        let Placement { endpoint, container, is_podman, .. } = self.placement();
        let location = endpoint.socket().is_none().then_some(endpoint.host);
        let is_gvisor = self.context.record.spec.runtime.as_ref().is_some_and(|name| name.contains("runsc"));
        let (layout, mut caveats) = (&self.context.record.layout, Vec::new());
        if location.is_none() {
            caveats = exposure::caveats(&self.context, layout);
        }
        caveats.extend(
            (!layout.unlabelled_mounts.is_empty())
                .then(|| confinement::lack_labels(&layout.unlabelled_mounts)),
        );
        caveats.extend(layout.displaced_user.as_deref().map(runs_as_root));
        caveats.extend((layout.network == "host").then(|| SHARES_NETWORK.into()));
        caveats.extend(is_gvisor.then(|| {
            "under a gVisor with no subreapers, a process whose parent has ended leaves its job".into()
        }));
        Description {
            location,
            container,
            caveats,
            ..Description::of(if is_podman { "podman" } else { "docker" })
        }
    }

    fn has_own_workspace(&self) -> bool {
        self.context.record.layout.owns_workspace && !self.context.record.spec.no_persist
    }

    fn change(&self, change: impl FnOnce(&mut Placement)) {
        change(&mut locked(&self.placement));
    }

    fn id(&self) -> Result<String> {
        self.placement()
            .container
            .ok_or_else(|| Error::new(cofferdam_api::Code::SandboxGone, "there is no container").transient())
    }

    /// The layout's parts that come from an image's or a container's configuration.
    async fn layout(
        &self,
        workdir: Option<String>,
        user: Option<String>,
        env: Option<Vec<String>>,
    ) -> Result<Layout> {
        let spec = &self.context.record.spec;
        let workdir = workdir
            .filter(|dir| dir.starts_with('/') && dir != "/")
            .map(|dir| dir.trim_end_matches('/').into());
        let workspace = spec.workdir.clone().or(workdir).unwrap_or_else(|| DEFAULT_WORKSPACE.into());
        let own_user = user.clone().filter(|user| !is_root(user));
        let (user, user_name) = match spec.runs_as_caller() {
            // A rootless engine maps the caller to the container's root.
            true if self.engine.has_security_option("rootless").await? => ("0:0".into(), None),
            true if self.engine.endpoint.socket().is_none() => (caller().0, Some(caller().1)),
            true => {
                let (ids, name) = user_for_mounts(spec, &workspace);
                (ids, Some(name))
            }
            false => (spec.user.clone().or(user).unwrap_or_default(), None),
        };
        let displaced_user = own_user.filter(|_| spec.user.is_none() && is_root(&user));
        if let Some(displaced) = &displaced_user {
            self.context.notifier.say(runs_as_root(displaced));
        }
        let pairs = env.iter().flatten().filter_map(|pair| pair.split_once('='));
        // The image's HOME is its own user's.
        let env = pairs.filter(|(name, _)| *name != "HOME" || user_name.is_none());
        Ok(Layout {
            workspace,
            env: env.map(|(name, value)| (name.into(), value.into())).collect(),
            user,
            user_name,
            displaced_user,
            ..Layout::default()
        })
    }

    /// The guest's files, each with its path in the guest's folder and its mode.
    fn guest_files(&self) -> Result<[(&'static str, u32, Bytes); 2]> {
        let program = guest_program::for_architecture(&self.placement().architecture)?;
        let settings = cofferdam_protocol::to_bytes(&self.context.record.guest_settings());
        Ok([(names::PROGRAM, 0o755, program), (names::SETTINGS, 0o600, settings.into())])
    }

    /// Uploads the guest's files below `into`, which must exist, at `prefix`.
    async fn upload_guest(&self, into: &str, prefix: &str) -> Result<()> {
        let folders = [(prefix.to_owned(), 0o711), (format!("{prefix}{}/", names::PRIVATE), 0o700)];
        let folders =
            folders.into_iter().filter(|(path, _)| !path.is_empty()).map(|(path, mode)| (path, mode, None));
        let files =
            self.guest_files()?.map(|(name, mode, content)| (format!("{prefix}{name}"), mode, Some(content)));
        let archive =
            archive::pieces(folders.chain(files)).map_err(|error| Error::state("pack the guest", error))?;
        let options = UploadToContainerOptions { path: into.into(), ..Default::default() };
        let id = self.id()?;
        self.engine
            .repeatable("put the guest in the container", async |docker| {
                let body = bollard::body_stream(futures_util::stream::iter(archive));
                docker.upload_to_container(&id, Some(options), body).await
            })
            .await
    }

    async fn has_guest_program(&self) -> Result<bool> {
        let options = ContainerArchiveInfoOptions { path: self.guest_argv("")[0].clone() };
        let id = self.id()?;
        let found = self.engine.find("look for the guest", async |docker| {
            docker.get_container_archive_info(&id, Some(options)).await
        });
        Ok(found.await?.is_some_and(|file| file.size > 0 && file.file_mode & 0o100 != 0))
    }

    fn guest_argv(&self, mode: &str) -> Vec<String> {
        let folder = self.placement().guest_folder;
        vec![format!("{folder}/{}", names::PROGRAM), mode.into(), folder]
    }

    async fn relay(&self) -> Result<Stream> {
        exec::attach(&self.engine, &self.id()?, self.guest_argv("relay")).await
    }

    async fn start(&self) -> Result<()> {
        let id = self.id()?;
        self.engine
            .repeatable("start the container", async |docker| docker.start_container(&id, None).await)
            .await
    }

    async fn unpause(&self) -> Result<()> {
        let id = self.id()?;
        self.engine
            .repeatable("unpause the container", async |docker| docker.unpause_container(&id).await)
            .await
    }
}

fn is_root(user: &str) -> bool {
    matches!(user.split(':').next(), Some("" | "0" | "root"))
}

fn runs_as_root(displaced: &str) -> String {
    format!(
        "commands run as root, so that they can write to a mount (--user {displaced} keeps the image's user)"
    )
}

/// Paused and restarting containers also say that they are running, so only the status counts.
fn classify(state: &ContainerState) -> ObservedState {
    use ContainerStateStatusEnum as Status;
    match state.status {
        Some(Status::RUNNING) => ObservedState::Running,
        Some(Status::PAUSED) => ObservedState::Paused,
        Some(Status::CREATED) => ObservedState::Stopped(Stop::default()),
        Some(Status::EXITED) => ObservedState::Stopped(Stop {
            exit_code: state.exit_code.map(|code| code as i32),
            // The flag stays set after any command was killed, so alone it says nothing of this exit.
            out_of_memory: state.oom_killed == Some(true) && state.exit_code == Some(137),
            ..Stop::default()
        }),
        Some(Status::DEAD) => ObservedState::Gone,
        _ => ObservedState::Changing,
    }
}
