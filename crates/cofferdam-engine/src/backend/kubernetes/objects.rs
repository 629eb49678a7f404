//! From a spec to the cluster's objects.

use std::collections::BTreeMap;

use cofferdam_api::spec::{DEFAULT_STORAGE_SIZE, Network, Pull, Source};
use cofferdam_api::text::digest;
use cofferdam_api::{Error, Result};
use cofferdam_protocol::{FOLDER, exit, names};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::manifest::{MANIFEST_KEY, Manifest};
use crate::backend::{container_capabilities, labels, sizes_in_memory};

pub const CONTAINER: &str = "sandbox";
/// The container that takes the pod's interfaces down, and ends.
pub const UNPLUGGER: &str = "unplug";
/// The annotation of a pod that has its guest.
pub const INSTALLED: &str = "cofferdam.guest";
/// In the guest's folder: a part of the claim, where results wait for the next pod.
pub const RESULTS: &str = "private/results-folder";

/// The nearest that the cluster's names and labels come to a sandbox's name.
fn plain(name: &str) -> String {
    let plain: String = name
        .chars()
        .take(32)
        .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' })
        .collect();
    match plain.trim_end_matches('-') {
        plain if plain == name => plain.into(),
        plain => format!("{plain}-{}", &digest(name.as_bytes())[..8]),
    }
}

/// It has no random part, so that any machine can find it.
pub fn secret_name(sandbox: &str) -> String {
    format!("cofferdam-{}", plain(sandbox))
}

/// Makes the objects of one sandbox, for one state folder.
pub struct Objects<'a> {
    pub manifest: &'a Manifest,
    pub home_label: &'a str,
}

impl Objects<'_> {
    /// Of the pod, the claim and the policy. Being the same for every pod, it lets only one be there at a time.
    pub fn name(&self) -> String {
        format!("{}-{:.8}", secret_name(&self.manifest.name), self.manifest.id)
    }

    /// The user's labels stay in the manifest: on a pod they could opt into the namespace's services and policies.
    fn object<K: DeserializeOwned>(&self, name: String, mut body: Value) -> Result<K> {
        body["metadata"] = json!({
            "name": name,
            "labels": {
                "app.kubernetes.io/managed-by": "cofferdam",
                labels::HOME: self.home_label,
                labels::SANDBOX: self.manifest.id,
                labels::NAME: plain(&self.manifest.name),
            },
        });
        serde_json::from_value(body).map_err(|error| Error::state("describe the sandbox", error))
    }

    pub fn secret(&self) -> Result<Secret> {
        let body = json!({"type": "cofferdam/sandbox", "stringData": {MANIFEST_KEY: json!(self.manifest).to_string()}});
        self.object(secret_name(&self.manifest.name), body)
    }

    pub fn claim(&self) -> Result<PersistentVolumeClaim> {
        let spec = &self.manifest.spec;
        let body = json!({"spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": spec.storage_class,
            "resources": {"requests": {"storage": spec.storage_size.unwrap_or(DEFAULT_STORAGE_SIZE).to_string()}},
        }});
        self.object(self.name(), body)
    }

    pub fn policy(&self) -> Result<NetworkPolicy> {
        let selector = json!({"matchLabels": {labels::SANDBOX: self.manifest.id}});
        self.object(
            self.name(),
            json!({"spec": {"podSelector": selector, "policyTypes": ["Ingress", "Egress"]}}),
        )
    }

    /// The volumes, and where the sandbox has them.
    fn storage(&self) -> (Vec<Value>, Vec<Value>) {
        let (spec, layout) = (&self.manifest.spec, &self.manifest.layout);
        let in_memory = |name, bytes: u64| json!({"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": bytes.to_string()}});
        let mut volumes = vec![json!({"name": "guest", "emptyDir": {}})];
        let mut mounts = vec![json!({"name": "guest", "mountPath": FOLDER})];
        if self.manifest.has_claim() {
            volumes.push(json!({"name": "claim", "persistentVolumeClaim": {"claimName": self.name()}}));
            mounts.push(json!({"name": "claim", "subPath": "workspace", "mountPath": layout.workspace}));
            mounts.push(
                json!({"name": "claim", "subPath": "results", "mountPath": format!("{FOLDER}/{RESULTS}")}),
            );
        } else if layout.owns_workspace && spec.read_only {
            volumes.push(json!({"name": "workspace", "emptyDir": {}}));
            mounts.push(json!({"name": "workspace", "mountPath": layout.workspace}));
        }
        for (number, mount) in spec.volume.iter().enumerate() {
            let (Source::Volume(claim) | Source::Path(claim), name) =
                (&mount.source, format!("mount-{number}"));
            volumes.push(json!({"name": name, "persistentVolumeClaim": {"claimName": claim}}));
            mounts.push(json!({"name": name, "mountPath": mount.target, "readOnly": mount.read_only}));
        }
        let (shm_bytes, tmp_bytes) = sizes_in_memory(spec);
        for (name, path, bytes) in [("shm", "/dev/shm", shm_bytes)]
            .into_iter()
            .chain(spec.read_only.then_some(("tmp", "/tmp", tmp_bytes)))
        {
            if !mounts.iter().any(|mount| mount["mountPath"] == path) {
                volumes.push(in_memory(name, bytes));
                mounts.push(json!({"name": name, "mountPath": path}));
            }
        }
        (volumes, mounts)
    }

    fn container(&self, name: &str, command: &[&str], mounts: Value) -> Value {
        let spec = &self.manifest.spec;
        let (add, drop) = container_capabilities(spec);
        let memory = spec.memory.map(|bytes| ("memory", bytes.to_string()));
        let cpu = spec.cpus.map(|cpus| ("cpu", format!("{:.0}m", cpus * 1e3)));
        json!({
            "name": name,
            "image": self.manifest.pinned_image.as_ref().or(spec.image.as_ref()),
            "imagePullPolicy": match spec.pull {
                Pull::Missing => "IfNotPresent",
                Pull::Always => "Always",
                Pull::Never => "Never",
            },
            // The kubelet expands $(NAME) and $$ in a command.
            "command": command.iter().map(|word| word.replace('$', "$$")).collect::<Vec<_>>(),
            "volumeMounts": mounts,
            "resources": {"limits": BTreeMap::from_iter(memory.into_iter().chain(cpu))},
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                // Until the image's own user is known, the pod runs as that.
                "runAsUser": (self.manifest.is_surveyed || name != CONTAINER).then_some(0),
                "runAsGroup": (self.manifest.is_surveyed || name != CONTAINER).then_some(0),
                "capabilities": {"add": add, "drop": drop},
                "allowPrivilegeEscalation": spec.allow_setuid,
                "readOnlyRootFilesystem": spec.read_only,
            },
        })
    }

    /// Commands that may raise an interface again are not held by its being down.
    pub fn can_unplug(&self) -> bool {
        let spec = &self.manifest.spec;
        spec.network == Network::None && !spec.cap_add.iter().any(|name| name == "NET_ADMIN" || name == "ALL")
    }

    fn unplugger(&self, command: &[&str]) -> Value {
        let mounts = json!([{"name": "guest", "mountPath": FOLDER, "readOnly": true}]);
        let mut container = self.container(UNPLUGGER, command, mounts);
        container["securityContext"]["capabilities"] = json!({"add": ["NET_ADMIN"], "drop": ["ALL"]});
        // A quota that makes the sandbox name a limit does so for this too.
        let spec = &self.manifest.spec;
        let needs =
            [spec.memory.map(|_| ("memory", "32Mi", "32Mi")), spec.cpus.map(|_| ("cpu", "1m", "500m"))];
        for (resource, request, limit) in needs.into_iter().flatten() {
            container["resources"]["requests"][resource] = request.into();
            container["resources"]["limits"][resource] = limit.into();
        }
        container
    }

    pub fn pod(&self, unplugs: bool) -> Result<Pod> {
        let (spec, workspace) = (&self.manifest.spec, &self.manifest.layout.workspace);
        let (volumes, mounts) = self.storage();
        let (program, tries) =
            (format!("{FOLDER}/{}", names::PROGRAM), spec.start_timeout().as_secs().min(86_400) * 20);
        let (tries, giving_up) = (tries.to_string(), exit::ABANDONED.to_string());
        let wait =
            |mode| ["sh", "-c", include_str!("wait.sh"), "sh", &program, FOLDER, &tries, &giving_up, mode];
        let mut containers = vec![self.container(CONTAINER, &wait("init"), mounts.into())];
        containers.extend(unplugs.then(|| self.unplugger(&wait("unplug"))));
        let seed = self.manifest.seeds.then(|| {
            let claim = json!([{"name": "claim", "mountPath": FOLDER}]);
            [self.container("seed", &["sh", "-ec", include_str!("seed.sh"), "sh", workspace, FOLDER], claim)]
        });
        let mut selector = spec.node_selector.clone();
        selector.entry("kubernetes.io/os".into()).or_insert_with(|| "linux".into());
        selector.extend(spec.architecture().map(|name| ("kubernetes.io/arch".into(), name)));
        let is_on_host = spec.network == Network::Host;
        let body = json!({"spec": {
            "containers": containers,
            "initContainers": seed.filter(|_| self.manifest.has_claim()),
            "volumes": volumes,
            // A restarted container has a fresh root too, and nobody would be told.
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 5,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
            "hostname": (!is_on_host).then(|| plain(&self.manifest.name)),
            "hostNetwork": is_on_host,
            "nodeSelector": selector,
            "runtimeClassName": spec.runtime,
            "imagePullSecrets": spec.pull_secret.iter().map(|name| json!({"name": name})).collect::<Vec<_>>(),
        }});
        self.object(self.name(), body)
    }
}
