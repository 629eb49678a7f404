//! What a tenant's sandbox may reach. Unless the policy names `on`, its only way out is a gateway.

use std::collections::BTreeSet;

use cofferdam_api::Result;
use cofferdam_api::spec::{BackendKind, Destination, Network, OperatorNetwork, Options, file, placeholder};

use cofferdam_gateway::AddressKind;

use super::policy::{Policy, choices, forbidden};

impl Policy {
    pub(super) fn names_network(&self, name: &str) -> bool {
        self.networks.iter().any(|allowed| allowed == name)
    }

    fn allows_public(&self) -> bool {
        self.names_network("public") || self.names_network("on")
    }

    /// The hosts and secrets that the operator gives to every sandbox.
    pub(super) fn default_hosts(&self) -> Result<Options> {
        let own = self.defaults.iter().filter(|(option, _)| ["allow", "secret"].contains(&option.name));
        file::apply(&Vec::from_iter(own.cloned()), &self.folder)
    }

    /// The hosts of the operator's own defaults count as named.
    pub(super) fn operator_network(&self, spec: &Options) -> Result<OperatorNetwork> {
        let Options { allow, secret, secret_values: mut values, .. } = self.default_hosts()?;
        values.0.retain(|name, value| spec.secret_values.0.get(name) == Some(value));
        Ok(OperatorNetwork {
            reach: self.reach.iter().cloned().chain(allow).chain(secret.into_values().flatten()).collect(),
            allows_on: self.names_network("on"),
            secrets: values.0.into_keys().collect(),
        })
    }

    /// A tenant cannot give the operator's secrets again, so a fork gets those whose placeholders it has.
    pub(super) fn give_secrets_to(&self, fork: &mut Options) -> Result<()> {
        let Options { secret, secret_values, .. } = self.default_hosts()?;
        for ((name, hosts), value) in secret.into_iter().zip(secret_values.0.into_values()) {
            if fork.env.get(&name) == Some(&placeholder(&name))
                && !fork.secret.contains_key(&name)
                && !fork.forbids_network()
            {
                fork.secret_values.0.insert(name.clone(), value);
                fork.secret.insert(name, hosts);
            }
        }
        Ok(())
    }

    /// A name is judged by its address only when it is dialled. What can be told now is refused now.
    pub(super) fn check_hosts(&self, entries: &BTreeSet<String>) -> Result<()> {
        let operator = self.operator_network(&Options::default())?;
        let granted = Destination::all(&operator.reach);
        let is_open = |asked: &Destination| match asked.block() {
            _ if granted.iter().any(|entry| entry.includes(asked)) => true,
            Some(block) => match AddressKind::by_range(block.addr()) {
                AddressKind::Public => self.allows_public(),
                AddressKind::Private => false,
                // Such as 0.0.0.0/0, which opens nothing that is closed.
                AddressKind::Closed => block.prefix_len() < 8 && self.allows_public(),
            },
            None => self.allows_public(),
        };
        Destination::all(entries).into_iter().find(|asked| !is_open(asked)).map_or(Ok(()), |asked| {
            let public = self.allows_public().then(|| "public hosts".to_owned());
            Err(forbidden(
                format!("the host {asked}"),
                choices(&Vec::from_iter(public.into_iter().chain(operator.reach.clone()))),
            ))
        })
    }

    pub(super) fn check_network(&self, spec: &Options) -> Result<()> {
        // Allowing the option has allowed these.
        if matches!(spec.backend(), BackendKind::Ssh | BackendKind::ExistingContainer) {
            return Ok(());
        }
        let of_a_group = spec.member.iter().flat_map(|member| &member.networks);
        if of_a_group.clone().any(|it| it.subnet.is_some() || it.gateway.is_some() || it.address.is_some()) {
            // It would take the route to those addresses from the whole machine.
            return Err(forbidden(
                "ipam or ipv4_address".into(),
                "Let the services find each other by name.".into(),
            ));
        }
        let refusal = |name: &str| Err(forbidden(format!("the network {name}"), choices(&self.networks)));
        if (spec.public || spec.setup_network) && !self.allows_public() {
            let hint = format!("{} Name the hosts that it needs with --allow.", choices(&self.networks));
            return Err(forbidden("a network that reaches every public host".into(), hint));
        }
        let external = of_a_group
            .filter(|network| network.is_external)
            .map(|network| Network::Named(network.name.clone()));
        for network in external.chain([spec.network.clone()]) {
            // An external network could be called "on".
            let is_lookalike =
                matches!(&network, Network::Named(name) if ["on", "none", "public"].contains(&name.as_str()));
            if !matches!(network, Network::None | Network::Internal)
                && (is_lookalike || !self.names_network(network.name()))
            {
                return refusal(network.name());
            }
        }
        self.check_hosts(&spec.allow.iter().chain(spec.secret.values().flatten()).cloned().collect())
    }
}
