//! A snapshot call on the record. The work is the host's, and goes on across guests.

use std::sync::Arc;

use cofferdam_api::text::digest;
use cofferdam_api::{
    CallKind, CallOptions, Called, Done, Error, Outcome, Output, Ran, Repair, Result, Tracked,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::call::{Sandbox, check_repeat};
use crate::job::results::done;
use crate::journal::{CallRecord, Conclusion, EndingRecord, Keying, Seen};
use crate::record::Record;
use crate::snapshot_store::StoreHandle;
use crate::support::lock::Lock;

/// A caller's turn at a sandbox's snapshots.
pub struct Turn<'a> {
    pub sandbox: &'a Sandbox,
    pub store: StoreHandle,
    pub record: Arc<Record>,
    pub repairs: Vec<Repair>,
    _lock: Lock,
}

/// A call that is in the journal, and has no result there.
pub struct Journalled<'a> {
    pub turn: Turn<'a>,
    call: CallRecord,
    is_replay: bool,
    began: Instant,
}

pub enum Begun<'a, T> {
    Now(Box<Journalled<'a>>),
    Earlier(Done<T>),
}

impl Sandbox {
    /// A tenant's sandbox of the first release, or from a pool, learns here whose snapshots it takes.
    pub(super) async fn record_with_tenant(&self) -> Result<Record> {
        let record = self.home().load_live(self.key())?;
        let Some(tenant) = self.tenant().filter(|_| record.spec.tenant.is_none()) else { return Ok(record) };
        self.home().amend(self.key(), |record| record.spec.tenant = Some(tenant.into())).await
    }

    pub(super) async fn take_turn(&self) -> Result<Turn<'_>> {
        let record = self.record_with_tenant().await?;
        self.take_up(&record);
        let _lock = self.snapshot_turn(record.spec.start_timeout()).await?;
        Ok(Turn {
            sandbox: self,
            store: self.home().store(&record),
            record: record.into(),
            repairs: Vec::new(),
            _lock,
        })
    }

    /// `command` is what the transcript shows, and what tells a repeat from another call.
    pub(super) async fn begin_snapshot_call<T: DeserializeOwned>(
        &self,
        options: CallOptions,
        command: String,
    ) -> Result<Begun<'_, T>> {
        if options.user.is_some() {
            return Err(Error::invalid("a snapshot is of every user's files", "Leave user out."));
        }
        let (turn, journal, key) = (self.take_turn().await?, &self.home().journal, self.key());
        let call = CallRecord {
            keying: Keying::of(&options),
            fingerprint: digest(command.as_bytes()),
            generation: turn.record.generation,
            called: Called {
                id: options.id.unwrap_or_else(|| ulid::Ulid::generate().to_string()),
                kind: CallKind::Snapshot,
                command,
                cwd: turn.record.layout.workspace.clone(),
                labels: options.label,
                message: options.message,
                ..Called::default()
            },
            ..CallRecord::default()
        };
        // Their callers had the turn, so they have died.
        for open in journal.open_calls(key)? {
            if open.called.kind == CallKind::Snapshot && open.id() != call.id() {
                journal.conclude(key, &open, &Conclusion::lost(), Seen(true))?;
            }
        }
        let first = journal.begin(key, &call)?;
        let is_replay = first.as_ref().is_some_and(|first| call.keying.replays(first));
        if let Some(first) = &first {
            check_repeat(&call.fingerprint, first).map_err(|error| error.for_call(call.id(), Ran::No))?;
            if let Some(Conclusion::Ended(_, [result, _])) = journal.conclusion(key, call.id())?
                && let Ok(result) = serde_json::from_slice::<Done<T>>(&result.data)
            {
                let generation = turn.record.generation;
                return Ok(Begun::Earlier(Done {
                    replayed: is_replay,
                    generation,
                    repairs: Vec::new(),
                    ..result
                }));
            }
        }
        Ok(Begun::Now(
            Journalled { turn, call: first.unwrap_or(call), is_replay, began: Instant::now() }.into(),
        ))
    }
}

/// What a snapshot call has come to.
pub struct Finished<T> {
    pub value: T,
    pub tracked: Tracked,
    /// For the transcript.
    pub account: String,
    /// Whether an earlier caller with this id had done the work.
    pub was_done: bool,
}

impl Journalled<'_> {
    pub fn id(&self) -> String {
        self.call.id().into()
    }

    pub fn conclude<T: Serialize>(self, result: Result<Finished<T>>) -> Result<Done<T>> {
        let Turn { sandbox, repairs, .. } = self.turn;
        let record =
            |conclusion| sandbox.home().journal.conclude(sandbox.key(), &self.call, &conclusion, Seen(true));
        let Finished { value, tracked, account, was_done } = match result {
            Ok(finished) => finished,
            Err(error) => {
                let error = error.clone().for_call(self.call.id(), error.ran());
                // One that may have taken effect keeps its id, so that a repeat finishes it.
                if error.ran() == Ran::No {
                    let _ = record(Conclusion::Failed(error.clone()));
                }
                return Err(error.after(repairs));
            }
        };
        let result =
            Done { tracked, ..done(value, self.is_replay && was_done, sandbox.record().generation, repairs) };
        let json =
            self.call.keying.keyed.then(|| serde_json::to_vec(&result).ok()).flatten().unwrap_or_default();
        let outputs = [json, (account + "\n").into()].map(|data| Output {
            bytes: data.len() as u64,
            data,
            ..Output::default()
        });
        let duration_ms = cofferdam_api::units::exact_millis(self.began.elapsed());
        let ending = EndingRecord { exit_code: Some(0), duration_ms, ..EndingRecord::new(Outcome::Exited) };
        if let Err(error) = record(Conclusion::Ended(ending, outputs)) {
            sandbox.home().notifier.say(format!("the result was not recorded: {error}"));
        }
        Ok(result)
    }
}
