use cofferdam_api::Result;
use cofferdam_api::units::now_ms;
use rusqlite::{OptionalExtension, Row, params};

use super::erasing::stored;
use super::{Journal, Synced, from_json, to_json};
use crate::record::{Life, Record};

const SELECT: &str = "SELECT key, life, record FROM sandboxes";

fn record(row: &Row) -> rusqlite::Result<Record> {
    let life = match row.get_ref(1)?.as_str()? {
        "live" => Life::Live,
        "removing" => Life::Removing,
        _ => Life::Removed,
    };
    Ok(Record { key: row.get(0)?, life, ..from_json(row, 2)? })
}

/// A sandbox that belongs to one process does not outlive the machine anyway.
fn synced(record: &Record) -> Synced {
    Synced(record.abandoned_ms.is_none())
}

impl Journal {
    /// Gives the record its key. False if a sandbox of that name exists.
    pub fn insert(&self, record: &mut Record) -> Result<bool> {
        Ok(self.insert_after(record, || Ok(()))?.is_some())
    }

    /// As `insert`. No other process writes between `first` and the record's appearance.
    pub fn insert_after<T>(
        &self,
        record: &mut Record,
        first: impl FnOnce() -> Result<T>,
    ) -> Result<Option<T>> {
        self.write(synced(record), |transaction| {
            let made = first();
            let insert = "INSERT OR IGNORE INTO sandboxes (name, life, record) VALUES (?, 'live', ?)";
            let inserted =
                made.is_err() || transaction.execute(insert, params![record.name, stored(record)?])? > 0;
            record.key = transaction.last_insert_rowid();
            Ok(inserted.then_some(made))
        })?
        .transpose()
    }

    /// Does `work` unless the journal has a sandbox with this id, or is about to.
    pub fn unless_known<T>(&self, sandbox_id: &str, work: impl FnOnce() -> T) -> Result<Option<T>> {
        let query = "SELECT 1 FROM sandboxes WHERE record ->> 'id' = ?";
        self.write(Synced(false), |transaction| {
            Ok((!transaction.prepare(query)?.exists([sandbox_id])?).then(work))
        })
    }

    /// Fills in the record's life, which `rm` may have changed meanwhile.
    pub fn save(&self, record: &mut Record) -> Result<()> {
        record.revision += 1;
        record.life = self.write(synced(record), |transaction| {
            let update = "UPDATE sandboxes SET record = ? WHERE key = ? AND life <> 'removed' RETURNING key, life, record";
            let saved = transaction.query_row(update, params![stored(record)?, record.key], self::record).optional()?;
            Ok(saved.map_or(Life::Removed, |saved| saved.life))
        })?;
        Ok(())
    }

    /// False if another caller has.
    pub fn mark_removing(&self, record: &Record) -> Result<bool> {
        let update = "UPDATE sandboxes SET life = 'removing' WHERE key = ? AND life = 'live'";
        self.write(synced(record), |transaction| Ok(transaction.execute(update, [record.key])? > 0))
    }

    /// Keeps the row for the transcript, without the environment's values. False if it was removed already.
    pub fn mark_removed(&self, record: &Record) -> Result<bool> {
        let mut bare = record.clone();
        bare.spec.env.clear();
        bare.layout.env.clear();
        let update = "UPDATE sandboxes SET life = 'removed', removed_ms = ?, record = ? WHERE key = ? AND life <> 'removed'";
        let marked = self.write(Synced(false), |transaction| {
            Ok(transaction.execute(update, params![now_ms() as i64, to_json(&bare)?, record.key])? > 0)
        })?;
        self.erase_secrets_of(record).map(|()| marked)
    }

    pub fn load(&self, key: i64) -> Result<Option<Record>> {
        self.read(|connection| {
            connection.prepare_cached(&format!("{SELECT} WHERE key = ?"))?.query_row([key], record).optional()
        })
    }

    /// The newest sandbox of this name, even if it was removed.
    pub fn find(&self, name: &str) -> Result<Option<Record>> {
        let query = format!("{SELECT} WHERE name = ? ORDER BY key DESC LIMIT 1");
        self.read(|connection| connection.query_row(&query, [name], record).optional())
    }

    /// Every sandbox that is not wholly removed, by name.
    pub fn in_use(&self) -> Result<Vec<Record>> {
        let query = format!("{SELECT} WHERE life <> 'removed' ORDER BY name");
        self.read(|connection| connection.prepare(&query)?.query_map([], record)?.collect())
    }

    pub fn was_removed(&self, sandbox_id: &str) -> Result<bool> {
        let query = "SELECT 1 FROM sandboxes WHERE life = 'removed' AND record ->> 'id' = ?";
        self.read(|connection| connection.prepare(query)?.exists([sandbox_id]))
    }

    /// One record for each engine that a sandbox was ever made on.
    pub fn one_for_each_endpoint(&self) -> Result<Vec<Record>> {
        let query = format!("{SELECT} GROUP BY record -> '$.placement.endpoint'");
        self.read(|connection| connection.prepare(&query)?.query_map([], record)?.collect())
    }
}
