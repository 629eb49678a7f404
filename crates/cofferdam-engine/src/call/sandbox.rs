use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use cofferdam_api::units::LONGEST;
use cofferdam_api::{Code, Done, Error, Notifier, Repair, RepairPolicy, Result, Update};
use cofferdam_protocol::{Answer, Event, Question};
use futures_util::future::BoxFuture;

use crate::job::results::done;
use crate::job::{Connection, GuestClient};
use crate::journal::Seen;
use crate::link::Break;
use crate::link::violation;
use crate::record::{Life, Record};
use crate::state_folder::{RESTORING, StateFolder};
use crate::supervisor::{Expired, Intent, Supervisor, explain};
use crate::support::boxed;
use crate::support::lock::{Lock, locked};
use crate::support::patience::Patience;

/// How long an owner whose link broke leaves the reconnecting to its calls.
const CALLS_FIRST: Duration = Duration::from_millis(500);

/// A handle on a sandbox. Clones share one link, and any number of calls may run on it at once.
#[derive(Clone)]
pub struct Sandbox {
    home: StateFolder,
    repair: Option<RepairPolicy>,
    alias: Option<Arc<Alias>>,
    /// Whether its calls leave the rest of its group as they find it.
    is_alone: bool,
    /// Whether its calls only watch.
    is_passive: bool,
    shared: Arc<Shared>,
}

/// Whose a server's sandbox is, and what the tenant calls it.
struct Alias {
    tenant: String,
    name: String,
}

struct Shared {
    key: i64,
    name: String,
    /// See [`RESTORING`].
    restoring: std::path::PathBuf,
    state: Mutex<State>,
    connecting: tokio::sync::Mutex<()>,
    /// For a group's member: handles on the others, whose links show at once if one of them fails.
    peers: Option<Mutex<Option<Vec<Sandbox>>>>,
    tending: tokio::sync::Mutex<()>,
    /// Held by the owner of an unnamed sandbox, so that others can tell when it is gone.
    _ownership: Option<Lock>,
}

struct State {
    record: Arc<Record>,
    connection: Option<Connection>,
}

impl std::fmt::Debug for Sandbox {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Sandbox").field(&self.name()).finish()
    }
}

impl StateFolder {
    /// A sandbox that exists. It is not contacted until the first call.
    pub fn sandbox(&self, name: &str) -> Result<Sandbox> {
        self.find_sandbox(name)?.ok_or_else(|| self.unknown_name(name))
    }

    /// For a name that nobody typed, so that its absence costs no search for a similar one.
    pub fn find_sandbox(&self, name: &str) -> Result<Option<Sandbox>> {
        let record = self.journal.find(name)?.filter(|record| record.life != Life::Removed);
        Ok(record.map(|record| Sandbox::new(self, record, None)))
    }
}

impl Sandbox {
    /// As its caller knows it.
    pub fn name(&self) -> &str {
        self.alias.as_ref().map_or(self.own_name(), |alias| &alias.name)
    }

    /// As the journal knows it.
    pub fn own_name(&self) -> &str {
        &self.shared.name
    }

    /// Results and errors call it by this name, as a server's tenant does.
    #[must_use]
    pub fn with_alias(self, tenant: &str, name: &str) -> Self {
        Self { alias: Some(Alias { tenant: tenant.into(), name: name.into() }.into()), ..self }
    }

    /// The link that is open has a copy of the record, which must name the same store as this one.
    pub(crate) fn take_up(&self, record: &Record) {
        let State { record: own, connection } = &mut *self.state();
        for copy in connection.iter_mut().map(|connection| &mut connection.record).chain([own]) {
            if copy.spec.tenant != record.spec.tenant || copy.spec.label != record.spec.label {
                Arc::make_mut(copy).spec = record.spec.clone();
            }
        }
    }

    pub(crate) fn tenant(&self) -> Option<&str> {
        self.alias.as_ref().map(|alias| alias.tenant.as_str())
    }

    #[must_use]
    pub fn with_notifier(mut self, notifier: Notifier) -> Self {
        self.home.notifier = notifier;
        self
    }

    /// Changes its record, under its lock.
    pub async fn amend(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let record = self.home.amend(self.key(), change).await?;
        self.state().record = record.into();
        Ok(())
    }

    /// How long calls on this handle try to reach and repair the sandbox, each time they cannot. 30 s by default.
    #[must_use]
    pub fn with_patience(mut self, patience: Duration) -> Self {
        self.home.patience = patience.min(LONGEST);
        self
    }

    /// Which repairs calls on this handle may make, in place of the sandbox's own policy.
    #[must_use]
    pub fn with_repair(self, policy: RepairPolicy) -> Self {
        Self { repair: Some(policy), ..self }
    }

    pub(crate) fn new(home: &StateFolder, record: Record, ownership: Option<Lock>) -> Self {
        let (key, name, restoring) =
            (record.key, record.name.clone(), home.folder(&record.id).join(RESTORING));
        let peers = record.group.as_ref().map(|_| Mutex::default());
        let state = State { record: record.into(), connection: None }.into();
        let shared = Shared {
            key,
            name,
            restoring,
            state,
            connecting: tokio::sync::Mutex::new(()),
            peers,
            tending: tokio::sync::Mutex::new(()),
            _ownership: ownership,
        };
        Self {
            home: home.clone(),
            repair: None,
            alias: None,
            is_alone: false,
            is_passive: false,
            shared: shared.into(),
        }
    }

    #[must_use]
    pub fn alone(self) -> Self {
        Self { is_alone: true, ..self }
    }

    #[must_use]
    pub(crate) fn passive(self) -> Self {
        Self { is_passive: true, ..self.alone() }
    }

    pub(crate) fn is_passive(&self) -> bool {
        self.is_passive
    }

    /// Handles on its group's members as they are now, itself included, each of which acts alone.
    pub fn members(&self) -> Result<Vec<Self>> {
        let Some(peers) = &self.shared.peers else { return Ok(vec![self.clone()]) };
        let records = self.home.journal.members(&self.home.load(self.key())?)?;
        let mut peers = locked(peers);
        let known = Vec::from_iter(peers.take().into_iter().flatten().chain([self.clone()]));
        let handle = |record: Record| match known.iter().find(|known| known.key() == record.key) {
            Some(known) => {
                known.state().record = record.into();
                Self { shared: known.shared.clone(), alias: None, ..self.clone() }.alone()
            }
            None => Self { repair: self.repair, ..Self::new(&self.home, record, None) }.alone(),
        };
        let members = Vec::from_iter(records.into_iter().map(handle));
        *peers = Some(members.iter().filter(|member| member.key() != self.key()).cloned().collect());
        Ok(members)
    }

    pub(crate) fn tends_group(&self) -> bool {
        self.shared.peers.is_some() && !self.is_alone
    }

    /// Whether it is linked to the guest that runs its command.
    pub(super) fn is_serving(&self) -> bool {
        self.current().is_ok_and(|connection| self.record().served_boot == Some(connection.link.hello.boot))
    }

    pub(super) fn is_group_serving(&self) -> bool {
        let are_serving = |peers: &Mutex<Option<Vec<Self>>>| {
            locked(peers)
                .as_ref()
                .is_some_and(|all| all.iter().all(|peer| peer.is_serving() && !peer.lacks_gateway()))
        };
        self.is_serving() && self.shared.peers.as_ref().is_some_and(are_serving)
    }

    pub(super) fn tending(&self) -> &tokio::sync::Mutex<()> {
        &self.shared.tending
    }

    pub fn home(&self) -> &StateFolder {
        &self.home
    }

    pub fn key(&self) -> i64 {
        self.shared.key
    }

    pub(crate) fn patience(&self) -> Duration {
        self.home.patience
    }

    /// As of the last connection.
    pub fn record(&self) -> Arc<Record> {
        self.state().record.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        locked(&self.shared.state)
    }

    /// The open link, or else why the last one broke.
    fn current(&self) -> Result<Connection, Option<(Break, u64)>> {
        match &self.state().connection {
            None => Err(None),
            Some(connection) => match connection.link.broken() {
                None if self.shared.restoring.exists() => Err(None),
                None => Ok(connection.clone()),
                Some(cause) => Err(Some((cause.clone(), connection.link.hello.boot))),
            },
        }
    }

    /// Whether the guest that was last reached is one that the first release started.
    pub(crate) fn has_first_guest(&self) -> bool {
        self.state().connection.as_ref().is_some_and(|connection| connection.link.hello.edition.is_none())
    }

    pub fn is_linked(&self) -> bool {
        self.current().is_ok()
    }

    /// A link to the ready guest, after whatever repairs that takes.
    pub(crate) async fn connect(
        &self,
        patience: &mut Patience,
        repairs: &mut Vec<Repair>,
        is_resuming: bool,
    ) -> Result<Connection> {
        // The link's task gets to see an end-of-file that is waiting, or the call would be lost for nothing.
        tokio::task::yield_now().await;
        tokio::task::yield_now().await;
        if !self.tends_group() {
            return self.connect_alone(patience, repairs, is_resuming).await;
        }
        if !is_resuming && !self.is_group_serving() {
            self.tend_group(Intent::Call(self.repair), patience, repairs).await?;
        }
        let connection = self.connect_alone(patience, repairs, is_resuming).await?;
        if !self.is_serving() {
            // This call has its own end to tell. The next one hears of what fails here.
            let _ = self.tend_group(Intent::Resume(self.repair), patience, repairs).await;
        }
        Ok(connection)
    }

    /// With its gateway, if it has one.
    pub(super) async fn connect_alone(
        &self,
        patience: &mut Patience,
        repairs: &mut Vec<Repair>,
        is_resuming: bool,
    ) -> Result<Connection> {
        if self.is_passive {
            return match self.current() {
                Ok(connection) => Ok(connection),
                Err(_) => self.reach(Intent::Look, patience, repairs, false).await,
            };
        }
        loop {
            let connection = self.link_alone(patience, repairs, is_resuming).await?;
            match self.tend_gateway(&connection, patience, repairs).await {
                Ok(false) if !patience.left().is_zero() => {}
                // A command that runs has its own end to tell.
                Err(error) if !is_resuming => return Err(error),
                _ => return Ok(connection),
            }
        }
    }

    async fn link_alone(
        &self,
        patience: &mut Patience,
        repairs: &mut Vec<Repair>,
        is_resuming: bool,
    ) -> Result<Connection> {
        let last = match self.current() {
            Ok(connection) => return Ok(connection),
            Err(last) => last,
        };
        // One attempt serves all who wait. If each made its own, a slow way in would only get slower.
        let _turn = tokio::time::timeout(patience.left() / 2, self.shared.connecting.lock()).await;
        let made = repairs.len();
        let connection = match self.current() {
            Ok(connection) => connection,
            Err(_) => {
                let looks_down = matches!(last, Some((Break::SandboxDown, _)));
                let intent =
                    if is_resuming { Intent::Resume(self.repair) } else { Intent::Call(self.repair) };
                self.reach(intent, patience, repairs, looks_down).await?
            }
        };
        if let Some((cause, boot)) = last
            && boot == connection.link.hello.boot
            && repairs.len() == made
            && let Some(repair) = explain::reconnection(&cause, repairs)
        {
            let _ = self.home.journal.note_repair(self.key(), &repair, connection.record.generation);
            repairs.push(repair);
        }
        Ok(connection)
    }

    #[boxed]
    pub(crate) async fn reach(
        &self,
        intent: Intent,
        patience: &mut Patience,
        repairs: &mut Vec<Repair>,
        looks_down: bool,
    ) -> Result<Connection> {
        let connection = loop {
            let supervisor = Supervisor::new(&self.home, self.key(), intent, patience, repairs)?;
            // With its type erased, or proving a user's future `Send` could pass the compiler's limit of depth.
            let reaching: BoxFuture<'_, _> = Box::pin(supervisor.reach(looks_down));
            match reaching.await? {
                Ok(connection) => break connection,
                Err(Expired) => self.expire().await?,
            }
        };
        *self.state() = State { record: connection.record.clone(), connection: Some(connection.clone()) };
        if connection.link.hello.has_uncollected {
            self.client(&connection).collect(patience.left()).await;
        }
        if intent == Intent::Up {
            self.tend_gateway(&connection, patience, repairs).await?;
        }
        if connection.record.abandoned_ms.is_some() {
            tokio::spawn(keep_linked(
                self.home.clone(),
                Arc::downgrade(&self.shared),
                connection.link.closed(),
            ));
        }
        Ok(connection)
    }

    /// Changes its limits and labels. Repairs nothing, and wakes nothing.
    pub(crate) async fn update(&self, update: &Update) -> Result<()> {
        let (mut patience, mut repairs) = (Patience::new(self.patience()), Vec::new());
        self.state().record = loop {
            let supervisor =
                Supervisor::new(&self.home, self.key(), Intent::Look, &mut patience, &mut repairs)?;
            match Box::pin(supervisor.update(update)).await? {
                Ok(record) => break record.into(),
                Err(Expired) => self.expire().await?,
            }
        };
        Ok(())
    }

    /// Removes it and fails, unless it turns out to have been given more time.
    async fn expire(&self) -> Result<()> {
        let record = self.home.load(self.key())?;
        if !self.home.confirm_expiry(&record).await? {
            return Ok(());
        }
        let _ = self.home.destroy(&record).await;
        Err(explain::expiry(&record.name))
    }

    /// Asks the guest something that changes nothing, and so can be asked again after a break.
    pub(crate) async fn ask(&self, question: Question) -> Result<Done<Answer>> {
        let (mut patience, mut repairs) = (Patience::new(self.patience()), Vec::new());
        let error = loop {
            let connection = match self.connect(&mut patience, &mut repairs, false).await {
                Ok(connection) => connection,
                Err(error) => break error,
            };
            match tokio::time::timeout(patience.left(), connection.link.ask(question.clone()).next()).await {
                Ok(Some((Event::Answer(value), _))) => {
                    return Ok(done(value, false, connection.record.generation, repairs));
                }
                Ok(Some((Event::Failed(failure), _))) => break Error::from_guest(failure, self.name()),
                Ok(Some(_)) => break violation(self.name(), "it did not answer the question"),
                Ok(None) if let Some(Break::Violation(what)) = connection.link.broken() => {
                    break violation(self.name(), what);
                }
                Ok(None) if !patience.left().is_zero() => {}
                Ok(None) | Err(_) => break explain::failure(Code::Unresponsive, None, &connection.record),
            }
        };
        Err(error.after(repairs))
    }

    pub(super) fn client(&self, connection: &Connection) -> GuestClient {
        GuestClient {
            home: self.home.clone(),
            link: connection.link.clone(),
            record: connection.record.clone(),
        }
    }

    /// A client, if the journal lacks some result and the sandbox answers promptly. Repairs nothing.
    async fn look_in(&self) -> Option<(GuestClient, Duration)> {
        self.home.journal.has_open_calls(self.key()).ok().filter(|has| *has)?;
        let at_most = self.patience().min(Duration::from_secs(2));
        let connection = match self.current() {
            Ok(connection) => connection,
            Err(_) => {
                self.reach(Intent::Look, &mut Patience::new(at_most), &mut Vec::new(), false).await.ok()?
            }
        };
        Some((self.client(&connection), at_most))
    }

    /// Brings finished jobs' results into the journal.
    #[boxed]
    pub async fn collect(&self) {
        if let Some((client, at_most)) = self.look_in().await {
            client.collect(at_most).await;
        }
    }

    /// Does `work`, which ends every job, and keeps what they have printed for the transcript.
    pub(crate) async fn ending_jobs<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut cut_short = Vec::new();
        if let Some((client, at_most)) = self.look_in().await {
            client.collect(at_most).await;
            let _ = tokio::time::timeout(at_most, client.output_so_far(&mut cut_short)).await;
        }
        self.state().connection = None;
        let done = work.await?;
        cut_short
            .iter()
            .try_for_each(|(call, lost)| self.home.journal.conclude(self.key(), call, lost, Seen(false)))?;
        Ok(done)
    }
}

/// An unnamed sandbox stops when it has had no link for a while, so its owner reconnects between calls too.
fn keep_linked(
    home: StateFolder,
    shared: Weak<Shared>,
    link_closed: impl Future<Output = ()> + Send + 'static,
) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        link_closed.await;
        // A call under way reconnects by itself, and reports it.
        tokio::time::sleep(CALLS_FIRST).await;
        let Some(shared) = shared.upgrade() else { return };
        let sandbox = Sandbox { home, repair: None, alias: None, is_alone: true, is_passive: false, shared };
        if let Err(Some(_)) = sandbox.current() {
            let _ = sandbox
                .reach(Intent::Look, &mut Patience::new(sandbox.patience()), &mut Vec::new(), false)
                .await;
        }
    })
}
