//! Stops sandboxes that have passed their quota of disk.
//!
//! Measuring reads every file's size, so it is done when a disk of this machine has filled by some part of a quota, and
//! otherwise seldom.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use cofferdam_api::Result;
use cofferdam_api::units::size_in_words;
use cofferdam_engine::record::{Life, Record};
use serde_json::json;
use tokio::time::Instant;

use super::service::Service;
use super::store::Claim;

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// For an engine on another machine, unless that would take more than a hundredth of the time.
const MEASURE_EVERY: Duration = Duration::from_secs(10);
const PART_OF_A_QUOTA: u64 = 8;
/// How many stops in a row leave a sandbox free to start again, however large it is.
const CHANCES: u32 = 2;

/// The state folder, and a place on each of this machine's own disks, one of which has the engine's files.
fn places(state_folder: PathBuf) -> Vec<PathBuf> {
    let table = std::fs::read_to_string("/proc/mounts").unwrap_or_default();
    let rows = table
        .lines()
        .rev()
        .filter_map(|row| row.split_once(' '))
        .filter(|(device, _)| device.starts_with("/dev/"));
    let by_device =
        BTreeMap::from_iter(rows.map(|(device, rest)| (device, rest.split(' ').next().unwrap_or_default())));
    by_device.into_values().map(PathBuf::from).chain([state_folder]).collect()
}

fn used(place: &PathBuf) -> u64 {
    rustix::fs::statvfs(place).map_or(0, |disk| disk.f_blocks.saturating_sub(disk.f_bfree) * disk.f_frsize)
}

pub async fn watch(service: &Service) {
    let (places, step) =
        (places(service.fleet.home.path.to_path_buf()), service.policy.least_disk() / PART_OF_A_QUOTA);
    let mut stopped_at = HashMap::new();
    loop {
        let (mut least, began) = (Vec::from_iter(places.iter().map(used)), Instant::now());
        measure(service, &mut stopped_at).await;
        let first = Vec::from_iter(places.iter().map(used));
        let due = Instant::now() + MEASURE_EVERY.max(began.elapsed() * 100);
        while Instant::now() < due {
            tokio::time::sleep(LOOK_EVERY).await;
            let grown = places.iter().map(used).zip(&mut least).map(|(now, least)| {
                *least = now.min(*least);
                now - *least
            });
            // One that was stopped may have deleted files, and is then to start with a clean slate.
            let has_shrunk =
                || places.iter().map(used).zip(&first).any(|(now, first)| first.saturating_sub(now) > step);
            if grown.max() > Some(step) || (!stopped_at.is_empty() && has_shrunk()) {
                break;
            }
        }
    }
}

/// Of each that is over its quota: how often it has been stopped, and its bytes after the last time.
type Stops = HashMap<String, (u32, u64)>;

async fn measure(service: &Service, stopped_at: &mut Stops) {
    let (fleet, living) = (&service.fleet, service.fleet.store.living(None).unwrap_or_default());
    let find = |claim: Claim| Some((fleet.home.journal.find(&claim.place).ok()??, claim));
    let (records, claims): (Vec<_>, Vec<_>) =
        living.into_iter().filter_map(find).filter(|(it, _)| it.life == Life::Live).unzip();
    let (usage, ids) =
        (fleet.home.disk_usage(&records).await, BTreeSet::from_iter(records.iter().map(|it| &it.id)));
    stopped_at.retain(|id, _| ids.contains(id));
    for (record, claim) in records.iter().zip(claims) {
        if let Some(bytes) = usage.get(&record.id)
            && let Err(error) = judge(service, record, &claim, *bytes, stopped_at).await
        {
            service.log.write(
                "housekeeping_failed",
                json!({"place": claim.place, "code": error.code(), "message": error.message()}),
            );
        }
    }
}

/// One that is over may run, so that it can delete files, but not grow. If it goes on and on, it may not run.
async fn judge(
    service: &Service,
    record: &Record,
    claim: &Claim,
    bytes: u64,
    stopped_at: &mut Stops,
) -> Result<()> {
    let (home, quota) = (&service.fleet.home, service.policy.quota(&claim.tenant).disk);
    if record.barred_because.is_some() && bytes / 2 <= quota {
        home.amend(record.key, |record| record.barred_because = None).await?;
    }
    let before = stopped_at.get(&record.id).copied();
    if bytes <= quota {
        stopped_at.remove(&record.id);
    }
    if bytes <= before.map_or(quota, |(_, before)| before.saturating_add(quota / PART_OF_A_QUOTA)) {
        return Ok(());
    }
    let size = if bytes == u64::MAX { "folders too deep to measure".into() } else { size_in_words(bytes) };
    let cause = format!("the sandbox had {size} on disk, and its quota is {}", size_in_words(quota));
    let stops = before.map_or(1, |(stops, _)| stops + 1);
    let is_barred = stops > CHANCES && bytes / 2 > quota;
    let marking = home.amend(record.key, |record| {
        let remedy = if is_barred { "" } else { "; delete some files" };
        record.stopped_because = Some(format!("{cause}, so it was stopped{remedy}"));
        record.barred_because = is_barred.then(|| cause.clone());
    });
    marking.await?;
    home.stop(record.key).await?;
    service.log.write("disk_quota", json!({"tenant": claim.tenant, "sandbox": claim.name, "bytes": bytes}));
    // It has gone on writing since it was measured.
    let now = home.disk_usage(std::slice::from_ref(record)).await.remove(&record.id);
    stopped_at
        .insert(record.id.clone(), (stops, now.filter(|now| *now < u64::MAX).unwrap_or(quota).max(quota)));
    Ok(())
}
