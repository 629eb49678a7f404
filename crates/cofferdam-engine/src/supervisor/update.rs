//! Changes the limits, the labels and the allow-list of a sandbox, and repairs nothing.
//!
//! An update is saved as pending before the backend and the guest are told, so that the next caller finishes the
//! update of one that was killed.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use cofferdam_api::units::{self, millis, now_ms};
use cofferdam_api::{Code, Error, Result, Update, limits, spec};
use cofferdam_protocol::{EDITION_WITH_TUNNEL, Event, Failure, Question, Settings};
use tokio::time::timeout;

use super::dial::{Dialed, Dialer};
use super::{Supervisor, explain};
use crate::backend::ObservedState;
use crate::gateway;
use crate::link::{Link, violation};
use crate::record::{Adjustable, Record};
use crate::state_folder::StateFolder;

/// The record as it is to be, with the checks that `up` makes.
fn updated(record: &Record, update: &Update) -> Result<Record> {
    let limit = |asked: Option<std::time::Duration>| {
        asked.map_or(Ok(None), |asked| {
            units::limit(&format!("{}ms", asked.as_millis())).map(|it| it.map(millis))
        })
    };
    let mut spec = record.spec.clone();
    if let Some(ttl) = update.ttl {
        spec.ttl = limit(ttl)?.map(|ttl| now_ms().saturating_add(ttl).saturating_sub(record.created_ms));
    }
    if let Some(idle) = update.idle {
        spec.idle = limit(idle)?;
    }
    spec.label.retain(|key, _| !update.remove_label.contains(key));
    for (key, value) in &update.label {
        if key.contains('=') {
            return Err(Error::invalid(format!("{key:?} cannot be a label's key"), "Leave out the \"=\"."));
        }
        spec::find("label")?.apply(&mut spec, &format!("{key}={value}"), Path::new(""))?;
    }
    let entries = |option: &str, texts: &[String]| {
        limits::count("hosts", texts.len(), 1_000)?;
        let each = texts.iter().map(|text| spec::destination::entries(text)).collect::<Result<Vec<_>>>();
        each.map(|each| BTreeSet::from_iter(each.into_iter().flatten())).map_err(|error| error.at(option))
    };
    spec.disallow(&entries("--disallow", &update.disallow)?)?;
    spec.allow.extend(entries("--allow", &update.allow)?);
    spec.check_gateway()?;
    spec.check_limits()?;
    let original = record.updates.original.clone().unwrap_or_else(|| Adjustable::of(&record.spec));
    Ok(Record { spec, updates: record.updates.next(Some(original)), ..record.clone() })
}

impl Supervisor<'_> {
    pub(super) async fn try_update(&mut self, update: &Update) -> Result<()> {
        self.lock = Some(self.home.lock(&self.record, self.patience).await?);
        self.refresh()?;
        if self.record.revision == 0 {
            return Err(StateFolder::not_found(&self.record.name));
        }
        self.sync_updates().await?;
        self.check_life().await?;
        let new = updated(&self.record, update)?;
        let changes_limits = (new.spec.ttl, new.spec.idle) != (self.record.spec.ttl, self.record.spec.idle);
        let changes_hosts = new.spec.allow != self.record.spec.allow;
        let concerns_guest = changes_limits || changes_hosts || self.record.has_pending_update;
        if !concerns_guest && new.spec.label == self.record.spec.label {
            return Ok(());
        }
        // A guest that cannot be told would stop at the old time, so it is found before anything is changed.
        let mut guest = if concerns_guest { self.running_guest().await? } else { None };
        let needed_edition =
            if changes_hosts { Some(EDITION_WITH_TUNNEL) } else { changes_limits.then_some(1) };
        if guest.as_ref().is_some_and(|link| link.hello.edition < needed_edition) {
            return Err(Error::from_failure(Failure::guest_too_old())
                .with_hint("It keeps the limits that it started with. Stop the sandbox, then repeat this."));
        }
        self.refresh()?;
        self.check_life().await?;
        self.record.has_pending_update = true;
        self.save_updates(&new)?;
        let finishing = async {
            while !self.finish_update(guest.as_ref()).await? {
                if self.patience.left().is_zero() {
                    return Err(explain::failure(Code::Unresponsive, None, &self.record));
                }
                self.patience.back_off().await;
                guest = self.running_guest().await?;
            }
            Ok(())
        };
        let hint =
            "The change is saved, and may not be in force yet. Repeat this; the next call finishes it too.";
        finishing.await.map_err(|error| error.with_hint(hint))
    }

    /// Finishes the update of a caller that was killed. One that still lives holds the lock.
    pub(super) async fn resume_update(&mut self, link: &Arc<Link>) -> Result<()> {
        if self.lock.is_none() {
            self.lock = self.home.try_lock(&self.record)?;
        }
        if self.lock.is_some() && self.home.load(self.record.key)?.revision == self.record.revision {
            self.finish_update(Some(link)).await?;
        }
        Ok(())
    }

    /// False if the link broke.
    pub(super) async fn finish_update(&mut self, guest: Option<&Arc<Link>>) -> Result<bool> {
        self.sync_updates().await?;
        if let Some(link) = guest.filter(|link| link.hello.edition.is_some()) {
            let Settings { idle_ms, ttl_ms, .. } = self.record.guest_settings();
            let mut channel = link.ask(Question::SetLimits { idle_ms, ttl_ms });
            match timeout(self.patience.left(), channel.next()).await {
                Ok(Some((Event::Answer(_), _))) => {}
                Ok(Some((Event::Failed(failure), _))) => {
                    return Err(Error::from_guest(failure, &self.record.name));
                }
                Ok(Some(_)) => {
                    return Err(violation(&self.record.name, "it did not answer the question"));
                }
                Ok(None) | Err(_) => return Ok(false),
            }
        }
        // A new guest's gateway is opened once it has been shown to have no other way out.
        if let Some(link) = guest.filter(|link| self.record.boot == Some(link.hello.boot))
            && !self.update_gateway(link).await?
        {
            return Ok(false);
        }
        if std::mem::take(&mut self.record.has_pending_update) {
            self.save()?;
        }
        Ok(true)
    }

    async fn update_gateway(&mut self, link: &Link) -> Result<bool> {
        if self.record.has_gateway() && gateway::is_running(self.home, &self.record) {
            let attached = gateway::attach(self.home, &self.record, link, self.patience).await?;
            if attached.is_some_and(|attached| attached.is_diverted) {
                return Ok(true);
            }
        }
        self.open_gateway(link).await
    }

    async fn sync_updates(&mut self) -> Result<()> {
        let later =
            self.patience.retry("answer", &self.home.notifier, || self.backend.sync_updates()).await?;
        later.map_or(Ok(()), |later| self.save_updates(&later))
    }

    fn save_updates(&mut self, other: &Record) -> Result<()> {
        self.backend.amend(&mut self.record);
        self.record.take_updates(other);
        // Or the backend's copy of the spec would replace the new one.
        self.backend = self.home.backend(&self.record)?;
        self.save()
    }

    /// `None` if no guest runs. The next one gets its limits from the record.
    async fn running_guest(&mut self) -> Result<Option<Arc<Link>>> {
        let mut dialer = Dialer::default();
        loop {
            let look = || self.backend.observe_guest_too();
            match self.patience.retry("answer", &self.home.notifier, look).await? {
                ObservedState::Stopped(_)
                | ObservedState::Starting
                | ObservedState::Gone
                | ObservedState::WorkspaceGone => return Ok(None),
                ObservedState::Paused => {
                    return Err(explain::failure(Code::SandboxPaused, None, &self.record));
                }
                ObservedState::Changing => {}
                ObservedState::Running => {
                    if let Dialed::Link(link) =
                        dialer.dial(&self.record.name, &self.backend, self.patience).await?
                    {
                        return Ok(Some(link));
                    }
                }
            }
            self.patience.back_off().await;
            if self.patience.left().is_zero() {
                return Err(explain::failure(Code::Unresponsive, None, &self.record));
            }
        }
    }
}
