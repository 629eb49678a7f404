//! Makes a new guest ready: set-up on a fresh root, then services, then the readiness check.
//! A group starts its members' services itself, since they wait for each other.

use std::sync::Arc;

use cofferdam_api::{Code, Command, Result};
use cofferdam_protocol::EDITION_WITH_TUNNEL;
use futures_util::FutureExt;

use super::{Intent, Supervisor, explain};
use crate::gateway;
use crate::job::GuestClient;
use crate::job::services::{QUOTED_OUTPUT, could_not_start, never_ready, script_failed};
use crate::link::Link;

impl Supervisor<'_> {
    /// False if the link broke, or the guest was replaced, before it was ready.
    pub(super) async fn prepare(&mut self, link: &Arc<Link>) -> Result<bool> {
        if self.record.boot.is_some() {
            self.intend(explain::new_guest(link.hello.predecessor.clone(), &self.record));
        }
        if let Some(repair) = self.record.pending_repair.take() {
            self.save()?;
            self.report(Some(repair))?;
        }
        if self.record.made {
            self.client(link).collect(self.patience.left()).await;
            self.home.journal.write_off(self.record.key, Some(link.hello.boot))?;
        }
        // Before that edition, a local sandbox's `on` was the host's own network.
        if self.record.spec.has_gateway()
            && self.record.layout.network == "host"
            && link.hello.edition >= Some(EDITION_WITH_TUNNEL)
        {
            self.record.layout.network = self.record.spec.network.name().into();
            self.save()?;
        }
        // A guest that was started from outside has the settings of an earlier start.
        if self.record.updates.original.is_some() && !self.finish_update(Some(link)).await? {
            return Ok(false);
        }
        // A guest of the first release cannot be asked.
        let is_fenced = self.record.spec.member.as_ref().is_some_and(|member| !member.networks.is_empty());
        if (self.record.layout.network == "none" || is_fenced)
            && !self.record.needs_setup_network()
            && link.hello.edition.is_some()
        {
            self.prove_isolation().await?;
        }
        if !self.open_gateway(link).await?
            || !self.restore_before_setup(link).await?
            || (!self.record.set_up && !self.set_up(link).await?)
        {
            return Ok(false);
        }
        if self.has_restore_to_finish() && !self.finish_restore(link).await? {
            return Ok(false);
        }
        if self.record.group.is_none() && !self.start_services(link).await? {
            return Ok(false);
        }
        if (self.intent == Intent::Up || !self.record.made)
            && !self.record.layout.user.is_empty()
            && !self.check_user(link).await?
        {
            return Ok(false);
        }
        (self.record.boot, self.record.made, self.record.stopped_because) =
            (Some(link.hello.boot), true, None);
        self.save()?;
        self.check_life().await.map(|()| true)
    }

    /// Most backends have nothing to show, and are spared the two saves of a start.
    async fn prove_isolation(&mut self) -> Result<()> {
        let backend = self.backend.clone();
        let mut proof = backend.prove_isolation();
        if let Some(proved) = proof.as_mut().now_or_never() {
            return proved;
        }
        let proved = self.starting(Code::GuestUnavailable, "showing that it has no network", proof).await;
        // Saving has opened another backend, which knows nothing of the proof.
        self.backend = backend;
        proved
    }

    /// Brings the gateway into line with the record, for a guest that may not have had one. False if the link broke.
    pub(super) async fn open_gateway(&mut self, link: &Link) -> Result<bool> {
        if !self.record.has_gateway() {
            gateway::end(self.home, &self.record).await;
            return Ok(true);
        }
        self.patience
            .retry("divert the sandbox's connections", &self.home.notifier, || self.backend.divert())
            .await?;
        let attached = gateway::attach(self.home, &self.record, link, self.patience).await?;
        self.record.is_undiverted = attached.as_ref().is_some_and(|it| !it.is_diverted);
        Ok(attached.is_some())
    }

    pub(super) fn client(&self, link: &Arc<Link>) -> GuestClient {
        GuestClient { home: self.home.clone(), link: link.clone(), record: self.record.clone().into() }
    }

    async fn set_up(&mut self, link: &Arc<Link>) -> Result<bool> {
        let Some(script) = self.record.spec.setup.clone().filter(|_| self.record.runs_setup()) else {
            self.record.set_up = true;
            return Ok(true);
        };
        let mut command =
            Command::script(script).timeout(self.record.spec.start_timeout()).max_output(QUOTED_OUTPUT);
        if link.hello.is_root {
            command = command.user("0");
        }
        let client = self.client(link);
        let failure =
            match self.starting(Code::SetupFailed, "set-up", client.run_own(Some("@setup"), command)).await {
                Ok(None) => return Ok(false),
                Ok(Some(receipt)) if receipt.success() => None,
                Ok(Some(receipt)) => Some(script_failed("the set-up script failed", &receipt)),
                Err(error) => Some(could_not_start("the set-up script", error)),
            };
        if let Some(failure) = failure {
            // Set-up runs once on each root, so the next attempt needs a fresh one.
            if self.record.made && self.record.layout.can_recreate {
                self.record.stopped_because = Some("set-up had failed".into());
                self.save()?;
                let _ = self.patience.within("remove the container", self.backend.discard()).await;
            }
            return Err(failure);
        }
        let had_network = self.record.sets_up_online();
        if had_network {
            self.patience.within("take the set-up network away", self.backend.end_setup_network()).await?;
        }
        self.record.set_up = true;
        self.save()?;
        Ok(!had_network)
    }

    async fn start_services(&mut self, link: &Arc<Link>) -> Result<bool> {
        let (client, mut last) = (self.client(link), None);
        let has_started = self.patience.within("start a service", client.start_services()).await?;
        if !has_started || self.record.spec.ready.is_none() {
            return Ok(has_started);
        }
        let ready =
            self.starting(Code::SetupFailed, "becoming ready", client.await_readiness(&mut last)).await;
        ready.map_err(|error| never_ready(error, last))
    }

    /// A sandbox whose user does not exist could run nothing. The user is looked up before the program is.
    async fn check_user(&self, link: &Arc<Link>) -> Result<bool> {
        let client = self.client(link);
        match self
            .patience
            .within("look the user up", client.run_own(None, Command::argv([""]).cwd("/")))
            .await
        {
            Err(error) if error.code() == Code::ProgramNotFound => Ok(true),
            other => other.map(|receipt| receipt.is_some()),
        }
    }
}
