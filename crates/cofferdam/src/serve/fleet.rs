//! Tenants' sandboxes. Each has a random name in the journal, its place, so that no two tenants' names meet on an
//! engine or in a cluster, and one from a pool can take any name.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use serde_json::Value;
use tokio::sync::{OwnedMutexGuard, OwnedRwLockReadGuard, RwLock};
use tokio::time::Instant;

use super::pool::Pool;
use super::store::{Claim, Store};
use super::tenants::Tenant;
use super::{Policy, locked};
use crate::error::{Code, Error, Result};
use crate::home::random_id;
use crate::record::Record;
use crate::spec::check_name;
use crate::supervisor::Patience;
use crate::text::suggest;
use crate::tools::Session;
use crate::{Home, Repair, Sandbox, Spec, Status};

pub struct Fleet {
    pub home: Home,
    pub store: Arc<Store>,
    pub pools: Vec<Pool>,
    /// Left in pools by a server that was killed.
    pub strays: Vec<String>,
    /// By place.
    held: Mutex<HashMap<String, Arc<Held>>>,
    /// By tenant and name.
    turns: Mutex<HashMap<(String, String), Weak<tokio::sync::Mutex<()>>>>,
}

/// A sandbox whose link the server keeps.
pub struct Held {
    pub claim: Claim,
    pub session: Arc<Session>,
    /// Shared by calls, and taken alone to stop the sandbox for being idle.
    pub activity: Arc<RwLock<()>>,
    /// `None` once it has been stopped for that.
    pub last_used: Mutex<Option<Instant>>,
}

/// Keeps a sandbox from being idle.
pub struct Use {
    held: Arc<Held>,
    _activity: OwnedRwLockReadGuard<()>,
}

impl Drop for Use {
    fn drop(&mut self) {
        *locked(&self.held.last_used) = Some(Instant::now());
    }
}

impl Held {
    pub async fn begin_use(self: &Arc<Self>) -> Use {
        Use { held: self.clone(), _activity: self.activity.clone().read_owned().await }
    }

    pub async fn status(&self) -> Result<Status> {
        let status = self.session.sandbox.status().await.map_err(|error| self.claim.rename_in(error))?;
        Ok(Status { name: self.claim.name.clone(), ..status })
    }
}

impl Claim {
    /// Puts the tenant's name for the sandbox where its place is named.
    pub fn rename_in(&self, error: Error) -> Error {
        let renamed = serde_json::json!(error).to_string().replace(&self.place, &self.name);
        serde_json::from_str::<Error>(&renamed)
            .map_or(error.clone(), |renamed| renamed.after(error.repairs().into()))
    }

    pub fn publish(&self, result: Result<Value>) -> Result<Value> {
        let mut result = result.map_err(|error| self.rename_in(error))?;
        if let Some(name) = result.get_mut("sandbox") {
            *name = self.name.clone().into();
        }
        Ok(result)
    }
}

impl Fleet {
    pub fn open(home: Home, store: Arc<Store>, policy: &Policy) -> Result<Self> {
        let pools = policy.pools.iter().map(|(name, size, settings)| {
            Ok(Pool::new(name, *size, policy.admit_settings(settings.clone())?))
        });
        let (pools, strays) = (pools.collect::<Result<_>>()?, store.pooled()?);
        Ok(Self { home, store, pools, strays, held: Mutex::default(), turns: Mutex::default() })
    }

    pub fn not_found(&self, tenant: &str, name: &str) -> Error {
        let own = self.store.living(Some(tenant)).unwrap_or_default();
        let others = own.iter().map(|claim| claim.name.as_str()).filter(|other| *other != name);
        let hint = suggest(name, others, "GET /v1/sandboxes lists yours, and PUT makes one.");
        Error::new(Code::SandboxNotFound, format!("there is no sandbox {:?}", crate::text::clip(name, 100)))
            .with_hint(hint)
    }

    pub fn find(&self, tenant: &str, name: &str) -> Result<Arc<Held>> {
        let claim = self.store.find(tenant, name)?.ok_or_else(|| self.not_found(tenant, name))?;
        self.hold(claim)?.ok_or_else(|| self.not_found(tenant, name))
    }

    /// `None` if the journal has no such sandbox, yet or any more.
    pub fn hold(&self, claim: Claim) -> Result<Option<Arc<Held>>> {
        if let Some(held) = locked(&self.held).get(&claim.place) {
            return Ok(Some(held.clone()));
        }
        match self.home.sandbox(&claim.place) {
            Err(error) if error.code() == Code::SandboxNotFound => Ok(None),
            sandbox => Ok(Some(self.keep(claim, sandbox?))),
        }
    }

    fn keep(&self, claim: Claim, sandbox: Sandbox) -> Arc<Held> {
        let (session, last_used) = (Session::new(sandbox).into(), Some(Instant::now()).into());
        let held = Arc::new(Held { claim, session, activity: Arc::default(), last_used });
        locked(&self.held).insert(held.claim.place.clone(), held.clone());
        held
    }

    fn turn(&self, tenant: &str, name: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut turns = locked(&self.turns);
        turns.retain(|_, turn| turn.strong_count() > 0);
        let slot = turns.entry((tenant.into(), name.into())).or_default();
        slot.upgrade().unwrap_or_else(|| {
            let turn = Arc::default();
            *slot = Arc::downgrade(&turn);
            turn
        })
    }

    /// Makes the sandbox or brings it back. Gives true if it is new. With no spec, one that exists is taken as it is.
    pub async fn up(
        &self,
        tenant: &Tenant,
        name: &str,
        Order { spec, is_blank, recreate }: Order,
        repairs: &mut Vec<Repair>,
    ) -> Result<(Arc<Held>, bool)> {
        check_name(name)?;
        let turn = self.turn(&tenant.name, name).lock_owned().await;
        let mut known = self.store.find(&tenant.name, name)?;
        if let Some(claim) = &known {
            if self.home.sandbox(&claim.place).is_ok_and(|sandbox| sandbox.record().has_expired()) {
                Box::pin(self.home.remove(&claim.place)).await?;
            }
            known = known.filter(|claim| !self.end_if_removed(claim, &turn).unwrap_or(false));
        }
        let is_new = known.is_none();
        let spec = if is_blank && !is_new { Spec::default() } else { spec? };
        let pooled = self.pools.iter().find(|pool| is_new && pool.fits(&spec));
        let ready = pooled.and_then(Pool::take);
        let claim = known.unwrap_or_else(|| {
            let fresh = || format!("{:.20}.{name:.28}.{}", tenant.name, &random_id()[..12]);
            let place = ready.as_ref().map_or_else(fresh, |sandbox| sandbox.name().into());
            Claim { place, tenant: tenant.name.clone(), name: name.into() }
        });
        let book = |spec: &Spec| {
            self.store.claim(&claim, tenant.quota.usage(&spec.0)?, |total| tenant.quota.allow(total))
        };
        let booked = if is_new || (recreate && !is_blank) { book(&spec) } else { Ok(()) };
        let made = match (booked, pooled.zip(ready)) {
            (Err(error), ready) => {
                ready.into_iter().for_each(|(pool, sandbox)| pool.put(sandbox));
                return Err(error);
            }
            (Ok(()), Some((_, sandbox))) => self.hand_over(sandbox, spec).await,
            (Ok(()), None) => Box::pin(self.home.up_reporting(&claim.place, spec, recreate, repairs)).await,
        };
        match made {
            Ok(sandbox) => Ok((self.keep(claim, sandbox), is_new)),
            Err(error) => {
                // What a failed change had booked goes back to what the sandbox has.
                if let (false, Ok(sandbox)) =
                    (self.end_if_removed(&claim, &turn)?, self.home.sandbox(&claim.place))
                {
                    let _ = book(&Spec(sandbox.record().spec.clone()));
                }
                Err(claim.rename_in(error))
            }
        }
    }

    async fn hand_over(&self, sandbox: Sandbox, Spec(spec): Spec) -> Result<Sandbox> {
        let amended = self.amend(&sandbox, |record| {
            let own = &mut record.spec;
            (own.label, own.idle, own.ttl, own.repair) = (spec.label, spec.idle, spec.ttl, spec.repair);
            record.created_ms = crate::units::now_ms();
        });
        amended.await.map(|()| sandbox)
    }

    pub async fn amend(&self, sandbox: &Sandbox, change: impl FnOnce(&mut Record)) -> Result<()> {
        let _lock = self.home.lock(&sandbox.record(), &mut Patience::new(self.home.patience)).await?;
        let mut record = self.home.load_live(sandbox.key())?;
        change(&mut record);
        self.home.journal.save(&mut record)
    }

    pub async fn remove(&self, held: &Held) -> Result<()> {
        held.session.sandbox.remove().await.map_err(|error| held.claim.rename_in(error))?;
        self.release(&held.claim)
    }

    /// Frees the name and the quota of a sandbox that the journal no longer has, unless it is being made.
    pub fn release(&self, claim: &Claim) -> Result<()> {
        match self.turn(&claim.tenant, &claim.name).try_lock_owned() {
            Ok(turn) => self.end_if_removed(claim, &turn).map(drop),
            Err(_) => Ok(()),
        }
    }

    fn end_if_removed(&self, claim: &Claim, _turn: &OwnedMutexGuard<()>) -> Result<bool> {
        match self.home.sandbox(&claim.place) {
            Err(error) if error.code() == Code::SandboxNotFound => {
                locked(&self.held).remove(&claim.place);
                self.store.end(&claim.place).map(|()| true)
            }
            found => found.map(|_| false),
        }
    }
}

/// What a tenant asks `up` for.
pub struct Order {
    /// Or why the policy refuses it, which does not matter if it is blank and the sandbox exists.
    pub spec: Result<Spec>,
    pub is_blank: bool,
    pub recreate: bool,
}
