//! Which sandboxes have a gateway for their way out, and what that means for their other options.

use std::collections::BTreeSet;

use super::destination::{self, Destination};
use super::options::{BackendKind, Network, Options};
use super::secret::{self, placeholder};
use crate::error::{Code, Error, Result};

impl Options {
    pub(super) fn add_secret(&mut self, text: &str) -> Result<()> {
        let (name, value, hosts) = secret::parse(text)?;
        let known = self.secret.entry(name.clone()).or_default();
        // Hosts that were named for one value are never sent another, such as an operator's.
        if self.secret_values.0.insert(name, value.clone()) != Some(value) {
            known.clear();
        }
        known.extend(hosts);
        Ok(())
    }

    /// Whether the options name what it may reach.
    pub fn is_filtered(&self) -> bool {
        self.public
            || !self.allow.is_empty()
            || !self.secret.is_empty()
            || self.member.as_ref().is_some_and(|member| member.is_filtered)
    }

    /// Once it is set up.
    pub fn has_gateway(&self) -> bool {
        self.is_filtered() || (self.backend() == BackendKind::Local && self.network == Network::On)
    }

    /// Whether `--setup-network` comes through a gateway, and not from an engine or a cluster.
    pub fn sets_up_through_gateway(&self) -> bool {
        let is_held_back = self.operator_network.as_ref().is_some_and(|operator| !operator.allows_on);
        self.setup_network
            && self.network == Network::None
            && (self.is_filtered() || is_held_back || self.backend() == BackendKind::Local)
    }

    /// As a status has it.
    pub fn network_name(&self) -> &str {
        match self.network {
            _ if self.public => "public",
            Network::None | Network::Internal if !self.allow.is_empty() || !self.secret.is_empty() => "allow",
            _ => self.network.name(),
        }
    }

    /// Puts placeholders in the place of secrets, and a gateway in the place of a group's ways out. Safe to repeat.
    ///
    /// `is_forced` leaves no way out but a gateway, also where the options name none.
    pub fn settle_gateway(&mut self, is_forced: bool) {
        self.env.extend(self.secret.keys().map(|name| (name.clone(), placeholder(name))));
        if self.member.is_none() {
            if is_forced && self.network == Network::On {
                (self.network, self.public) = (Network::None, true);
            }
            return;
        }
        if !is_forced && !self.with_others().any(Self::is_filtered) {
            return;
        }
        let mut others = std::mem::take(&mut self.others);
        others.iter_mut().for_each(|other| other.follow(self));
        self.public |= self.network == Network::On && self.allow.is_empty();
        self.close_networks();
        self.others = others;
    }

    /// A service that has a way out gets the main one's list, and those secrets that its variables ask for.
    fn follow(&mut self, main: &Self) {
        let Some(member) = &mut self.member else { return };
        member.has_way_out |= self.network == Network::On;
        let (was_filtered, has_way_out) = (member.is_filtered, member.has_way_out);
        if !has_way_out {
            (self.allow, self.public) = Default::default();
        } else if !main.allow.is_empty() || main.public || !was_filtered {
            (self.allow, self.public) = (main.allow.clone(), main.public || main.allow.is_empty());
        }
        (self.secret, self.secret_values) = Default::default();
        for (name, hosts) in &main.secret {
            self.env.entry(name.clone()).and_modify(|value| *value = placeholder(name));
            if has_way_out && self.env.values().any(|value| value.contains(&placeholder(name))) {
                self.secret.insert(name.clone(), hosts.clone());
            }
        }
        self.close_networks();
    }

    fn close_networks(&mut self) {
        let Some(member) = &mut self.member else { return };
        // `check_gateway` refuses the host's network.
        member.is_filtered = !member.networks.is_empty() || self.network == Network::Host;
        member.networks.iter_mut().for_each(|network| network.is_internal = true);
        if !member.networks.is_empty() {
            // A raw socket would pass the filter, and reach the engine's machine.
            member.usual_capabilities.retain(|name| name != "NET_RAW");
            self.network = Network::Internal;
            self.publish.clear();
        }
    }

    /// Refuses a filter that could not be enforced.
    pub fn check_gateway(&self) -> Result<()> {
        if !self.is_filtered() {
            return Ok(());
        }
        let option = match self {
            Self { public: true, .. } => "--network public",
            _ if self.allow.is_empty() && !self.secret.is_empty() => "--secret",
            _ => "--allow",
        };
        let refusal = |what: &str, hint: &str| {
            Err(Error::new(Code::Unsupported, format!("{option} cannot be enforced {what}")).with_hint(hint))
        };
        let networks = self.member.as_ref().map_or(&[][..], |member| &member.networks);
        let can_get_past = |name: &&String| ["ALL", "NET_ADMIN", "NET_RAW"].contains(&name.as_str());
        let is_local = self.backend() == BackendKind::Local;
        match self.backend() {
            BackendKind::Ssh => refusal(
                "on an SSH host, which is its own boundary",
                "Use a container there: DOCKER_HOST=ssh://HOST with --image.",
            ),
            BackendKind::ExistingContainer => {
                refusal("in a container that exists", "Let Cofferdam make the container (--image).")
            }
            _ if self.names_network && self.network == Network::None && !self.public => Err(Error::invalid(
                format!("--network none and {option} exclude each other"),
                "Leave out --network: the sandbox then reaches only the hosts that are named.",
            )),
            _ if self.network == Network::On && is_local && self.allow.iter().all(adds_to_on) => Ok(()),
            _ if !matches!(self.network, Network::None | Network::Internal) => refusal(
                &format!("with --network {}", self.network.name()),
                "Make the sandbox without that, or with --network public to reach every public host as well.",
            ),
            _ if self.privileged => refusal("with --privileged", "Leave one out."),
            _ if let Some(network) = networks.iter().find(|network| network.is_external) => {
                refusal(&format!("on the external network {}", network.name), "Take the service off it.")
            }
            _ if let Some(name) = self.cap_add.iter().find(can_get_past)
                && (self.kubernetes || !networks.is_empty()) =>
            {
                refusal(&format!("with the capability {name}, in a pod or a group"), "Leave one out.")
            }
            _ if !self.publish.is_empty() => Err(Error::invalid(
                format!("ports cannot be published with {option}"),
                "Reach the port with `cofferdam forward`.",
            )),
            _ => Ok(()),
        }
    }

    /// Takes entries off the list, and fails if what they name could still be reached.
    pub fn disallow(&mut self, unwanted: &BTreeSet<String>) -> Result<()> {
        self.allow = destination::without(&self.allow, unwanted);
        let staying = Destination::all(&self.allow);
        for gone in Destination::all(unwanted) {
            let wider = staying.iter().find(|wider| wider.includes(&gone)).map(Destination::to_string);
            let has_it = |hosts| Destination::all(hosts).iter().any(|it| it.includes(&gone));
            let secret = self
                .secret
                .iter()
                .find(|(_, hosts)| has_it(*hosts))
                .map(|(name, _)| format!("the secret {name}"));
            let is_open = !matches!(self.network, Network::None | Network::Internal) || self.public;
            let open =
                (is_open && gone.block().is_none()).then(|| format!("--network {}", self.network_name()));
            if let Some(wider) = wider.or(secret).or(open) {
                return Err(Error::invalid(
                    format!("{gone} would still be reached, through {wider}"),
                    "Take that off too. A network and a secret's hosts change only with `up --recreate`.",
                ));
            }
        }
        Ok(())
    }
}

/// Anything else on the list would look like a limit, and be none.
fn adds_to_on(entry: &String) -> bool {
    let is_closed = |block: ipnet::IpNet| match block.addr() {
        std::net::IpAddr::V4(address) => address.is_loopback() || address.is_link_local(),
        std::net::IpAddr::V6(address) => address.is_loopback(),
    };
    Destination::all([entry]).iter().all(|destination| destination.block().is_some_and(is_closed))
}
