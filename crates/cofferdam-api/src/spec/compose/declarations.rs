//! What a Compose file declares for its services to share: networks, volumes, configs and secrets.

use std::collections::BTreeMap;

use super::keys::Keys;
use crate::error::{Error, Result};
use crate::spec::member::GroupNetwork;
use crate::spec::names::engine_name;

#[derive(Default)]
pub struct Declarations {
    pub networks: BTreeMap<String, GroupNetwork>,
    /// With the engine's name for one that is external.
    pub volumes: BTreeMap<String, Option<String>>,
    /// Paths on this machine, by `configs.NAME` or `secrets.NAME`.
    pub files: BTreeMap<String, String>,
}

impl Declarations {
    pub fn read(top: &mut Keys) -> Result<Self> {
        let (mut declared, project) = (Self::default(), top.text("name")?.unwrap_or_default());
        for (name, keys) in top.named("networks")? {
            declared.networks.insert(name.clone(), network(name, keys)?);
        }
        for (name, mut keys) in top.named("volumes")? {
            keys.pass_if("driver", &["local"]);
            // With a name of its own, it would outlive the group and be shared with others.
            keys.pass_if("name", &[&format!("{project}_{name}")]);
            let external =
                if keys.flag("external")? { keys.text("name")?.or(Some(name.clone())) } else { None };
            declared.volumes.insert(name, external);
        }
        for kind in ["configs", "secrets"] {
            for (name, mut keys) in top.named(kind)? {
                keys.pass(&["name"]);
                declared.files.insert(format!("{kind}.{name}"), keys.text("file")?.unwrap_or_default());
            }
        }
        Ok(declared)
    }
}

pub fn find<T: Clone>(declared: &BTreeMap<String, T>, name: &str, place: String) -> Result<T> {
    let missing =
        || Error::invalid(format!("{place}: {name:?} is not declared"), "Declare it at the top level.");
    declared.get(name).cloned().ok_or_else(missing)
}

fn network(name: String, mut keys: Keys) -> Result<GroupNetwork> {
    let (is_external, own_name) = (keys.flag("external")?, keys.text("name")?);
    let name = engine_name("network", &own_name.filter(|_| is_external).unwrap_or(name))?;
    let mut network =
        GroupNetwork { name, is_external, is_internal: keys.flag("internal")?, ..Default::default() };
    keys.pass(&["attachable"]);
    keys.pass_if("driver", &["bridge"]);
    keys.pass_if("enable_ipv6", &["false"]);
    let mut ipam = keys.section("ipam")?;
    ipam.pass_if("driver", &["default"]);
    if let Some(range) = ipam.list("config")?.first_mut() {
        (network.subnet, network.gateway) = (range.text("subnet")?, range.text("gateway")?);
    }
    Ok(network)
}
