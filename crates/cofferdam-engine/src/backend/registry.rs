//! The list of backends.

use std::path::Path;
use std::sync::Arc;

use cofferdam_api::Result;
use cofferdam_api::spec::BackendKind;
use futures_util::future::BoxFuture;

#[cfg(feature = "kubernetes")]
use super::kubernetes;
use super::{Backend, BackendContext, docker, local, ssh};
use crate::record::Record;
use crate::state_folder::StateFolder;

impl StateFolder {
    fn context(&self, record: &Record) -> BackendContext {
        BackendContext {
            record: record.clone(),
            folder: self.folder(&record.id),
            state_folder: self.path.clone(),
            home_label: self.label.to_string(),
            notifier: self.notifier.clone(),
        }
    }

    /// The record's options, with the image that their build gives.
    pub(crate) async fn build(&self, record: &Record) -> Result<cofferdam_api::spec::Options> {
        docker::Builder::open(self.context(record))?.provide(self.patience).await
    }
    /// Does no I/O beyond reading the user's settings.
    pub fn backend(&self, record: &Record) -> Result<Arc<dyn Backend>> {
        #[cfg(test)]
        if let Some(scripted) = crate::scripted::backend() {
            return Ok(scripted);
        }
        let context = self.context(record);
        match record.spec.backend() {
            BackendKind::Local => local::open(context),
            BackendKind::Docker => Ok(Arc::new(docker::Owned::open(context)?)),
            BackendKind::ExistingContainer => Ok(Arc::new(docker::Adopted::open(context)?)),
            BackendKind::Ssh => Ok(Arc::new(ssh::Host::open(context)?)),
            BackendKind::Kubernetes => kubernetes::open(context),
        }
    }
}

/// For each backend that is more than this machine's kernel: what a new sandbox would find there.
pub fn diagnoses(state_folder: &Path) -> [(&'static str, BoxFuture<'_, Result<String>>); 3] {
    [
        ("docker", Box::pin(docker::diagnose(state_folder))),
        ("ssh", Box::pin(ssh::diagnose())),
        ("kubernetes", Box::pin(kubernetes::diagnose())),
    ]
}

#[cfg(not(feature = "kubernetes"))]
mod kubernetes {
    use cofferdam_api::{Code, Error};

    use super::{Arc, Backend, BackendContext, Result};

    pub fn open(_: BackendContext) -> Result<Arc<dyn Backend>> {
        Err(left_out())
    }

    pub async fn diagnose() -> Result<String> {
        Err(left_out())
    }

    fn left_out() -> Error {
        Error::new(Code::Unsupported, "this build has no Kubernetes backend")
            .with_hint("Build it with the Cargo feature `kubernetes`.")
    }
}
