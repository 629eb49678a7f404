//! What all of a sandbox's connections share: its rules, its authority and the way out.

use std::error::Error;
use std::rc::Rc;

use cofferdam_api::{Contact, tls};
use cofferdam_protocol::tunnel::Configuration;
use rustls::ClientConfig;
use tokio::sync::watch;

use crate::access::Access;
use crate::authority::{self, Authority};
use crate::secrets::Secret;
use crate::upstream::Upstream;

#[derive(Clone, Default, PartialEq)]
pub struct Rules {
    /// Its list has the secrets' hosts too.
    pub access: Access,
    pub secrets: Vec<Secret>,
    /// Whether a name with no dot may be a service's that has yet to start.
    pub has_peers: bool,
    pub own_variables: Vec<String>,
}

pub struct Gateway {
    pub(crate) rules: watch::Sender<Rules>,
    pub(crate) upstream: Upstream,
    pub(crate) authority: Option<Authority>,
    /// `None` on a machine that trusts nobody.
    pub(crate) verifying: Option<ClientConfig>,
    /// In PEM.
    trusted: String,
    pub(crate) record: Box<dyn Fn(Contact)>,
}

impl Gateway {
    /// A sandbox that has secrets needs a `key` from [`new_key`](crate::new_key). `record` is told of a refusal before the
    /// sandbox is.
    pub fn new(key: Option<&[u8]>, record: impl Fn(Contact) + 'static) -> Result<Rc<Self>, Box<dyn Error>> {
        let (of_the_host, authority) = (authority::of_the_host(), key.map(Authority::new).transpose()?);
        let trusted = of_the_host
            .iter()
            .chain(authority.iter().map(Authority::certificate))
            .map(authority::pem)
            .collect();
        let verifying = authority.as_ref().and_then(|_| tls::client_config(Some(of_the_host)).ok());
        let (rules, upstream) = (watch::Sender::default(), Upstream::from_environment());
        Ok(Rc::new(Self { rules, upstream, authority, verifying, trusted, record: Box::new(record) }))
    }

    /// Cuts the connections that these do not allow. False if they are the same as before.
    pub fn set(&self, rules: Rules) -> bool {
        self.rules.send_if_modified(|own| std::mem::replace(own, rules) != *own)
    }

    pub(crate) fn configuration(&self) -> Configuration {
        let Rules { access, own_variables, .. } = &*self.rules.borrow();
        Configuration {
            authorities: self.trusted.clone(),
            own_variables: own_variables.clone(),
            loopback: access.loopback(),
        }
    }
}
