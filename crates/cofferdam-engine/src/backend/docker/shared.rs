//! The networks and volumes that a group's members share. Whichever member first needs one makes it.

use std::collections::HashMap;

use bollard::models::{
    EndpointIpamConfig, EndpointSettings, Ipam, IpamConfig, NetworkConnectRequest, NetworkCreateRequest,
    NetworkDisconnectRequest, VolumeCreateRequest,
};
use cofferdam_api::spec::{GroupNetwork, Source};
use cofferdam_api::text::{digest, random_id};
use cofferdam_api::{Code, Error, Result};

use super::engine::{status_of, words};
use super::inventory::{self, NAME_PREFIX, SHARED_ROLE};
use super::{Container, exec, subnets};
use crate::backend::{Peer, host_lines};
use crate::support::lock::Lock;

/// How many subnets are tried, since another caller may take the same.
const ATTEMPTS: u32 = 8;
const MARK: &str = "cofferdam.mark";
impl Container {
    fn group_id(&self) -> &str {
        self.context.record.group.as_ref().map_or("", |group| &group.id)
    }

    fn networks(&self) -> impl Iterator<Item = &GroupNetwork> {
        self.context.record.spec.member.iter().flat_map(|member| &member.networks)
    }

    pub(super) fn volume_name(&self, name: &str) -> String {
        format!("{NAME_PREFIX}{}-{name}", self.group_id())
    }

    /// A network that is to be otherwise is another.
    fn network_name(&self, network: &GroupNetwork) -> String {
        let settings =
            digest(format!("{:?}", (network.is_internal, &network.subnet, &network.gateway)).as_bytes());
        if network.is_external {
            network.name.clone()
        } else {
            format!("{}-{settings:.4}", self.volume_name(&network.name))
        }
    }

    /// The networks that it is to be on, by the engine's names.
    pub(super) fn endpoints(&self) -> Vec<(String, EndpointSettings)> {
        let settings = |network: &GroupNetwork| EndpointSettings {
            aliases: Some(network.aliases.clone()),
            ipam_config: network
                .address
                .clone()
                .map(|address| EndpointIpamConfig { ipv4_address: Some(address), ..Default::default() }),
            ..EndpointSettings::default()
        };
        self.networks().map(|network| (self.network_name(network), settings(network))).collect()
    }

    pub(super) fn shared_labels(&self) -> HashMap<String, String> {
        let mut labels = self.context.labels(SHARED_ROLE);
        labels.insert(inventory::SANDBOX.into(), self.group_id().into());
        labels
    }

    pub(super) async fn make_shared(&self) -> Result<()> {
        let mut volumes = Vec::new();
        for mount in self.context.record.spec.member.iter().flat_map(|member| &member.volumes) {
            let Source::Shared(name) = &mount.source else { continue };
            let labels = self.shared_labels().into_iter().chain([(MARK.into(), random_id())]).collect();
            let request = VolumeCreateRequest {
                name: Some(self.volume_name(name)),
                labels: Some(labels),
                ..Default::default()
            };
            let mut made = self
                .engine
                .repeatable("make a volume", async |docker| docker.create_volume(request).await)
                .await?;
            volumes.push((made.name, made.labels.remove(MARK)));
        }
        self.change(|placement| placement.shared_volumes = volumes);
        self.make_networks().await.map(drop)
    }

    pub(super) async fn has_shared_volumes(&self) -> Result<bool> {
        for (name, mark) in self.placement().shared_volumes {
            let found = self
                .engine
                .find("inspect a volume", async |docker| docker.inspect_volume(&name).await)
                .await?;
            if found.is_none_or(|volume| volume.labels.get(MARK) != mark.as_ref()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Podman leads names to addresses only where a plugin for that is installed.
    pub(super) async fn addresses(&self) -> Result<Vec<Peer>> {
        if !self.placement().is_podman || self.networks().next().is_none() {
            return Ok(Vec::new());
        }
        let joined = self.joined().await?;
        let peer = |network: &GroupNetwork| {
            let address = joined.get(&self.network_name(network))?.ip_address.as_ref()?.parse().ok()?;
            Some(Peer { network: network.name.clone(), address, names: network.aliases.clone() })
        };
        Ok(self.networks().filter_map(peer).collect())
    }

    /// For the guest's `divert`: the subnets that it is on, without their routers and their broadcast addresses.
    pub(super) async fn peer_blocks(&self) -> Result<Vec<String>> {
        let mut arguments = Vec::new();
        for network in Vec::from_iter(self.networks()) {
            let own = self.joined().await?.remove(&self.network_name(network)).unwrap_or_default();
            let block =
                format!("{}/{}", own.ip_address.unwrap_or_default(), own.ip_prefix_len.unwrap_or_default());
            let block = block.parse::<ipnet::Ipv4Net>().map(|block| block.trunc()).map_err(|_| {
                Error::new(
                    Code::GuestUnavailable,
                    format!("the container has no address on {}", network.name),
                )
                .transient()
            })?;
            let router = network.gateway.clone().or(block.hosts().next().map(|first| first.to_string()));
            let barred =
                router.into_iter().chain([block.network(), block.broadcast()].map(|it| it.to_string()));
            arguments.extend(barred.map(|address| format!("!{address}")).chain([block.to_string()]));
        }
        Ok(arguments)
    }

    pub(super) async fn name_peers(&self, peers: &[Peer]) -> Result<()> {
        let argv = self.guest_argv("hosts").into_iter().chain(host_lines(peers)).collect();
        match exec::run(&self.engine, &self.id()?, argv, &[]).await? {
            // There the file cannot be written, and the plugin has to do it.
            said if said == b"named\n" || self.context.record.spec.read_only => Ok(()),
            said => Err(Error::new(Code::GuestUnavailable, "the container's peers could not be named")
                .with_cause(String::from_utf8_lossy(&said))
                .transient()),
        }
    }

    async fn joined(&self) -> Result<HashMap<String, EndpointSettings>> {
        Ok(self
            .engine
            .inspect(&self.id()?)
            .await?
            .and_then(|found| found.network_settings?.networks)
            .unwrap_or_default())
    }

    /// Gives their ids, by name.
    async fn make_networks(&self) -> Result<HashMap<String, String>> {
        let mut ids = HashMap::new();
        for network in Vec::from_iter(self.networks().filter(|network| !network.is_external)) {
            // Before version 25, Docker makes a second network of the same name.
            let _turn =
                Lock::take(&self.context.state_folder.join(format!("locks/networks-{:.2}", self.group_id())))
                    .await?;
            let name = self.network_name(network);
            let mut found = self.engine.networks(inventory::SANDBOX, self.group_id()).await?;
            found.retain(|(_, known)| *known == name);
            // One that a killed caller asked for may have come late.
            for (twin, _) in found.iter().skip(1) {
                self.engine.remove(twin).await?;
            }
            let id = match found.into_iter().next() {
                Some((known, _)) => known.name,
                None => self.make_network(network, &name).await?,
            };
            ids.insert(name, id);
        }
        Ok(ids)
    }

    async fn make_network(&self, network: &GroupNetwork, name: &str) -> Result<String> {
        let (engine, is_podman) = (&self.engine, self.placement().is_podman);
        // Whoever has given the engine pools of its own knows best which addresses are free.
        let has_pools = engine.info().await?.default_address_pools.iter().flatten().next().is_some();
        let mut attempt = 0;
        loop {
            attempt += 1;
            let is_chosen = network.subnet.is_none() && (!has_pools || attempt > 1);
            let subnet = if is_chosen { Some(self.free_subnet().await?) } else { network.subnet.clone() };
            let range = subnet.map(|subnet| IpamConfig {
                subnet: Some(subnet),
                gateway: network.gateway.clone(),
                ..Default::default()
            });
            let request = NetworkCreateRequest {
                name: name.into(),
                driver: Some("bridge".into()),
                internal: Some(network.is_internal),
                ipam: range.map(|range| Ipam { config: Some(vec![range]), ..Ipam::default() }),
                options: is_podman.then(|| [("isolate".into(), "true".into())].into()),
                labels: Some(self.shared_labels()),
                ..NetworkCreateRequest::default()
            };
            match engine.client().await?.create_network(request).await {
                Ok(made) => return Ok(made.id),
                Err(error) if matches!(status_of(&error), None | Some(409)) => {
                    return Err(engine.explain("make a network", error));
                }
                Err(_) if network.subnet.is_none() && attempt < ATTEMPTS => {}
                Err(error) => {
                    return Err(Error::new(
                        Code::Unsupported,
                        format!("the engine could not make the network {}", network.name),
                    )
                    .with_hint(
                        "Mend what the cause names. A fixed subnet can serve only one group at a time.",
                    )
                    .with_cause(words(&error)));
                }
            }
        }
    }

    async fn free_subnet(&self) -> Result<String> {
        let all =
            self.engine.repeatable("list networks", async |docker| docker.list_networks(None).await).await?;
        let ranges = all.into_iter().filter_map(|network| network.ipam?.config).flatten();
        let routes = self
            .engine
            .endpoint
            .socket()
            .and_then(|_| std::fs::read_to_string("/proc/net/route").ok())
            .unwrap_or_default();
        let taken = Vec::from_iter(
            ranges.filter_map(|range| range.subnet?.parse().ok()).chain(subnets::routed(&routes)),
        );
        let full = || {
            Error::new(Code::LimitExceeded, "the engine has no addresses left for a network")
                .with_hint("Remove some groups.")
        };
        subnets::choose(&taken).map(|subnet| subnet.to_string()).ok_or_else(full)
    }

    /// Before a start. While it was stopped, `docker network prune` may have taken its networks.
    pub(super) async fn join_networks(&self) -> Result<()> {
        if self.networks().next().is_none() {
            return Ok(());
        }
        let (engine, container, ids) = (&self.engine, self.id()?, self.make_networks().await?);
        let joined = self.joined().await?;
        for (name, settings) in self.endpoints() {
            let known = joined.get(&name).map(|endpoint| endpoint.network_id.clone().unwrap_or_default());
            // Podman gives the name for the id.
            let is_stale = |known: &String| {
                !known.is_empty() && *known != name && ids.get(&name).is_some_and(|id| id != known)
            };
            let joining = async |docker: bollard::Docker| {
                if known.is_some() {
                    docker
                        .disconnect_network(
                            &name,
                            NetworkDisconnectRequest { container: container.clone(), force: Some(true) },
                        )
                        .await?;
                }
                docker
                    .connect_network(
                        &name,
                        NetworkConnectRequest {
                            container: container.clone(),
                            endpoint_config: Some(settings),
                        },
                    )
                    .await
            };
            if known.as_ref().is_none_or(is_stale) {
                engine.call("join a network", joining).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn remove_shared(&self) -> Result<()> {
        let (engine, group) = (&self.engine, self.group_id());
        let (networks, volumes) = tokio::try_join!(
            engine.networks(inventory::SANDBOX, group),
            engine.volumes(inventory::SANDBOX, group)
        )?;
        for (resource, _) in
            networks.into_iter().chain(volumes.into_iter().filter(|(_, role)| role == SHARED_ROLE))
        {
            engine.remove(&resource).await?;
        }
        Ok(())
    }
}
