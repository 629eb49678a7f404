//! What a server does between requests: time to live, leases, idleness, finished jobs, old transcripts.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cofferdam_api::spec::Options;
use cofferdam_api::text::random_id;
use cofferdam_api::{Code, Result, is_own_job, units};
use cofferdam_engine::Sandbox;
use cofferdam_engine::lock::locked;
use cofferdam_engine::record::{Life, Record};
use futures_util::FutureExt;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::fleet::SandboxEntry;
use super::service::Service;
use super::store::Claim;
use crate::{RepairPolicy, State};

const ROUND: Duration = Duration::from_secs(1);
/// Each sandbox has its place in a round, so that no call waits behind a visit to all of them.
const SLOTS: u32 = 16;
const CHECKPOINT_EVERY: Duration = Duration::from_millis(200);
const GC_EVERY: Duration = Duration::from_secs(3_600);

/// Making the next one must not compete with the first call on the one just handed over.
const BREATH: Duration = Duration::from_millis(100);

const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// Before any request, so that a key that the operator has changed or taken away is used no more.
pub async fn renew_secrets(Service { fleet, policy, .. }: &Service) {
    let renew = async |claim: &Claim, defaults| match fleet.home.journal.find(&claim.place)? {
        Some(record) if record.life == Life::Live => fleet.home.renew_secrets(&record, defaults).await,
        _ => Ok(()),
    };
    let defaults = policy.default_hosts().unwrap_or_default();
    for claim in fleet.store.living(None).unwrap_or_default() {
        if let Err(error) = renew(&claim, &defaults).await {
            fleet.home.notifier.say(format!("the secrets of {} were not renewed: {error}", claim.place));
        }
    }
}

pub async fn run(service: Arc<Service>) {
    let mut chores = JoinSet::new();
    for place in service.fleet.strays.clone() {
        let service = service.clone();
        chores.spawn(async move { discard(&service, &place).await });
    }
    service
        .draining
        .run_until_cancelled(async {
            tokio::join!(
                rounds(&service),
                collect_garbage(&service),
                checkpoint(&service),
                super::disks::watch(&service)
            )
        })
        .await;
    chores.join_all().await;
}

/// A visit that has to wait gets a task of its own, so that a sandbox that does not answer holds up no other.
async fn rounds(service: &Arc<Service>) {
    let (mut visits, mut busy) = (JoinSet::<String>::new(), HashSet::new());
    let hasher = RandomState::new();
    let slot = |claim: &Claim| hasher.hash_one(&claim.place) as u32 % SLOTS;
    loop {
        let began = Instant::now();
        report(service, None, service.tenants.end_revoked_work());
        report(service, None, service.metrics.count_repairs());
        let mut claims = service.fleet.store.living(None).unwrap_or_default();
        claims.sort_by_cached_key(slot);
        for claim in claims {
            tokio::time::sleep_until(began + ROUND * slot(&claim) / SLOTS).await;
            while let Some(visited) = visits.try_join_next() {
                busy.remove(&visited.unwrap_or_default());
            }
            if busy.contains(&claim.place) {
                continue;
            }
            let (place, service) = (claim.place.clone(), service.clone());
            let mut visit = Box::pin(async move {
                // A panic ends this visit, and not the rounds.
                let tended = AssertUnwindSafe(tend(&service, &claim)).catch_unwind().await;
                report(&service, Some(&claim), tended.unwrap_or(Ok(())));
                claim.place
            });
            // Most only read the journal, for which tasks on several threads would fight.
            if visit.as_mut().now_or_never().is_none() {
                busy.insert(place);
                visits.spawn(visit);
            }
        }
        tokio::time::sleep_until(began + ROUND).await;
    }
}

fn report(service: &Service, claim: Option<&Claim>, result: Result<()>) {
    if let Err(error) = result {
        let place = claim.map(|claim| &claim.place);
        service.log.write(
            "housekeeping_failed",
            json!({"place": place, "code": error.code(), "message": error.message()}),
        );
    }
}

/// Rare work is boxed, or each round would copy room for it once for every sandbox.
async fn tend(service: &Service, claim: &Claim) -> Result<()> {
    let fleet = &service.fleet;
    let record = fleet.home.journal.find(&claim.place)?.filter(|record| record.life != Life::Removed);
    let (Some(record), Some(entry)) = (record, fleet.hold(claim.clone())?) else {
        return fleet.release(claim);
    };
    let remove = || Box::pin(fleet.remove(&entry, Default::default()));
    // The main sandbox is tended for all.
    if record.is_other_member() && record.life == Life::Live {
        entry.sandbox.collect().await;
        return Ok(());
    }
    if record.is_due_for_removal() {
        remove().await?;
        record.has_expired().then(|| note(service, claim, "expired"));
        return Ok(());
    }
    if let Some(lease_ms) = record.lease_ms
        && ROUND * entry.unrenewed.fetch_add(1, Ordering::Relaxed) >= Duration::from_millis(lease_ms)
    {
        return remove().await.map(|_| note(service, claim, "lease_ended"));
    }
    // A call under way records its own result.
    let Ok(alone) = entry.activity.try_write() else { return Ok(()) };
    drop(alone);
    entry.sandbox.clone().with_repair(RepairPolicy::None).collect().await;
    let Some(idle) = record.spec.idle else { return Ok(()) };
    Box::pin(stop_if_idle(service, &entry, &record, idle)).await
}

fn note(service: &Service, claim: &Claim, event: &str) {
    service.log.write(event, json!({"tenant": claim.tenant, "sandbox": claim.name}));
}

/// A guest from a pool was started before its idle time was known, and so does not stop by itself.
async fn stop_if_idle(
    service: &Service,
    entry: &Arc<SandboxEntry>,
    record: &Record,
    idle: u64,
) -> Result<()> {
    let (fleet, claim) = (&service.fleet, &entry.claim);
    let sandbox = entry.sandbox.clone().with_repair(RepairPolicy::None);
    let members = if record.has_peers() { fleet.members(claim)? } else { Vec::new() };
    let members = members.into_iter().filter_map(|claim| fleet.hold(claim).transpose());
    let entries = [Ok(entry.clone())].into_iter().chain(members).collect::<Result<Vec<_>>>()?;
    let last_used = entries.iter().filter_map(|entry| *locked(&entry.last_used)).max();
    if last_used.is_none_or(|at| at.elapsed().as_millis() < idle.into()) {
        return Ok(());
    }
    let Ok(_alone) = entries.iter().map(|entry| entry.activity.try_write()).collect::<Result<Vec<_>, _>>()
    else {
        return Ok(());
    };
    let mut running = Vec::new();
    for member in sandbox.members()? {
        running.extend((member.status().await?.state == State::Running).then_some(member));
    }
    for member in &running {
        let jobs = crate::Sandbox::local(member.clone()).jobs().await?;
        if jobs.iter().any(|job| job.processes > 0 && !is_own_job(&job.call.id)) {
            *locked(&entry.last_used) = Some(Instant::now());
            return Ok(());
        }
    }
    if !running.is_empty() {
        let mark = |record: &mut Record| {
            (record.stopped_because, record.was_idle) = (Some("the sandbox had been idle".into()), true)
        };
        for member in &running {
            member.amend(mark).await?;
        }
        sandbox.stop().await?;
        note(service, claim, "idle");
    }
    entries.iter().for_each(|entry| *locked(&entry.last_used) = None);
    Ok(())
}

async fn checkpoint(service: &Service) {
    let mut checkpoint = match service.fleet.home.journal.clone().take_over_checkpoints() {
        Ok(checkpoint) => checkpoint,
        Err(error) => return report(service, None, Err(error)),
    };
    loop {
        tokio::time::sleep(CHECKPOINT_EVERY).await;
        let Ok((done, back)) = tokio::task::spawn_blocking(move || (checkpoint(), checkpoint)).await else {
            return;
        };
        checkpoint = back;
        report(service, None, done);
    }
}

async fn collect_garbage(service: &Service) {
    loop {
        tokio::time::sleep(GC_EVERY).await;
        let fleet = &service.fleet;
        let collected = async {
            fleet.home.gc().await?;
            let forgotten = fleet
                .store
                .ended()?
                .into_iter()
                .filter(|place| matches!(fleet.home.journal.find(place), Ok(None)));
            forgotten.collect::<Vec<_>>().iter().try_for_each(|place| fleet.store.forget(place))
        };
        report(service, None, collected.await);
    }
}

/// Until the server drains. Then what is left in the pool is removed.
pub async fn keep_filled(service: Arc<Service>, index: usize) {
    let pool = &service.fleet.pools[index];
    let mut unfinished = None;
    let filling = async {
        let mut retry = Duration::from_secs(1);
        loop {
            let (spec, outdated) = pool.review(&service.policy, &service.fleet.home);
            futures_util::future::join_all(outdated.iter().map(|sandbox| discard(&service, sandbox.name())))
                .await;
            let is_awaited = spec.as_ref().is_err_and(|error| error.code() == Code::SnapshotNotFound);
            if pool.ready() >= pool.policy.size || is_awaited {
                let next_review = if pool.is_seeded() { ROUND } else { units::LONGEST };
                let _ = tokio::time::timeout(next_review, pool.taken.notified()).await;
                tokio::time::sleep(BREATH).await;
                continue;
            }
            let place = unfinished.get_or_insert_with(|| format!("pool.{}", random_id()));
            match make(&service, spec, place).await {
                Ok(sandbox) => {
                    pool.put(sandbox);
                    (unfinished, retry) = (None, Duration::from_secs(1));
                }
                Err(error) => {
                    let fields =
                        json!({"pool": pool.policy.name, "code": error.code(), "message": error.message()});
                    service.log.write("pool_failed", fields);
                    tokio::time::sleep(retry).await;
                    retry = (retry * 2).min(LONGEST_RETRY);
                }
            }
        }
    };
    service.draining.run_until_cancelled(filling).await;
    let left: Vec<String> =
        pool.drain().into_iter().map(|sandbox| sandbox.name().into()).chain(unfinished).collect();
    futures_util::future::join_all(left.iter().map(|place| discard(&service, place))).await;
}

async fn make(service: &Service, spec: Result<Options>, place: &str) -> Result<Sandbox> {
    service.fleet.store.add_pooled(place)?;
    service.fleet.home.up_reporting(place, spec?, false, &mut Vec::new()).await
}

/// One that cannot be removed now is a stray at the next start.
pub async fn discard(service: &Service, place: &str) {
    if service.fleet.home.remove(place).await.is_ok() {
        let _ = service.fleet.store.forget(place);
    }
}
