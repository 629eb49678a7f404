//! From a spec to the engine's description of a container.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use bollard::models::{
    ContainerCreateBody, DeviceMapping, DeviceRequest, HealthConfig, HostConfig, Mount, MountType,
    MountVolumeOptions, NetworkingConfig, PortBinding, PortMap, ResourcesUlimits,
    SystemInfoCgroupVersionEnum,
};
use cofferdam_api::spec::{Network, Options, Relabel, Source};
use cofferdam_api::text::suggest;
use cofferdam_api::{Code, Error, PublishedPort, Result};
use cofferdam_protocol::tunnel::NAME_SERVER;
use cofferdam_protocol::{FOLDER, names};

use super::{Container, Engine, direct, inventory};
use crate::backend::{LOW_PORTS, container_capabilities, sizes_in_memory};

const IPV6_SWITCH: &str = "net.ipv6.conf.lo.disable_ipv6";

/// An engine drops a limit that it cannot enforce, with no more than a warning.
pub async fn check(engine: &Engine, spec: &Options) -> Result<()> {
    if spec.memory_limit().is_some() || spec.first_set(&["cpus", "pids-limit", "runtime"]).is_some() {
        let info = engine.info().await?;
        // Podman looks for a file of cgroup v1. Under v2 it refuses by itself what it cannot enforce.
        let is_v2 = info.cgroup_version == Some(SystemInfoCgroupVersionEnum::_2);
        let is_unknown = is_v2 && engine.agreed().is_some_and(|agreed| agreed.is_podman);
        let limits = [
            ("memory", info.memory_limit),
            ("cpus", info.cpu_cfs_quota.filter(|_| !is_unknown)),
            ("pids-limit", info.pids_limit),
        ];
        let missing: Vec<&str> =
            limits.iter().filter(|(_, has)| *has == Some(false)).map(|(name, _)| *name).collect();
        if spec.operator_memory.is_some() && missing.contains(&"memory") {
            return Err(crate::backend::cannot_limit_tenant("the engine has no cgroup for memory"));
        }
        if let Some(limit) = spec.first_set(&missing) {
            return Err(Error::new(Code::Unsupported, format!("this engine cannot enforce --{limit}"))
                .with_hint(
                    "Rootless Docker needs cgroup v2 and systemd for limits. Or leave the option out.",
                ));
        }
        let runtimes: Vec<&str> = info.runtimes.iter().flatten().map(|(name, _)| name.as_str()).collect();
        // A name with dots is a containerd shim, which the engine does not list.
        if let Some(runtime) =
            spec.runtime.as_deref().filter(|name| !name.contains('.') && !runtimes.contains(name))
        {
            return Err(unknown("runtime", runtime, runtimes));
        }
    }
    let external =
        spec.member.iter().flat_map(|member| &member.networks).filter(|network| network.is_external);
    let named = if let Network::Named(name) = &spec.network { Some(name) } else { None };
    for name in Vec::from_iter(external.map(|network| &network.name).chain(named)) {
        let networks = engine.call("list networks", async |docker| docker.list_networks(None).await).await?;
        let names: Vec<&str> = networks.iter().filter_map(|network| network.name.as_deref()).collect();
        if !names.contains(&name.as_str()) {
            return Err(unknown("network", name, [names, vec!["on", "public"]].concat()));
        }
    }
    Ok(())
}

fn unknown(what: &str, name: &str, known: Vec<&str>) -> Error {
    let hint = suggest(name, known.iter().copied(), &format!("Choose from: {}.", known.join(", ")));
    Error::invalid(format!("--{what}: the engine has no {what} {name:?}"), hint)
}

/// Only `Binds` can ask for a label.
fn binds(spec: &Options) -> Vec<String> {
    let bind = |mount: &cofferdam_api::spec::Mount| {
        let Source::Path(path) = &mount.source else { return None };
        let label = if mount.relabel? == Relabel::Shared { 'z' } else { 'Z' };
        Some(format!("{path}:{}:{},{label}", mount.target, if mount.read_only { "ro" } else { "rw" }))
    };
    spec.volume.iter().filter_map(bind).collect()
}

/// `Mounts` wherever they will do: with `Binds` the engine makes a missing source again, empty.
fn mounts(container: &Container, new_workspace: bool) -> Vec<Mount> {
    let (context, placement) = (&container.context, container.placement());
    let mount = |kind, source: Option<&str>, target: &str| Mount {
        typ: Some(kind),
        source: source.map(String::from),
        target: Some(target.into()),
        ..Mount::default()
    };
    // The labels go only on a volume that the engine makes for this mount, so a workspace made again is known.
    let own_volume = |source, target: &str, no_copy| Mount {
        volume_options: Some(MountVolumeOptions {
            labels: Some(context.labels("scratch")),
            no_copy: Some(no_copy),
            ..MountVolumeOptions::default()
        }),
        ..mount(MountType::VOLUME, source, target)
    };
    let mut mounts = vec![own_volume(None, FOLDER, true)];
    if placement.has_direct_link {
        let link =
            mount(MountType::BIND, direct::folder(context).to_str(), &format!("{FOLDER}/{}", names::LINK));
        mounts.push(Mount { read_only: Some(true), ..link });
    }
    if let Some(volume) = placement.workspace_volume.as_deref().filter(|_| container.has_own_workspace()) {
        // The engine would fill a workspace that the user has emptied from the image again.
        mounts.push(own_volume(Some(volume), &context.record.layout.workspace, !new_workspace));
    }
    for wanted in context.record.spec.mounts() {
        let made = match &wanted.source {
            Source::Path(_) if wanted.relabel.is_some() => continue,
            Source::Path(path) => mount(MountType::BIND, Some(path), &wanted.target),
            Source::Volume(name) => mount(MountType::VOLUME, Some(name), &wanted.target),
            Source::Shared(name) => Mount {
                volume_options: Some(MountVolumeOptions {
                    labels: Some(container.shared_labels()),
                    ..Default::default()
                }),
                source: Some(container.volume_name(name)),
                ..mount(MountType::VOLUME, None, &wanted.target)
            },
        };
        mounts.push(Mount { read_only: Some(wanted.read_only), ..made });
    }
    // Not a tmpfs, which Podman would fill from the folder beneath.
    mounts.extend(context.record.layout.covers.iter().map(|cover| own_volume(None, cover, true)));
    for path in &placement.image.volumes {
        let target = path.trim_end_matches('/');
        if !mounts.iter().any(|mount| mount.target.as_deref() == Some(target))
            && !context.record.spec.volume.iter().any(|mount| mount.target == target)
            && !context.record.spec.tmpfs.contains_key(target)
        {
            mounts.push(own_volume(None, path, false));
        }
    }
    let nameless = mounts.iter_mut().filter(|mount| mount.source.is_none());
    for (mount, name) in nameless.zip(scratch_volumes(container)) {
        mount.source = Some(name);
    }
    mounts
}

/// Podman labels no volume that it makes for a mount, so there these are made beforehand, by name.
pub fn scratch_volumes(container: &Container) -> Vec<String> {
    let (record, placement) = (&container.context.record, container.placement());
    let count =
        if placement.is_podman { 1 + record.layout.covers.len() + placement.image.volumes.len() } else { 0 };
    (0..count)
        .map(|number| format!("{}{}-{}-{number}", inventory::NAME_PREFIX, record.name, record.id))
        .collect()
}

/// What the engine made of the ports that [`body`] asked for.
pub fn published(bound: PortMap) -> Vec<PublishedPort> {
    let read = |name: &str, binding: &PortBinding| {
        let (port, protocol) = name.split_once('/')?;
        // Podman leaves out the address that stands for all.
        let address = binding.host_ip.as_ref().and_then(|address| address.parse().ok());
        Some(PublishedPort {
            port: port.parse().ok()?,
            protocol: protocol.into(),
            host_address: address.unwrap_or(Ipv4Addr::UNSPECIFIED.into()),
            host_port: binding.host_port.as_ref()?.parse().ok()?,
        })
    };
    let mut ports = Vec::new();
    for (name, bindings) in &bound {
        ports.extend(bindings.iter().flatten().filter_map(|binding| read(name, binding)));
    }
    ports.sort_by_key(|port| (port.port, port.protocol.clone(), port.host_address, port.host_port));
    ports
}

/// Before version 26, Docker switches IPv6 off on the loopback too.
fn wants_ipv6(container: &Container) -> bool {
    let placement = container.placement();
    let minor = container.engine.api_minor();
    let is_old_docker = !placement.is_podman && minor.is_some_and(|minor| minor < 45);
    is_old_docker && !placement.lacks_ipv6 && container.context.record.spec.network != Network::Host
}

fn device(text: &str) -> DeviceMapping {
    let mut parts = text.split(':').map(String::from);
    let own = parts.next();
    let (inside, mode) = (parts.next().or(own.clone()), parts.next().or(Some("rwm".into())));
    DeviceMapping { path_on_host: own, path_in_container: inside, cgroup_permissions: mode }
}

fn gpus(choice: &str) -> DeviceRequest {
    let device_ids = choice.strip_prefix("device=").map(|ids| ids.split(',').map(String::from).collect());
    let count = device_ids.is_none().then(|| choice.parse().unwrap_or(-1));
    DeviceRequest {
        count,
        device_ids,
        capabilities: Some(vec![vec!["gpu".into()]]),
        ..DeviceRequest::default()
    }
}

pub fn body(container: &Container, new_workspace: bool) -> ContainerCreateBody {
    let context = &container.context;
    let (record, spec) = (&context.record, &context.record.spec);
    let mounts = mounts(container, new_workspace);
    let needs_tmp = spec.read_only
        && spec.mount_over("/tmp").is_none()
        && !mounts.iter().any(|mount| mount.target.as_deref() == Some("/tmp"));
    let mut ports: HashMap<String, Option<Vec<PortBinding>>> = HashMap::new();
    for port in &spec.publish {
        let binding = PortBinding {
            host_ip: Some(port.address.to_string()),
            host_port: port.host.map(|port| port.to_string()),
        };
        ports
            .entry(format!("{}/{}", port.sandbox, port.protocol))
            .or_default()
            .get_or_insert_default()
            .push(binding);
    }
    // An older engine takes only one network here. The others are joined before the start.
    let endpoint = container.endpoints().into_iter().next();
    let network = match &endpoint {
        Some((name, _)) => name,
        None if spec.network == Network::On || record.needs_setup_network() => "bridge",
        None => spec.network.name(),
    };
    let hostname = record.hostname();
    // Without an address its own name would not resolve, which stalls sudo and Java.
    let own_name = (spec.network == Network::None).then(|| format!("{hostname}:127.0.0.1"));
    let hosts = spec.add_host.iter().map(|(name, address)| format!("{name}:{address}"));
    let ulimits = spec.ulimit.iter().map(|(name, (soft, hard))| ResourcesUlimits {
        name: Some(name.clone()),
        soft: Some(*soft),
        hard: Some(*hard),
    });
    let ((cap_add, cap_drop), (shm_bytes, tmp_bytes)) = (container_capabilities(spec), sizes_in_memory(spec));
    let memory = spec.memory_limit().map(|bytes| bytes as i64);
    let tmp = needs_tmp.then(|| ("/tmp".into(), format!("rw,exec,nosuid,nodev,mode=1777,size={tmp_bytes}")));
    let privileges = (!spec.may_setuid()).then(|| "no-new-privileges".into());
    let ipv6 = wants_ipv6(container).then(|| (IPV6_SWITCH.into(), "0".into()));
    // The guest cannot write resolv.conf in a read-only root. Podman refuses a name server with no network.
    let is_served =
        (spec.has_gateway() || spec.sets_up_through_gateway()) && !container.placement().is_podman;
    let name_servers = if is_served { vec![NAME_SERVER.into()] } else { spec.dns.clone() };
    let low_ports = spec.has_gateway().then(|| (LOW_PORTS.into(), "0".into()));
    ContainerCreateBody {
        image: Some(container.image()),
        hostname: Some(hostname.into()),
        networking_config: endpoint
            .clone()
            .map(|endpoint| NetworkingConfig { endpoints_config: Some([endpoint].into()) }),
        user: Some("0:0".into()),
        entrypoint: Some(container.guest_argv("init")),
        cmd: Some(Vec::new()),
        working_dir: Some(record.layout.workspace.clone()),
        labels: Some(context.labels("sandbox")),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..HealthConfig::default() }),
        stop_signal: Some("SIGTERM".into()),
        exposed_ports: Some(ports.keys().cloned().collect()),
        host_config: Some(HostConfig {
            mounts: Some(mounts),
            binds: Some(binds(spec)),
            tmpfs: Some(tmp.into_iter().chain(spec.tmpfs.clone()).collect()),
            readonly_rootfs: Some(spec.read_only),
            network_mode: Some(network.into()),
            extra_hosts: Some(hosts.chain(own_name).collect()),
            dns: Some(name_servers.iter().map(ToString::to_string).collect()),
            dns_search: is_served.then(|| vec![".".into()]),
            port_bindings: Some(ports),
            cap_add: Some(cap_add),
            cap_drop: Some(cap_drop),
            security_opt: Some(spec.security_opt.iter().cloned().chain(privileges).collect()),
            privileged: Some(spec.privileged),
            devices: Some(spec.device.iter().map(|text| device(text)).collect()),
            device_requests: spec.gpus.as_deref().map(|choice| vec![gpus(choice)]),
            ulimits: Some(ulimits.collect()).filter(|_| !spec.ulimit.is_empty()),
            memory,
            memory_swap: spec.memory_swap.or(memory),
            memory_reservation: spec.memory_reservation.map(|bytes| bytes as i64),
            nano_cpus: spec.cpus.map(|cpus| (cpus * 1e9) as i64),
            pids_limit: Some(spec.process_limit() as i64),
            shm_size: Some(shm_bytes as i64),
            runtime: spec.runtime.clone(),
            init: Some(false),
            // Podman's default is the system's journal, which its user may not be able to read.
            log_config: container.placement().is_podman.then(|| bollard::models::HostConfigLogConfig {
                typ: Some("k8s-file".into()),
                config: Some([("max-size".into(), "1mb".into())].into()),
            }),
            sysctls: Some(ipv6.into_iter().chain(low_ports).chain(spec.sysctl.clone()).collect()),
            ..HostConfig::default()
        }),
        ..ContainerCreateBody::default()
    }
}
