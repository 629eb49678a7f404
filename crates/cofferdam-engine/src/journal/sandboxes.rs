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
        Ok(self.insert_after(std::slice::from_mut(record), || Ok(()))?.is_ok())
    }

    /// Inserts all of them or, giving the name that is taken, none. No other process writes between `first` and that.
    pub fn insert_after<T>(
        &self,
        records: &mut [Record],
        first: impl FnOnce() -> Result<T>,
    ) -> Result<Result<T, String>> {
        self.write(Synced(records.iter().any(|record| synced(record).0)), |transaction| {
            let mut taken =
                transaction.prepare_cached("SELECT 1 FROM sandboxes WHERE name = ? AND life <> 'removed'")?;
            for record in &*records {
                if taken.exists([&record.name])? {
                    return Ok(Ok(Err(record.name.clone())));
                }
            }
            let made = first();
            for record in records.iter_mut().filter(|_| made.is_ok()) {
                let insert = "INSERT INTO sandboxes (name, life, record) VALUES (?, 'live', ?)";
                transaction.execute(insert, params![record.name, stored(record)?])?;
                record.key = transaction.last_insert_rowid();
            }
            Ok(made.map(Ok))
        })?
    }

    /// Saves all of them or none.
    pub fn save_all(&self, records: &mut [Record]) -> Result<()> {
        self.write(Synced(records.iter().any(|record| synced(record).0)), |transaction| {
            records.iter_mut().try_for_each(|record| {
                record.revision += 1;
                let update = "UPDATE sandboxes SET record = ? WHERE key = ? AND life <> 'removed'";
                transaction.execute(update, params![stored(record)?, record.key]).map(drop)
            })
        })
    }

    /// Those of the record's group that are not wholly removed, the main one first.
    pub fn members(&self, record: &Record) -> Result<Vec<Record>> {
        let Some(group) = &record.group else { return Ok(Vec::new()) };
        let query = format!(
            "{SELECT} WHERE life <> 'removed' AND name >= ?1 AND name < ?1 || '/' AND (name = ?1 OR name > ?1 || '.')"
        );
        let mut found: Vec<Record> = self.read(|connection| {
            connection.prepare_cached(&query)?.query_map([&group.name], self::record)?.collect()
        })?;
        found.retain(|other| other.group.as_ref().is_some_and(|theirs| theirs.id == group.id));
        let position =
            |other: &Record| group.services.iter().position(|service| other.service() == Some(service));
        found.sort_by_key(|other| position(other).unwrap_or(usize::MAX));
        Ok(found)
    }

    /// The main sandbox of the record's group, even if it was removed.
    pub fn main_of(&self, record: &Record) -> Result<Option<Record>> {
        let Some(group) = &record.group else { return Ok(None) };
        let removed = || Record { life: Life::Removed, ..Record::default() };
        Ok(Some(self.find(&group.name)?.filter(|main| main.id == group.id).unwrap_or_else(removed)))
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
        (bare.spec.env, bare.spec.build_arg, bare.spec.others, bare.spec.member) = Default::default();
        (bare.layout.entrypoint, bare.layout.service) = Default::default();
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
        self.read(|connection| connection.prepare_cached(&query)?.query_row([name], record).optional())
    }

    /// Every sandbox that is not wholly removed, by name.
    pub fn in_use(&self) -> Result<Vec<Record>> {
        let query = format!("{SELECT} WHERE life <> 'removed' ORDER BY name");
        self.read(|connection| connection.prepare(&query)?.query_map([], record)?.collect())
    }

    pub fn names_in_use(&self) -> Result<Vec<String>> {
        let query = "SELECT name FROM sandboxes WHERE life <> 'removed' ORDER BY name";
        self.read(|connection| connection.prepare(query)?.query_map([], |row| row.get(0))?.collect())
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
