//! Who is calling, and how much each tenant may have under way.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};

use cofferdam_api::text::digest;
use cofferdam_api::{Code, Error, Result};
use cofferdam_engine::lock::locked;
use governor::{DefaultDirectRateLimiter, RateLimiter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::controls::Controls;
use super::policy::{DEFAULT_TENANT, Policy, Quota};
use super::reply::Refusal;
use super::store::Store;
use crate::CancellationToken;

/// The id of the token in `COFFERDAM_TOKEN`, which is kept in memory alone.
const FROM_ENVIRONMENT: &str = "environment";
/// Nothing slows down a caller who guesses tokens.
const SHORTEST_SAFE_TOKEN: usize = 20;
/// Bytes of JSON that one tenant's requests may hold at once.
const BODIES: usize = 128 << 20;
const LARGE_RESULTS: usize = 32;
/// Requests to one tenant's previews at once. They have a quota apart, since anyone with a URL can make them.
const VISITS: usize = 256;

/// Gives the token's id, and the token. Only its hash is kept, which is enough for 256 random bits.
pub fn issue_token(store: &Store, tenant: &str) -> Result<(String, String)> {
    cofferdam_api::spec::check_name(tenant)
        .map_err(|error| Error::invalid(format!("{tenant:?} cannot be a tenant's name"), error.hint()))?;
    let (id, token) =
        (cofferdam_api::text::random_id()[..8].to_owned(), format!("cofferdam_{}", random_secret()?));
    store.add_token(&id, tenant, &digest(token.as_bytes())).map(|()| (id, token))
}

/// 256 random bits, in hexadecimal.
pub fn random_secret() -> Result<String> {
    let mut random = [0; 32];
    let drawn = super::listener::cryptography().secure_random.fill(&mut random);
    drawn
        .map(|()| digest(&random))
        .map_err(|_| Error::new(Code::IoError, "the system gave no random numbers"))
}

pub fn environment_token() -> Option<String> {
    Some(std::env::var("COFFERDAM_TOKEN").ok()?.trim().to_owned()).filter(|token| !token.is_empty())
}

/// What the operator should know of the token in `COFFERDAM_TOKEN`.
pub fn token_warning() -> Option<String> {
    environment_token().filter(|token| token.len() < SHORTEST_SAFE_TOKEN).map(|_| {
        format!("COFFERDAM_TOKEN has fewer than {SHORTEST_SAFE_TOKEN} characters and may be guessed; use one from `openssl rand -hex 32`")
    })
}

pub struct Tenants {
    store: Arc<Store>,
    environment_hash: Option<String>,
    /// What the tokens' own come from.
    endings: Endings,
    tenants: Mutex<HashMap<String, Arc<Tenant>>>,
    /// By token id.
    by_token: Mutex<HashMap<String, Endings>>,
}

pub struct Tenant {
    pub name: String,
    pub quota: Quota,
    pub large_results: Arc<Semaphore>,
    pub visits: Arc<Semaphore>,
    pub controls: Arc<Controls>,
    rate: DefaultDirectRateLimiter,
    calls: Arc<Semaphore>,
    streams: Arc<Semaphore>,
    bodies: Arc<Semaphore>,
}

#[derive(Clone)]
pub struct Caller {
    pub tenant: Arc<Tenant>,
    pub token_id: String,
    pub endings: Endings,
}

/// Both come when a token is revoked, and one after the other when the server drains.
#[derive(Clone, Default)]
pub struct Endings {
    /// Streams that only watch are ended.
    pub watching: CancellationToken,
    /// Calls return, and their commands go on as jobs. Transfers are broken off.
    pub waiting: CancellationToken,
}

impl Tenants {
    /// `token` is the default tenant's, beside those in the store.
    pub fn new(store: Arc<Store>, endings: Endings, token: Option<String>) -> Self {
        let environment_hash = token.map(|token| digest(token.as_bytes()));
        Self { store, environment_hash, endings, tenants: Mutex::default(), by_token: Mutex::default() }
    }

    pub fn identify(&self, authorization: Option<&str>, policy: &Policy) -> Result<Caller> {
        self.find(authorization).map(|(token_id, tenant)| self.caller(token_id, tenant, policy))
    }

    /// True also if that cannot be told.
    pub fn is_token(&self, authorization: Option<&str>) -> bool {
        !self.find(authorization).is_err_and(|error| error.code() == Code::Unauthorized)
    }

    /// The token's id and tenant. Hashes are compared, so the time that it takes tells nothing of a token.
    fn find(&self, authorization: Option<&str>) -> Result<(String, String)> {
        let unknown = |why| Error::new(Code::Unauthorized, why);
        let (_, token) = authorization
            .and_then(|header| header.trim().split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or_else(|| unknown("the request has no token"))?;
        let hash = digest(token.trim().as_bytes());
        if self.environment_hash.as_ref() == Some(&hash) {
            return Ok((FROM_ENVIRONMENT.into(), DEFAULT_TENANT.into()));
        }
        self.store.token_by_hash(&hash)?.ok_or_else(|| unknown("the token is unknown, or was revoked"))
    }

    pub fn caller(&self, token_id: String, name: String, policy: &Policy) -> Caller {
        let tenant = locked(&self.tenants)
            .entry(name)
            .or_insert_with_key(|name| Tenant::new(name, policy).into())
            .clone();
        let Endings { watching, waiting } = &self.endings;
        let own = || Endings { watching: watching.child_token(), waiting: waiting.child_token() };
        let endings = locked(&self.by_token).entry(token_id.clone()).or_insert_with(own).clone();
        Caller { tenant, token_id, endings }
    }

    pub fn end_revoked_work(&self) -> Result<()> {
        let revoked = self.store.tokens()?.into_iter().filter(|token| token.revoked.is_some());
        for endings in revoked.filter_map(|token| locked(&self.by_token).remove(&token.id)) {
            endings.watching.cancel();
            endings.waiting.cancel();
        }
        Ok(())
    }
}

impl Tenant {
    fn new(name: &str, policy: &Policy) -> Self {
        let quota = policy.quota(name);
        let rate = NonZeroU32::new(quota.requests_per_second).unwrap_or(NonZeroU32::MIN);
        let [calls, streams, bodies, large_results, visits] =
            [quota.calls as usize, quota.streams as usize, BODIES, LARGE_RESULTS, VISITS]
                .map(|permits| Semaphore::new(permits).into());
        Self {
            name: name.into(),
            quota,
            rate: RateLimiter::direct(governor::Quota::per_second(rate)),
            calls,
            streams,
            bodies,
            large_results,
            visits,
            controls: Arc::default(),
        }
    }

    pub fn count_request(&self) -> Result<(), Refusal> {
        let too_fast = |_| Refusal::too_many(format!("{} requests a second", self.quota.requests_per_second));
        self.rate.check().map_err(too_fast)
    }

    pub fn begin_call(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let too_many = |_| Refusal::too_many(format!("{} calls at once", self.quota.calls));
        self.calls.clone().try_acquire_owned().map_err(too_many)
    }

    pub fn begin_stream(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let too_many = |_| Refusal::too_many(format!("{} open streams", self.quota.streams));
        self.streams.clone().try_acquire_owned().map_err(too_many)
    }

    pub fn hold_bytes(&self, count: usize) -> Result<OwnedSemaphorePermit, Refusal> {
        let too_many = |_| Refusal::too_many("128 MiB of JSON bodies at once".into());
        self.bodies.clone().try_acquire_many_owned(count.min(BODIES) as u32).map_err(too_many)
    }
}
