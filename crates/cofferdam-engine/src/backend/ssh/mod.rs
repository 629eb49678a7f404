//! The SSH backend: a detached guest in the remote user's home. The host is its own boundary.
//!
//! ```text
//! ~/.cofferdam/guests/HASH                       shared by sandboxes
//! ~/.cofferdam/sandboxes/LABEL-ID/guest
//! ~/.cofferdam/sandboxes/LABEL-ID/workspace      unless --workdir names another
//! ```

mod client;
mod mux;

use std::sync::{Mutex, MutexGuard};

use async_trait::async_trait;
use bytes::Bytes;
use cofferdam_api::spec::Network;
use cofferdam_api::text::digest;
use cofferdam_api::{Code, Error, Result};
use cofferdam_protocol::{MAGIC, exit};
use serde::{Deserialize, Serialize};

use super::script::{RECEIVE, Ran, Script, Survey, escaped};
use super::{
    Backend, BackendContext, Description, Leftover, OF_AN_OWN_BOUNDARY, ObservedState, Stop, Stream,
    UNUSED_MS, guest_program,
};
use crate::record::{Layout, Record, Root};
use crate::support::lock::locked;

pub use self::client::{Client, Destination, diagnose};

/// The status of `host.sh` when the guest's program is not there.
const NO_GUEST: u8 = 66;
const NEEDS: &str = "The remote user needs a home where it can write, and run programs.";

/// The journal stores this as JSON: fields may be added, and never renamed.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Placement {
    endpoint: Destination,
    architecture: String,
    /// `~/.cofferdam`, in full.
    base: String,
    folder: String,
    /// The guest's program, as last installed.
    guest: String,
    /// The host's boot id when the guest was last started.
    boot: String,
    /// The name of the shared connection that it was started over.
    connection: String,
}

pub struct Host {
    context: BackendContext,
    client: Client,
    placement: Mutex<Placement>,
}

/// The values of a script's lines `NAME=VALUE`.
fn facts<'a>(text: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    text.lines().filter_map(move |line| line.strip_prefix(name)?.strip_prefix('='))
}

fn has_confirmed(ran: &Ran) -> bool {
    ran.output.windows(MAGIC.len()).any(|window| window == MAGIC)
}

impl Host {
    pub fn open(context: BackendContext) -> Result<Self> {
        let spec = &context.record.spec;
        let mut placement: Placement = context.placement()?.unwrap_or_default();
        placement.endpoint =
            Destination { ssh: spec.ssh.clone().unwrap_or_default(), config: spec.ssh_config.clone() };
        let client = Client::new(placement.endpoint.clone(), &context.state_folder);
        Ok(Self { context, client, placement: placement.into() })
    }

    fn placement(&self) -> MutexGuard<'_, Placement> {
        locked(&self.placement)
    }

    fn script(&self, action: &str, folder: &str, argument: &str) -> Script {
        let text = [RECEIVE, include_str!("host.sh")].concat();
        Script::new(&text, &[action, &self.placement().guest, folder, argument])
    }

    async fn run(&self, action: &str, argument: &str) -> Result<Ran> {
        let folder = self.placement().folder.clone();
        let ran = self.client.run(&self.script(action, &folder, argument)).await?;
        ran.succeeded(&format!("{action} the sandbox's folder on {}", self.client.destination.ssh), NEEDS)
    }

    /// Makes this build's guest the one to use, and gives its bytes.
    fn choose_guest(&self) -> Result<Bytes> {
        let mut placement = self.placement();
        let program = guest_program::for_architecture(&placement.architecture)?;
        placement.guest = format!("{}/guests/{}", placement.base, &digest(&program)[..32]);
        Ok(program)
    }

    async fn install(&self) -> Result<()> {
        let program = self.choose_guest()?;
        let script = self.script("install", "", &program.len().to_string()).with_input(program);
        let action = format!("install the guest on {}", self.client.destination.ssh);
        self.client.run(&script).await?.succeeded(&action, NEEDS).map(drop)
    }

    /// An action that runs the guest, which is installed if need be. Only its own word proves that it ran.
    async fn run_guest(&self, action: &str, folder: &str, argument: &str) -> Result<Ran> {
        let mut ran = self.client.run(&self.script(action, folder, argument)).await?;
        if ran.status == NO_GUEST {
            self.install().await?;
            ran = self.client.run(&self.script(action, folder, argument)).await?;
        }
        ran.status = ran.status.max(u8::from(!has_confirmed(&ran)));
        // Another caller may be removing the same folder.
        ran.succeeded(&format!("{action} the sandbox on {}", self.client.destination.ssh), NEEDS)
            .map_err(|error| if action == "start" { error } else { error.transient() })
    }

    async fn end(&self, action: &str) -> Result<()> {
        let folder = self.placement().folder.clone();
        self.run_guest(action, &folder, "").await.map(drop)
    }

    fn folder_of(&self, sandbox_id: &str) -> String {
        format!("{}/sandboxes/{}-{sandbox_id}", self.placement().base, self.context.home_label)
    }

    fn refuse_what_needs_a_boundary(&self) -> Result<()> {
        let spec = &self.context.record.spec;
        let refused = match &spec.network {
            Network::Named(name) => Some(format!("network {name}")),
            _ if spec.user.as_deref() == Some("host") => Some("user host".into()),
            _ => spec.first_set(OF_AN_OWN_BOUNDARY),
        };
        refused.map_or(Ok(()), |option| {
            Err(Error::new(
                Code::Unsupported,
                format!("an SSH host is its own boundary, and cannot have --{option}"),
            )
            .with_hint("Leave it out, or use a container there: DOCKER_HOST=ssh://HOST with --image."))
        })
    }
}

#[async_trait]
impl Backend for Host {
    async fn greet(&self) -> Result<()> {
        self.refuse_what_needs_a_boundary()?;
        self.client.run(&Script::new("true", &[])).await.map(drop)
    }

    async fn plan(&self) -> Result<Layout> {
        let (record, host) = (&self.context.record, &self.client.destination.ssh);
        let ran = self.client.run(&Survey::script()).await?;
        let survey = Survey::read(&ran.succeeded(&format!("look around on {host}"), NEEDS)?)?;
        if !survey.home.starts_with('/') {
            return Err(
                Error::new(Code::Unsupported, format!("the user on {host} has no home")).with_hint(NEEDS)
            );
        }
        self.placement().architecture = survey.architecture;
        if self.placement().folder.is_empty() {
            self.placement().base = format!("{}/.cofferdam", survey.home.trim_end_matches('/'));
            let folder = self.folder_of(&record.id);
            self.placement().folder = folder;
        }
        self.choose_guest()?;
        let own_workspace = format!("{}/workspace", self.placement().folder);
        Ok(Layout {
            workspace: record.spec.workdir.clone().unwrap_or(own_workspace),
            owns_workspace: record.spec.workdir.is_none(),
            user: record.spec.user.clone().unwrap_or_default(),
            env: survey.env,
            network: "host".into(),
            can_recreate: true,
            root: Root::Shared,
            default_idle_ms: Some(UNUSED_MS),
            ..Layout::default()
        })
    }

    fn amend(&self, record: &mut Record) {
        record.placement = serde_json::to_value(&*self.placement()).unwrap_or_default();
    }

    fn describe(&self) -> Description {
        Description {
            location: Some(self.client.destination.ssh.clone()),
            caveats: vec![
                "the host is its own boundary: commands can do all that the remote user can".into(),
            ],
            ..Description::of("ssh")
        }
    }

    async fn observe(&self) -> Result<ObservedState> {
        let text = self.run("look", &self.context.record.layout.workspace).await?.text();
        let fact = |name| facts(&text, name).next();
        let has_rebooted = fact("boot") != Some(&self.placement().boot);
        let exit_code = fact("exit").and_then(|code| code.parse().ok());
        // With no program there is nothing to ask, until it has been put back.
        let may_run = fact("program").is_none() && !has_rebooted && exit_code.is_none();
        Ok(match (fact("workspace"), fact("exit")) {
            _ if fact("init").is_some() || may_run => ObservedState::Running,
            (None, _) => ObservedState::WorkspaceGone,
            (_, None) => ObservedState::Gone,
            _ => {
                let is_why = has_rebooted && exit_code != Some(exit::IDLE);
                let reason = is_why.then(|| "the host was restarted".into());
                ObservedState::Stopped(Stop { exit_code, reason, ..Stop::default() })
            }
        })
    }

    async fn dial(&self) -> Result<Stream> {
        let Placement { guest, folder, connection, .. } = self.placement().clone();
        let relay = Script::becoming(&[&guest, "relay", &format!("{folder}/guest")]);
        match self.client.rejoin(&connection, &relay).await {
            Some(stream) => Ok(stream),
            None => self.client.open(&relay).await,
        }
    }

    async fn create(&self, _: bool) -> Result<()> {
        self.run("create", &self.context.record.layout.workspace).await.map(drop)
    }

    async fn start(&self) -> Result<()> {
        self.choose_guest()?;
        let settings = escaped(&cofferdam_protocol::to_bytes(&self.context.record.guest_settings()));
        let folder = self.placement().folder.clone();
        let text = self.run_guest("start", &folder, &settings).await?.text();
        self.placement().boot = facts(&text, "boot").next().unwrap_or_default().into();
        self.placement().connection = self.client.connection().into();
        Ok(())
    }

    async fn reinstall_guest(&self) -> Result<bool> {
        if facts(&self.run("look", "/").await?.text(), "program").next().is_some() {
            return Ok(false);
        }
        self.install().await.map(|()| true)
    }

    async fn restart_guest(&self) -> Result<()> {
        self.start().await
    }

    async fn stop(&self) -> Result<()> {
        self.end("stop").await
    }

    async fn discard(&self) -> Result<()> {
        self.end("discard").await
    }

    /// A folder that `--workdir` named is the user's, and stays.
    async fn destroy(&self) -> Result<()> {
        self.end("destroy").await
    }

    async fn resources(&self) -> Result<Vec<Leftover>> {
        let (base, prefix) = (self.placement().base.clone(), format!("{}-", self.context.home_label));
        let (text, host) = (self.run("list", &base).await?.text(), &self.client.destination.ssh);
        let ids = facts(&text, "sandbox").filter_map(|name| name.strip_prefix(&prefix));
        let folders = ids.map(|id| Leftover {
            kind: "folder",
            name: format!("{host}:{}", self.folder_of(id)),
            sandbox_id: id.into(),
        });
        let guests = facts(&text, "guests").map(|_| Leftover {
            kind: "programs",
            name: format!("{host}:{base}/guests"),
            sandbox_id: String::new(),
        });
        Ok(folders.chain(guests).collect())
    }

    async fn remove(&self, leftover: &Leftover) -> Result<()> {
        let base = self.placement().base.clone();
        match leftover.kind {
            "folder" => self.run_guest("destroy", &self.folder_of(&leftover.sandbox_id), "").await.map(drop),
            _ => self.run("forget", &base).await.map(drop),
        }
    }
}
