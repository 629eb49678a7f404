//! What a sandbox is like, as it was made and as its commands find it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::desktop::Display;
use crate::network::Allowed;
use crate::operation::Request;
use crate::spec::Options;

/// Asks the sandbox what it is. It needs no program there.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetPlatform {}

/// Tells what a sandbox was made as, and does not contact it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Describe {}

impl Request for GetPlatform {}
impl Request for Describe {}

/// What commands in a sandbox find around them.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Platform {
    /// Always `linux`.
    pub os: String,
    /// As `/etc/os-release` names it.
    pub distribution: Option<String>,
    /// The kernel's release.
    pub kernel: String,
    /// As `uname -m` gives it.
    pub architecture: String,
    /// Who commands run as: a name, or else a number.
    pub user: String,
    /// That user's id.
    pub uid: u32,
    /// That user's group.
    pub gid: u32,
    /// That user's home folder.
    pub home: String,
    /// What runs scripts: `bash`, `sh`, or the sandbox's interpreter.
    pub shell: String,
    /// Where commands start.
    pub workspace: String,
    /// As in its status.
    pub network: String,
    /// The hosts that are named.
    #[serde(flatten)]
    pub allowed: Allowed,
    /// The X11 displays that the user can reach, the default first.
    pub displays: Vec<Display>,
}

/// What a sandbox was made as.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Description {
    /// Where commands start. Unknown until its image has been looked at.
    pub workspace: Option<String>,
    /// Who commands run as, as `USER[:GROUP]`; empty for the sandbox's first user.
    pub user: String,
    /// That user, in words.
    pub user_name: String,
    /// As in its status.
    pub network: String,
    /// The hosts that are named.
    #[serde(flatten)]
    pub allowed: Allowed,
    /// What is mounted from outside.
    pub mounts: Vec<Mounted>,
    /// What runs scripts, if that was chosen.
    pub interpreter: Option<String>,
    /// Whether it starts services at each boot.
    pub has_services: bool,
    /// Whether it has `DISPLAY` set, or has given a screenshot.
    pub expects_display: bool,
    /// In a group: the name of each service's sandbox.
    #[serde(default)]
    pub group: std::collections::BTreeMap<String, String>,
}

/// A mount, as the sandbox sees it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Mounted {
    /// Where it is.
    pub path: String,
    /// Whether it cannot be written.
    pub read_only: bool,
}

impl Description {
    /// As far as its options tell.
    pub fn planned(spec: &Options) -> Self {
        let user = if spec.runs_as_caller() {
            Some("the user who started this server")
        } else {
            spec.user.as_deref()
        };
        Self {
            workspace: spec.workdir.clone(),
            user: spec.user.clone().unwrap_or_default(),
            user_name: user.unwrap_or("the image's user").into(),
            network: match spec.compose.is_empty() || spec.is_filtered() {
                true => spec.network_name().into(),
                false => "as its Compose file says".into(),
            },
            allowed: Allowed::of(spec),
            mounts: spec
                .mounts()
                .map(|mount| Mounted { path: mount.target.clone(), read_only: mount.read_only })
                .collect(),
            interpreter: spec.interpreter.as_ref().map(|words| words.join(" ")),
            has_services: spec.image_entrypoint || !spec.service.is_empty() || spec.member.is_some(),
            expects_display: spec.env.get("DISPLAY").is_some_and(|name| !name.is_empty()),
            group: Default::default(),
        }
    }
}
