//! All that is remembered about one sandbox. The journal stores it as JSON: fields may be added, and never renamed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cofferdam_api::Repair;
use cofferdam_api::spec::{Healthcheck, Network, Options};
use cofferdam_api::units::now_ms;
use cofferdam_protocol::{Settings, below_home};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Life {
    #[default]
    Live,
    /// Marked by `rm`, so that no call brings it back, and perhaps not yet gone.
    Removing,
    Removed,
}

/// Only the holder of the sandbox's lock changes it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    #[serde(skip)]
    pub key: i64,
    #[serde(skip)]
    pub life: Life,
    /// Rises with each save, so that a caller can tell whether what it observed still holds.
    pub revision: u64,
    pub name: String,
    /// Random, and on everything made for this sandbox. A later sandbox of the same name has another.
    pub id: String,
    pub spec: Options,
    pub layout: Layout,
    /// The backend's own notes: where the sandbox is.
    pub placement: serde_json::Value,
    pub created_ms: u64,
    /// For a sandbox that belongs to one process: how long it waits for its owner to reconnect.
    pub abandoned_ms: Option<u64>,
    /// For one that belongs to a server's client: how long that may go without renewing its lease.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease_ms: Option<u64>,

    pub generation: u64,
    /// The guest that is set up and ready. `None` once its loss has been counted in `generation`.
    pub boot: Option<u64>,
    /// Whether it has ever been ready.
    pub made: bool,
    /// Whether set-up has succeeded on the present root file system.
    pub set_up: bool,
    /// Whether the lock's holder is in work that counts against the start timeout.
    pub starting: bool,
    /// Why Cofferdam itself stopped or discarded it.
    pub stopped_because: Option<String>,
    /// Whether a server stopped it for being idle, in its guest's stead.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub was_idle: bool,
    /// Why a server lets nothing start it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub barred_because: Option<String>,
    /// A repair that was begun and is not yet in the transcript.
    pub pending_repair: Option<Repair>,

    /// Whether its guest last said that the kernel hands it no connections, so that it reaches only names and listed ports.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_undiverted: bool,

    pub updates: Updates,
    /// Whether the guest, or the backend's copy of the spec, may not have the last update yet.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_pending_update: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restoring: Option<Restoring>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root_from: Option<RootFrom>,
    /// Whether its first set-up came after a snapshot had filled the workspace.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub was_filled_first: bool,

    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<Group>,
    /// Of a group's main sandbox: whether the group has yet to be up for the first time.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_assembling: bool,
    /// Of a member: the guest under which its command has been started, and waited for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub served_boot: Option<u64>,
    /// Whether it was stopped by itself, so that calls to the others leave it so.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_set_aside: bool,
    /// Whether it is a one-shot whose command has succeeded, and so never runs again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_completed: bool,
}

/// The group that a sandbox is in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    /// These two are the main sandbox's.
    pub id: String,
    pub name: String,
    /// The main one first.
    pub services: Vec<String>,
}

impl Group {
    /// Each service, and the name of its sandbox in a group of this name.
    pub fn members(&self, name: &str) -> impl Iterator<Item = (String, String)> {
        let named =
            move |(position, service): (_, &String)| (service.clone(), member_name(name, position, service));
        self.services.iter().enumerate().map(named)
    }
}

/// The first service is the main one, and has its group's name.
pub fn member_name(group: &str, position: usize, service: &str) -> String {
    if position == 0 { group.into() } else { format!("{group}.{service}") }
}

/// What a member's image and its Compose file come to together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceLayout {
    pub working_dir: String,
    pub healthcheck: Healthcheck,
    pub stop_signal: Option<String>,
}

/// A restore that has been begun. No call runs until it is finished.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restoring {
    pub purpose: Purpose,
    /// With none, the files come from `--copy`, or stay as they are.
    pub snapshot: Option<String>,
    /// The call that asked for it.
    pub call: Option<String>,
    pub covers_root: bool,
    /// Whether the container has yet to be given up for one of the snapshot's image.
    pub needs_new_root: bool,
    /// Whether set-up, if it is to run, needs the files.
    pub before_setup: bool,
    /// Whether the files are to be the snapshot's whatever set-up has done.
    pub after_setup: bool,
    /// Whether a workspace that is not Cofferdam's own has been found empty.
    pub has_begun: bool,
    /// Where the group's volumes are that the snapshot has.
    #[serde(default)]
    pub volumes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// It fills a new sandbox's workspace, and ends with the first snapshot.
    Start,
    /// The workspace was lost.
    Repair,
    Restore,
    /// A restore has failed.
    Rollback,
    /// Its group's main sandbox is being restored.
    Member,
}

impl Restoring {
    pub fn new(purpose: Purpose, snapshot: Option<String>) -> Self {
        let (covers_root, needs_new_root, before_setup, has_begun) = Default::default();
        Self {
            purpose,
            snapshot,
            call: None,
            covers_root,
            needs_new_root,
            before_setup,
            after_setup: true,
            has_begun,
            volumes: Vec::new(),
        }
    }
}

/// The snapshot whose root file system a sandbox has, in place of its image's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RootFrom {
    pub snapshot: String,
    /// That of the sandbox that the snapshot is of, for planning.
    pub placement: serde_json::Value,
    /// Whether this sandbox's set-up script is the one that has run on it.
    pub is_set_up: bool,
}

/// The options that `update` changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Adjustable {
    /// From the sandbox's creation, as in the spec.
    pub ttl: Option<u64>,
    pub idle: Option<u64>,
    pub label: BTreeMap<String, String>,
    pub allow: BTreeSet<String>,
}

impl Adjustable {
    pub fn of(spec: &Options) -> Self {
        Self { ttl: spec.ttl, idle: spec.idle, label: spec.label.clone(), allow: spec.allow.clone() }
    }

    pub fn apply_to(self, spec: &mut Options) {
        (spec.ttl, spec.idle, spec.label, spec.allow) = (self.ttl, self.idle, self.label, self.allow);
    }
}

/// The spec holds what is in force. This is how it came to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Updates {
    /// What `up` was given, once an update has replaced it.
    pub original: Option<Adjustable>,
    /// When they last changed. Where machines share a sandbox, the latest change holds.
    pub last_ms: u64,
}

impl Updates {
    /// Later than the last change, whatever this machine's clock says.
    pub fn next(&self, original: Option<Adjustable>) -> Self {
        Self { original, last_ms: now_ms().max(self.last_ms.saturating_add(1)) }
    }
}

/// What a backend made of the spec's defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Layout {
    pub workspace: String,
    pub owns_workspace: bool,
    pub user: String,
    pub user_name: Option<String>,
    pub env: Vec<(String, String)>,
    pub entrypoint: Vec<String>,
    pub network: String,
    /// Of a local sandbox: the sources of its mounts, with their links resolved once and for all.
    pub mount_sources: Vec<std::path::PathBuf>,
    /// Paths in mounts where an empty folder hides the state folder.
    pub covers: Vec<String>,
    /// The image's user, where a writable mount has put root in its place.
    pub displaced_user: Option<String>,
    /// Of `--project`: what else it is shown of this machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<ProjectLayout>,
    /// The mounts that SELinux may keep it from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unlabelled_mounts: Vec<String>,
    pub withheld_capabilities: u64,
    pub can_recreate: bool,
    pub root: Root,
    /// Of a pod with no network: whether each one shows that it is cut off before it takes commands.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub proves_isolation: bool,
    /// For a guest in someone else's place: leave when unused this long.
    pub default_idle_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceLayout>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProjectLayout {
    /// Each path, with what it led to when the sandbox was made.
    pub toolchains: BTreeMap<std::path::PathBuf, std::path::PathBuf>,
    /// Of a worktree.
    pub repository: Option<std::path::PathBuf>,
    pub git_config: String,
}

/// What becomes of the files outside the workspace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Root {
    /// They outlive a stop, and go when the sandbox is made again.
    #[default]
    Own,
    /// They go with every stop.
    Fleeting,
    /// They are the host's, and stay.
    Shared,
}

impl Record {
    pub fn expires_ms(&self) -> Option<u64> {
        self.spec.ttl.map(|ttl| self.created_ms.saturating_add(ttl))
    }

    pub fn has_expired(&self) -> bool {
        self.expires_ms().is_some_and(|at| at <= now_ms())
    }

    /// Its service, if it is in a group.
    pub fn service(&self) -> Option<&str> {
        self.spec.member.as_ref().map(|member| member.service.as_str())
    }

    /// Whether it is in a group, and not the main sandbox.
    pub fn is_other_member(&self) -> bool {
        self.group.as_ref().is_some_and(|group| group.id != self.id)
    }

    /// Whether it has been up, with all its group.
    pub fn is_whole(&self) -> bool {
        self.made && !self.is_assembling
    }

    pub fn has_peers(&self) -> bool {
        self.group.as_ref().is_some_and(|group| group.services.len() > 1)
    }

    pub fn has_shared_volumes(&self) -> bool {
        self.spec.member.as_ref().is_some_and(|member| !member.volumes.is_empty())
    }

    pub fn hostname(&self) -> &str {
        self.spec.hostname.as_deref().or(self.service()).unwrap_or(&self.name)
    }

    /// How long its guest is given to stop.
    pub fn time_to_stop(&self) -> Duration {
        Duration::from_secs(5)
            + self.spec.member.as_ref().map(|member| member.stop_grace()).unwrap_or_default()
    }

    pub fn is_due_for_removal(&self) -> bool {
        self.life == Life::Removing || (self.life == Life::Live && self.has_expired())
    }

    /// A path in the sandbox in full. A relative one starts at the workspace; `~` is left for the guest.
    pub fn path(&self, path: &str) -> String {
        let start = if below_home(path).is_some() { "" } else { &self.layout.workspace };
        let full: std::path::PathBuf = std::path::Path::new(start).join(path).components().collect();
        full.to_string_lossy().into()
    }

    /// Whether `spec` asks for no network, and this sandbox has one.
    fn has_network_against(&self, spec: &Options) -> bool {
        spec.forbids_network() && self.network_name() != "none"
    }

    /// The spec that `up` goes by when it is given `asked`.
    pub fn spec_for(&self, asked: Options) -> Options {
        let mut spec = if self.is_taken_as_it_is(&asked) { self.spec.clone() } else { asked.clone() };
        spec.start_timeout = asked.start_timeout.or(spec.start_timeout);
        if asked.names_pull {
            spec.pull = asked.pull;
        }
        spec
    }

    /// Whether `spec` says no more than where this sandbox is.
    pub fn is_taken_as_it_is(&self, spec: &Options) -> bool {
        spec.only_points_at(&self.spec) && !self.has_network_against(spec)
    }

    /// The long names of the options by which this sandbox is not what `spec` asks for.
    pub fn differences(&self, spec: &Options) -> Vec<String> {
        let mut names = self.spec.differences(spec);
        // A repeat of the first `up` is no conflict with an update.
        if let Some(original) = &self.updates.original {
            let repeats = [
                ("ttl", spec.ttl == original.ttl),
                ("idle", spec.idle == original.idle),
                ("label", spec.label == original.label),
                ("allow", spec.allow == original.allow),
            ];
            names.retain(|name| !repeats.contains(&(name, true)));
        }
        // The first release gave a tenant's `on` as it was asked for, and that request has to find its sandbox still.
        if self.spec.operator_labels.is_none()
            && self.spec.network == Network::On
            && spec.operator_network.is_some()
            && spec.public
        {
            names.retain(|name| name != "network");
        }
        if self.has_network_against(spec) && self.spec.network == spec.network {
            names.push("network".into());
        }
        names
    }

    /// Takes the updates of another copy of this record.
    pub fn take_updates(&mut self, other: &Self) {
        Adjustable::of(&other.spec).apply_to(&mut self.spec);
        (self.created_ms, self.updates) = (other.created_ms, other.updates.clone());
    }

    /// Whether a fresh root file system needs its set-up script.
    pub fn runs_setup(&self) -> bool {
        self.spec.setup.is_some() && !self.root_from.as_ref().is_some_and(|root| root.is_set_up)
    }

    /// Whether set-up is written for a workspace that has the project's files, and not to fetch them.
    pub fn setup_sees_files(&self) -> bool {
        self.was_filled_first || !self.layout.owns_workspace
    }

    /// Whether `--setup-network` is in force.
    pub fn sets_up_online(&self) -> bool {
        self.spec.setup_network && self.runs_setup() && !self.set_up && self.layout.network == "none"
    }

    /// Whether its place is to have a network of its own for that.
    pub fn needs_setup_network(&self) -> bool {
        self.sets_up_online() && !self.spec.sets_up_through_gateway()
    }

    pub fn has_gateway(&self) -> bool {
        (self.spec.has_gateway() && self.layout.network != "host")
            || (self.sets_up_online() && self.spec.sets_up_through_gateway())
    }

    /// As its status has it.
    pub fn network_name(&self) -> &str {
        if self.spec.is_filtered() { self.spec.network_name() } else { &self.layout.network }
    }

    pub fn guest_settings(&self) -> Settings {
        let layout = self.layout.clone();
        let service = self.spec.member.as_ref().zip(layout.service);
        let hostname = service.as_ref().map(|_| ("HOSTNAME".into(), self.hostname().into()));
        Settings {
            // A service's own directory keeps the owner that its image gave it.
            owns_workspace: layout.owns_workspace
                && service
                    .as_ref()
                    .is_none_or(|(_, own)| own.working_dir.trim_end_matches('/') != layout.workspace),
            stop: service.map(|(member, own)| {
                let signal = own.stop_signal.and_then(|name| crate::support::signals::number(&name).ok());
                (signal.unwrap_or(15), cofferdam_api::units::millis(member.stop_grace()))
            }),
            workspace: layout.workspace,
            user: layout.user,
            user_name: layout.user_name,
            env: hostname.into_iter().chain(layout.env).chain(self.spec.env.clone()).collect(),
            withheld_capabilities: layout.withheld_capabilities,
            // One member cannot know whether the others are in use, so a server watches them all.
            idle_ms: self.spec.idle.filter(|_| !self.has_peers()).or(layout.default_idle_ms),
            ttl_ms: self.expires_ms().map(|at| at.saturating_sub(now_ms())),
            abandoned_ms: self.abandoned_ms,
            results_folder: None,
        }
    }
}
