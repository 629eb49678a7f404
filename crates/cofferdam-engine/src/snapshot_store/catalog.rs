//! Snapshots, which sandboxes use them, and when they go.

use cofferdam_api::spec::Options;
use cofferdam_api::text::{clip, name_of, random_id, suggest};
use cofferdam_api::units::{now_ms, timestamp};
use cofferdam_api::{Code, Cover, Error, RemovedSnapshot, Snapshot, SnapshotReason};
use cofferdam_protocol::snapshot::{Hash, ObjectKind};
use rusqlite::{Params, params};
use serde::{Deserialize, Serialize};

use super::{PAGE, Result, Store, Synced, from_json, to_json};
use crate::record::Record;

/// How many snapshots a sandbox keeps of each kind that nobody asked for.
const HISTORY: i64 = 100;

#[derive(Clone, Debug)]
pub struct Saved {
    pub id: String,
    pub label: Option<String>,
    /// The id of the sandbox that it is of.
    pub sandbox: String,
    pub top: Hash,
    options: Hash,
    pub details: Details,
}

/// As JSON: fields may be added, and never renamed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Details {
    pub sandbox_name: String,
    pub created_ms: u64,
    pub reason: SnapshotReason,
    pub call: Option<String>,
    pub root: Option<SavedRoot>,
    pub left_out: Vec<String>,
    pub paths: u64,
    pub bytes: u64,
    /// See [`Record::setup_sees_files`].
    pub setup_saw_files: bool,
    /// Where the group's volumes are that it has.
    #[serde(default)]
    pub volumes: Vec<String>,
    /// Of a group's main sandbox: the snapshots of the other services. They go when this one does.
    #[serde(default)]
    pub others: Vec<(String, String)>,
    /// See [`Record::has_completed`].
    #[serde(default)]
    pub has_completed: bool,
}

/// What a sandbox must be like to take a snapshot's root.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedRoot {
    /// As it was named; `None` for a local sandbox.
    pub image: Option<String>,
    pub placement: serde_json::Value,
}

/// A snapshot that is still to be stored.
#[derive(Clone)]
pub struct Draft {
    pub id: String,
    pub label: Option<String>,
    pub sandbox: String,
    pub options: Options,
    pub details: Details,
    /// Whether others than the sandbox can write its workspace.
    pub is_shared: bool,
}

/// Why a sandbox keeps a snapshot from being deleted.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// `--snapshot` names it.
    Origin,
    /// It is the folder that `--copy` names.
    Copied,
    /// It is the workspace as the first call found it.
    Start,
    /// The container is made from its image.
    Root,
    Restoring,
    /// It is the workspace as `apply` last found it.
    Applied,
    /// It is the last state that the workspace is known to have had. This alone does not hinder `--rm`.
    Head,
}

impl Draft {
    pub fn new(record: &Record, reason: SnapshotReason, call: Option<&str>) -> Self {
        let (spec, layout) = (&record.spec, &record.layout);
        let workspace = spec.mount_over(&layout.workspace);
        let mounts = spec.volume.iter().filter(|mount| !mount.read_only && Some(*mount) != workspace);
        let details = Details {
            sandbox_name: record.name.clone(),
            created_ms: 0,
            reason,
            call: call.map(String::from),
            root: None,
            left_out: mounts.map(|mount| mount.target.clone()).collect(),
            paths: 0,
            bytes: 0,
            setup_saw_files: record.setup_sees_files(),
            volumes: Vec::new(),
            others: Vec::new(),
            has_completed: record.has_completed,
        };
        let (id, mut options) =
            (format!("snap-{:.12}", random_id()), spec.for_forks(&layout.workspace, &layout.user));
        // A cluster could not read these from the image.
        if let Some((member, service)) = options.member.as_mut().zip(layout.service.clone()) {
            (member.entrypoint, member.command) = (Some(layout.entrypoint.clone()), None);
            member.healthcheck = service.healthcheck;
        }
        Self {
            id,
            label: None,
            sandbox: record.id.clone(),
            options,
            details,
            is_shared: !layout.owns_workspace,
        }
    }
}

impl Saved {
    pub fn describe(&self) -> Snapshot {
        let Details { sandbox_name, created_ms, reason, call, root, left_out, paths, bytes, .. } =
            self.details.clone();
        Snapshot {
            id: self.id.clone(),
            label: self.label.clone(),
            sandbox: Some(sandbox_name),
            created: timestamp(created_ms),
            reason,
            call,
            covers: Cover::list(root.is_some()),
            left_out,
            paths,
            bytes,
        }
    }
}

impl Store {
    fn snapshots(&self, condition: &str, values: impl Params) -> Result<Vec<Saved>> {
        let query =
            format!("SELECT id, label, sandbox, top, options, details FROM snapshots WHERE {condition}");
        self.select(&query, values, |row| {
            let (id, label, sandbox, top, options) = row.try_into()?;
            Ok(Saved {
                id,
                label,
                sandbox,
                top: Hash(top),
                options: Hash(options),
                details: from_json(row, 5)?,
            })
        })
    }

    /// By its id or its label.
    pub fn find(&self, name: &str) -> Result<Saved> {
        if let Some(found) = self.snapshots("id = ?1 OR label = ?1", [name.trim()])?.pop() {
            return Ok(found);
        }
        let error = Error::new(Code::SnapshotNotFound, format!("there is no snapshot {:?}", clip(name, 100)));
        let labels: Vec<String> =
            self.column("SELECT label FROM snapshots WHERE label NOT NULL LIMIT 10000", [])?;
        let hint = suggest(name, labels.iter().map(String::as_str), error.hint());
        Err(error.with_hint(hint).into())
    }

    /// Oldest first: all, or a sandbox's own and the one that it was made from.
    pub fn list(&self, sandbox: Option<&str>) -> Result<Vec<Saved>> {
        let origin = "SELECT snapshot FROM uses WHERE sandbox = ?1 AND role = 'origin'";
        let is_whole = "id NOT IN (SELECT snapshot FROM uses WHERE sandbox GLOB 'snap-*')";
        self.snapshots(
            &format!("(?1 IS NULL AND {is_whole}) OR sandbox = ?1 OR id IN ({origin}) ORDER BY seq"),
            [sandbox],
        )
    }

    pub fn asked_by(&self, sandbox: &str, call: &str) -> Result<Option<Saved>> {
        Ok(self.snapshots("sandbox = ? AND reason IN ('asked', 'fork') AND call = ?", [sandbox, call])?.pop())
    }

    /// The last that was taken after a call or, if it ended with no caller there, the next one after `before`.
    #[cfg(feature = "serve")]
    pub fn left_by(&self, sandbox: &str, call: &str, before: &str) -> Result<Option<Saved>> {
        let condition =
            "sandbox = ?1 AND reason = 'track' AND seq > (SELECT seq FROM snapshots WHERE id = ?3)
            ORDER BY iif(call = ?2, -seq, seq) LIMIT 1";
        Ok(self.snapshots(condition, [sandbox, call, before])?.pop())
    }

    pub fn used_as(&self, sandbox: &str, role: Role) -> Result<Option<Saved>> {
        let condition = "id = (SELECT snapshot FROM uses WHERE sandbox = ? AND role = ?)";
        Ok(self.snapshots(condition, [sandbox, &name_of(role)])?.pop())
    }

    /// Where a diff begins by default.
    pub fn first(&self, sandbox: &str) -> Result<Option<Saved>> {
        let oldest = || Ok(self.snapshots("sandbox = ? ORDER BY seq LIMIT 1", [sandbox])?.pop());
        self.used_as(sandbox, Role::Start)?.map_or_else(oldest, |start| Ok(Some(start)))
    }

    /// What a lost workspace comes back as.
    pub fn last(&self, sandbox: &str) -> Result<Option<Saved>> {
        let newest = || Ok(self.snapshots("sandbox = ? ORDER BY seq DESC LIMIT 1", [sandbox])?.pop());
        self.used_as(sandbox, Role::Head)?.map_or_else(newest, |head| Ok(Some(head)))
    }

    pub fn options(&self, saved: &Saved) -> Result<Options> {
        let unreadable = |error: &dyn std::fmt::Display| Error::state("read the snapshot's options", error);
        // Parsing bytes would compile a second deserializer for all the options.
        let text = String::from_utf8(self.get(saved.options)?).map_err(|error| unreadable(&error))?;
        Ok(serde_json::from_str(&text).map_err(|error| unreadable(&error))?)
    }

    /// The images that snapshots' options name.
    pub fn named_images(&self) -> Result<Vec<String>> {
        let one_of_each = self.snapshots("1 GROUP BY options", [])?;
        one_of_each
            .iter()
            .filter_map(|saved| self.options(saved).map(|options| options.image).transpose())
            .collect()
    }

    /// Fails if there is no such snapshot.
    pub fn use_as(&self, sandbox: &str, role: Role, snapshot: Option<&str>) -> Result<()> {
        self.write(Synced(false), || {
            self.change("DELETE FROM uses WHERE sandbox = ? AND role = ?", [sandbox, &name_of(role)])?;
            if let Some(snapshot) = snapshot {
                self.change(
                    "INSERT INTO uses VALUES (?, ?, ?)",
                    [sandbox, &name_of(role), &self.find(snapshot)?.id],
                )?;
            }
            self.free_orphans().map(drop)
        })
    }

    /// Makes a snapshot of a tree that the sandbox's capture holds.
    pub fn add(&self, draft: Draft, top: Hash) -> Result<Saved> {
        use SnapshotReason::*;
        let Draft { id, label, sandbox, options, details, is_shared } = draft;
        // As in the journal, variables lie past the part of a row that SQLite copies about.
        let options = " ".repeat(if options.env.is_empty() && options.member.is_none() { 0 } else { PAGE })
            + &to_json(&options);
        let (hash, reason) = (ObjectKind::Chunk.hash(options.as_bytes()), name_of(details.reason));
        self.write(Synced(details.reason != Track), || {
            if !self.has(hash)? {
                self.put(&sandbox, ObjectKind::Chunk, hash, options.as_bytes())?;
            }
            self.retain(hash).and_then(|()| self.retain(top))?;
            let (totals, places) = (self.totals(top)?, self.folder(Some(top))?.len() as i64);
            let (paths, bytes) = ((totals.paths - places) as u64, totals.bytes as u64);
            let details = Details { created_ms: now_ms(), paths, bytes, ..details };
            let is_by_call = details.reason == Restore || (details.reason == Track && details.call.is_some());
            if is_shared && !is_by_call {
                self.note_outside_changes(&sandbox, top)?;
            }
self.change("UPDATE snapshots SET label = NULL WHERE label = ?", [&label])?;
            let insert = "INSERT INTO snapshots (id, label, sandbox, reason, call, top, options, details)
                VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
            self.change(insert, params![id, label, sandbox, reason, details.call, top.0, hash.0, to_json(&details)])?;
            for (service, other) in &details.others {
                self.change("INSERT INTO uses VALUES (?, ?, ?)", [&id, service, &self.find(other)?.id])?;
                self.change("UPDATE snapshots SET is_orphan = 1 WHERE id = ?", [other])?;
            }
self.use_as(&sandbox, if details.reason == Copy { Role::Copied } else { Role::Head }, Some(&id))?;
            if matches!(details.reason, Fork | Track | Restore | Apply) {
                let older = "UPDATE snapshots SET is_orphan = 1 WHERE sandbox = ?1 AND reason = ?2 AND seq <=
                    (SELECT seq FROM snapshots WHERE sandbox = ?1 AND reason = ?2 ORDER BY seq DESC LIMIT 1 OFFSET ?3)";
                self.change(older, params![sandbox, reason, HISTORY])?;
                self.free_orphans()?;
            }
            Ok(Saved { id, label, sandbox, top, options: hash, details })
        })
    }

    fn note_outside_changes(&self, sandbox: &str, now: Hash) -> Result<()> {
        let Some(head) = self.used_as(sandbox, Role::Head)? else { return Ok(()) };
        if self.changed(head.top, now)?.has_changes() {
            let update = "UPDATE histories SET last_outside = (SELECT coalesce(max(seq), 0) FROM steps WHERE sandbox = ?1)
                WHERE sandbox = ?1";
            self.change(update, [sandbox])?;
        }
        Ok(())
    }

    /// True if there were any.
    fn free_orphans(&self) -> Result<bool> {
        let delete = "DELETE FROM snapshots WHERE is_orphan AND label IS NULL
            AND NOT EXISTS (SELECT 1 FROM uses WHERE snapshot = id) RETURNING id, top, options";
        let freed: Vec<(String, [u8; 32], [u8; 32])> = self.select(delete, [], |row| row.try_into())?;
        for (id, top, options) in &freed {
            self.release(vec![Hash(*top), Hash(*options)])?;
            self.change("UPDATE images SET is_freed = 1 WHERE snapshot = ?", [id])?;
            self.change("DELETE FROM steps WHERE before = ?", [id])?;
            if self.change("DELETE FROM uses WHERE sandbox = ?", [id])? {
                self.free_orphans()?;
            }
        }
        Ok(!freed.is_empty())
    }

    pub fn remove(&self, name: &str) -> Result<RemovedSnapshot> {
        self.write(Synced(true), || {
            let id = self.find(name)?.id;
            self.change("UPDATE snapshots SET label = NULL, is_orphan = 1 WHERE id = ?", [&id])?;
            let heads = "SELECT sandbox FROM uses WHERE snapshot = ? AND role = 'head'";
            self.change(
                &format!("UPDATE histories SET quiet_boot = NULL WHERE sandbox IN ({heads})"),
                [&id],
            )?;
            self.change("DELETE FROM uses WHERE snapshot = ? AND role = 'head'", [&id])?;
            self.free_orphans()?;
            Ok(RemovedSnapshot { removed: self.snapshots("id = ?", [&id])?.is_empty(), id })
        })
    }

    /// The ids of the sandboxes for which something is kept that does not outlive them.
    pub fn sandboxes(&self) -> Result<Vec<String>> {
        let query = "SELECT sandbox FROM snapshots WHERE NOT is_orphan UNION SELECT sandbox FROM uses WHERE sandbox NOT GLOB 'snap-*'
            UNION SELECT sandbox FROM captures UNION SELECT sandbox FROM histories
            UNION SELECT sent_by FROM objects WHERE refs = 0
            UNION SELECT sandbox FROM images WHERE NOT is_freed AND snapshot NOT IN (SELECT id FROM snapshots)";
        self.column(query, [])
    }

    /// For one that has been removed. True if a snapshot has gone with it.
    pub fn forget_sandbox(&self, sandbox: &str) -> Result<bool> {
        self.write(Synced(false), || {
            for table in ["uses", "steps", "histories", "applied"] {
                self.change(&format!("DELETE FROM {table} WHERE sandbox = ?"), [sandbox])?;
            }
            self.change("UPDATE snapshots SET is_orphan = 1 WHERE sandbox = ?", [sandbox])?;
            self.drop_unfinished_images(sandbox)?;
            self.drop_capture(sandbox)?;
            self.free_orphans()
        })
    }

    /// Notes an image that is about to be made, with what it takes to reach its engine again.
    pub fn expect_image(&self, snapshot: &str, record: &Record) -> Result<()> {
        let spec = Options {
            image: record.spec.image.clone(),
            ssh_config: record.spec.ssh_config.clone(),
            ..Options::default()
        };
        let way =
            Record { id: record.id.clone(), spec, placement: record.placement.clone(), ..Record::default() };
        let insert = "INSERT INTO images (snapshot, sandbox, record) VALUES (?, ?, ?)";
        self.write(Synced(false), || self.change(insert, [snapshot, &record.id, &to_json(&way)]).map(drop))
    }

    pub fn count_image(&self, snapshot: &str, bytes: u64) -> Result<()> {
        self.change("UPDATE images SET bytes = ? WHERE snapshot = ?", params![bytes as i64, snapshot])
            .map(drop)
    }

    /// Only while no snapshot of the sandbox is being taken.
    pub fn drop_unfinished_images(&self, sandbox: &str) -> Result<()> {
        let update =
            "UPDATE images SET is_freed = 1 WHERE sandbox = ? AND snapshot NOT IN (SELECT id FROM snapshots)";
        self.write(Synced(false), || self.change(update, [sandbox]).map(drop))
    }

    /// Those that are to be deleted, or else those that are to stay; newest first, since one may be built on another.
    pub fn images(&self, are_freed: bool) -> Result<Vec<(String, Record)>> {
        let query = "SELECT snapshot, record FROM images WHERE is_freed = ? ORDER BY rowid DESC";
        self.select(query, [are_freed], |row| Ok((row.get(0)?, from_json(row, 1)?)))
    }

    pub fn forget_image(&self, snapshot: &str) -> Result<()> {
        self.write(Synced(false), || {
            self.change("DELETE FROM images WHERE snapshot = ?", [snapshot]).map(drop)
        })
    }
}
