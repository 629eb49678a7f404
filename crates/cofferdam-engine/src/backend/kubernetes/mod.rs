//! The Kubernetes backend: a pod with its workspace on a claim, and a secret that says how to make it again.

mod api;
mod cluster;
mod diagnosis;
mod group;
mod isolation;
mod manifest;
mod objects;
mod pod;
mod start;
mod state;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use cofferdam_api::spec::{Network, Options, Source};
use cofferdam_api::{Code, Error, Result};
use cofferdam_protocol::{FOLDER, names};
use k8s_openapi::api::core::v1::{Event, PersistentVolumeClaim as Claim, Secret};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::{DeleteParams, ListParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};
use serde::{Deserialize, Serialize};

use self::api::Object;
use self::cluster::Cluster;
use self::manifest::Manifest;
use self::objects::{CONTAINER, Objects, secret_name, withheld_in_pod};
use self::pod::Pod;
use super::script::Script;
use super::{
    Backend, BackendContext, DEFAULT_WORKSPACE, Description, Leftover, ObservedState, Peer, Stop, Stream,
    labels,
};
use crate::record::{Layout, Record, Root};
use crate::support::lock::locked;

pub use self::diagnosis::diagnose;

/// How long `rm` watches a pod go. On a dead node it stays, and the cluster removes it when it can.
const REMOVAL: Duration = Duration::from_secs(8);

/// The journal stores this as JSON: fields may be added, and never renamed.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Placement {
    endpoint: Cluster,
    /// Whether the record's spec is newer than the cluster's.
    is_draft: bool,
    is_surveyed: bool,
    seeds: bool,
    pinned_image: Option<String>,
}

struct Sandbox {
    context: BackendContext,
    cluster: Cluster,
    /// Of the pod, the claim and the policy.
    name: String,
    /// With whether it has yet to be published.
    manifest: Mutex<(Manifest, bool)>,
}

pub fn open(context: BackendContext) -> Result<Arc<dyn Backend>> {
    let Placement { endpoint, is_draft, is_surveyed, seeds, pinned_image } = match context.placement()? {
        Some(placement) => placement,
        None => Placement { endpoint: Cluster::discover(&context.record.spec)?, ..Placement::default() },
    };
    let Record { name, id, created_ms, spec, updates, layout, group, .. } = context.record.clone();
    let manifest =
        Manifest { name, id, created_ms, spec, updates, layout, is_surveyed, seeds, pinned_image, group };
    let name = Objects { manifest: &manifest, home_label: &context.home_label }.name();
    Ok(Arc::new(Sandbox { context, cluster: endpoint, name, manifest: (manifest, is_draft).into() }))
}

fn refuse_what_a_pod_cannot_have(spec: &Options) -> Result<()> {
    let refusal = |what: &str, hint| {
        Err(Error::new(Code::Unsupported, format!("a pod cannot have {what}")).with_hint(hint))
    };
    match spec {
        Options { pids_limit: Some(_), .. } => {
            refusal("--pids-limit", "That is the kubelet's setting podPidsLimit.")
        }
        Options { image_entrypoint: true, .. } => {
            refusal("--image-entrypoint", "Name the program with --service.")
        }
        Options { network: Network::Named(_), .. } => {
            refusal("a named network", "Choose none, public, on or host.")
        }
        _ if !spec.publish.is_empty() => refusal("--publish", "Reach the port with `cofferdam forward`."),
        _ if spec.volume.iter().any(|mount| matches!(mount.source, Source::Path(_))) => {
            refusal("a path of this machine", "Copy it in with `cofferdam cp`, or mount a claim by its name.")
        }
        _ if let Some(option) = spec.first_set(&[
            "security-opt",
            "device",
            "memory-swap",
            "memory-reservation",
            "ulimit",
            "sysctl",
            "dns",
        ]) =>
        {
            refusal(&format!("--{option}"), "Leave it out, or use an engine.")
        }
        _ if spec.gpus.as_ref().is_some_and(|gpus| gpus.parse::<u8>().is_err()) => {
            refusal("these --gpus", "Give a count.")
        }
        _ if spec.add_host.iter().any(|(_, address)| address == "host-gateway") => {
            refusal("host-gateway", "Give an address.")
        }
        _ if spec.tmpfs.values().any(|options| objects::tmpfs_size(options).is_none()) => {
            refusal("these options of --tmpfs", "Give a size alone.")
        }
        _ if spec
            .member
            .iter()
            .flat_map(|it| &it.networks)
            .any(|it| it.is_external || it.subnet.is_some() || it.address.is_some()) =>
        {
            refusal("an external network, ipam or ipv4_address", "Let the services find each other by name.")
        }
        _ if spec.runs_as_caller() => refusal("--user host", "Give a name or a number."),
        _ => Ok(()),
    }
}

impl Sandbox {
    fn state(&self) -> MutexGuard<'_, (Manifest, bool)> {
        locked(&self.manifest)
    }

    fn manifest(&self) -> Manifest {
        self.state().0.clone()
    }

    fn objects<'a>(&'a self, manifest: &'a Manifest) -> Objects<'a> {
        Objects { manifest, home_label: &self.context.home_label }
    }

    fn owns(&self, object: &impl ResourceExt) -> bool {
        object.labels().get(labels::SANDBOX) == Some(&self.context.record.id)
    }

    async fn secret(&self) -> Result<Option<Secret>> {
        self.cluster.get(&secret_name(&self.context.record.name)).await
    }

    fn taken(&self) -> Error {
        let name = secret_name(&self.context.record.name);
        Error::new(Code::SpecConflict, format!("the secret {name} in {} belongs to something else", self.cluster))
            .with_hint("If another machine made a sandbox of this name, `rm` this one, and `up --kubernetes` opens that.")
    }

    /// Takes the manifest as the cluster has it, since another machine may have changed it. The way to the cluster
    /// stays this machine's.
    fn adopt(&self, mut manifest: Manifest) {
        let own = &self.context.record.spec;
        (manifest.spec.context, manifest.spec.namespace) = (own.context.clone(), own.namespace.clone());
        *self.state() = (manifest, false);
    }

    async fn take_up_manifest(&self) -> Result<()> {
        match self.secret().await? {
            Some(secret) if !self.owns(&secret) => return Err(self.taken()),
            secret => match secret.as_ref().and_then(Manifest::of) {
                Some(mut manifest) => {
                    // This machine's last update may not have reached the cluster yet.
                    manifest.take_later_updates(&self.manifest());
                    self.adopt(manifest)
                }
                None => self.publish(self.manifest()).await?,
            },
        }
        Ok(())
    }

    async fn publish(&self, manifest: Manifest) -> Result<()> {
        let secret = self.objects(&manifest).secret()?;
        if !self.cluster.create(&secret).await? {
            let present =
                self.secret().await?.filter(|present| self.owns(present)).ok_or_else(|| self.taken())?;
            self.replace_secret(&present, secret).await?;
        }
        *self.state() = (manifest, false);
        Ok(())
    }

    /// Fails if the secret has changed since it was read.
    async fn replace_secret(&self, present: &Secret, mut secret: Secret) -> Result<()> {
        secret.metadata.resource_version = present.resource_version();
        let secret = &secret;
        let replace = |api: Api<Secret>| async move {
            api.replace(&secret.name_any(), &PostParams::default(), secret).await
        };
        self.cluster.with("update", replace).await.map(drop)
    }

    async fn has_workspace(&self) -> Result<bool> {
        if !self.has_volumes().await? {
            return Ok(false);
        }
        let manifest = self.manifest();
        let (name, is_own) =
            match manifest.spec.mount_over(&manifest.layout.workspace).map(|mount| &mount.source) {
                Some(Source::Volume(name)) => (name, false),
                _ if manifest.has_claim() => (&self.name, true),
                _ => return Ok(true),
            };
        let claim = self.cluster.get::<Claim>(name).await?;
        Ok(claim.is_some_and(|claim| {
            claim.metadata.deletion_timestamp.is_none() && (!is_own || self.owns(&claim))
        }))
    }

    async fn make_workspace(&self) -> Result<()> {
        let claim = self.objects(&self.manifest()).claim()?;
        while !self.cluster.create(&claim).await? {
            // One that was deleted lingers until its pod has gone.
            match self
                .cluster
                .until(&self.name, |old: &Claim| old.metadata.deletion_timestamp.is_none())
                .await?
            {
                Some(present) if self.owns(&present) => break,
                Some(_) => {
                    let message = format!("the claim {} is not the sandbox's own", self.name);
                    return Err(
                        Error::new(Code::SpecConflict, message).with_hint("Delete it, or `rm` the sandbox.")
                    );
                }
                None => {}
            }
        }
        Ok(())
    }

    /// It is never forced: the old pod's processes would share the workspace with the new one's.
    async fn delete_pod(&self, grace_seconds: u32) -> Result<()> {
        if self
            .cluster
            .delete::<Pod>(&self.name, &DeleteParams::default().grace_period(grace_seconds))
            .await?
        {
            self.cluster.until(&self.name, |_: &Pod| false).await?;
        }
        Ok(())
    }

    async fn delete_if_own<K: Object>(&self, name: &str) -> Result<()> {
        let Some(object) = self.cluster.get::<K>(name).await?.filter(|object| self.owns(object)) else {
            return Ok(());
        };
        let that_very_one = Preconditions { uid: object.uid(), resource_version: None };
        self.cluster.delete::<K>(name, &DeleteParams::default().preconditions(that_very_one)).await.map(drop)
    }

    async fn labelled<K: Object>(&self, kind: &'static str) -> Result<Vec<Leftover>> {
        let filter = ListParams::default().labels(&format!("{}={}", labels::HOME, self.context.home_label));
        let objects = self.cluster.list::<K>(&filter).await?.items.into_iter();
        let leftover = |object: K| {
            Some(Leftover {
                kind,
                name: object.name_any(),
                sandbox_id: object.labels().get(labels::SANDBOX)?.clone(),
            })
        };
        Ok(objects.filter(|object| object.meta().deletion_timestamp.is_none()).filter_map(leftover).collect())
    }
}

fn guest_program() -> String {
    format!("{FOLDER}/{}", names::PROGRAM)
}

#[async_trait]
impl Backend for Sandbox {
    async fn greet(&self) -> Result<()> {
        self.cluster.get::<Pod>(&self.name).await.map(drop)
    }

    async fn recall(&self) -> Result<Option<Record>> {
        let Some(secret) = self.secret().await? else { return Ok(None) };
        let is_sound = |manifest: &Manifest| {
            manifest.name == self.context.record.name
                && manifest.id.len() == 16
                && manifest.id.bytes().all(|byte| byte.is_ascii_hexdigit())
                && manifest.spec.kubernetes
                && manifest.spec.check().is_ok()
        };
        let manifest = Manifest::of(&secret).filter(is_sound).ok_or_else(|| self.taken())?;
        let Manifest { name, id, created_ms, group, .. } = manifest.clone();
        let mut record = Record {
            name,
            id,
            created_ms,
            group,
            has_completed: manifest.spec.member.as_ref().is_some_and(|member| member.is_one_shot),
            revision: 1,
            generation: 1,
            made: true,
            set_up: true,
            ..Record::default()
        };
        self.adopt(manifest);
        self.amend(&mut record);
        Ok(Some(record))
    }

    async fn sync_updates(&self) -> Result<Option<Record>> {
        let (mut own, is_draft) = self.state().clone();
        let present = self.secret().await?.filter(|secret| self.owns(secret) && !is_draft);
        let Some((mut shared, present)) = present.as_ref().and_then(Manifest::of).zip(present) else {
            return Ok(None);
        };
        if shared.take_later_updates(&own) {
            self.replace_secret(&present, self.objects(&shared).secret()?).await?;
        }
        let is_outdated = own.take_later_updates(&shared);
        let Manifest { created_ms, spec, updates, .. } = own;
        Ok(is_outdated.then(|| Record { created_ms, spec, updates, ..self.context.record.clone() }))
    }

    async fn plan(&self) -> Result<Layout> {
        let Record { spec, name, .. } = &self.context.record;
        if spec.image.is_none() {
            let message =
                format!("--kubernetes needs --image, since {} has no sandbox {name:?}", self.cluster);
            return Err(Error::invalid(message, "Add --image, or check --context and --namespace."));
        }
        refuse_what_a_pod_cannot_have(spec)?;
        *self.state() = (
            Manifest {
                is_surveyed: false,
                seeds: spec.workdir.is_some(),
                pinned_image: None,
                ..self.manifest()
            },
            true,
        );
        let workspace = spec.workdir.clone().unwrap_or_else(|| DEFAULT_WORKSPACE.into());
        let is_mounted = spec.mount_over(&workspace).is_some();
        let (entrypoint, service) = match &spec.member {
            Some(member) => self.service_layout(member).await.map(|(argv, service)| (argv, Some(service)))?,
            None => Default::default(),
        };
        Ok(Layout {
            workspace,
            entrypoint,
            service,
            owns_workspace: !is_mounted,
            can_recreate: is_mounted || !spec.no_persist,
            root: Root::Fleeting,
            user: spec.user.clone().unwrap_or_default(),
            network: spec.network.name().into(),
            proves_isolation: spec.network == Network::None,
            withheld_capabilities: withheld_in_pod(spec),
            ..Layout::default()
        })
    }

    fn amend(&self, record: &mut Record) {
        let (Manifest { spec, updates, layout, is_surveyed, seeds, pinned_image, .. }, is_draft) =
            self.state().clone();
        let placement =
            Placement { endpoint: self.cluster.clone(), is_draft, is_surveyed, seeds, pinned_image };
        (record.spec, record.updates, record.layout) = (spec, updates, layout);
        record.placement = serde_json::to_value(placement).unwrap_or_default();
    }

    fn describe(&self) -> Description {
        let caveat = "no network means a NetworkPolicy, and enforcing it is up to the cluster";
        let Record { spec, layout, .. } = &self.context.record;
        Description {
            location: Some(self.cluster.to_string()),
            container: Some(self.name.clone()),
            caveats: Vec::from_iter(
                (spec.network == Network::None && !layout.proves_isolation).then(|| caveat.into()),
            ),
            ..Description::of("kubernetes")
        }
    }

    async fn observe(&self) -> Result<ObservedState> {
        let found = match self.cluster.get::<Pod>(&self.name).await? {
            Some(pod) => state::classify(&pod),
            None if self.context.record.stopped_because.is_some() => ObservedState::Stopped(Stop::default()),
            None => ObservedState::Gone,
        };
        Ok(match found {
            ObservedState::Gone | ObservedState::Stopped(_) | ObservedState::Starting
                if !self.has_workspace().await? =>
            {
                ObservedState::WorkspaceGone
            }
            found => found,
        })
    }

    async fn dial(&self) -> Result<Stream> {
        self.cluster.exec(&self.name, CONTAINER, &[&guest_program(), "relay", FOLDER]).await
    }

    async fn log_tail(&self) -> String {
        let pod = self.cluster.get::<Pod>(&self.name).await.ok().flatten().unwrap_or_default();
        if let Some(words) = state::ending(&pod).and_then(|ending| ending.message.clone()) {
            return words;
        }
        let filter = ListParams::default().fields(&format!("involvedObject.name={},type=Warning", self.name));
        let events = self.cluster.list::<Event>(&filter).await.map(|listed| listed.items).unwrap_or_default();
        let newest = events.into_iter().max_by_key(|event| event.metadata.creation_timestamp.clone());
        newest.and_then(|event| event.message).unwrap_or_default()
    }

    async fn create(&self, new_workspace: bool) -> Result<()> {
        let (manifest, is_draft) = self.state().clone();
        if is_draft {
            self.make_volumes().await?;
            self.publish(manifest).await?
        } else {
            self.take_up_manifest().await?
        }
        self.delete_pod(1).await?;
        if new_workspace && self.manifest().has_claim() {
            self.make_workspace().await?;
        }
        if new_workspace {
            self.make_volumes().await?;
        }
        let mut record = self.context.record.clone();
        self.amend(&mut record);
        let manifest = self.manifest();
        let is_confined = (record.spec.network == Network::None && !record.needs_setup_network())
            || self.objects(&manifest).has_networks();
        // A member's policy names its networks, which may be others now.
        if !is_confined || record.group.is_some() {
            self.cluster.delete::<NetworkPolicy>(&self.name, &DeleteParams::default()).await?;
        }
        if is_confined { self.end_setup_network().await } else { Ok(()) }
    }

    async fn start(&self) -> Result<()> {
        let manifest = self.manifest();
        let objects = self.objects(&manifest);
        if objects.can_confine() || objects.can_outlive_commands() {
            match self.cluster.create(&objects.pod(true)?).await {
                // Admission may refuse the capabilities. If it refuses the rest too, that is said next.
                Err(error) if !error.retryable() => {}
                made => return made.map(drop),
            }
        }
        self.cluster.create(&objects.pod(false)?).await.map(drop)
    }

    async fn prove_isolation(&self) -> Result<()> {
        if !self.fence(&[]).await? {
            self.await_isolation().await?;
        }
        self.state().0.layout.proves_isolation = true;
        Ok(())
    }

    async fn finish_start(&self, tolerance: Duration) -> Result<()> {
        self.bring_guest(tolerance).await
    }

    async fn reinstall_guest(&self) -> Result<bool> {
        if self.cluster.run(&self.name, &Script::new(r#"[ -x "$1" ]"#, &[&guest_program()])).await?.status
            == 0
        {
            return Ok(false);
        }
        self.install(&self.survey().await?.architecture).await.map(|()| true)
    }

    async fn restart_guest(&self) -> Result<()> {
        self.cluster.run(&self.name, &Script::new("kill -USR1 1", &[])).await.map(drop)
    }

    async fn addresses(&self) -> Result<Vec<Peer>> {
        self.pod_addresses().await
    }

    async fn meet(&self, peers: &[Peer]) -> Result<()> {
        self.meet_peers(peers).await
    }

    async fn destroy_shared(&self) -> Result<()> {
        self.remove_volumes().await
    }

    async fn end_setup_network(&self) -> Result<()> {
        self.cluster.create(&self.objects(&self.manifest()).policy()?).await.map(drop)
    }

    /// A pod cannot be stopped, so it is given back to the cluster.
    async fn stop(&self) -> Result<()> {
        self.delete_pod(self.context.record.time_to_stop().as_secs() as u32).await
    }

    async fn discard(&self) -> Result<()> {
        self.delete_pod(1).await
    }

    /// The policy goes after the pod that it confines, and the secret last, so that any machine can finish this.
    async fn destroy(&self) -> Result<()> {
        let is_gone = tokio::time::timeout(REMOVAL, self.delete_pod(1)).await.ok().transpose()?.is_some();
        if is_gone {
            self.cluster.delete::<NetworkPolicy>(&self.name, &DeleteParams::default()).await?;
        } else {
            self.cluster.delete::<Pod>(&self.name, &DeleteParams::default().grace_period(1)).await?;
        }
        self.delete_if_own::<Claim>(&self.name).await?;
        self.delete_if_own::<Secret>(&secret_name(&self.context.record.name)).await
    }

    async fn resources(&self) -> Result<Vec<Leftover>> {
        let (pods, policies, claims, secrets) = tokio::try_join!(
            self.labelled::<Pod>("pod"),
            self.labelled::<NetworkPolicy>("policy"),
            self.labelled::<Claim>("claim"),
            self.labelled::<Secret>("secret"),
        )?;
        Ok([pods, policies, claims, secrets].concat())
    }

    async fn remove(&self, Leftover { kind, name, .. }: &Leftover) -> Result<()> {
        let how = &DeleteParams::default();
        let deleted = match *kind {
            "pod" => self.cluster.delete::<Pod>(name, how).await,
            "policy" => self.cluster.delete::<NetworkPolicy>(name, how).await,
            "claim" => self.cluster.delete::<Claim>(name, how).await,
            _ => self.cluster.delete::<Secret>(name, how).await,
        };
        deleted.map(drop)
    }
}
