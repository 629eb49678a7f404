//! An operator's secrets follow the server's policy.

use cofferdam_api::spec::{Options, placeholder};
use cofferdam_api::{Error, Result};

use super::control::reload;
use crate::record::Record;
use crate::state_folder::StateFolder;

impl StateFolder {
    /// Gives the operator's secrets the values and hosts that `defaults` has today, and revokes those that it lacks.
    pub async fn renew_secrets(&self, record: &Record, defaults: &Options) -> Result<()> {
        let Some(mut stored) = self.read_secrets(record) else { return Ok(()) };
        let (before, mut hosts) = (stored.secrets.clone(), record.spec.secret.clone());
        for (name, secret) in stored.secrets.iter_mut().filter(|(_, secret)| secret.is_operators) {
            secret.value = defaults.secret_values.0.get(name).cloned().unwrap_or_default();
            secret.hosts = defaults.secret.get(name).cloned().unwrap_or_default();
            hosts.insert(name.clone(), secret.hosts.clone());
        }
        if stored.secrets != before {
            self.write_secrets(record, &stored).map_err(|error| Error::state("store the secrets", error))?;
            reload(self, record).await;
        }
        hosts.retain(|_, hosts| !hosts.is_empty());
        if hosts != record.spec.secret {
            let amending = self.amend(record.key, |Record { spec, .. }| {
                spec.env.retain(|name, _| hosts.contains_key(name) || !spec.secret.contains_key(name));
                spec.env.extend(hosts.keys().map(|name| (name.clone(), placeholder(name))));
                spec.secret = hosts;
            });
            reload(self, &amending.await?).await;
        }
        Ok(())
    }
}
