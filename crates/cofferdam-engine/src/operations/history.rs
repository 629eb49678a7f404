//! Browsing transcripts. It contacts no sandbox, and blocks.

use cofferdam_api::history::{Browse, CallChanges, CallDetails, History, HistoryItem};
use cofferdam_api::{Code, Detail, Error, Event, Happening, Result};

use crate::record::{Life, Record};
use crate::snapshot_store::Store;
use crate::snapshots::patch;
use crate::snapshots::selection::Selection;
use crate::state_folder::StateFolder;
use crate::support::capture::Capture;

const USUAL_ITEMS: u32 = 100;
const MAX_ITEMS: u32 = 500;
const MAX_SEARCH: usize = 1_000;
const SHOWN_OUTPUT: u64 = 2 << 10;
const SHOWN_FILES: usize = 9;

fn id_of(event: &Event) -> Option<&str> {
    match &event.happening {
        Happening::Call(call) => Some(&call.id),
        Happening::Result(ended) if ended.error.is_none() => Some(&ended.call.id),
        _ => None,
    }
}

impl StateFolder {
    /// Of the sandboxes that have had these names.
    pub fn history(&self, names: &[String], request: &Browse) -> Result<History> {
        cofferdam_api::limits::text("the search", &request.search, MAX_SEARCH)?;
        let (journal, limit) =
            (self.journal.apart()?, request.limit.unwrap_or(USUAL_ITEMS).min(MAX_ITEMS) as usize);
        // Taken first, so that what comes meanwhile is told twice and not missed.
        let last = journal.last_seq()?;
        let tracked = names.last().map(|name| journal.find(name)).transpose()?.flatten().filter(has_steps);
        let store = tracked.as_ref().map(|record| (record, self.store(record)));
        let text = request.search.to_ascii_lowercase();
        let matched = match &store {
            Some((record, store)) if !text.is_empty() => {
                store.with(|store| store.calls_that_changed(&record.id, &text))?
            }
            _ => Vec::new(),
        };
        let mut found = journal.browse(names, request, &matched, limit + 1)?;
        let more = found.len() > limit;
        found.truncate(limit);
        found.sort_by_key(|(_, event)| event.seq);
        let item = |(key, mut event): (i64, Event)| {
            let step = store.as_ref().filter(|(record, _)| record.key == key).zip(id_of(&event));
            let step =
                step.and_then(|((record, store), id)| store.with(|store| store.step(&record.id, id)).ok()?);
            let mut changed = step.and_then(|step| step.tracked?.changed).unwrap_or_default();
            changed.truncate(SHOWN_FILES);
            if let Happening::Result(ended) = &mut event.happening {
                for output in [&mut ended.stdout, &mut ended.stderr] {
                    *output = Capture::shrink(output, SHOWN_OUTPUT);
                }
            }
            HistoryItem { event, changed }
        };
        Ok(History { items: found.into_iter().map(item).collect(), more, last })
    }

    pub fn call_details(&self, names: &[String], seq: u64) -> Result<CallDetails> {
        let absent =
            || Error::new(Code::JobNotFound, format!("no call of this transcript has the number {seq}"));
        let (key, call, hosts) = self.journal.apart()?.call_at(names, seq)?.ok_or_else(absent)?;
        let (record, unknown) = (self.load(key)?, |why: &str| CallChanges {
            unknown_because: Some(why.into()),
            ..Default::default()
        });
        let store = self.store(&record);
        let changes = match id_of(&call) {
            None => CallChanges::default(),
            Some(_) if record.life == Life::Removed => unknown("Its snapshots went with the sandbox."),
            Some(id) => {
                let found =
                    store.exists().then(|| store.with(|store| changes_of(store, &record, id))).transpose()?;
                found.flatten().unwrap_or_else(|| match record.spec.track {
                    true => unknown("None are on record. The call only reads, or it is too old."),
                    false => unknown("Make the sandbox with --track to see them."),
                })
            }
        };
        Ok(CallDetails { call, hosts, changes })
    }
}

fn has_steps(record: &Record) -> bool {
    record.spec.track && record.life == Life::Live
}

fn changes_of(
    store: &Store,
    record: &Record,
    call: &str,
) -> crate::snapshot_store::Result<Option<CallChanges>> {
    store.read(|| {
        let Some(step) = store.step(&record.id, call)? else { return Ok(None) };
        let before = step.before.as_deref().and_then(|id| store.find(id).ok());
        let mut changes =
            CallChanges { before: before.as_ref().map(|saved| saved.id.clone()), ..CallChanges::default() };
        let Some(files) = step.tracked.and_then(|tracked| tracked.changed) else {
            return Ok(Some(CallChanges {
                unknown_because: Some("A job's are known only once it has ended and been waited for. `cofferdam diff` shows all changes so far.".into()),
                ..changes
            }));
        };
        let after = match (&step.target, &before) {
            (Some(target), _) => store.find(target).ok(),
            (None, Some(before)) => store.left_by(&record.id, call, &before.id)?,
            (None, None) => None,
        };
        match before.zip(after).filter(|_| !files.is_empty()) {
            None if files.is_empty() => {}
            None => changes.unknown_because = Some("The snapshots around it are no longer kept.".into()),
            Some((before, after)) => {
                let mut differences = Selection::new(store, &[], false)?.between(before.top, after.top)?;
                differences.retain(|difference| files.iter().any(|file| file.path == difference.path));
                match patch::describe(store, &differences, Detail::Patch) {
                    Ok(difference) => changes.patch = difference.patch,
                    Err(_) => changes.unknown_because = Some("They are too large to show.".into()),
                }
            }
        }
        Ok(Some(CallChanges { files, ..changes }))
    })
}
