//! Which options pass from one sandbox to another: through a snapshot, and within a group.

use serde_json::{Map, Value, json};

use super::options::{BackendKind, Network, Options};
use crate::error::{Error, Result};

/// These mean the same on every backend.
const PORTABLE: &[&str] = &[
    "env",
    "label",
    "interpreter",
    "setup",
    "service",
    "ready",
    "start_timeout",
    "repair",
    "idle",
    "ttl",
    "track",
];
/// These too, where Cofferdam makes the boundary.
const OF_A_BOUNDARY: &[&str] =
    &["workdir", "network", "public", "allow", "setup_network", "pids_limit", "shm_size"];
/// And these, between a container and a pod.
const OF_AN_IMAGE: &[&str] = &[
    "image",
    "user",
    "memory",
    "cpus",
    "read_only",
    "cap_add",
    "cap_drop",
    "platform",
    "allow_setuid",
    "image_entrypoint",
    "built",
    "privileged",
    "gpus",
    "tmpfs",
    "hostname",
    "add_host",
    "member",
    "others",
];
/// Of those that a group is given, these are for every service. The rest are for the main one.
const OF_EVERY_SERVICE: &[&str] = &[
    "kubernetes",
    "context",
    "namespace",
    "storage_class",
    "storage_size",
    "node_selector",
    "annotation",
    "pull_secret",
    "ssh_config",
    "registry",
    "build_arg",
    "build_network",
    "pull",
    "runtime",
    "no_persist",
    "tenant",
];

fn fields(options: &Options) -> Map<String, Value> {
    serde_json::from_value(json!(options)).unwrap_or_default()
}

fn from_fields(fields: Map<String, Value>) -> Result<Options> {
    serde_json::from_value(fields.into()).map_err(|error| Error::state("read the options", error))
}

impl Options {
    /// What one service takes of the options that its group is given.
    pub fn for_service(&self, is_main: bool) -> Self {
        let mut fields = fields(self);
        fields.retain(|name, _| {
            !name.starts_with("compose") && (is_main || OF_EVERY_SERVICE.contains(&name.as_str()))
        });
        let secret_values = if is_main { self.secret_values.clone() } else { Default::default() };
        Self { names_pull: self.names_pull, secret_values, ..from_fields(fields).unwrap_or_default() }
    }

    /// A group has one lifetime, one owner and one set of labels.
    pub fn with_lifetime_of(self, main: &Self) -> Self {
        let Self {
            label, ttl, idle, repair, start_timeout, tenant, operator_labels, operator_network, ..
        } = main.clone();
        Self { label, ttl, idle, repair, start_timeout, tenant, operator_labels, operator_network, ..self }
    }

    /// These, and a service's own wherever they say nothing. Lists are joined.
    pub(super) fn over(&self, own: &Self) -> Result<Self> {
        let mut merged = self.merged_into(fields(own), true)?;
        merged.secret_values.0 =
            own.secret_values.0.clone().into_iter().chain(merged.secret_values.0).collect();
        Ok(merged)
    }

    fn merged_into(&self, mut merged: Map<String, Value>, joins_lists: bool) -> Result<Self> {
        let defaults = fields(&Self::default());
        for (name, value) in fields(self) {
            let is_named = (["network", "public"].contains(&&*name) && self.names_network)
                || (name == "pull" && self.names_pull);
            match (merged.get_mut(&name), value) {
                (Some(Value::Object(pairs)), Value::Object(more)) => pairs.extend(more),
                (Some(Value::Array(items)), Value::Array(more)) if joins_lists => items.extend(more),
                (_, value) if is_named || defaults.get(&name) != Some(&value) => {
                    drop(merged.insert(name, value))
                }
                _ => {}
            }
        }
        let Self { names_network, names_pull, secret_values, .. } = self.clone();
        Ok(Self { names_network, names_pull, secret_values, ..from_fields(merged)? })
    }
    /// Whether the sandbox takes a snapshot as it starts.
    pub fn starts_with_snapshot(&self) -> bool {
        self.track || self.copy.is_some() || self.snapshot.is_some()
    }

    /// What a snapshot keeps of them. `workspace` and `user` are as the backend settled them.
    pub fn for_forks(&self, workspace: &str, user: &str) -> Self {
        let mut options = Self { snapshot: None, copy: None, inherited: false, ..self.clone() };
        (options.tenant, options.operator_labels, options.operator_memory, options.others) =
            Default::default();
        // A fork has a secret only if it is given it again.
        (options.secret, options.secret_values, options.operator_network) = Default::default();
        // A fork has the very image, and builds nothing.
        (options.build, options.dockerfile, options.target) = (None, None, None);
        (options.build_arg, options.build_network) = Default::default();
        // A fork shares nothing that it could write, and takes no port that its source has.
        options
            .volume
            .retain(|mount| mount.read_only && !std::path::Path::new(workspace).starts_with(&mount.target));
        options.publish.retain(|port| port.host.is_none());
        // On an SSH host the same path would be the same folder.
        options.workdir = self.ssh.is_none().then(|| workspace.into());
        if self.user.is_none() && self.runs_as_caller() && !user.is_empty() {
            options.user = Some(user.into());
        }
        options
    }

    /// These, and the `snapshot`'s wherever they say nothing.
    pub fn inheriting(self, snapshot: &Self) -> Result<Self> {
        use BackendKind::*;
        let (from, to) = match (snapshot.backend(), self.backend()) {
            (ExistingContainer, Local) => {
                let message =
                    "the snapshot is of a container that Cofferdam did not make, and cannot make again";
                return Err(Error::invalid(
                    message,
                    "Say where the new sandbox is to be, for instance with --image.",
                ));
            }
            (from, Local) | (from @ Kubernetes, Docker) => (from, from),
            (_, Ssh | ExistingContainer) if snapshot.member.is_some() => {
                return Err(Error::invalid(
                    "the snapshot is of a group, which needs an engine or a cluster",
                    "Leave that option out.",
                ));
            }
            kinds => kinds,
        };
        let both = |kinds: &[BackendKind]| kinds.contains(&from) && kinds.contains(&to);
        let mut merged = fields(snapshot);
        merged.retain(|name, _| {
            let is_in = |names: &[&str]| names.contains(&name.as_str());
            (from == to && to != ExistingContainer)
                || is_in(PORTABLE)
                || (is_in(OF_A_BOUNDARY) && matches!(to, Docker | Kubernetes))
                || (is_in(OF_AN_IMAGE) && both(&[Docker, Kubernetes]))
        });
        if self.image.is_some() || self.build.is_some() {
            merged.retain(|name, _| name != "image" && name != "built");
        }
        // A network or a list that is given takes the place of both.
        if self.names_network || !self.allow.is_empty() {
            merged.retain(|name, _| !["network", "public", "allow"].contains(&name.as_str()));
        }
        let mut merged = self.merged_into(merged, false)?;
        if merged.member.is_some() && merged.is_filtered() && merged.network == Network::None {
            merged.names_network &= self.forbids_network();
        }
        if from == to && !self.volume.is_empty() {
            let is_free = |target: &str| self.volume.iter().all(|own| own.target != target);
            merged.volume.extend(snapshot.volume.iter().filter(|mount| is_free(&mount.target)).cloned());
        }
        merged.settle_network(self.forbids_network());
        Ok(Self { inherited: true, ..merged })
    }
}

#[cfg(test)]
mod tests {
    use crate::Spec;

    fn options(settings: &[(&str, &str)]) -> super::Options {
        let spec = settings.iter().try_fold(Spec::local(), |spec, (name, value)| spec.with(name, value));
        spec.unwrap().options().clone()
    }

    #[test]
    fn a_fork_has_the_options_that_it_is_not_given_and_no_writable_mount() {
        let mounts = [("volume", "/src:/app"), ("volume", "/data:/data:ro"), ("volume", "cache:/cache")];
        let rest = [("image", "a"), ("env", "A=1"), ("env", "B=1"), ("network", "on"), ("publish", "80:80")];
        let source = options(&[&mounts[..], &rest].concat()).for_forks("/app", "7:7");
        let fork = options(&[("env", "B=2"), ("network", "none")]).inheriting(&source).unwrap();
        let expected = [("image", "a"), ("env", "A=1"), ("env", "B=2"), ("volume", "/data:/data:ro")];
        let expected = options(&[&expected[..], &[("workdir", "/app"), ("user", "7:7")]].concat());
        assert_eq!(fork.differences(&expected), [""; 0]);
    }

    #[test]
    fn another_backend_gets_only_what_it_can_have() {
        let source = options(&[("image", "a"), ("memory", "1g"), ("runtime", "crun"), ("service", "x")]);
        let source = source.for_forks("/app", "");
        let pod = options(&[("kubernetes", "true")]).inheriting(&source).unwrap();
        assert_eq!(pod.differences(&source), ["runtime", "kubernetes"]);
        let host = options(&[("ssh", "h")]).inheriting(&source).unwrap();
        assert_eq!(host.differences(&options(&[("ssh", "h"), ("service", "x")])), [""; 0]);
    }
}
