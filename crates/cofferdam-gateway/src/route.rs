//! Judges where a connection goes, and each name that is asked for on it.

use std::io;
use std::net::IpAddr;
use std::rc::Rc;

use cofferdam_api::spec::Host;
use cofferdam_api::spec::destination::WEB_PORTS;
use cofferdam_api::text::clip;
use cofferdam_api::{Contact, Endpoint};
use hyper::body::Incoming;
use hyper::header::{HOST, HeaderValue};
use hyper::http::uri::Authority as UriAuthority;
use hyper::{Method, Request, StatusCode};

use crate::access::Access;
use crate::addresses::Kind;
use crate::gateway::Gateway;
use crate::hello::Hello;
use crate::http::Problem;
use crate::opening::Opening;

const NOT_PUBLIC: &str = "its address is not public, so the list must have that address too";
const FOR_THE_OPERATOR: &str = "its address is not public, so only the server's operator can open it";

/// Why a connection or a request goes nowhere.
pub enum Refusal {
    /// With the cause, unless it is simply not on the list.
    Blocked(Host, Option<&'static str>),
    Unreachable(io::Error),
}

/// Where one connection goes.
pub struct Route {
    pub gateway: Rc<Gateway>,
    pub host: Host,
    pub port: u16,
    /// Each has been judged. With none, only a proxy can find the host.
    pub addresses: Vec<IpAddr>,
}

impl Route {
    pub async fn find(&mut self) -> Result<(), Refusal> {
        let Self { gateway, host, port, .. } = &*self;
        if let access = &gateway.rules.borrow().access
            && !access.admits(host, *port)
        {
            let is_tenants = access.of_the_operator.is_some()
                && matches!(host, Host::Address(it) if Kind::of(*it) != Kind::Public);
            return Err(Refusal::Blocked(host.clone(), is_tenants.then_some(FOR_THE_OPERATOR)));
        }
        let found = gateway.upstream.addresses(host).await;
        let (permitted, others): (Vec<_>, Vec<_>) = found
            .into_iter()
            .partition(|address| gateway.rules.borrow().access.permits(host, *port, *address));
        // A proxy chooses among the addresses by itself.
        if !others.is_empty() && (permitted.is_empty() || gateway.upstream.has_proxy(host)) {
            let is_tenants = gateway.rules.borrow().access.of_the_operator.is_some();
            return Err(Refusal::Blocked(
                host.clone(),
                Some(if is_tenants { FOR_THE_OPERATOR } else { NOT_PUBLIC }),
            ));
        }
        self.addresses = permitted;
        Ok(())
    }

    /// Whether the server at its end may be asked for this host.
    pub fn takes(&self, access: &Access, host: &Host) -> bool {
        access.admits(host, self.port) && self.addresses.iter().all(|it| access.permits(host, self.port, *it))
    }

    /// Whether its server could be reached as a bare address, so that there is no name to hold it to.
    pub fn is_open(&self) -> bool {
        let access = &self.gateway.rules.borrow().access;
        !self.addresses.is_empty()
            && self.addresses.iter().all(|it| access.admits(&Host::Address(*it), self.port))
    }

    /// Many hosts may share a server, so the name that it is given is judged too.
    pub fn check_name(&self, name: &str) -> Result<Host, Refusal> {
        match Host::parse(name) {
            Some(host) if self.is_open() || self.takes(&self.gateway.rules.borrow().access, &host) => {
                Ok(host)
            }
            Some(host) => Err(Refusal::Blocked(host, Some("another host's server was asked for it"))),
            None => Err(Refusal::Blocked(self.host.clone(), Some("the name that it asks for is not valid"))),
        }
    }

    pub fn check_authority(&self, named: &[u8]) -> Result<Host, Refusal> {
        let named = UriAuthority::try_from(named).ok().filter(|it| !it.as_str().contains('@'));
        self.check_name(named.as_ref().map_or("", UriAuthority::host))
    }

    /// Gives the host that the client asks for.
    pub fn check(&self, opening: &Opening) -> Result<Host, Refusal> {
        match opening {
            Opening::Tls(Hello { name: Some(name), .. }) => self.check_name(name),
            Opening::BadTls if !self.is_open() => {
                Err(Refusal::Blocked(self.host.clone(), Some("its TLS hello cannot be read")))
            }
            _ => Ok(self.host.clone()),
        }
    }

    pub fn record(&self, host: &Host, allowed: bool, cause: Option<String>) {
        let endpoint =
            Endpoint { host: host.to_string(), port: self.port, cause: cause.map(|cause| clip(&cause, 200)) };
        (self.gateway.record)(Contact { endpoint, allowed, is_last: false });
    }

    /// Records it, and gives it in words.
    pub fn problem(&self, refusal: Refusal) -> Problem {
        match refusal {
            Refusal::Blocked(host, cause) => {
                self.record(&host, false, cause.map(String::from));
                let cause = cause.unwrap_or("this sandbox may not reach it");
                Problem(StatusCode::FORBIDDEN, format!("{} is blocked: {cause}", host.with_port(self.port)))
            }
            Refusal::Unreachable(error) => {
                self.record(&self.host, true, Some(error.to_string()));
                Problem(
                    StatusCode::BAD_GATEWAY,
                    format!("{} cannot be reached: {error}", self.host.with_port(self.port)),
                )
            }
        }
    }

    pub fn is_web_port(&self) -> bool {
        WEB_PORTS.contains(&self.port)
    }

    pub fn has_secret_for(&self, host: &Host) -> bool {
        self.gateway.rules.borrow().secrets.iter().any(|secret| secret.is_for(host, self.port))
    }

    /// The hosts that a request names, in its target and its headers.
    pub fn names_in(&self, request: &Request<Incoming>) -> Result<Vec<Host>, Problem> {
        if request.method() == Method::CONNECT {
            return Err(self.problem(Refusal::Blocked(self.host.clone(), Some("it was asked to be a proxy"))));
        }
        let in_target = request.uri().authority().map(|named| named.as_str().as_bytes());
        let named = request.headers().get_all(HOST).iter().map(HeaderValue::as_bytes).chain(in_target);
        named
            .map(|named| self.check_authority(named))
            .collect::<Result<_, _>>()
            .map_err(|refusal| self.problem(refusal))
    }
}
