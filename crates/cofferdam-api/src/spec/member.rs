//! What a Compose file says of a service, beyond the options that any sandbox can have.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::mount::Mount;

/// The journal stores these as JSON: fields may be added, and never renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Member {
    pub service: String,
    /// These three take the place of the image's.
    pub entrypoint: Option<Vec<String>>,
    pub command: Option<Vec<String>>,
    pub working_dir: Option<String>,
    pub tty: bool,
    pub stdin_open: bool,
    /// After which exits its command starts again.
    pub restart: Option<Restart>,
    pub stop_signal: Option<String>,
    pub stop_grace_ms: Option<u64>,
    pub healthcheck: Healthcheck,
    pub depends_on: BTreeMap<String, Dependency>,
    /// Whether another service waits for its command to end.
    pub is_one_shot: bool,
    pub networks: Vec<GroupNetwork>,
    /// Whether all that it sends beyond its peers goes to a gateway.
    pub is_filtered: bool,
    /// Of such a service, other than the main one: whether the file gave it a way out, so that it shares the group's list.
    pub has_way_out: bool,
    /// Of the group's own volumes.
    pub volumes: Vec<Mount>,
    /// The targets of those that its snapshots hold. Each volume is in one member's.
    pub keeps: Vec<String>,
    /// Sources of mounts that are made if they are missing.
    pub creates: Vec<String>,
    pub labels: BTreeMap<String, String>,
    /// What Docker gives a container unasked, and a sandbox does not have. A server's policy may take them away.
    pub usual_capabilities: Vec<String>,
    pub usual_setuid: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restart {
    pub after_success: bool,
    pub at_most: Option<u32>,
}

/// What is left out is the image's, or else Docker's default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Healthcheck {
    /// As Docker has it: `NONE`, `CMD` and a program, or `CMD-SHELL` and a script.
    pub test: Vec<String>,
    pub interval_ms: Option<u64>,
    pub timeout_ms: Option<u64>,
    pub start_period_ms: Option<u64>,
    pub retries: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dependency {
    pub condition: Condition,
    pub is_required: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Started,
    Healthy,
    Completed,
}

/// A network, as one member is on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupNetwork {
    /// As the file calls it, or the engine if it is external.
    pub name: String,
    pub is_internal: bool,
    pub is_external: bool,
    pub subnet: Option<String>,
    pub gateway: Option<String>,
    /// By which the others find this member. The service's name is the first.
    pub aliases: Vec<String>,
    pub address: Option<String>,
}

impl Member {
    /// As Docker puts them together: another entrypoint drops the image's command.
    pub fn argv(&self, image_entrypoint: Vec<String>, image_command: Vec<String>) -> Vec<String> {
        let command = self.command.clone().or(self.entrypoint.is_none().then_some(image_command));
        [self.entrypoint.clone().unwrap_or(image_entrypoint), command.unwrap_or_default()].concat()
    }

    pub fn stop_grace(&self) -> Duration {
        Duration::from_millis(self.stop_grace_ms.unwrap_or(10_000))
    }
}

impl Healthcheck {
    pub fn or(&self, image: Self) -> Self {
        Self {
            test: if self.test.is_empty() { image.test } else { self.test.clone() },
            interval_ms: self.interval_ms.or(image.interval_ms),
            timeout_ms: self.timeout_ms.or(image.timeout_ms),
            start_period_ms: self.start_period_ms.or(image.start_period_ms),
            retries: self.retries.or(image.retries),
        }
    }

    pub fn argv(&self) -> Option<Vec<String>> {
        match self.test.split_first()? {
            (kind, argv) if kind == "CMD" => Some(argv.into()),
            (kind, script) if kind == "CMD-SHELL" => {
                Some(vec!["/bin/sh".into(), "-c".into(), script.join(" ")])
            }
            _ => None,
        }
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms.unwrap_or(30_000))
    }

    /// How long Docker would wait between checks, all told, before it calls the service unhealthy.
    pub fn allowance(&self) -> Duration {
        let between = self.interval_ms.unwrap_or(30_000).saturating_mul(self.retries());
        Duration::from_millis(between.saturating_add(self.start_period_ms.unwrap_or(0)))
    }

    pub fn retries(&self) -> u64 {
        self.retries.unwrap_or(3)
    }
}
