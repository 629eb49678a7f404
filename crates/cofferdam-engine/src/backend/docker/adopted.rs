//! A container that the user gave us. It is woken, and never stopped, recreated or removed.

use async_trait::async_trait;
use bollard::models::{ContainerInspectResponse, MountPointType};
use bollard::query_parameters::ListContainersOptions;
use cofferdam_api::text::suggest;
use cofferdam_api::{Code, Error, Result};
use cofferdam_protocol::{MAGIC, names};

use super::{Container, classify, exec};
use crate::backend::{
    Backend, BackendContext, Description, Leftover, OF_AN_OWN_BOUNDARY, ObservedState, Stop, Stream,
    UNUSED_MS,
};
use crate::record::{Layout, Record};

/// Writes stdin to "$2" with mode "$3", after making the folders up to "$1".
const INSTALL: &str = r#"umask 066 && mkdir -p "$1" && rm -f "$2" && cat > "$2" && chmod "$3" "$2""#;

pub struct Adopted(Container);

enum Way {
    Archive,
    /// The archive API cannot see a tmpfs.
    Shell,
}

impl Adopted {
    pub fn open(context: BackendContext) -> Result<Self> {
        Container::open(context).map(Self)
    }

    async fn inspect(&self) -> Result<Option<ContainerInspectResponse>> {
        self.0.engine.inspect(&self.0.id()?).await
    }

    async fn missing(&self, name: &str) -> Error {
        let options = ListContainersOptions { all: true, ..ListContainersOptions::default() };
        let listed = self.0.engine.call("list containers", async |docker| {
            super::states::translate(docker.list_containers(Some(options)).await)
        });
        let listed = listed.await.unwrap_or_default();
        let names = listed
            .iter()
            .flat_map(|container| container.names.iter().flatten())
            .map(|name| name.trim_start_matches('/'));
        Error::new(Code::SandboxNotFound, format!("there is no container {name:?}")).with_hint(suggest(
            name,
            names,
            "`docker ps -a` lists containers.",
        ))
    }

    /// Runs the guest in one of its modes, and gives the number that it printed, if any. Only its own word
    /// proves that it ran.
    async fn run_guest(&self, mode: &str) -> Result<Option<i32>> {
        let output = exec::run(&self.0.engine, &self.0.id()?, self.0.guest_argv(mode), &[]).await?;
        if let Some(said) = output.strip_suffix(MAGIC) {
            return Ok(String::from_utf8_lossy(said).parse().ok());
        }
        Err(Error::new(Code::GuestUnavailable, "the guest does not run in this container")
            .with_hint(
                "It needs a writable, executable place: the root, a volume, or with a shell /dev or /tmp.",
            )
            .with_cause(String::from_utf8_lossy(&output))
            .transient())
    }

    async fn install(&self, parent: &str, way: &Way) -> Result<()> {
        let name = format!(".cofferdam-{}", self.0.context.record.id);
        let folder = format!("{}/{name}", parent.trim_end_matches('/'));
        self.0.change(|placement| placement.guest_folder.clone_from(&folder));
        if let Way::Archive = way {
            return self.0.upload_guest(parent, &format!("{name}/")).await;
        }
        for (file, mode, content) in self.0.guest_files()? {
            let arguments =
                [format!("{folder}/{}", names::PRIVATE), format!("{folder}/{file}"), format!("{mode:o}")];
            let argv = ["sh", "-c", INSTALL, "sh"].map(String::from).into_iter().chain(arguments).collect();
            exec::run(&self.0.engine, &self.0.id()?, argv, &content).await?;
        }
        Ok(())
    }

    /// Tries each place in turn until the guest runs in `mode` from one.
    async fn install_and(&self, mode: &str) -> Result<()> {
        let container = self.inspect().await?.unwrap_or_default();
        let is_read_only = container.host_config.and_then(|config| config.readonly_rootfs) == Some(true);
        let volumes = container.mounts.into_iter().flatten();
        let volumes = volumes
            .filter(|mount| mount.rw == Some(true) && mount.typ == Some(MountPointType::from("volume")));
        let root = (!is_read_only).then(|| ("/".to_owned(), Way::Archive));
        let in_memory = ["/dev", "/tmp"].map(|path| (path.to_owned(), Way::Shell));
        let places = root
            .into_iter()
            .chain(in_memory)
            .chain(volumes.filter_map(|mount| Some((mount.destination?, Way::Archive))));
        let mut result = Ok(());
        for (parent, way) in places.collect::<Vec<_>>() {
            result = async {
                self.install(&parent, &way).await?;
                self.run_guest(mode).await.map(drop)
            }
            .await;
            if result.as_ref().is_err_and(|error| error.code() != Code::BackendUnreachable) {
                let tidy = ["rm", "-rf", &self.0.placement().guest_folder].map(String::from).into();
                exec::run(&self.0.engine, &self.0.id()?, tidy, &[]).await?;
            } else {
                break;
            }
        }
        result
    }

    /// Whether the container runs, once it is unpaused.
    async fn is_awake(&self) -> Result<bool> {
        match self.inspect().await?.and_then(|container| container.state).as_ref().map(classify) {
            Some(ObservedState::Paused) => self.0.unpause().await.map(|()| true),
            found => Ok(found == Some(ObservedState::Running)),
        }
    }
}

/// One that was made with no network may have been connected to one since.
fn network_of(container: &ContainerInspectResponse) -> String {
    let mode = container.host_config.as_ref().and_then(|host| host.network_mode.as_ref());
    let networks = container.network_settings.iter().flat_map(|settings| &settings.networks).flatten();
    let joined = networks.map(|(name, _)| name).filter(|name| *name != "none").min();
    mode.filter(|mode| *mode != "none").or(joined).or(mode).cloned().unwrap_or_default()
}

#[async_trait]
impl Backend for Adopted {
    async fn greet(&self) -> Result<()> {
        self.0.engine.greet().await
    }

    async fn plan(&self) -> Result<Layout> {
        let (spec, engine) = (&self.0.context.record.spec, &self.0.engine);
        if let Some(option) = spec.first_set(&[OF_AN_OWN_BOUNDARY, &["network", "allow-setuid"]].concat()) {
            return Err(Error::new(
                Code::Unsupported,
                format!("--{option} cannot be set on a container that exists"),
            )
            .with_hint("Give it to `docker run`, or let Cofferdam make the container (--image)."));
        }
        let name = spec.container.as_deref().unwrap_or_default();
        let Some(container) = engine.inspect(name).await? else { return Err(self.missing(name).await) };
        let network = network_of(&container);
        if spec.forbids_network() && network != "none" {
            let message = format!(
                "the container {name} has the network {network}, which --network none cannot take away"
            );
            return Err(Error::new(Code::Unsupported, message).with_hint(
                "Give --network none to `docker run`, or let Cofferdam make the container (--image).",
            ));
        }
        let architecture = engine.architecture_for_guest()?;
        self.0.change(|placement| {
            (placement.container, placement.architecture, placement.started_at) =
                (container.id, architecture, None)
        });
        let (config, host) =
            (container.config.unwrap_or_default(), container.host_config.unwrap_or_default());
        let mut layout = self.0.layout(config.working_dir.clone(), config.user, config.env).await?;
        let is_unnamed = spec.workdir.is_none() && config.working_dir.is_none_or(|dir| dir.len() <= 1);
        let is_mounted = container
            .mounts
            .iter()
            .flatten()
            .any(|mount| mount.destination.as_ref() == Some(&layout.workspace));
        if is_unnamed && !is_mounted && host.readonly_rootfs == Some(true) {
            layout.workspace = "/".into();
        }
        Ok(Layout { network, default_idle_ms: Some(UNUSED_MS), ..layout })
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
        let Some(state) = self.inspect().await?.and_then(|container| container.state) else {
            return Ok(ObservedState::Gone);
        };
        Ok(match classify(&state) {
            ObservedState::Running if state.started_at != self.0.placement().started_at => {
                ObservedState::Stopped(Stop { restarted: true, ..Stop::default() })
            }
            found => found,
        })
    }

    async fn observe_guest_too(&self) -> Result<ObservedState> {
        Ok(match self.observe().await? {
            ObservedState::Running => match self.run_guest("check").await {
                Ok(exit_code @ Some(_)) => ObservedState::Stopped(Stop { exit_code, ..Stop::default() }),
                _ => ObservedState::Running,
            },
            found => found,
        })
    }

    async fn dial(&self) -> Result<Stream> {
        self.0.relay().await
    }

    /// The container is there already.
    async fn create(&self, _: bool) -> Result<()> {
        Ok(())
    }

    async fn start(&self) -> Result<()> {
        if !self.is_awake().await? {
            self.0.start().await?;
        }
        let started_at = self.inspect().await?.and_then(|container| container.state?.started_at);
        self.install_and("start").await?;
        self.0.change(|placement| placement.started_at = started_at);
        Ok(())
    }

    async fn unpause(&self) -> Result<()> {
        self.0.unpause().await
    }

    async fn reinstall_guest(&self) -> Result<bool> {
        if self.run_guest("check").await.is_ok() {
            return Ok(false);
        }
        self.install_and("check").await.map(|()| true)
    }

    async fn restart_guest(&self) -> Result<()> {
        self.start().await
    }

    /// Stops the guest and its jobs. The container's own processes go on.
    async fn stop(&self) -> Result<()> {
        if self.is_awake().await? && self.observe().await? == ObservedState::Running {
            self.reinstall_guest().await?;
            self.run_guest("stop").await?;
        }
        self.0.change(|placement| placement.started_at = None);
        Ok(())
    }

    async fn discard(&self) -> Result<()> {
        self.destroy().await
    }

    /// A stopped container is not started just to delete the guest's folder from it.
    async fn destroy(&self) -> Result<()> {
        if self.0.placement().guest_folder.is_empty() || !self.is_awake().await? {
            return Ok(());
        }
        match self.run_guest("remove").await {
            Err(error) if error.code() == Code::GuestUnavailable => match self.install_and("remove").await {
                // Where no guest can run, none is left running.
                Err(error) if error.code() == Code::GuestUnavailable => Ok(()),
                result => result,
            },
            result => result.map(drop),
        }
    }
}
