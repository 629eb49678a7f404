//! A sandbox's calls as steps between snapshots: what each changed, and where `undo` leads.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use cofferdam_api::{Error, Tracked};
use cofferdam_protocol::snapshot::{Hash, Node};
use rusqlite::{Params, params};
use serde::{Deserialize, Serialize};

use super::catalog::{Draft, Role};
use super::{Result, Store, Synced, from_json, to_json};

/// Calls that change nothing need no snapshot, so these have a bound of their own.
const MAX_STEPS: i64 = 10_000;

/// As JSON: fields may be added, and never renamed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    #[serde(skip)]
    pub seq: i64,
    #[serde(skip)]
    pub call: String,
    /// The snapshot that undoing it restores.
    #[serde(skip)]
    pub before: Option<String>,
    /// The last step before it that changed a file.
    pub previous_change: i64,
    /// What it changed, once that is known.
    pub tracked: Option<Tracked>,
    /// Whether its own caller's account can add nothing to that.
    pub is_final: bool,
    /// Of a restore or an undo: the snapshot.
    pub target: Option<String>,
    pub covers_root: bool,
    /// Whether it also restores a group's volumes, or its other members.
    pub covers_group: bool,
    pub undoing: Option<Undoing>,
    /// Why a restore was given up.
    pub failure: Option<Error>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Undoing {
    pub call: String,
    /// That of the step that is undone.
    pub previous_change: i64,
}

impl Store {
    fn steps(&self, condition: &str, values: impl Params) -> Result<Vec<Step>> {
        self.select(
            &format!("SELECT seq, call, before, details FROM steps WHERE {condition}"),
            values,
            |row| Ok(Step { seq: row.get(0)?, call: row.get(1)?, before: row.get(2)?, ..from_json(row, 3)? }),
        )
    }

    pub fn step(&self, sandbox: &str, call: &str) -> Result<Option<Step>> {
        Ok(self.steps("sandbox = ? AND call = ?", [sandbox, call])?.pop())
    }

    /// The calls that changed a path with this text in it, which is in lower case.
    #[cfg(feature = "serve")]
    pub fn calls_that_changed(&self, sandbox: &str, text: &str) -> Result<Vec<String>> {
        let query = "SELECT call FROM steps WHERE sandbox = ? AND EXISTS (
            SELECT 1 FROM json_each(details, '$.tracked.changed') WHERE instr(lower(value ->> 'path'), ?))";
        self.column(query, [sandbox, text])
    }

    /// The step that `undo` takes by default.
    pub fn last_change(&self, sandbox: &str) -> Result<Option<Step>> {
        Ok(self.steps("seq = (SELECT last_change FROM histories WHERE sandbox = ?)", [sandbox])?.pop())
    }

    /// Whether undoing it would also take back what no call was seen to do.
    pub fn is_before_outside_changes(&self, sandbox: &str, step: &Step) -> Result<bool> {
        let query = "SELECT 1 FROM histories WHERE sandbox = ? AND last_outside >= ?";
        Ok(!self.column::<i64>(query, params![sandbox, step.seq])?.is_empty())
    }

    /// Whether the last snapshot is still what the workspace holds, as far as the sandbox's own processes go.
    pub fn is_quiet(&self, sandbox: &str, boot: u64) -> Result<bool> {
        let query = "SELECT 1 FROM histories WHERE sandbox = ? AND quiet_boot = ?";
        Ok(!self.column::<i64>(query, params![sandbox, boot as i64])?.is_empty())
    }

    fn set_quiet(&self, sandbox: &str, boot: Option<u64>) -> Result<i64> {
        let upsert = "INSERT INTO histories (sandbox, quiet_boot) VALUES (?1, ?2)
            ON CONFLICT DO UPDATE SET quiet_boot = ?2 RETURNING last_change";
        Ok(self.column(upsert, params![sandbox, boot.map(|boot| boot as i64)])?.pop().unwrap_or(0))
    }

    /// An earlier step of the same call never ran, and is replaced.
    pub fn begin_step(&self, sandbox: &str, step: Step) -> Result<()> {
        self.write(Synced(false), || {
            let step = Step { previous_change: self.set_quiet(sandbox, None)?, ..step };
            let insert = "INSERT OR REPLACE INTO steps (sandbox, call, before, is_open, details) VALUES (?, ?, ?, ?, ?)";
            self.change(insert, params![sandbox, step.call, step.before, step.target.is_none(), to_json(&step)])?;
            if fastrand::u8(..) == 0 {
                let oldest = "SELECT seq FROM steps WHERE sandbox = ?1 ORDER BY seq DESC LIMIT 1 OFFSET ?2";
                let delete = format!("DELETE FROM steps WHERE sandbox = ?1 AND seq <= ({oldest})");
                self.change(&delete, params![sandbox, MAX_STEPS])?;
            }
            Ok(())
        })
    }

    pub fn save_step(&self, step: &Step) -> Result<()> {
        let update = "UPDATE steps SET before = ?, is_open = ?, details = ? WHERE seq = ?";
        let is_open = step.tracked.is_none() && step.target.is_none();
        self.write(Synced(false), || {
            self.change(update, params![step.before, is_open, to_json(step), step.seq]).map(drop)
        })
    }

    pub fn drop_step(&self, sandbox: &str, call: &str) -> Result<()> {
        self.write(Synced(false), || {
            self.change("DELETE FROM steps WHERE sandbox = ? AND call = ?", [sandbox, call]).map(drop)
        })
    }

    /// From its start until the workspace was `now`.
    pub fn changed_in(&self, step: &Step, now: Hash) -> Result<Tracked> {
        let before = step.before.as_deref().map(|id| self.find(id)).transpose()?;
        self.changed(before.map_or(now, |before| before.top), now)
    }

    fn open_steps(&self, sandbox: &str) -> Result<Vec<Step>> {
        self.steps("sandbox = ? AND is_open ORDER BY seq", [sandbox])
    }

    /// For calls whose callers were not there to see them end.
    fn close_steps(&self, sandbox: &str, now: Hash, is_final: bool) -> Result<()> {
        self.open_steps(sandbox)?.into_iter().try_for_each(|step| {
            self.save_step(&Step { tracked: Some(self.changed_in(&step, now)?), is_final, ..step })
        })
    }

    /// Makes a capture the last snapshot, and gives that one's id. What has changed is put down to the draft's call,
    /// or else to the newest that may still run. `quiet_boot` is set if no process was there to change more.
    pub fn track(&self, draft: Draft, now: Hash, quiet_boot: Option<u64>) -> Result<String> {
        let sandbox = &draft.sandbox.clone();
        self.write(Synced(false), || {
            let head = self.used_as(sandbox, Role::Head)?;
            let own =
                draft.details.call.as_deref().map(|call| self.step(sandbox, call)).transpose()?.flatten();
            if let (Some(head), Some(step)) = (&head, own.or(self.open_steps(sandbox)?.pop()))
                && self.changed(head.top, now)?.has_changes()
            {
                let update = "UPDATE histories SET last_change = max(last_change, ?) WHERE sandbox = ?";
                self.change(update, params![step.seq, sandbox])?;
            }

            let id = match head {
                Some(head)
                    if head.top == now && head.sandbox == *sandbox && head.details.reason.is_of_history() =>
                {
                    head.id
                }
                _ => self.add(draft, now)?.id,
            };
            if quiet_boot.is_some() {
                self.close_steps(sandbox, now, false)?;
            }
            self.set_quiet(sandbox, quiet_boot)?;
            self.drop_capture(sandbox).map(|()| id)
        })
    }

    /// Keeps what a restore is about to replace. That may be more than one state, if it was cut short before.
    pub fn keep_present(&self, draft: Draft, step: Step, now: Hash) -> Result<()> {
        let sandbox = &draft.sandbox.clone();
        self.write(Synced(true), || {
            self.close_steps(sandbox, now, true)?;
            let last = self.last(sandbox)?.map(|last| self.workspace(last.top)).transpose()?;
            if step.before.is_none() || last != Some(self.workspace(now)?) {
                let id = self.add(draft, now)?.id;
                self.save_step(&Step { before: step.before.clone().or(Some(id)), ..step })?;
            }
            Ok(())
        })
    }

    /// The workspace is now that of `snapshot`, by this step if it was one.
    pub fn note_restored(&self, sandbox: &str, snapshot: &str, step: Option<Step>) -> Result<()> {
        self.write(Synced(false), || {
            self.use_as(sandbox, Role::Head, Some(snapshot))?;
            self.set_quiet(sandbox, None)?;
            let Some(step) = step else { return Ok(()) };
            let tracked = self.changed_in(&step, self.find(snapshot)?.top)?;
            let last_change = match &step.undoing {
                Some(undoing) => undoing.previous_change,
                None if tracked.has_changes() || step.covers_root || step.covers_group => step.seq,
                None => step.previous_change,
            };
            self.change(
                "UPDATE histories SET last_change = ? WHERE sandbox = ?",
                params![last_change, sandbox],
            )?;
            self.save_step(&Step { tracked: Some(tracked), ..step })
        })
    }

    pub fn applied(&self, sandbox: &str) -> Result<Vec<(PathBuf, Option<Node>)>> {
        self.select("SELECT path, node FROM applied WHERE sandbox = ?", [sandbox], |row| {
            let (path, node): (Vec<u8>, Option<Vec<u8>>) = row.try_into()?;
            Ok((
                OsString::from_vec(path).into(),
                node.and_then(|node| cofferdam_protocol::from_bytes(&node).ok()),
            ))
        })
    }

    pub fn note_applied(&self, sandbox: &str, path: &Path, node: Option<&Node>) -> Result<()> {
        let values = params![sandbox, path.as_os_str().as_bytes(), node.map(cofferdam_protocol::to_bytes)];
        self.change("INSERT OR REPLACE INTO applied VALUES (?, ?, ?)", values).map(drop)
    }
}
