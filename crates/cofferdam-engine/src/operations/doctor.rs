//! Which backends work here, found by trying them.

use std::collections::BTreeMap;
use std::time::Duration;

use cofferdam_api::{Code, Command, Error, Perform, Result};
use futures_util::future::join_all;
use serde::Serialize;

use crate::backend;
use crate::state_folder::StateFolder;
use crate::support::boxed;
use crate::support::patience::Patience;

const AT_MOST: Duration = Duration::from_secs(5);

/// Whether one backend works.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// `local`, `docker`, `podman`, `ssh` or `kubernetes`.
    pub backend: String,
    /// Whether it works.
    pub ok: bool,
    /// What was found, or the cause of the failure.
    pub detail: String,
    /// What fixes it.
    pub remedy: Option<String>,
    /// It tried a client alone, with no host to reach.
    #[serde(skip)]
    is_of_client: bool,
}

impl Check {
    /// From what was found, or why nothing was.
    pub fn new(backend: &str, result: Result<String>) -> Self {
        let remedy = result.as_ref().err().map(|error| error.hint().into());
        Self {
            backend: backend.into(),
            ok: result.is_ok(),
            detail: result.unwrap_or_else(|error| error.to_string()),
            remedy,
            is_of_client: false,
        }
    }

    /// Whether it shows somewhere for a sandbox to be.
    pub fn found_a_place(&self) -> bool {
        self.ok && !self.is_of_client
    }
}

impl StateFolder {
    /// Tries each backend, and then each other machine that has a sandbox of this state folder.
    #[boxed]
    pub async fn doctor(&self) -> Vec<Check> {
        let hasty = self.clone().with_patience(self.patience.min(AT_MOST));
        let patience = Patience::new(hasty.patience);
        let backends = backend::diagnoses(&self.path).map(async |(backend, diagnosis)| {
            let check = Check::new(backend, patience.within("answer", diagnosis).await);
            Check { is_of_client: backend == "ssh", ..check }
        });
        let (local, backends, locations) =
            tokio::join!(hasty.try_local(), join_all(backends), self.try_locations(&patience));
        [vec![Check::new("local", local)], backends, locations].concat()
    }

    async fn try_locations(&self, patience: &Patience) -> Vec<Check> {
        let records = self.journal.in_use().unwrap_or_default();
        let backends = records.iter().filter_map(|record| self.backend(record).ok());
        let by_location: BTreeMap<_, _> =
            backends.filter_map(|backend| Some((backend.describe().location?, backend))).collect();
        let checks = by_location.into_iter().map(async |(location, backend)| {
            let greeted = patience.within("answer", backend.greet()).await;
            let found = greeted.map(|()| format!("{location} answers")).map_err(|error| error.at(&location));
            Check::new(backend.describe().backend, found)
        });
        join_all(checks).await
    }

    async fn try_local(&self) -> Result<String> {
        let sandbox = self
            .create_named(&format!("run-{}", &cofferdam_api::text::random_id()[..10]), Default::default())
            .await?;
        let receipt = sandbox
            .perform(Command::script("exit 0").timeout(AT_MOST), Default::default(), Default::default())
            .await;
        sandbox.remove().await?;
        match receipt? {
            receipt if receipt.success() => Ok("a command ran in a new sandbox".into()),
            receipt => Err(Error::new(Code::GuestUnavailable, "`sh` fails in a new sandbox")
                .with_cause(receipt.stderr.text())),
        }
    }
}
