//! From a spec to the cluster's objects.

use std::collections::BTreeMap;

use cofferdam_api::spec::{DEFAULT_STORAGE_SIZE, Network, Options, Pull, Source};
use cofferdam_api::text::digest;
use cofferdam_api::{Error, Result};
use cofferdam_protocol::tunnel::NAME_SERVER;
use cofferdam_protocol::{FOLDER, PRIVATE_RANGES, exit, names};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Secret};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::manifest::{MANIFEST_KEY, Manifest};
use super::pod::Pod;
use crate::backend::{
    LOW_PORTS, capability_bit, container_capabilities, labels, sizes_in_memory, withheld_in_container,
};

pub const CONTAINER: &str = "sandbox";
/// The container that takes the pod's interfaces down, and ends.
pub const UNPLUGGER: &str = "unplug";
/// The container that keeps a group's pod to its peers.
pub const FENCE: &str = "fence";
/// The label that has the id of a pod's or a claim's group.
pub const GROUP: &str = "cofferdam.group";
/// Of the pods that share volumes, and so a node.
const WITH_VOLUMES: &str = "cofferdam.volumes";
pub const NO_SUCH_PROGRAM: &str = "/.cofferdam-has-no-such-program";
/// The annotation of a pod that has its guest.
pub const INSTALLED: &str = "cofferdam.guest";
/// In the guest's folder: a part of the claim, where results wait for the next pod.
pub const RESULTS: &str = "private/results-folder";

/// Or an autoscaler would end the pod's commands to free its node.
const NOT_TO_BE_MOVED: [(&str, &str); 2] =
    [("karpenter.sh/do-not-disrupt", "true"), ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")];
/// With these the guest can outlive a command that runs out of memory, and keep commands from doing the same.
const TO_OUTLIVE: [&str; 2] = ["SYS_RESOURCE", "SETPCAP"];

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

/// `Some(None)` for no size, and `None` for options that a pod's volume cannot have.
pub fn tmpfs_size(options: &str) -> Option<Option<u64>> {
    let mut given = options.split(',').filter(|option| !["", "rw", "exec", "mode=1777"].contains(option));
    let size = given.next().map(|option| cofferdam_api::units::size(option.strip_prefix("size=")?).ok());
    if given.next().is_some() { None } else { size.map_or(Some(None), |size| size.map(Some)) }
}

pub fn withheld_in_pod(spec: &Options) -> u64 {
    let is_asked =
        |name: &str| spec.privileged || spec.cap_add.iter().any(|added| added == name || added == "ALL");
    let own = TO_OUTLIVE.into_iter().filter(|name| spec.memory.is_some() && !is_asked(name));
    own.fold(withheld_in_container(spec), |bits, name| bits | capability_bit(name))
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
        let own = [
            ("app.kubernetes.io/managed-by", "cofferdam"),
            (labels::HOME, self.home_label),
            (labels::SANDBOX, &self.manifest.id),
            (labels::NAME, &plain(&self.manifest.name)),
        ];
        body["metadata"]["name"] = name.into();
        for (key, value) in own {
            let label = &mut body["metadata"]["labels"][key];
            *label = label.as_str().unwrap_or(value).into();
        }
        // From text, as the cluster's answers are read, or each type would be compiled twice.
        serde_json::from_str(&body.to_string()).map_err(|error| Error::state("describe the sandbox", error))
    }

    pub fn secret(&self) -> Result<Secret> {
        let body = json!({"type": "cofferdam/sandbox", "stringData": {MANIFEST_KEY: json!(self.manifest).to_string()}});
        self.object(secret_name(&self.manifest.name), body)
    }

    fn group_id(&self) -> &str {
        self.manifest.group.as_ref().map_or("", |group| &group.id)
    }

    pub fn has_networks(&self) -> bool {
        self.network_labels().next().is_some()
    }

    /// A label for each of its group's networks that it is on.
    fn network_labels(&self) -> impl Iterator<Item = String> {
        let networks = self.manifest.spec.member.iter().flat_map(|member| &member.networks);
        networks.map(|network| {
            format!("cofferdam.network.{}-{:.12}", self.group_id(), digest(network.name.as_bytes()))
        })
    }

    fn shared_name(&self, volume: &str) -> String {
        format!("cofferdam-{}-{}", self.group_id(), plain(volume))
    }

    pub fn claim(&self) -> Result<PersistentVolumeClaim> {
        self.claim_named(self.name(), json!({}))
    }

    pub fn shared_claim(&self, volume: &str) -> Result<PersistentVolumeClaim> {
        self.claim_named(
            self.shared_name(volume),
            json!({labels::SANDBOX: self.group_id(), GROUP: self.group_id()}),
        )
    }

    fn claim_named(&self, name: String, labels: Value) -> Result<PersistentVolumeClaim> {
        let spec = &self.manifest.spec;
        let body = json!({"metadata": {"labels": labels}, "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": spec.storage_class,
            "resources": {"requests": {"storage": spec.storage_size.unwrap_or(DEFAULT_STORAGE_SIZE).to_string()}},
        }});
        self.object(name, body)
    }

    pub fn policy(&self) -> Result<NetworkPolicy> {
        let mut spec = json!({"podSelector": {"matchLabels": {labels::SANDBOX: self.manifest.id}}, "policyTypes": ["Ingress", "Egress"]});
        if self.has_networks() {
            let peers = Vec::from_iter(
                self.network_labels().map(|label| json!({"podSelector": {"matchLabels": {label: "on"}}})),
            );
            let private =
                PRIVATE_RANGES.map(|(address, bits)| format!("{}/{bits}", std::net::Ipv4Addr::from(address)));
            let way_out = [
                json!({"to": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": private}}]}),
                json!({"ports": [{"port": 53, "protocol": "UDP"}, {"port": 53, "protocol": "TCP"}]}),
            ];
            let way_out = way_out.into_iter().filter(|_| self.manifest.spec.network == Network::On);
            spec["ingress"] = json!([{"from": peers}]);
            spec["egress"] = way_out.chain([json!({"to": peers})]).collect();
        }
        self.object(self.name(), json!({"spec": spec}))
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
        for mount in spec.mounts() {
            let (claim, part) = match &mount.source {
                Source::Volume(claim) | Source::Path(claim) => (claim.clone(), None),
                Source::Shared(name) => (self.shared_name(name), Some("data")),
            };
            let name = format!("mount-{:.12}", digest(claim.as_bytes()));
            if !volumes.iter().any(|volume| volume["name"] == name) {
                volumes.push(json!({"name": name, "persistentVolumeClaim": {"claimName": claim}}));
            }
            mounts.push(json!({"name": name, "subPath": part, "mountPath": mount.target, "readOnly": mount.read_only}));
        }
        for (number, (path, options)) in spec.tmpfs.iter().enumerate() {
            let (name, size) =
                (format!("tmpfs-{number}"), tmpfs_size(options).flatten().map(|bytes| bytes.to_string()));
            volumes.push(json!({"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": size}}));
            mounts.push(json!({"name": name, "mountPath": path}));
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
        let gpus = spec.gpus.clone().filter(|_| name == CONTAINER).map(|count| ("nvidia.com/gpu", count));
        json!({
            "name": name,
            "image": self.manifest.pinned_image.as_ref().cloned().or(spec.image_to_pull()),
            "imagePullPolicy": match spec.pull {
                Pull::Missing => "IfNotPresent",
                Pull::Always => "Always",
                Pull::Never => "Never",
            },
            // The kubelet expands $(NAME) and $$ in a command.
            "command": command.iter().map(|word| word.replace('$', "$$")).collect::<Vec<_>>(),
            "volumeMounts": mounts,
            "resources": {"limits": BTreeMap::from_iter(memory.into_iter().chain(cpu).chain(gpus))},
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "securityContext": {
                // Until the image's own user is known, the pod runs as that.
                "runAsUser": (self.manifest.is_surveyed || name != CONTAINER).then_some(0),
                "runAsGroup": (self.manifest.is_surveyed || name != CONTAINER).then_some(0),
                "capabilities": {"add": add, "drop": drop},
                "allowPrivilegeEscalation": spec.may_setuid(),
                "privileged": (spec.privileged && name == CONTAINER).then_some(true),
                "readOnlyRootFilesystem": spec.read_only,
            },
        })
    }

    /// Commands that may raise an interface again are not held by its being down, nor raw sockets by routing rules.
    pub fn can_confine(&self) -> bool {
        let spec = &self.manifest.spec;
        let has = |wanted| spec.privileged || spec.cap_add.iter().any(|name| name == wanted || name == "ALL");
        !has("NET_ADMIN") && (spec.network == Network::None || (self.has_networks() && !has("NET_RAW")))
    }

    /// Not if it was planned by a release that would leave the capabilities to commands.
    pub fn can_outlive_commands(&self) -> bool {
        let Manifest { spec, layout, .. } = self.manifest;
        spec.memory.is_some() && layout.withheld_capabilities == withheld_in_pod(spec)
    }

    fn confiner(&self, name: &str, command: &[&str]) -> Value {
        let mounts = json!([{"name": "guest", "mountPath": FOLDER, "readOnly": true}]);
        let mut container = self.container(name, command, mounts);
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

    /// The image as it is, with an argument that only an entrypoint would take.
    pub fn probe(&self) -> Result<Pod> {
        let mut container = self.container(CONTAINER, &[], json!([]));
        container["args"] = json!([NO_SUCH_PROGRAM]);
        self.pod_of(
            format!("{}-probe", self.name()),
            json!({"containers": [container], "activeDeadlineSeconds": 600}),
            json!({}),
        )
    }

    /// With `has_rights`, it asks for capabilities that the baseline standard does not admit.
    pub fn pod(&self, has_rights: bool) -> Result<Pod> {
        let (spec, workspace) = (&self.manifest.spec, &self.manifest.layout.workspace);
        let (volumes, mounts) = self.storage();
        let (program, tries) =
            (format!("{FOLDER}/{}", names::PROGRAM), spec.start_timeout().as_secs().min(86_400) * 20);
        let (tries, giving_up) = (tries.to_string(), exit::ABANDONED.to_string());
        let wait =
            |mode| ["sh", "-c", include_str!("wait.sh"), "sh", &program, FOLDER, &tries, &giving_up, mode];
        let seeds = self.manifest.seeds && self.manifest.has_claim();
        let own = seeds.then(|| (include_str!("seed.sh"), json!(workspace), json!("claim")));
        let shared = mounts.iter().filter(|mount| mount["subPath"] == "data");
        let shared = shared
            .map(|mount| (include_str!("seed-volume.sh"), mount["mountPath"].clone(), mount["name"].clone()));
        let shared = Vec::from_iter(shared);
        let mut labels = json!(BTreeMap::from_iter(self.network_labels().map(|label| (label, "on"))));
        let affinity = (!shared.is_empty()).then(|| {
            labels[WITH_VOLUMES] = self.group_id().into();
            let term = json!({"labelSelector": {"matchLabels": {WITH_VOLUMES: self.group_id()}}, "topologyKey": "kubernetes.io/hostname"});
            json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
        });
        let seeders = own.into_iter().chain(shared).enumerate().map(|(number, (script, path, volume))| {
            let command = ["sh", "-ec", script, "sh", path.as_str().unwrap_or_default(), FOLDER];
            self.container(
                &format!("seed-{number}"),
                &command,
                json!([{"name": volume, "mountPath": FOLDER}]),
            )
        });
        let mut containers = vec![self.container(CONTAINER, &wait("init"), mounts.into())];
        if let Some(added) = containers[0]["securityContext"]["capabilities"]["add"].as_array_mut()
            && has_rights
            && self.can_outlive_commands()
        {
            added.extend(TO_OUTLIVE.map(Value::from));
        }
        let unplug = if self.has_gateway() { "unplug-and-divert" } else { "unplug" };
        let (name, mode) = if self.has_networks() { (FENCE, "hold") } else { (UNPLUGGER, unplug) };
        containers.extend((has_rights && self.can_confine()).then(|| self.confiner(name, &wait(mode))));
        let own = json!({"containers": containers, "initContainers": Vec::from_iter(seeders), "volumes": volumes, "affinity": affinity});
        self.pod_of(self.name(), own, labels)
    }

    fn has_gateway(&self) -> bool {
        self.manifest.spec.has_gateway() || self.manifest.spec.sets_up_through_gateway()
    }

    fn pod_of(&self, name: String, own: Value, labels: Value) -> Result<Pod> {
        let spec = &self.manifest.spec;
        let hostname = spec.hostname.as_ref().or(spec.member.as_ref().map(|member| &member.service));
        let mut selector = spec.node_selector.clone();
        selector.entry("kubernetes.io/os".into()).or_insert_with(|| "linux".into());
        selector.extend(spec.architecture().map(|name| ("kubernetes.io/arch".into(), name)));
        let is_on_host = spec.network == Network::Host;
        let mut annotations =
            BTreeMap::from(NOT_TO_BE_MOVED.map(|(key, value)| (key.to_owned(), value.to_owned())));
        annotations.extend(spec.annotation.clone());
        let mut body = json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": {
            // A restarted container has a fresh root too, and nobody would be told.
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 5,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
            "hostname": (!is_on_host).then(|| plain(hostname.unwrap_or(&self.manifest.name))),
            "hostAliases": Vec::from_iter(spec.add_host.iter().map(|(name, address)| json!({"ip": address, "hostnames": [name]}))),
            "hostNetwork": is_on_host,
            "nodeSelector": selector,
            "runtimeClassName": spec.runtime,
            "imagePullSecrets": spec.pull_secret.iter().map(|name| json!({"name": name})).collect::<Vec<_>>(),
        }});
        // Also with no gateway yet, since `update --allow` may give it one.
        if matches!(spec.network, Network::None | Network::Internal) {
            body["spec"]["securityContext"]["sysctls"] = json!([{"name": LOW_PORTS, "value": "0"}]);
        }
        if self.has_gateway() {
            body["spec"]["dnsPolicy"] = "None".into();
            body["spec"]["dnsConfig"] = json!({"nameservers": [NAME_SERVER]});
        }
        own.as_object().into_iter().flatten().for_each(|(key, value)| body["spec"][key] = value.clone());
        self.object(name, body)
    }
}
