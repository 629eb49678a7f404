//! Keeps a group whole. A call to any member first reaches them all, and starts the commands of those that are new.
//!
//! Each member is repaired by its own supervisor. Nothing here needs a lock, since each step may be made twice.

use std::collections::HashMap;

use cofferdam_api::spec::{Condition, Member};
use cofferdam_api::{Action, Code, Error, Hint, Repair, Result};
use cofferdam_protocol::Until;
use futures_util::future::{join_all, try_join_all};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::sandbox::Sandbox;

use crate::job::services::{never_ready, script_failed};
use crate::job::{Connection, GuestClient};
use crate::link::unresponsive;
use crate::record::{Life, Purpose, Record};
use crate::supervisor::Intent;
use crate::support::boxed;
use crate::support::lock::Lock;
use crate::support::patience::Patience;

/// How often it starts over because a link broke.
const ROUNDS: u32 = 5;

#[derive(Clone)]
enum Stage {
    Waiting,
    Started,
    /// With why it is unhealthy, or why its one-shot failed.
    Settled(Option<Error>),
}

type Stages<'a> = HashMap<&'a str, (watch::Sender<Stage>, &'a Record)>;

/// Why the commands were not all started.
enum Stopped {
    LinkBroke,
    Failed(Error),
}

impl From<Error> for Stopped {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Sandbox {
    #[boxed]
    pub(crate) async fn tend_group(
        &self,
        intent: Intent,
        patience: &mut Patience,
        repairs: &mut Vec<Repair>,
    ) -> Result<()> {
        let _turn = timeout(patience.left() / 2, self.tending().lock()).await;
        if matches!(intent, Intent::Call(_)) && self.is_group_serving() {
            return Ok(());
        }
        for _ in 0..ROUNDS {
            let began = Instant::now();
            let reached = self.reach_members(intent, patience, repairs).await?;
            let served = self.serve(&reached, patience).await;
            patience.refund(began.elapsed());
            match served {
                Ok(()) => return Ok(()),
                Err(Stopped::Failed(error)) => return Err(error),
                Err(Stopped::LinkBroke) => {}
            }
        }
        Err(unresponsive(self.own_name()))
    }

    async fn reach_members(
        &self,
        intent: Intent,
        patience: &Patience,
        repairs: &mut Vec<Repair>,
    ) -> Result<Vec<(Self, Connection)>> {
        let mut members = self.members()?;
        let main = members
            .first()
            .map(Self::record)
            .filter(|main| !main.is_other_member() && main.life == Life::Live);
        let main = main
            .ok_or_else(|| Error::new(Code::SandboxNotFound, format!("{} was removed", self.own_name())))?;
        let is_whole = matches!(intent, Intent::Up | Intent::Restore);
        members.retain(|member| {
            let record = member.record();
            member.key() == self.key() || (record.life == Life::Live && (is_whole || !record.is_set_aside))
        });
        // The wait for a turn costs no patience.
        let left = patience.left();
        let _slot = self.start_slot(&main).await;
        let reach = async |member: &Self| {
            let (mut patience, mut made) = (Patience::new(left), Vec::new());
            let reached = match intent {
                _ if is_whole => member.reach(intent, &mut patience, &mut made, false).await,
                _ => {
                    member.connect_alone(&mut patience, &mut made, matches!(intent, Intent::Resume(_))).await
                }
            };
            (reached, made)
        };
        let is_restored =
            |member: &Self| member.record().restoring.as_ref().is_some_and(|it| it.purpose != Purpose::Start);
        let mut outcomes = Vec::new();
        // In a restore they go in order, so that a volume's other writers have ended when its keeper comes to it.
        for batch in members.chunks(if members.iter().any(is_restored) { 1 } else { members.len().max(1) }) {
            let mut reaching = Vec::new();
            batch.iter().for_each(|member| reaching.push(reach(member)));
            outcomes.extend(join_all(reaching).await);
        }
        let mut reached = Vec::new();
        for (member, (connection, mut made)) in members.into_iter().zip(outcomes) {
            if member.key() != self.key() {
                made.retain(|repair| repair.action != Action::Reconnected);
                made.iter_mut()
                    .for_each(|repair| repair.service = member.record().service().map(String::from));
            }
            repairs.append(&mut made);
            reached.push(connection.map(|connection| (member, connection)));
        }
        reached.into_iter().collect()
    }

    /// An engine that starts a hundred groups at once finishes none within its patience, so they take turns.
    async fn start_slot(&self, main: &Record) -> Option<Lock> {
        let slots = 2 * std::thread::available_parallelism().map_or(2, usize::from).max(2);
        let slots =
            Vec::from_iter((0..slots).map(|number| self.home().path.join(format!("locks/start-{number}"))));
        let takes_turns = main.is_assembling && !main.spec.kubernetes && main.spec.setup.is_none();
        timeout(main.spec.start_timeout(), Lock::take_any(takes_turns.then_some(&slots)?)).await.ok()?.ok()
    }

    async fn serve(&self, reached: &[(Self, Connection)], patience: &Patience) -> Result<(), Stopped> {
        let mut clients = Vec::new();
        for (member, connection) in reached {
            clients.push(GuestClient { record: member.record(), ..member.client(connection) });
        }
        let is_served = |client: &GuestClient| client.record.served_boot == Some(client.link.hello.boot);
        if clients.iter().all(|client| is_served(client) && !client.record.is_assembling) {
            return Ok(());
        }
        Patience::new(patience.total)
            .retry("connect the group", &self.home().notifier, || introduce(&clients))
            .await?;
        let mut stages = Stages::new();
        for client in &clients {
            let stage = if is_served(client) { Stage::Settled(None) } else { Stage::Waiting };
            stages.insert(
                client.record.service().unwrap_or_default(),
                (watch::Sender::new(stage), &client.record),
            );
        }
        let mut starts = Vec::new();
        clients
            .iter()
            .filter(|client| !is_served(client))
            .for_each(|client| starts.push(start(client, &stages)));
        try_join_all(starts).await?;
        // The main one last, since with it the group counts as made.
        for ((member, connection), client) in reached.iter().zip(&clients).rev() {
            let stage = stages[client.record.service().unwrap_or_default()].0.borrow().clone();
            if let Stage::Settled(Some(trouble)) = stage {
                self.home().notifier.say(format!("{}; nothing waits for it", trouble.message()));
            }
            let mark = |record: &mut Record| {
                (record.served_boot, record.is_assembling, record.is_set_aside) =
                    (Some(connection.link.hello.boot), false, false)
            };
            if !is_served(client) || client.record.is_assembling {
                member.amend(mark).await?;
            }
        }
        Ok(())
    }
}

/// Tells each member where those are that it shares a network with.
async fn introduce(clients: &[GuestClient]) -> Result<()> {
    let backends =
        clients.iter().map(|client| client.home.backend(&client.record)).collect::<Result<Vec<_>>>()?;
    let addresses = try_join_all(Vec::from_iter(backends.iter().map(|backend| backend.addresses()))).await?;
    let mut meetings = Vec::new();
    for (backend, own) in backends.iter().zip(&addresses).filter(|(_, own)| !own.is_empty()) {
        let peers = addresses.iter().flatten().filter(|peer| own.iter().any(|it| it.network == peer.network));
        let peers = Vec::from_iter(peers.cloned());
        meetings.push(async move { backend.meet(&peers).await });
    }
    try_join_all(meetings).await.map(drop)
}

async fn start(client: &GuestClient, stages: &Stages<'_>) -> Result<(), Stopped> {
    let Some(member) = client.record.spec.member.as_deref() else { return Ok(()) };
    await_dependencies(member, stages).await?;
    let (own, limit) = (&stages[member.service.as_str()].0, client.record.spec.start_timeout());
    let in_service = |error: Error| error.at(format_args!("services.{}", member.service));
    let has_started =
        Patience::new(client.home.patience).within("start a service", client.start_services()).await;
    has_started.map_err(in_service)?.then_some(()).ok_or(Stopped::LinkBroke)?;
    own.send_replace(Stage::Started);
    let late = |what| {
        Error::new(Code::SetupFailed, format!("{what} took longer than {limit:.1?}"))
            .with_hint(Hint::RaiseStartTimeout)
    };
    let trouble = if member.is_one_shot {
        let ended = timeout(limit, client.follow_command(Some(Until::MainEnds))).await;
        match ended.map_err(|_| in_service(late("its command")))??.ok_or(Stopped::LinkBroke)? {
            Some(receipt) if !receipt.success() => {
                Some(script_failed("the service's command failed", &receipt))
            }
            _ => client
                .home
                .amend(client.record.key, |record| record.has_completed = true)
                .await
                .map(|_| None)?,
        }
    } else {
        client.await_health(limit).await?.ok_or(Stopped::LinkBroke)?
    };
    own.send_replace(Stage::Settled(trouble));
    let mut last = None;
    let ready = timeout(limit, client.await_readiness(&mut last))
        .await
        .unwrap_or_else(|_| Err(late("becoming ready")));
    ready.map_err(|error| never_ready(error, last))?.then_some(()).ok_or(Stopped::LinkBroke)
}

async fn await_dependencies(member: &Member, stages: &Stages<'_>) -> Result<()> {
    for (name, need) in &member.depends_on {
        let Some((stage, record)) = stages.get(name.as_str()) else { continue };
        let is_due = |stage: &Stage| match stage {
            Stage::Waiting => false,
            Stage::Started => need.condition == Condition::Started,
            Stage::Settled(_) => true,
        };
        let reached = stage.subscribe().wait_for(is_due).await.map(|stage| stage.clone());
        let has_check =
            record.layout.service.as_ref().is_some_and(|service| service.healthcheck.argv().is_some());
        let trouble = match (need.condition, reached) {
            (Condition::Started, _) => None,
            (Condition::Healthy, _) if !has_check => {
                Some(Error::invalid("it has no health check", "Give it one, or wait for service_started."))
            }
            (_, Ok(Stage::Settled(trouble))) => {
                trouble.map(|error| error.with_hint("Mend what the cause names."))
            }
            _ => None,
        };
        if let Some(error) = trouble.filter(|_| need.is_required) {
            return Err(error.at(format_args!("{} waits for {name}", member.service)));
        }
    }
    Ok(())
}
