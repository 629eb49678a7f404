//! From a Compose model, as `docker compose config` has resolved it, to the options of a group's sandboxes.
//!
//! Nothing here reads a file or a variable, so a server can take a model from a tenant.

mod declarations;
mod keys;
mod service;
#[cfg(test)]
mod tests;

use serde_json::{Map, Value};

use self::declarations::Declarations;
use self::keys::{Keys, Refused};
use self::service::Service;
use super::file::Setting;
use super::member::Condition;
use super::options::{Network, Options};
use crate::error::{Code, Error, Result};

/// With no `x-default`, the first of these is the main service.
pub const MAIN_NAMES: [&str; 2] = ["default", "main"];

/// The main service's options, which hold those of the others. `apply` makes options of one service's settings.
pub fn group(
    model: Map<String, Value>,
    given: &Options,
    apply: impl Fn(Vec<Setting>) -> Result<Options>,
) -> Result<Options> {
    given.check_beside_compose()?;
    let mut services = read(model)?;
    let named = |name: &&str| services.iter().position(|service| service.member.service == *name);
    let main =
        services.iter().position(|service| service.is_default).or_else(|| MAIN_NAMES.iter().find_map(named));
    services[..=main.unwrap_or(0)].rotate_right(1);
    connect(&mut services)?;
    let mut members = services.into_iter().enumerate().map(|(position, service)| {
        let (place, over) =
            (format!("services.{}", service.member.service), given.for_service(position == 0));
        let options = apply([service.build, service.settings].concat()).and_then(|own| {
            let mut options = Options { member: Some(service.member.into()), ..over.over(&own)? };
            options.settle_network(given.forbids_network());
            Ok(options)
        });
        options.map_err(|error| error.at(place))
    });
    let main = members.next().unwrap_or_else(|| Ok(Options::default()))?;
    let others =
        members.map(|other| Ok(other?.with_lifetime_of(&Options::default()))).collect::<Result<_>>()?;
    let mut group = Options { others, ..main };
    group.settle_gateway(false);
    for (options, member) in group.with_others().filter_map(|it| Some((it, it.member.as_ref()?))) {
        options.check().map_err(|error| error.at(format_args!("services.{}", member.service)))?;
    }
    group.start_order().map(|_| group.clone())
}

fn read(model: Map<String, Value>) -> Result<Vec<Service>> {
    let refused = Refused::default();
    let mut top = Keys::new(model, &refused);
    top.pass(&["version"]);
    let declared = Declarations::read(&mut top)?;
    let services =
        top.named("services")?.into_iter().map(|(name, keys)| Service::read(&name, keys, &declared));
    let services = services.collect::<Result<Vec<_>>>();
    drop(top);
    let (services, mut refused) = (services?, refused.into_inner());
    refused.dedup();
    if !refused.is_empty() {
        return Err(Error::new(Code::Unsupported, format!("a group cannot honour {}", refused.join(", ")))
            .with_hint("Take that out of the file, or reset it in a second --compose file."));
    }
    if services.is_empty() {
        return Err(Error::invalid("the Compose file has no service", "Add one, or set COMPOSE_PROFILES."));
    }
    Ok(services)
}

/// Settles what one service says of another.
fn connect(services: &mut [Service]) -> Result<()> {
    for index in 0..services.len() {
        let (own, later) = (&services[index], &services[index + 1..]);
        let name = own.member.service.clone();
        let awaits_end = |other: &Service| {
            other.member.depends_on.get(&name).is_some_and(|need| need.condition == Condition::Completed)
        };
        let is_one_shot = services.iter().any(awaits_end);
        let links =
            services.iter().flat_map(|other| &other.links).filter(|link| link.0 == name && link.1 != name);
        let aliases: Vec<String> = links.map(|link| link.1.clone()).collect();
        // The last that writes it: when a snapshot comes to that one, the others are frozen.
        let written_later =
            Vec::from_iter(later.iter().flat_map(|it| &it.member.volumes).filter(|it| !it.read_only));
        let kept = own.member.volumes.iter().filter(|mount| {
            !mount.read_only && written_later.iter().all(|other| other.source != mount.source)
        });
        let keeps = kept.map(|mount| mount.target.clone()).collect();
        // One service may name the image that another builds.
        let builders =
            [own].into_iter().chain(services.iter().filter(|it| it.image.is_some() && it.image == own.image));
        let build = builders.map(|builder| builder.build.clone()).find(|build| !build.is_empty());

        let service = &mut services[index];
        (service.member.is_one_shot, service.member.keeps) = (is_one_shot, keeps);
        service.member.networks.iter_mut().for_each(|network| network.aliases.extend(aliases.clone()));
        match (build, service.image.clone()) {
            (Some(build), _) => service.build = build,
            (None, Some(image)) => service.set("image", [image])?,
            (None, None) => {
                return Err(Error::invalid(
                    format!("services.{name} has no image and no build"),
                    "Give it one.",
                ));
            }
        }
    }
    Ok(())
}

impl Options {
    /// A member's `network` says whether it has a way out.
    pub(super) fn settle_network(&mut self, is_cut_off: bool) {
        let Some(member) = &mut self.member else { return };
        if is_cut_off {
            member.networks.retain(|network| !network.is_external);
            member.networks.iter_mut().for_each(|network| network.is_internal = true);
            (self.network, self.allow, self.public, member.has_way_out) = Default::default();
        }
        if !member.networks.is_empty() {
            let has_way_out = member.networks.iter().any(|network| !network.is_internal);
            self.network = if has_way_out { Network::On } else { Network::Internal };
        }
        // An engine publishes nothing of a container that has no way out.
        if self.network != Network::On {
            self.publish.clear();
        }
    }

    /// The names of a group's services, each after those that it depends on.
    pub fn start_order(&self) -> Result<Vec<&str>> {
        let mut waiting = Vec::from_iter(self.with_others().filter_map(|options| options.member.as_deref()));
        let mut order = Vec::new();
        while !waiting.is_empty() {
            let is_waiting = |name: &String| waiting.iter().any(|member| member.service == *name);
            let Some(free) = waiting.iter().position(|member| !member.depends_on.keys().any(is_waiting))
            else {
                let message = format!("services.{}.depends_on goes in a circle", waiting[0].service);
                return Err(Error::invalid(message, "Take one of the dependencies out."));
            };
            order.push(waiting.remove(free).service.as_str());
        }
        Ok(order)
    }
}
