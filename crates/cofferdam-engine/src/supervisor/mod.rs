//! Gets a link to a ready guest: dial, observe, decide, repair, and again.
//!
//! Anyone may look, and only the holder of the sandbox's lock may act, on what it saw since the record last
//! changed. So ten callers who meet one fault make one repair. Each intent is saved before it is carried
//! out, so that another process can finish the repair of one that was killed.

mod decide;
mod dial;
pub mod explain;
mod prepare;
mod restore;
#[cfg(test)]
mod tests;
mod update;

use std::sync::Arc;
use std::time::Duration;

use cofferdam_api::spec::BackendKind;
use cofferdam_api::{Code, Error, Repair, RepairPolicy, Result, Update};
use cofferdam_protocol::exit;
use tokio::time::{Instant, timeout};

use self::decide::{History, Situation, Step, Symptom, decide};
use self::dial::{Dialed, Dialer};
use crate::backend::{Backend, ObservedState, Stop};
use crate::job::Connection;
use crate::link::Link;
use crate::record::{Life, Record, Root};
use crate::state_folder::StateFolder;
use crate::support::lock::Lock;
use crate::support::patience::Patience;

const DEATHS_COUNT_FOR: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    /// With the policy that overrides the sandbox's own.
    Call(Option<RepairPolicy>),
    /// As `Call`, for one that is under way. It does not wake a sandbox that was stopped under it on purpose.
    Resume(Option<RepairPolicy>),
    Up,
    /// As `Up`, for the caller who has just asked for a restore.
    Restore,
    /// Connects only if nothing needs doing.
    Look,
}

/// The sandbox has reached its time to live. Removing it is the caller's part.
pub struct Expired;

pub struct Supervisor<'a> {
    home: &'a StateFolder,
    intent: Intent,
    patience: &'a mut Patience,
    repairs: &'a mut Vec<Repair>,
    record: Record,
    backend: Arc<dyn Backend>,
    lock: Option<Lock>,
    history: History,
    /// When pulling, set-up and readiness must be done.
    start_deadline: Option<Instant>,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        home: &'a StateFolder,
        key: i64,
        intent: Intent,
        patience: &'a mut Patience,
        repairs: &'a mut Vec<Repair>,
    ) -> Result<Self> {
        let record = home.load(key)?;
        let backend = home.backend(&record)?;
        Ok(Self {
            home,
            intent,
            patience,
            repairs,
            record,
            backend,
            lock: None,
            history: History::default(),
            start_deadline: None,
        })
    }

    /// `looks_down` skips the first dial, when the last link has just shown that it would fail.
    pub async fn reach(mut self, looks_down: bool) -> Result<Result<Connection, Expired>> {
        let reached = self.try_reach(looks_down).await;
        let record = self.unless_expired(reached)?;
        Ok(record.map(|(link, record)| Connection { link, record: record.into() }))
    }

    /// Gives the record as the update left it.
    pub async fn update(mut self, update: &Update) -> Result<Result<Record, Expired>> {
        let updated = self.try_update(update).await;
        Ok(self.unless_expired(updated)?.map(|((), record)| record))
    }

    fn unless_expired<T>(self, result: Result<T>) -> Result<Result<(T, Record), Expired>> {
        match result {
            Err(_) if self.record.life == Life::Live && self.record.has_expired() => Ok(Err(Expired)),
            result => result.map(|value| Ok((value, self.record))),
        }
    }

    async fn try_reach(&mut self, mut looks_down: bool) -> Result<Arc<Link>> {
        let mut dialer = Dialer::default();
        let mut last_error: Option<Error> = None;
        let mut last_preparation = None;
        loop {
            self.refresh()?;
            self.check_life().await?;
            if self.has_restore_to_finish()
                && self.record.restoring.as_ref().is_some_and(|it| it.needs_new_root)
            {
                if self.take_lock().await? {
                    Box::pin(self.renew_root()).await?;
                    looks_down = true;
                }
                continue;
            }
            let is_unmade = self.record.revision == 0;
            let dialed = if is_unmade || std::mem::take(&mut looks_down) {
                Dialed::Trouble(Symptom::NoWay, None)
            } else {
                dialer.dial(&self.record.name, &self.backend, self.patience).await?
            };
            let (symptom, complaint, link) = match dialed {
                Dialed::Link(link) if self.record.boot == Some(link.hello.boot) => {
                    if self.record.has_pending_update {
                        // The call can do without, and the next one tries again.
                        let _ = Box::pin(self.resume_update(&link)).await;
                    }
                    if !self.has_restore_to_finish() {
                        return Ok(link);
                    }
                    if self.take_lock().await? {
                        match Box::pin(self.finish_restore(&link)).await {
                            Ok(true) => return Ok(link),
                            Err(error) if !error.retryable() || self.patience.left().is_zero() => {
                                return Err(error);
                            }
                            _ if self.patience.left().is_zero() => {
                                return Err(explain::failure(Code::Unresponsive, None, &self.record));
                            }
                            _ => self.patience.back_off().await,
                        }
                    }
                    continue;
                }
                Dialed::Link(link) => (Symptom::NewGuest, None, Some(link)),
                Dialed::Trouble(symptom, complaint) => (symptom, complaint, None),
            };
            let found = match symptom {
                _ if is_unmade => Ok(ObservedState::WorkspaceGone),
                Symptom::NewGuest => Ok(ObservedState::Running),
                _ => self.observe(symptom).await,
            };
            let found = match found {
                Err(error) if !error.retryable() => return Err(error),
                Err(error) => {
                    self.patience.explain_wait(&self.home.notifier, &error);
                    last_error = Some(self.patience.more_telling(last_error, error));
                    None
                }
                Ok(found) => Some(found),
            };
            let step = decide(&self.situation(symptom, found.clone())?, &self.history);
            if step == Step::Wait {
                self.lock = None;
                self.patience.back_off().await;
                continue;
            }
            if self.intent == Intent::Look {
                return Err(explain::out_of_reach(found.as_ref(), &self.record));
            }
            // Even a refusal waits for the lock: what looks broken may be another caller's repair under way.
            let is_final = self.patience.left().is_zero() && matches!(step, Step::Fail(_));
            if !is_final && !self.take_lock().await? {
                continue;
            }
            let acted = match (step, link) {
                (Step::Fail(code), _) => {
                    return Err(self.failure(code, found.as_ref(), last_error, complaint).await);
                }
                (_, Some(link)) => {
                    // A link that breaks under the same guest is no new attempt; patience bounds those.
                    if last_preparation.replace(link.hello.boot) != Some(link.hello.boot) {
                        self.history.note(step);
                    } else if self.patience.left().is_zero() {
                        return Err(explain::failure(Code::Unresponsive, None, &self.record));
                    }
                    match self.prepare(&link).await {
                        Ok(true) => return Ok(link),
                        unready => unready.map(drop),
                    }
                }
                (_, None) => {
                    let acted = self.act(step, symptom, found.as_ref()).await;
                    if !acted.as_ref().is_err_and(|error| error.code() == Code::BackendUnreachable) {
                        self.history.note(step);
                    }
                    dialer = Dialer::default();
                    acted
                }
            };
            last_error = acted.err().map(|error| self.patience.more_telling(last_error, error));
            if let Some(error) =
                last_error.take_if(|error| !error.retryable() || self.patience.left().is_zero())
            {
                self.refresh()?;
                self.check_life().await?;
                return Err(error);
            }
            if last_error.is_some() {
                self.patience.back_off().await;
            }
        }
    }

    /// False if the record has changed meanwhile, so that what was observed may no longer hold.
    async fn take_lock(&mut self) -> Result<bool> {
        if self.lock.is_some() {
            return Ok(true);
        }
        self.lock = Some(self.home.lock(&self.record, self.patience).await?);
        Ok(!self.refresh()?)
    }

    /// Takes up what other processes have saved. True if there was anything.
    fn refresh(&mut self) -> Result<bool> {
        let current = self.home.load(self.record.key)?;
        let changed = current.revision != self.record.revision || current.life != self.record.life;
        if changed {
            self.backend = self.home.backend(&current)?;
            self.record = current;
        }
        Ok(changed)
    }

    /// Saves the record, and opens the backend again on it.
    fn save(&mut self) -> Result<()> {
        self.backend.amend(&mut self.record);
        self.home.journal.save(&mut self.record)?;
        self.backend = self.home.backend(&self.record)?;
        Ok(())
    }

    async fn check_life(&mut self) -> Result<()> {
        let name = &self.record.name;
        if self.record.life != Life::Live {
            // `rm` may have come while this caller was making something.
            if self.lock.is_some() {
                let _ = self.patience.within("remove the sandbox", self.backend.destroy()).await;
                if self.home.journal.main_of(&self.record)?.is_some_and(|main| main.life != Life::Live) {
                    let _ = self
                        .patience
                        .within("remove the group's networks", self.backend.destroy_shared())
                        .await;
                }
                let _ = crate::support::folders::remove_tree(self.home.folder(&self.record.id)).await;
            }
            return Err(Error::new(Code::SandboxNotFound, format!("{name} was removed")));
        }
        if self.record.has_expired() {
            return Err(explain::expiry(name));
        }
        Ok(())
    }

    /// A last look is worth a moment past the patience: it turns "no answer" into a cause.
    async fn observe(&self, symptom: Symptom) -> Result<ObservedState> {
        let time = self.patience.left().clamp(Duration::from_millis(300), Duration::from_secs(10));
        let look = match symptom {
            Symptom::NoGuest(_) => self.backend.observe_guest_too(),
            _ => self.backend.observe(),
        };
        timeout(time, look)
            .await
            .unwrap_or_else(|_| Err(Error::new(Code::BackendUnreachable, "the backend does not answer")))
    }

    fn situation(&self, symptom: Symptom, found: Option<ObservedState>) -> Result<Situation> {
        let (record, is_up) = (&self.record, self.intent == Intent::Up || !self.record.made);
        let is_restoring = self.asked_restore().is_some() && record.layout.owns_workspace;
        let comes_back = is_restoring || self.fallback(found.as_ref()).is_some();
        Ok(Situation {
            symptom,
            found: found.map(|found| match found {
                ObservedState::Stopped(stop) if record.was_idle => {
                    ObservedState::Stopped(Stop { exit_code: Some(exit::IDLE), ..stop })
                }
                found => found,
            }),
            policy: match self.intent {
                _ if self.asked_restore().is_some() => RepairPolicy::All,
                Intent::Resume(_)
                    if record.stopped_because.is_some() && record.boot.is_some() && record.set_up =>
                {
                    RepairPolicy::None
                }
                Intent::Call(policy) | Intent::Resume(policy) if !is_up => {
                    policy.unwrap_or(record.spec.repair)
                }
                _ => RepairPolicy::All,
            },
            can_recreate: record.layout.can_recreate
                || comes_back
                || (is_up && record.spec.backend() != BackendKind::ExistingContainer),
            stop_loses_root: record.layout.root == Root::Fleeting,
            may_replace_workspace: is_up || comes_back,
            recent_deaths: if is_up {
                0
            } else {
                self.home.journal.recent_deaths(record.key, DEATHS_COUNT_FOR)?
            },
            out_of_patience: self.patience.left().is_zero(),
        })
    }

    async fn failure(
        &self,
        code: Code,
        found: Option<&ObservedState>,
        last_error: Option<Error>,
        complaint: Option<String>,
    ) -> Error {
        let error = explain::failure(code, found, &self.record);
        match (code, last_error) {
            (Code::BackendUnreachable, Some(last)) => last,
            // It never came up, so it did not die either.
            (Code::CrashLoop, Some(last)) if last.code() != Code::BackendUnreachable => last,
            (Code::CrashLoop, _) => error.with_cause(self.log_tail().await),
            (Code::Unresponsive | Code::GuestUnavailable, _) => {
                error.with_cause(complaint.unwrap_or_default())
            }
            _ => error,
        }
    }

    /// Counts the loss once, however many steps its repair takes, and keeps the graver of two accounts.
    fn intend(&mut self, repair: Repair) {
        if self.record.boot.take().is_some() || self.record.generation == 0 {
            self.record.generation += 1;
        }
        let pending = &mut self.record.pending_repair;
        if self.record.made && pending.as_ref().is_none_or(|pending| pending.lost.len() < repair.lost.len()) {
            *pending = Some(repair);
        }
    }

    fn report(&mut self, repair: Option<Repair>) -> Result<()> {
        let Some(repair) = repair else { return Ok(()) };
        self.home.journal.note_repair(self.record.key, &repair, self.record.generation)?;
        self.repairs.push(repair);
        Ok(())
    }

    async fn act(&mut self, step: Step, symptom: Symptom, found: Option<&ObservedState>) -> Result<()> {
        if let Some(cause) = self.record.barred_because.as_ref().filter(|_| step.loses_state()) {
            return Err(Error::new(
                Code::LimitExceeded,
                format!("{} may not start: {cause}", self.record.name),
            )
            .with_hint("Remove it. To save its files first, ask the operator for a higher quota."));
        }
        let mut repair = explain::repair(step, symptom, found, &self.record);
        if let Some(mut repair) = repair.take_if(|_| step.loses_state()) {
            self.involve_snapshots(step, found, &mut repair);
            self.intend(repair);
            self.record.set_up &= !matches!(step, Step::Recreate { .. });
            // What a one-shot had done may be gone.
            self.record.has_completed &= !(self.record.made
                && self.record.restoring.is_none()
                && step == Step::Recreate { new_workspace: true });
            self.save()?;
        }
        let done = self.carry_out(step).await;
        if done.is_ok() && step.loses_state() {
            (self.record.stopped_because, self.record.was_idle) = (None, false);
            repair = self.record.pending_repair.take();
        }
        self.save()?;
        if done? { self.report(repair) } else { Ok(()) }
    }

    /// False if there turned out to be nothing to do.
    async fn carry_out(&mut self, step: Step) -> Result<bool> {
        let backend = self.backend.clone();
        if matches!(step, Step::Recreate { .. }) && self.record.made {
            self.starting(Code::ImageUnavailable, "pulling the image", backend.fetch()).await?;
        }
        if step == Step::FinishStart {
            return self.finish_start().await.map(|()| true);
        }
        let backend = &self.backend;
        let work = async {
            match step {
                Step::Unpause => backend.unpause().await?,
                Step::Reinstall => return backend.reinstall_guest().await,
                Step::RestartGuest => backend.restart_guest().await?,
                Step::Restart => backend.start().await?,
                Step::Recreate { new_workspace } => {
                    backend.create(new_workspace).await?;
                    backend.start().await?;
                }
                Step::Wait | Step::Prepare | Step::FinishStart | Step::Fail(_) => return Ok(false),
            }
            Ok(true)
        };
        self.patience.within("start the sandbox", work).await
    }

    async fn finish_start(&mut self) -> Result<()> {
        // The backend's own reason must come before the start timeout does.
        let tolerance = self.patience.left().saturating_sub(Duration::from_millis(500));
        let backend = self.backend.clone();
        let finished =
            self.starting(Code::GuestUnavailable, "starting", backend.finish_start(tolerance)).await;
        // Saving has opened another backend, which knows nothing of what this one learnt.
        self.backend = backend;
        match finished {
            Err(error) if error.cause().is_none() && !error.retryable() => {
                Err(error.with_cause(self.log_tail().await))
            }
            finished => finished,
        }
    }

    async fn log_tail(&self) -> String {
        timeout(Duration::from_secs(1), self.backend.log_tail()).await.unwrap_or_default()
    }

    /// Runs work that counts against the start timeout, for this caller and for those who wait on its lock.
    async fn starting<T>(
        &mut self,
        code: Code,
        what: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (began, limit) = (Instant::now(), self.record.spec.start_timeout());
        let deadline = *self.start_deadline.get_or_insert(began + limit);
        self.record.starting = true;
        self.save()?;
        let result = tokio::time::timeout_at(deadline, work).await;
        self.patience.refund(began.elapsed());
        self.record.starting = false;
        self.save()?;
        result.unwrap_or_else(|_| {
            Err(Error::new(code, format!("{what} took longer than {limit:.1?}"))
                .with_hint(cofferdam_api::Hint::RaiseStartTimeout))
        })
    }
}
