//! From the options that were given to records that can be saved. Nothing is made here, but for images.

use std::fs::File;
use std::path::Path;

use cofferdam_api::spec::{Options, compose, file};
use cofferdam_api::units::now_ms;
use cofferdam_api::{Code, Error, Hint, Result};
use futures_util::future::try_join_all;
use tokio::time::Instant;

use super::groups;
use crate::build_context::BuildContext;
use crate::record::Record;
use crate::state_folder::StateFolder;
use crate::support::boxed;
use crate::support::patience::Patience;

impl StateFolder {
    /// Reads all that the options name: a snapshot, Compose files and builds' contexts. It contacts no backend.
    #[boxed]
    pub async fn resolve(&self, mut spec: Options) -> Result<Options> {
        if !spec.compose.is_empty() {
            let model = crate::compose::resolve(&spec, &self.notifier).await?;
            spec = compose::group(model, &spec, |settings| file::apply(&settings, Path::new(".")))?;
        }
        let mut spec = self.inherit(spec)?;
        spec.settle_gateway(false);
        spec.check()?;
        spec.others.iter().try_for_each(Options::check_gateway)?;
        if spec.idle.is_some() && !spec.others.is_empty() {
            groups::check_idle(&spec)?;
        }
        let mut others = std::mem::take(&mut spec.others);
        for options in [&mut spec].into_iter().chain(&mut others) {
            if options.build.is_some() && options.built.is_none() {
                options.built = Some(BuildContext::read(options, Some(self.path.clone())).await?.1);
            }
        }
        // Without a file they say nothing, and they may be secrets.
        Ok(Options { others, compose_env: Default::default(), compose_directory: None, ..spec })
    }

    /// Keeps `gc` from the images that are built for `spec`.
    pub(super) async fn hold_builds(&self, spec: &Options) -> Result<Option<File>> {
        match spec.with_others().any(|options| options.build.is_some()) {
            true => crate::backend::hold_builds(&self.path).await.map(Some),
            false => Ok(None),
        }
    }

    /// The sandbox or the group that another machine made, where the backend keeps track of them.
    pub(super) async fn recall(&self, draft: &Record) -> Result<Vec<Record>> {
        let recall = async |draft: &Record| {
            let backend = self.backend(draft)?;
            Patience::new(self.patience).retry("answer", &self.notifier, || backend.recall()).await
        };
        let mut records = Vec::from_iter(recall(draft).await?);
        let Some(group) = records.first().and_then(|record| record.group.clone()) else { return Ok(records) };
        for (_, name) in Vec::from_iter(group.members(&group.name).filter(|(_, name)| *name != draft.name)) {
            let other = recall(&Record { name: name.clone(), ..draft.clone() }).await?;
            let other =
                other.filter(|other| other.group.as_ref().is_some_and(|theirs| theirs.id == group.id));
            records.push(other.ok_or_else(|| {
                Error::new(
                    Code::SandboxGone,
                    format!("the cluster has the group {}, and not {name}", group.name),
                )
                .with_hint("Another machine is making or removing it. Finish that there.")
            })?);
        }
        Ok(records)
    }

    pub(super) async fn plan_all(&self, drafts: Vec<Record>) -> Result<Vec<Record>> {
        let mut plans = Vec::new();
        for draft in drafts {
            let service = draft.service().map(|service| format!("services.{service}"));
            plans.push(async move {
                self.plan(draft).await.map_err(|error| service.iter().fold(error, Error::at))
            });
        }
        let (mut records, now) = (try_join_all(plans).await?, now_ms());
        let created_ms = records.first().map(|main| main.created_ms).filter(|ms| *ms > 0).unwrap_or(now);
        records.iter_mut().for_each(|record| record.created_ms = created_ms);
        Ok(records)
    }

    /// Lets the backend check the spec and settle its defaults.
    async fn plan(&self, mut record: Record) -> Result<Record> {
        if record.spec.built.is_some() {
            record.spec = self.build(&record).await?;
        }
        self.plan_origin(&mut record).await?;
        let backend = self.backend(&record)?;
        let limit = record.spec.start_timeout();
        let (mut patience, deadline) = (Patience::new(self.patience.min(limit)), Instant::now() + limit);
        let layout = loop {
            patience.retry("answer", &self.notifier, || backend.greet()).await?;
            match tokio::time::timeout_at(deadline, backend.plan()).await {
                Ok(Err(error)) if error.retryable() && !patience.left().is_zero() => {
                    patience.back_off().await
                }
                Ok(layout) => break layout?,
                Err(_) => {
                    let error = Error::new(
                        Code::ImageUnavailable,
                        format!("the image was not ready within {limit:.1?}"),
                    );
                    return Err(error.with_hint(Hint::RaiseStartTimeout));
                }
            }
        };
        backend.amend(&mut record);
        let stop_signal = layout.service.as_ref().and_then(|service| service.stop_signal.as_deref());
        if record.spec.member.as_ref().is_some_and(|member| member.stop_signal.is_some()) {
            stop_signal
                .map(crate::support::signals::number)
                .transpose()
                .map_err(|error| error.at("stop_signal"))?;
        }
        Ok(Record { layout, ..record })
    }
}
