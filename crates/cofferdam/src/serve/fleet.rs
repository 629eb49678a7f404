//! Tenants' sandboxes. Each has a random name in the journal, its place, so that no two tenants' names meet on an
//! engine or in a cluster, and one from a pool can take any name.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, Weak};

use cofferdam_api::spec::{Options, check_name, check_name_or_member};
use cofferdam_api::text::{random_id, suggest};
use cofferdam_api::{
    CallOptions, Code, Error, Hint, Perform, Remove, Removed, Repair, Result, Status, Streams,
};
use cofferdam_engine::lock::locked;
use cofferdam_engine::record::member_name;
use cofferdam_engine::{Sandbox, StateFolder};
use tokio::sync::{OwnedMutexGuard, OwnedRwLockReadGuard, RwLock};
use tokio::time::Instant;

use super::policy::Policy;
use super::pool::Pool;
use super::store::{Claim, Store, Usage};
use super::tenants::Tenant;
use crate::tools::Session;

type Queue = tokio::sync::Mutex<()>;
/// Held by whoever makes or changes the sandbox of a name.
type Turn = OwnedMutexGuard<()>;

pub struct Fleet {
    pub home: StateFolder,
    pub store: Arc<Store>,
    pub pools: Vec<Pool>,
    /// Left in pools by a server that was killed.
    pub strays: Vec<String>,
    /// Whether the sandboxes are the folder's own, under their own names, and no tenant's. Others make and remove them.
    pub is_own: bool,
    /// By place.
    entries: Mutex<HashMap<String, Arc<SandboxEntry>>>,
    /// By tenant and name.
    turns: Mutex<HashMap<(String, String), Weak<Queue>>>,
}

/// A sandbox whose link the server keeps.
pub struct SandboxEntry {
    pub claim: Claim,
    /// Under the tenant's name for it.
    pub sandbox: Sandbox,
    pub session: Arc<Session>,
    /// Shared by calls, and taken alone to stop the sandbox for being idle.
    pub activity: Arc<RwLock<()>>,
    /// `None` once it has been stopped for that.
    pub last_used: Mutex<Option<Instant>>,
    /// It was made unasked in place of one that is gone, and no result has said so yet.
    pub replaces_another: AtomicBool,
    /// Rounds of housekeeping since its lease was renewed. A server that was frozen or down has counted none.
    pub unrenewed: AtomicU32,
}

/// Keeps a sandbox from being idle.
pub struct Use {
    entry: Arc<SandboxEntry>,
    _activity: OwnedRwLockReadGuard<()>,
}

impl Drop for Use {
    fn drop(&mut self) {
        *locked(&self.entry.last_used) = Some(Instant::now());
    }
}

impl SandboxEntry {
    pub async fn begin_use(self: &Arc<Self>) -> Use {
        Use { entry: self.clone(), _activity: self.activity.clone().read_owned().await }
    }

    pub async fn status(&self) -> Result<Status> {
        self.sandbox.status().await.map_err(|error| self.sandbox.under_alias(error))
    }

    /// Gives the sandbox a lease of this length from now on.
    pub async fn lease(&self, lease_ms: u64) -> Result<()> {
        self.unrenewed.store(0, Ordering::Relaxed);
        self.sandbox
            .amend(|record| record.lease_ms = Some(lease_ms))
            .await
            .map_err(|error| self.sandbox.under_alias(error))
    }
}

impl Claim {
    /// One for each sandbox that `spec` comes to.
    fn for_all_of(&self, spec: &Options) -> Vec<(Self, Usage)> {
        let claim = |(position, own): (usize, &Options)| {
            let service = own.member.as_ref().map_or("", |member| &member.service);
            let [place, name] = [&self.place, &self.name].map(|main| member_name(main, position, service));
            (Self { place, name, tenant: self.tenant.clone() }, Usage::of(own))
        };
        spec.with_others().enumerate().map(claim).collect()
    }

    fn rename_in(&self, error: Error) -> Error {
        error.renaming(&self.place, &self.name)
    }
}

impl Fleet {
    pub fn open(home: StateFolder, store: Arc<Store>, policy: &Policy) -> Result<Self> {
        let (pools, strays) = (policy.pools.iter().cloned().map(Pool::new).collect(), store.pooled()?);
        Ok(Self {
            home,
            store,
            pools,
            strays,
            is_own: false,
            entries: Mutex::default(),
            turns: Mutex::default(),
        })
    }

    pub fn not_found(&self, tenant: &str, name: &str) -> Error {
        let own = self.store.living(Some(tenant)).unwrap_or_default();
        let others = own.iter().map(|claim| claim.name.as_str()).filter(|other| *other != name);
        let hint = suggest(name, others, Hint::ListSandboxes.text());
        Error::new(
            Code::SandboxNotFound,
            format!("there is no sandbox {:?}", cofferdam_api::text::clip(name, 100)),
        )
        .with_hint(hint)
    }

    pub fn find(&self, tenant: &str, name: &str) -> Result<Arc<SandboxEntry>> {
        let own = || Some(Claim { place: name.into(), tenant: tenant.into(), name: name.into() });
        let claim = if self.is_own { own() } else { self.store.find(tenant, name)? };
        let claim = claim.ok_or_else(|| self.not_found(tenant, name))?;
        self.hold(claim)?.ok_or_else(|| self.not_found(tenant, name))
    }

    /// Every place that has had this name, oldest first.
    pub fn places(&self, tenant: &str, name: &str) -> Result<Vec<String>> {
        if self.is_own { Ok(vec![name.into()]) } else { self.store.history(tenant, name) }
    }

    /// Gives the tenant's name for a place, if that is or was the tenant's.
    pub fn names(&self, tenant: &str) -> Result<impl Fn(&str) -> Option<String> + use<>> {
        let (names, is_own) = (self.store.names(tenant)?, self.is_own);
        Ok(move |place: &str| if is_own { Some(place.into()) } else { names.get(place).cloned() })
    }

    /// `None` if the journal has no such sandbox, yet or any more.
    pub fn hold(&self, claim: Claim) -> Result<Option<Arc<SandboxEntry>>> {
        let held = locked(&self.entries).get(&claim.place).cloned();
        if let Some(entry) =
            held.filter(|entry| !self.is_own || self.home.load_live(entry.sandbox.key()).is_ok())
        {
            return Ok(Some(entry));
        }
        Ok(self.home.find_sandbox(&claim.place)?.map(|sandbox| self.keep(claim, sandbox)))
    }

    fn keep(&self, claim: Claim, sandbox: Sandbox) -> Arc<SandboxEntry> {
        let sandbox = if self.is_own { sandbox } else { sandbox.with_alias(&claim.tenant, &claim.name) };
        let sandbox = sandbox.with_notifier(self.home.notifier.clone()).with_patience(self.home.patience);
        let (session, last_used) =
            (Session::new(crate::Sandbox::local(sandbox.clone())).into(), Some(Instant::now()).into());
        let mut all = locked(&self.entries);
        let activity = all.get(&claim.place).map(|entry| entry.activity.clone()).unwrap_or_default();
        let entry = Arc::new(SandboxEntry {
            claim,
            sandbox,
            session,
            activity,
            last_used,
            replaces_another: false.into(),
            unrenewed: 0.into(),
        });
        all.insert(entry.claim.place.clone(), entry.clone());
        entry
    }

    fn turn(&self, tenant: &str, name: &str) -> Arc<Queue> {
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
        home: &StateFolder,
        tenant: &Tenant,
        name: &str,
        Order { spec, is_blank, recreate, exclusive, lazy }: Order,
        repairs: &mut Vec<Repair>,
    ) -> Result<(Arc<SandboxEntry>, bool)> {
        check_name_or_member(name)?;
        let turn = self.turn(&tenant.name, name).lock_owned().await;
        let Some(entry) = self.living(tenant, name, &turn).await? else {
            return Ok((self.make(home, tenant, name, spec?, &turn).await?, true));
        };
        if exclusive {
            return Err(Error::name_taken(name));
        }
        let (claim, _use) = (&entry.claim, entry.begin_use().await);
        // If the sandbox is removed meanwhile, `up` makes it from this spec. So it is a whole one, and booked.
        let own = self.home.load(entry.sandbox.key())?.spec;
        let spec = if is_blank { own.clone() } else { spec? };
        let (before, mut after) = (claim.for_all_of(&own), claim.for_all_of(&spec));
        let is_resized = !before
            .iter()
            .map(|(it, usage)| (&it.name, usage))
            .eq(after.iter().map(|(it, usage)| (&it.name, usage)));
        let turns = self.take_names(tenant, &after).await?;
        if is_resized {
            tenant.quota.check_limited(&spec)?;
            for (claim, usage) in &mut after {
                *usage = before
                    .iter()
                    .filter(|(old, _)| old.name == claim.name)
                    .fold(*usage, |new, (_, old)| new.larger(*old));
            }
            self.store.claim(&after, |total| tenant.quota.allow(total))?;
        }
        let made = match lazy && !recreate {
            true => home.find_or_up(&claim.place, spec).await,
            false => home.up_reporting(&claim.place, spec, recreate, repairs).await,
        };
        if let Some(sandbox) = self.find_or_end(claim, &turn)?
            && is_resized
        {
            self.store.claim(&claim.for_all_of(&sandbox.record().spec), |_| Ok(()))?;
        }
        drop(turns);
        self.release_members(claim)?;
        match made.map_err(|error| claim.rename_in(error))? {
            same if !recreate && same.key() == entry.sandbox.key() => Ok((entry.clone(), false)),
            other => Ok((self.keep(claim.clone(), other), false)),
        }
    }

    /// The turns of a group's other members, whose names no other sandbox may have.
    async fn take_names(&self, tenant: &Tenant, claims: &[(Claim, Usage)]) -> Result<Vec<Turn>> {
        let mut turns = Vec::new();
        for (claim, _) in &claims[1..] {
            let turn = self.turn(&tenant.name, &claim.name).lock_owned().await;
            if self
                .living(tenant, &claim.name, &turn)
                .await?
                .is_some_and(|entry| entry.claim.place != claim.place)
            {
                return Err(Error::name_taken(&claim.name));
            }
            turns.push(turn);
        }
        Ok(turns)
    }

    /// The claims of a group's other members.
    pub fn members(&self, main: &Claim) -> Result<Vec<Claim>> {
        self.store.living_below(&main.place)
    }

    fn release_members(&self, main: &Claim) -> Result<()> {
        self.members(main)?.iter().try_for_each(|claim| self.release(claim))
    }

    /// The sandbox of this name, after finishing off one that is on its way out.
    async fn living(&self, tenant: &Tenant, name: &str, turn: &Turn) -> Result<Option<Arc<SandboxEntry>>> {
        let Some(claim) = self.store.find(&tenant.name, name)? else { return Ok(None) };
        if self.home.journal.find(&claim.place)?.is_some_and(|record| record.is_due_for_removal()) {
            self.home.remove(&claim.place).await.map_err(|error| claim.rename_in(error))?;
        }
        if self.find_or_end(&claim, turn)?.is_some() { self.hold(claim) } else { Ok(None) }
    }

    async fn make(
        &self,
        home: &StateFolder,
        tenant: &Tenant,
        name: &str,
        spec: Options,
        turn: &Turn,
    ) -> Result<Arc<SandboxEntry>> {
        check_name(name)?;
        tenant.quota.check_limited(&spec)?;
        let pool = self.pools.iter().find(|pool| pool.fits(&spec));
        let ready = pool.and_then(Pool::take);
        let fresh = || format!("{:.20}.{name:.28}.{}", tenant.name, &random_id()[..12]);
        let place = ready.as_ref().map_or_else(fresh, |sandbox| sandbox.name().into());
        let claim = Claim { place, tenant: tenant.name.clone(), name: name.into() };
        let claims = claim.for_all_of(&spec);
        let claiming = self.take_names(tenant, &claims).await;
        let turns = match claiming
            .and_then(|turns| self.store.claim(&claims, |total| tenant.quota.allow(total)).map(|()| turns))
        {
            Ok(turns) => turns,
            Err(error) => {
                pool.zip(ready).into_iter().for_each(|(pool, sandbox)| pool.put(sandbox));
                return Err(error);
            }
        };
        let making = async {
            if let Some(sandbox) = ready {
                self.hand_over(&sandbox, spec.clone()).await?;
                // One that has broken while it waited is mended below, before it is anyone's.
                if sandbox.is_linked() {
                    return Ok(sandbox);
                }
            }
            home.up_reporting(&claim.place, spec, false, &mut Vec::new()).await
        };
        let made = making.await;
        drop(turns);
        self.release_members(&claim)?;
        match made {
            Ok(sandbox) => Ok(self.keep(claim, sandbox)),
            Err(error) => self.find_or_end(&claim, turn).and(Err(claim.rename_in(error))),
        }
    }

    async fn hand_over(&self, sandbox: &Sandbox, spec: Options) -> Result<()> {
        let now = cofferdam_api::units::now_ms();
        self.home.keep_secrets(&sandbox.record(), &spec)?;
        for member in sandbox.members()? {
            let amending = self.home.amend(member.key(), |record| {
                (record.spec, record.created_ms) =
                    (std::mem::take(&mut record.spec).with_lifetime_of(&spec), now);
            });
            amending.await?;
            self.home.journal.begin_transcript(member.key())?;
        }
        Ok(())
    }

    /// Cleans up after an `up` that was dropped.
    pub async fn abandon_start(&self, tenant: &str, name: &str) -> Result<()> {
        let Some(claim) = self.store.find(tenant, name)? else { return Ok(()) };
        self.home.abandon_start(&claim.place).await.map_err(|error| claim.rename_in(error))?;
        self.release_members(&claim).and(self.release(&claim))
    }

    pub async fn remove(&self, entry: &SandboxEntry, options: CallOptions) -> Result<Removed> {
        let removed = entry.sandbox.perform(Remove {}, options, Streams::new()).await?;
        self.release_members(&entry.claim).and(self.release(&entry.claim)).map(|()| removed)
    }

    /// Frees the name and the quota of a sandbox that the journal no longer has, unless it is being made.
    pub fn release(&self, claim: &Claim) -> Result<()> {
        match self.turn(&claim.tenant, &claim.name).try_lock_owned() {
            Ok(turn) => self.find_or_end(claim, &turn).map(drop),
            Err(_) => Ok(()),
        }
    }

    /// The claim's sandbox. If the journal has none, the claim ends.
    fn find_or_end(&self, claim: &Claim, _turn: &Turn) -> Result<Option<Sandbox>> {
        let sandbox = self.home.find_sandbox(&claim.place)?;
        if sandbox.is_none() {
            locked(&self.entries).remove(&claim.place);
            self.store.end(&claim.place)?;
        }
        Ok(sandbox)
    }
}

/// What a tenant asks `up` for.
pub struct Order {
    /// Or why the policy refuses it, which does not matter if it is blank and the sandbox exists.
    pub spec: Result<Options>,
    pub is_blank: bool,
    pub recreate: bool,
    pub exclusive: bool,
    pub lazy: bool,
}
