//! The server's own SQLite file: tokens, previews, and whose each sandbox is. All else is in the journal.

use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use cofferdam_api::spec::Options;
use cofferdam_api::units::{now_ms, timestamp};
use cofferdam_api::{Code, Error, Result};
use cofferdam_engine::StateFolder;
use cofferdam_engine::offload;
use rusqlite::{Connection, OptionalExtension, Params, Row, TransactionBehavior, params};
use serde::Serialize;

const VERSION: i64 = 1;
const SCHEMA: &str = "
CREATE TABLE tokens (
    id TEXT PRIMARY KEY, tenant TEXT NOT NULL, hash TEXT NOT NULL UNIQUE, created_ms INTEGER NOT NULL, revoked_ms INTEGER
) STRICT;
-- `place` is the sandbox's name in the journal. One with no tenant waits in a pool.
CREATE TABLE sandboxes (
    place TEXT PRIMARY KEY, tenant TEXT, name TEXT, live INTEGER NOT NULL, memory INTEGER, cpus REAL
) STRICT;
CREATE INDEX sandboxes_by_name ON sandboxes (tenant, name);
CREATE UNIQUE INDEX living_sandboxes ON sandboxes (tenant, name) WHERE live;
";
/// An earlier program passes this table over, so it needs no new version. `listener` is the second port, if the URL has it.
const PREVIEWS: &str = "
CREATE TABLE IF NOT EXISTS previews (
    hash TEXT PRIMARY KEY, place TEXT NOT NULL, port INTEGER NOT NULL, token_id TEXT NOT NULL, expires_ms INTEGER NOT NULL,
    listener INTEGER
) STRICT;
CREATE INDEX IF NOT EXISTS previews_by_place ON previews (place);
CREATE INDEX IF NOT EXISTS previews_by_expiry ON previews (expires_ms);
";

pub struct Store {
    path: PathBuf,
    connection: Mutex<Connection>,
}

#[derive(Serialize)]
pub struct Token {
    pub id: String,
    pub tenant: String,
    pub created: String,
    pub revoked: Option<String>,
}

/// A tenant's sandbox.
#[derive(Clone)]
pub struct Claim {
    pub place: String,
    pub tenant: String,
    pub name: String,
}

/// What a preview's URL leads to.
pub struct Grant {
    pub place: String,
    pub port: u16,
    /// It ends with the token that made it.
    pub token_id: String,
    pub expires_ms: u64,
}

/// What sandboxes count against a quota.
#[derive(Clone, Copy, PartialEq)]
pub struct Usage {
    pub sandboxes: u64,
    pub memory: u64,
    pub cpus: f64,
}

impl Usage {
    pub fn of(spec: &Options) -> Self {
        Self { sandboxes: 1, memory: spec.memory.unwrap_or(0), cpus: spec.cpus.unwrap_or(0.0) }
    }

    pub fn larger(self, other: Self) -> Self {
        Self { memory: self.memory.max(other.memory), cpus: self.cpus.max(other.cpus), ..self }
    }
}

impl Store {
    pub fn open(home: &StateFolder) -> Result<Self> {
        let path = home.path.join("serve.db");
        let _ = std::fs::File::options().create_new(true).append(true).mode(0o600).open(&path);
        Self::at(path)
    }

    /// One that is forgotten with this process.
    pub fn in_memory() -> Result<Self> {
        Self::at(":memory:".into())
    }

    fn at(path: PathBuf) -> Result<Self> {
        let connection = Connection::open(&path)
            .map_err(|error| Error::state(format_args!("open {}", path.display()), error))?;
        let store = Self { path, connection: connection.into() };
        let version = store.with(|connection| {
            connection.busy_timeout(Duration::from_secs(10))?;
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let version = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
            if version == 0 {
                transaction.execute_batch(SCHEMA)?;
                transaction.pragma_update(None, "user_version", VERSION)?;
            }
            if version <= VERSION {
                transaction.execute_batch(PREVIEWS)?;
            }
            transaction.commit()?;
            if version <= VERSION {
                connection.pragma_update(None, "journal_mode", "WAL")?;
            }
            Ok::<i64, _>(version)
        })?;
        if version > VERSION {
            let message =
                format!("{} has version {version}, and this program knows {VERSION}", store.path.display());
            return Err(Error::new(Code::JournalUnavailable, message)
                .with_hint("A newer Cofferdam wrote it. Upgrade."));
        }
        Ok(store)
    }

    /// By place, a sandbox's tenant and the tenant's name for it, or nothing if it waits in a pool.
    pub fn owners(home: &StateFolder) -> Result<std::collections::HashMap<String, Option<(String, String)>>> {
        if !home.path.join("serve.db").exists() {
            return Ok(Default::default());
        }
        let query = "SELECT place, tenant, name FROM sandboxes WHERE live";
        let rows = Self::open(home)?
            .select(query, [], |row| Ok((row.get(0)?, row.get::<_, Option<_>>(1)?.zip(row.get(2)?))))?;
        Ok(rows.into_iter().collect())
    }

    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        work(&mut offload::lock(&self.connection))
            .map_err(|error| Error::state(format_args!("use {}", self.path.display()), error))
    }

    fn change(&self, statement: &str, values: impl Params) -> Result<bool> {
        offload::blocking(|| {
            self.with(|connection| Ok(connection.prepare_cached(statement)?.execute(values)? > 0))
        })
    }

    fn select<T>(
        &self,
        query: &str,
        values: impl Params,
        read: fn(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        self.with(|connection| connection.prepare_cached(query)?.query_map(values, read)?.collect())
    }

    pub fn add_token(&self, id: &str, tenant: &str, hash: &str) -> Result<()> {
        self.change(
            "INSERT INTO tokens VALUES (?, ?, ?, ?, NULL)",
            params![id, tenant, hash, now_ms() as i64],
        )
        .map(drop)
    }

    /// False if there is no such token.
    pub fn revoke_token(&self, id: &str) -> Result<bool> {
        self.change(
            "UPDATE tokens SET revoked_ms = coalesce(revoked_ms, ?) WHERE id = ?",
            params![now_ms() as i64, id],
        )
    }

    pub fn tokens(&self) -> Result<Vec<Token>> {
        self.select("SELECT id, tenant, created_ms, revoked_ms FROM tokens ORDER BY rowid", [], |row| {
            let time = |ms: i64| timestamp(ms as u64);
            let (created, revoked) = (time(row.get(2)?), row.get::<_, Option<_>>(3)?.map(time));
            Ok(Token { id: row.get(0)?, tenant: row.get(1)?, created, revoked })
        })
    }

    /// The id and the tenant of a token that has not been revoked.
    pub fn token_by_hash(&self, hash: &str) -> Result<Option<(String, String)>> {
        let query = "SELECT id, tenant FROM tokens WHERE hash = ? AND revoked_ms IS NULL";
        Ok(self.select(query, [hash], |row| row.try_into())?.pop())
    }

    /// False if the sandbox has `most` already.
    pub fn add_preview(&self, hash: &str, grant: &Grant, listener: Option<u16>, most: u32) -> Result<bool> {
        self.change("DELETE FROM previews WHERE expires_ms <= ?", [now_ms() as i64])?;
        self.change(
            "INSERT INTO previews SELECT ?1, ?2, ?3, ?4, ?5, ?6 WHERE (SELECT count(*) FROM previews WHERE place = ?2) < ?7",
            params![hash, grant.place, grant.port, grant.token_id, grant.expires_ms as i64, listener, most],
        )
    }

    /// Unless it has expired, its token is revoked or its sandbox removed.
    pub fn preview(&self, hash: &str) -> Result<Option<(Grant, Claim)>> {
        let query = "SELECT place, port, token_id, expires_ms, sandboxes.tenant, name
            FROM previews JOIN sandboxes USING (place) LEFT JOIN tokens ON id = token_id
            WHERE previews.hash = ? AND expires_ms > ? AND live AND revoked_ms IS NULL";
        let found = self.select(query, params![hash, now_ms() as i64], |row| {
            let (place, port, token_id, expires_ms, tenant, name): (String, _, _, i64, _, _) =
                row.try_into()?;
            Ok((
                Grant { place: place.clone(), port, token_id, expires_ms: expires_ms as u64 },
                Claim { place, tenant, name },
            ))
        });
        Ok(found?.pop())
    }

    /// The port in the latest URL that has one, and still works.
    pub fn preview_listener(&self) -> Result<Option<u16>> {
        let query =
            "SELECT listener FROM previews WHERE expires_ms > ? AND listener ORDER BY rowid DESC LIMIT 1";
        Ok(self.select(query, [now_ms() as i64], |row| row.get(0))?.pop())
    }

    pub fn living(&self, tenant: Option<&str>) -> Result<Vec<Claim>> {
        let query = "SELECT place, tenant, name FROM sandboxes WHERE live AND tenant = coalesce(?, tenant) ORDER BY name";
        self.select(query, [tenant], |row| {
            Ok(Claim { place: row.get(0)?, tenant: row.get(1)?, name: row.get(2)? })
        })
    }

    /// Those whose places begin with this one and a dot.
    pub fn living_below(&self, place: &str) -> Result<Vec<Claim>> {
        let query = "SELECT place, tenant, name FROM sandboxes WHERE live AND place > ?1 || '.' AND place < ?1 || '/'";
        self.select(query, [place], |row| {
            Ok(Claim { place: row.get(0)?, tenant: row.get(1)?, name: row.get(2)? })
        })
    }

    pub fn find(&self, tenant: &str, name: &str) -> Result<Option<Claim>> {
        let query = "SELECT place FROM sandboxes WHERE tenant = ? AND name = ? AND live";
        let place = self.with(|connection| {
            connection.prepare_cached(query)?.query_row([tenant, name], |row| row.get(0)).optional()
        })?;
        Ok(place.map(|place| Claim { place, tenant: tenant.into(), name: name.into() }))
    }

    /// Every place that has had this name, oldest first.
    pub fn history(&self, tenant: &str, name: &str) -> Result<Vec<String>> {
        let query = "SELECT place FROM sandboxes WHERE tenant = ? AND name = ? ORDER BY rowid";
        self.select(query, [tenant, name], |row| row.get(0))
    }

    /// The tenant's names for its sandboxes, removed ones too, by place.
    pub fn names(&self, tenant: &str) -> Result<std::collections::HashMap<String, String>> {
        let query = "SELECT place, name FROM sandboxes WHERE tenant = ?";
        Ok(self.select(query, [tenant], |row| row.try_into())?.into_iter().collect())
    }

    pub fn pooled(&self) -> Result<Vec<String>> {
        self.select("SELECT place FROM sandboxes WHERE tenant IS NULL", [], |row| row.get(0))
    }

    pub fn ended(&self) -> Result<Vec<String>> {
        self.select("SELECT place FROM sandboxes WHERE NOT live", [], |row| row.get(0))
    }

    pub fn add_pooled(&self, place: &str) -> Result<()> {
        self.change("INSERT OR IGNORE INTO sandboxes (place, live) VALUES (?, 1)", [place]).map(drop)
    }

    /// Writes the claims of a sandbox or a group, if `allow` takes what their tenant would then have.
    pub fn claim(&self, claims: &[(Claim, Usage)], allow: impl FnOnce(Usage) -> Result<()>) -> Result<()> {
        let write = |connection: &mut Connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for (claim, own) in claims {
                let values = params![claim.place, claim.tenant, claim.name, own.memory as i64, own.cpus];
                transaction.execute("INSERT OR REPLACE INTO sandboxes VALUES (?, ?, ?, 1, ?, ?)", values)?;
            }
            let query =
                "SELECT count(*), total(memory), total(cpus) FROM sandboxes WHERE tenant = ? AND live";
            let tenant = claims.first().map(|(claim, _)| &claim.tenant);
            let (count, memory, cpus): (i64, f64, f64) =
                transaction.query_row(query, [tenant], |row| row.try_into())?;
            let allowed = allow(Usage { sandboxes: count as u64, memory: memory as u64, cpus });
            if allowed.is_ok() {
                transaction.commit()?;
            }
            Ok(allowed)
        };
        offload::blocking(|| self.with(write))?
    }

    /// The row stays, as the way to its transcript.
    pub fn end(&self, place: &str) -> Result<()> {
        self.change("UPDATE sandboxes SET live = 0 WHERE place = ?", [place]).map(drop)
    }

    pub fn forget(&self, place: &str) -> Result<()> {
        self.change("DELETE FROM sandboxes WHERE place = ?", [place]).map(drop)
    }
}
