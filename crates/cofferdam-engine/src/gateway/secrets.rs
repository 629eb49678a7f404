//! The one place on the host where a sandbox's secrets are: a private file in its folder.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::{fs, io};

use cofferdam_api::spec::Options;
use cofferdam_api::text::random_id;
use cofferdam_api::{Code, Error, Result};
use serde::{Deserialize, Serialize};

use crate::record::Record;
use crate::state_folder::StateFolder;

/// Fields may be added, and never renamed.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    /// Of the sandbox's own authority.
    pub key: Vec<u8>,
    pub secrets: BTreeMap<String, StoredSecret>,
}

/// It has the hosts too, since a pod's options can be changed from another machine.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredSecret {
    pub value: String,
    /// Whether it came from a server's policy, and follows that.
    #[serde(default)]
    pub is_operators: bool,
    pub hosts: BTreeSet<String>,
}

impl StateFolder {
    fn secrets_path(&self, record: &Record) -> PathBuf {
        self.folder(&record.id).join("secrets")
    }

    pub(super) fn read_secrets(&self, record: &Record) -> Option<Stored> {
        serde_json::from_slice(&fs::read(self.secrets_path(record)).ok()?).ok()
    }

    /// `None` if it is to have none.
    pub(super) fn secrets(&self, record: &Record) -> Result<Option<Stored>> {
        let Some(first) = record.spec.secret.keys().next() else { return Ok(None) };
        let mut stored = self.read_secrets(record).unwrap_or_default();
        stored.secrets.retain(|name, _| record.spec.secret.contains_key(name));
        let mut stored = Some(stored).filter(|it| it.secrets.len() == record.spec.secret.len());
        // One that is revoked has no hosts.
        stored.iter_mut().for_each(|it| it.secrets.retain(|_, secret| !secret.hosts.is_empty()));
        stored.map(Some).ok_or_else(|| {
            Error::new(
                Code::NotFound,
                format!("this machine has no value for the secret {first} of {}", record.name),
            )
            .with_hint("Repeat `cofferdam up` with all its options, where the variable is set.")
        })
    }

    /// Stores the values that `spec` was given, for the sandbox and its group. With none given, those that are there stay.
    pub fn keep_secrets(&self, main: &Record, spec: &Options) -> Result<()> {
        let members = if main.group.is_some() { self.journal.members(main)? } else { vec![main.clone()] };
        for record in members.iter().filter(|record| !record.spec.secret.is_empty()) {
            let given = |name: &String| {
                let (value, hosts) = spec.secret_values.0.get(name).zip(spec.secret.get(name))?;
                let is_operators = spec.operator_network.as_ref().is_some_and(|it| it.secrets.contains(name));
                Some((
                    name.clone(),
                    StoredSecret { value: value.clone(), is_operators, hosts: hosts.clone() },
                ))
            };
            let Some(secrets) = record.spec.secret.keys().map(given).collect() else { continue };
            let old = self.read_secrets(record);
            let key = old.as_ref().map_or_else(cofferdam_gateway::new_key, |old| Ok(old.key.clone()));
            let new = Stored { key: key.map_err(|error| Error::state("make a key", error))?, secrets };
            if old.as_ref() != Some(&new) {
                // The sandbox's folder comes with its lock.
                drop(self.try_lock(record)?);
                self.write_secrets(record, &new).map_err(|error| Error::state("store the secrets", error))?;
            }
        }
        Ok(())
    }

    pub(super) fn write_secrets(&self, record: &Record, stored: &Stored) -> io::Result<()> {
        let draft = self.secrets_path(record).with_extension(random_id());
        let mut file = fs::File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
        let written = file.write_all(&serde_json::to_vec(stored)?).and_then(|()| file.sync_all());
        written
            .and_then(|()| fs::rename(&draft, self.secrets_path(record)))
            .inspect_err(|_| drop(fs::remove_file(&draft)))
    }

    /// For a sandbox that has been made anew with none.
    pub(crate) fn forget_secrets(&self, record: &Record) {
        let _ = fs::remove_file(self.secrets_path(record));
    }
}
