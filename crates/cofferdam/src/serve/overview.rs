//! A tenant's whole fleet at a glance. However often it is asked for, it costs the backends and the journal little.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cofferdam_api::history::{Summary, Tally};
use cofferdam_api::spec::BackendKind;
use cofferdam_api::{Result, State};
use cofferdam_engine::journal::Journal;
use cofferdam_engine::lock::locked;
use cofferdam_engine::record::Record;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::fleet::{Fleet, SandboxEntry};
use super::store::Claim;

/// A state is asked for again after this long, or after `TIME_PER_LOOK` for each sandbox if that is more.
const FRESH_FOR: Duration = Duration::from_secs(1);
const TIME_PER_LOOK: Duration = Duration::from_millis(10);
const LOOKS_AT_ONCE: usize = 16;
/// Looks that take longer are in a later answer.
const FOR_LOOKS: Duration = Duration::from_millis(500);
/// The newest ones.
const MAX_REMOVED: usize = 5_000;

pub struct Overview {
    counted: Mutex<Option<Counted>>,
    /// By key.
    looks: Arc<Mutex<HashMap<i64, Look>>>,
    places_to_look: Arc<Semaphore>,
}

struct Counted {
    journal: Journal,
    until: u64,
    /// By key.
    tallies: HashMap<i64, Tally>,
}

#[derive(Clone, Copy)]
struct Look {
    state: Option<State>,
    /// The record's revision and the time, unless another look is under way.
    as_of: Option<(u64, Instant)>,
}

/// With its record, unless it was removed.
pub struct Row(Summary, Option<(Claim, Record)>);

impl Default for Overview {
    fn default() -> Self {
        Self {
            counted: Mutex::default(),
            looks: Arc::default(),
            places_to_look: Semaphore::new(LOOKS_AT_ONCE).into(),
        }
    }
}

fn backend_name(backend: BackendKind) -> &'static str {
    match backend {
        BackendKind::Local => "local",
        BackendKind::Docker | BackendKind::ExistingContainer => "container",
        BackendKind::Ssh => "ssh",
        BackendKind::Kubernetes => "kubernetes",
    }
}

fn add(sum: &mut Tally, more: &Tally) {
    sum.calls += more.calls;
    sum.failures += more.failures;
    sum.repairs += more.repairs;
    sum.active_ms = sum.active_ms.max(more.active_ms);
}

impl Overview {
    /// Blocks. With `only`, it gives that one, removed or not.
    pub fn rows(
        &self,
        fleet: &Fleet,
        tenant: &str,
        with_removed: bool,
        only: Option<&str>,
    ) -> Result<Vec<Row>> {
        let mut counted = locked(&self.counted);
        let Counted { journal, until, tallies } = match &mut *counted {
            Some(counted) => counted,
            none => none.insert(Counted {
                journal: fleet.home.journal.apart()?,
                until: 0,
                tallies: HashMap::new(),
            }),
        };
        let last = journal.last_seq()?;
        // Numbers are used again once the latest entries have been pruned.
        if last < *until {
            (*until, *tallies) = Default::default();
        }
        journal
            .tally(*until, last)?
            .iter()
            .for_each(|(key, more)| add(tallies.entry(*key).or_default(), more));
        *until = last;

        let (name_of_place, mut by_name) =
            (fleet.names(tenant)?, BTreeMap::<String, (i64, bool, Tally)>::new());
        for (key, place, is_removed) in journal.census()? {
            if let Some(name) = name_of_place(&place).filter(|name| only.is_none_or(|only| only == name)) {
                let newest = by_name.entry(name).or_default();
                (newest.0, newest.1) = (key, is_removed);
                tallies.get(&key).inspect(|tally| add(&mut newest.2, tally));
            }
        }
        let mut removed =
            Vec::from_iter(by_name.values().filter(|it| it.1).map(|it| std::cmp::Reverse(it.0)));
        removed.sort_unstable();
        let too_old = if with_removed || only.is_some() {
            removed.get(MAX_REMOVED).map_or(0, |key| key.0)
        } else {
            i64::MAX
        };
        let mut rows = Vec::new();
        for (name, (key, removed, tally)) in by_name.into_iter().filter(|(_, it)| !it.1 || it.0 > too_old) {
            let Some(record) = journal.load(key)? else { continue };
            let service = record.group.as_ref().and_then(|group| record.name.strip_prefix(&group.name));
            let summary = Summary {
                group: service.and_then(|service| name.strip_suffix(service)).map(String::from),
                kind: record.spec.image.clone().unwrap_or_else(|| backend_name(record.spec.backend()).into()),
                labels: record.spec.label.clone(),
                name: name.clone(),
                id: record.id.clone(),
                state: None,
                removed,
                tally,
            };
            let claim = Claim { place: record.name.clone(), tenant: tenant.into(), name };
            rows.push(Row(summary, (!removed).then_some((claim, record))));
        }
        Ok(rows)
    }

    pub async fn with_states(&self, fleet: &Fleet, rows: Vec<Row>) -> Vec<Summary> {
        let (fresh_for, mut awaited) = (FRESH_FOR.max(TIME_PER_LOOK * rows.len() as u32), Vec::new());
        for (claim, record) in rows.iter().filter_map(|row| row.1.as_ref()) {
            let known = locked(&self.looks).get(&record.key).copied();
            let is_unchanged =
                known.is_some_and(|look| look.as_of.is_none_or(|(revision, _)| revision == record.revision));
            let is_fresh =
                known.is_some_and(|look| look.as_of.is_none_or(|(_, at)| at.elapsed() < fresh_for));
            if !(is_unchanged && is_fresh)
                && let Ok(Some(entry)) = fleet.hold(claim.clone())
            {
                let looking = self.look(entry, record, known.and_then(|look| look.state));
                awaited.extend((!is_unchanged || fresh_for == FRESH_FOR).then_some(looking));
            }
        }
        let _ = tokio::time::timeout(FOR_LOOKS, futures_util::future::join_all(awaited)).await;
        let mut looks = locked(&self.looks);
        let state = |record: &Record| looks.get(&record.key).and_then(|look| look.state);
        let summaries = rows
            .into_iter()
            .map(|Row(it, live)| Summary { state: live.and_then(|(_, record)| state(&record)), ..it });
        let summaries = summaries.collect();
        looks.retain(|_, look| {
            look.as_of.is_none_or(|(_, at)| at.elapsed() < fresh_for + Duration::from_secs(60))
        });
        summaries
    }

    fn look(
        &self,
        entry: Arc<SandboxEntry>,
        record: &Record,
        state: Option<State>,
    ) -> tokio::task::JoinHandle<()> {
        let (looks, places, key, revision) =
            (self.looks.clone(), self.places_to_look.clone(), record.key, record.revision);
        locked(&looks).insert(key, Look { state, as_of: None });
        tokio::spawn(async move {
            let _place = places.acquire().await;
            let state = Some(entry.status().await.map_or(State::Unreachable, |status| status.state));
            locked(&looks).insert(key, Look { state, as_of: Some((revision, Instant::now())) });
            // Otherwise nobody would hear of a job that has failed by itself.
            if state == Some(State::Running) {
                entry.sandbox.collect().await;
            }
        })
    }
}
