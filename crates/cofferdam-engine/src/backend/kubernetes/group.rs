//! A pod as a member of a group: its peers, its volumes, and what its image runs.
//!
//! A cluster may have no DNS for pods and may ignore a NetworkPolicy. So peers go into `/etc/hosts`, and where admission
//! allows, a second container keeps the pod to them with routing rules. Elsewhere the policy has to show that it works.

use std::time::Duration;

use bollard::models::ImageConfig;
use cofferdam_api::spec::{Member, Network, Source};
use cofferdam_api::{Code, Error, Result};
use cofferdam_protocol::FOLDER;
use k8s_openapi::api::core::v1::PersistentVolumeClaim as Claim;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams};
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep, timeout};

use super::objects::{FENCE, GROUP, NO_SUCH_PROGRAM};
use super::pod::Pod;
use super::{Sandbox, guest_program, state};
use crate::backend::docker::{Builder, service_layout};
use crate::backend::script::Script;
use crate::backend::{Peer, host_lines, labels};
use crate::record::ServiceLayout;

/// How long the second container is given to start, and an engine to say whether it has an image.
const FOR_THE_FENCE: Duration = Duration::from_secs(30);
const FOR_THE_ENGINE: Duration = Duration::from_secs(10);

impl Sandbox {
    /// A cluster does not tell an image's entrypoint and command. An engine does, and a pod can show that it has none.
    pub(super) async fn service_layout(&self, member: &Member) -> Result<(Vec<String>, ServiceLayout)> {
        let engine = Builder::open(self.context.clone());
        let ask = async |pulls| engine.as_ref().map_err(Error::clone)?.image_config(pulls).await;
        let config = match timeout(FOR_THE_ENGINE, ask(false)).await {
            Ok(Ok(Some(config))) => config,
            _ if member.entrypoint.is_some() || (member.command.is_some() && self.lacks_entrypoint().await?) => ImageConfig::default(),
            _ => ask(true).await.map(Option::unwrap_or_default).map_err(|error| {
                Error::new(Code::Unsupported, "a cluster does not tell what an image runs, and no engine here has this one")
                    .with_hint("Give the service its entrypoint and command, or start an engine that can pull the image.")
                    .with_cause(error)
            })?,
        };
        Ok(service_layout(member, config))
    }

    /// Starts the image, with no variables and no volumes, on an argument that is no program.
    async fn lacks_entrypoint(&self) -> Result<bool> {
        let manifest = self.manifest();
        let probe = self.objects(&manifest).probe()?;
        self.cluster.create(&probe).await?;
        let has_begun = |pod: &Pod| {
            state::runs(pod)
                || state::ending(pod).is_some()
                || state::obstacle(pod).is_some_and(|(_, may_pass)| !may_pass)
        };
        let pod = self.cluster.until(&probe.name_any(), has_begun).await;
        self.cluster.delete::<Pod>(&probe.name_any(), &DeleteParams::default().grace_period(0)).await?;
        let pod = pod?.unwrap_or_default();
        match (state::ending(&pod), state::obstacle(&pod)) {
            // 128 is the runtime's, for a program that it could not start.
            (Some(ending), _) => Ok(ending.exit_code == 128
                && ending.message.as_ref().is_some_and(|it| it.contains(NO_SUCH_PROGRAM))),
            (None, Some((error, _))) => Err(error),
            (None, None) => Ok(false),
        }
    }

    fn volume_claims(&self) -> Result<Vec<Claim>> {
        let manifest = self.manifest();
        let names = manifest
            .spec
            .mounts()
            .filter_map(|mount| if let Source::Shared(name) = &mount.source { Some(name) } else { None });
        names.map(|name| self.objects(&manifest).shared_claim(name)).collect()
    }

    pub(super) async fn make_volumes(&self) -> Result<()> {
        for claim in self.volume_claims()? {
            // One that was deleted lingers until its pods have gone.
            while !self.cluster.create(&claim).await?
                && self
                    .cluster
                    .until(&claim.name_any(), |old: &Claim| old.metadata.deletion_timestamp.is_none())
                    .await?
                    .is_none()
            {}
        }
        Ok(())
    }

    pub(super) async fn has_volumes(&self) -> Result<bool> {
        // Those of a spec that is new have yet to be made.
        let is_draft = self.state().1;
        for claim in self.volume_claims()?.into_iter().filter(|_| !is_draft) {
            if self
                .cluster
                .get::<Claim>(&claim.name_any())
                .await?
                .is_none_or(|claim| claim.metadata.deletion_timestamp.is_some())
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) async fn remove_volumes(&self) -> Result<()> {
        let Some(group) = &self.context.record.group else { return Ok(()) };
        let filter = ListParams::default().labels(&format!("{GROUP}={0},{1}={0}", group.id, labels::SANDBOX));
        for claim in self.cluster.list::<Claim>(&filter).await?.items {
            self.cluster.delete::<Claim>(&claim.name_any(), &DeleteParams::default()).await?;
        }
        Ok(())
    }

    pub(super) async fn pod_addresses(&self) -> Result<Vec<Peer>> {
        let address =
            self.cluster.get::<Pod>(&self.name).await?.and_then(|pod| pod.status?.pod_ip?.parse().ok());
        let networks = self.context.record.spec.member.iter().flat_map(|member| &member.networks);
        Ok(networks
            .filter_map(|it| {
                Some(Peer { network: it.name.clone(), address: address?, names: it.aliases.clone() })
            })
            .collect())
    }

    /// False if the pod has no container for that.
    pub(super) async fn fence(&self, peers: &[Peer]) -> Result<bool> {
        let pod = self.cluster.get::<Pod>(&self.name).await?.unwrap_or_default();
        if pod.container(FENCE).is_none() {
            return Ok(false);
        }
        let way_out = match &self.context.record.spec {
            spec if spec.member.as_ref().is_some_and(|member| member.is_filtered) => "gateway",
            spec if spec.network == Network::On => "open",
            _ => "closed",
        };
        let addresses = Vec::from_iter(peers.iter().map(|peer| peer.address.to_string()));
        // The program that the container started with, since the sandbox can replace the file.
        let argv = Vec::from_iter(
            ["/proc/1/exe", "fence", way_out].into_iter().chain(addresses.iter().map(String::as_str)),
        );
        let began = Instant::now();
        loop {
            let mut said = String::new();
            let asking = async {
                let stream = self.cluster.exec(&self.name, FENCE, &argv).await?;
                Ok::<_, Error>(stream.reader.take(1_000).read_to_string(&mut said).await)
            };
            match timeout(FOR_THE_FENCE / 3, asking).await {
                Ok(Err(error)) if !error.retryable() => return Err(error),
                _ if said.trim() == "fenced" => return Ok(true),
                _ if began.elapsed() < FOR_THE_FENCE => sleep(Duration::from_millis(50)).await,
                _ => {
                    let error = Error::new(
                        Code::GuestUnavailable,
                        "the pod could not be kept to its group's networks",
                    );
                    return Err(error
                        .with_hint("The node's kernel needs routing rules.")
                        .with_cause(said)
                        .transient());
                }
            }
        }
    }

    pub(super) async fn meet_peers(&self, peers: &[Peer]) -> Result<()> {
        self.fence(peers).await?;
        let argv = Vec::from_iter(
            [guest_program(), "hosts".into(), FOLDER.into()].into_iter().chain(host_lines(peers)),
        );
        let ran = self
            .cluster
            .run(&self.name, &Script::new(r#""$@""#, &Vec::from_iter(argv.iter().map(String::as_str))))
            .await?;
        ran.succeeded("name the pod's peers", "Its /etc/hosts has to be writable.").map(drop)
    }
}
