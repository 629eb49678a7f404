//! From a spec to the engine's description of a container.

use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, Mount, MountType, MountVolumeOptions, PortBinding, PortMap,
};
use cofferdam_api::spec::{Network, Options, Source};
use cofferdam_api::text::suggest;
use cofferdam_api::{Code, Error, PublishedPort, Result};
use cofferdam_protocol::{FOLDER, names};

use super::{Container, Engine, direct, inventory};
use crate::backend::{BackendContext, container_capabilities, sizes_in_memory};

const IPV6_SWITCH: &str = "net.ipv6.conf.lo.disable_ipv6";
const TENANT_LABEL_PREFIX: &str = "cofferdam.label.";

/// An engine drops a limit that it cannot enforce, with no more than a warning.
pub async fn check(engine: &Engine, spec: &Options) -> Result<()> {
    if spec.first_set(&["memory", "cpus", "pids-limit", "runtime"]).is_some() {
        let info = engine.info().await?;
        let limits =
            [("memory", info.memory_limit), ("cpus", info.cpu_cfs_quota), ("pids-limit", info.pids_limit)];
        let missing: Vec<&str> =
            limits.iter().filter(|(_, has)| *has == Some(false)).map(|(name, _)| *name).collect();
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
    if let Network::Named(name) = &spec.network {
        let networks = engine.call("list networks", async |docker| docker.list_networks(None).await).await?;
        let names: Vec<&str> = networks.iter().filter_map(|network| network.name.as_deref()).collect();
        if !names.contains(&name.as_str()) {
            return Err(unknown("network", name, [names, vec!["on"]].concat()));
        }
    }
    Ok(())
}

fn unknown(what: &str, name: &str, known: Vec<&str>) -> Error {
    let hint = suggest(name, known.iter().copied(), &format!("Choose from: {}.", known.join(", ")));
    Error::invalid(format!("--{what}: the engine has no {what} {name:?}"), hint)
}

pub fn labels(context: &BackendContext, role: &str) -> HashMap<String, String> {
    let record = &context.record;
    let ours = [
        (inventory::HOME, context.home_label.as_str()),
        (inventory::SANDBOX, &record.id),
        (inventory::NAME, &record.name),
        (inventory::ROLE, role),
    ];
    given_labels(&record.spec)
        .into_iter()
        .chain(ours.map(|(key, value)| (key.into(), value.into())))
        .collect()
}

/// Proxies and updaters on an engine take orders from labels, so a tenant's go under a prefix that none of them reads.
fn given_labels(spec: &Options) -> BTreeMap<String, String> {
    let Some(operators) = &spec.operator_labels else { return spec.label.clone() };
    let tenants = spec.label.iter().filter(|(key, value)| operators.get(*key) != Some(value));
    let prefixed = tenants.map(|(key, value)| (format!("{TENANT_LABEL_PREFIX}{key}"), value.clone()));
    prefixed.chain(operators.clone()).collect()
}

/// Always `Mounts`: with `Binds` the engine would make a missing source again, empty.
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
            labels: Some(labels(context, "scratch")),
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
    for wanted in &context.record.spec.volume {
        let (kind, source) = match &wanted.source {
            Source::Path(path) => (MountType::BIND, path),
            Source::Volume(name) => (MountType::VOLUME, name),
        };
        mounts.push(Mount { read_only: Some(wanted.read_only), ..mount(kind, Some(source), &wanted.target) });
    }
    // Not a tmpfs, which Podman would fill from the folder beneath.
    mounts.extend(context.record.layout.covers.iter().map(|cover| own_volume(None, cover, true)));
    for path in &placement.image.volumes {
        if !mounts.iter().any(|mount| mount.target.as_deref() == Some(path.trim_end_matches('/'))) {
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
    let minor = placement.api.as_deref().and_then(|api| api.strip_prefix("1.")?.parse::<u32>().ok());
    let is_old_docker = !placement.is_podman && minor.is_some_and(|minor| minor < 45);
    is_old_docker && !placement.lacks_ipv6 && container.context.record.spec.network != Network::Host
}

pub fn body(container: &Container, new_workspace: bool) -> ContainerCreateBody {
    let context = &container.context;
    let (record, spec) = (&context.record, &context.record.spec);
    let mounts = mounts(container, new_workspace);
    let needs_tmp = spec.read_only && !mounts.iter().any(|mount| mount.target.as_deref() == Some("/tmp"));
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
    let network = if spec.network == Network::On || record.needs_setup_network() {
        "bridge"
    } else {
        spec.network.name()
    };
    let ((cap_add, cap_drop), (shm_bytes, tmp_bytes)) = (container_capabilities(spec), sizes_in_memory(spec));
    let memory = spec.memory.map(|bytes| bytes as i64);
    ContainerCreateBody {
        image: Some(container.image()),
        hostname: Some(record.name.clone()),
        user: Some("0:0".into()),
        entrypoint: Some(container.guest_argv("init")),
        cmd: Some(Vec::new()),
        working_dir: Some(record.layout.workspace.clone()),
        labels: Some(labels(context, "sandbox")),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..HealthConfig::default() }),
        stop_signal: Some("SIGTERM".into()),
        exposed_ports: Some(ports.keys().cloned().collect()),
        host_config: Some(HostConfig {
            mounts: Some(mounts),
            tmpfs: needs_tmp.then(|| {
                [("/tmp".into(), format!("rw,exec,nosuid,nodev,mode=1777,size={tmp_bytes}"))].into()
            }),
            readonly_rootfs: Some(spec.read_only),
            network_mode: Some(network.into()),
            // Without an address its own name would not resolve, which stalls sudo and Java.
            extra_hosts: (spec.network == Network::None).then(|| vec![format!("{}:127.0.0.1", record.name)]),
            port_bindings: Some(ports),
            cap_add: Some(cap_add),
            cap_drop: Some(cap_drop),
            security_opt: (!spec.allow_setuid).then(|| vec!["no-new-privileges".into()]),
            memory,
            memory_swap: memory,
            nano_cpus: spec.cpus.map(|cpus| (cpus * 1e9) as i64),
            pids_limit: Some(spec.process_limit() as i64),
            shm_size: Some(shm_bytes as i64),
            runtime: spec.runtime.clone(),
            init: Some(false),
            sysctls: wants_ipv6(container).then(|| [(IPV6_SWITCH.into(), "0".into())].into()),
            ..HostConfig::default()
        }),
        ..ContainerCreateBody::default()
    }
}
