//! A group's members, and what a Compose file would make.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cofferdam_api::spec::{Mount, Options, compose, file};
use cofferdam_api::{Describe, Error, Result, Spec};
use cofferdam_engine::build_context::BuildContext;
use serde::Serialize;
use serde_json::{Map, Value};

use super::home::Home;
use super::sandbox::Sandbox;

/// What a Compose file comes to.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// The main one first.
    pub services: Vec<PlannedService>,
    /// The file's top-level keys that begin with `x-`.
    pub extensions: Map<String, Value>,
}

/// One service of a [`Plan`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PlannedService {
    /// Its name.
    pub service: String,
    /// Its image, unless it is built.
    pub image: Option<String>,
    /// The folder that it is built from.
    pub build: Option<PathBuf>,
    /// As in its status.
    pub network: String,
    /// The networks that it is on.
    pub networks: Vec<String>,
    /// The services that it starts after.
    pub depends_on: Vec<String>,
    /// The paths and volumes that it has from outside the group.
    pub mounts: Vec<Mount>,
    /// The capabilities that the file adds.
    pub cap_add: Vec<String>,
    /// Whether it has all of them.
    pub privileged: bool,
}

impl Home {
    /// Reads the Compose files of `spec` and the contexts of their builds, and refuses what `up` would. It makes nothing.
    pub async fn plan(&self, spec: &Spec) -> Result<Plan> {
        if spec.options().compose.is_empty() {
            return Err(Error::invalid("there is no Compose file to plan", "Give --compose."));
        }
        let model = cofferdam_engine::compose::resolve(spec.options(), self.notifier()).await?;
        let extensions = model.clone().into_iter().filter(|(key, _)| key.starts_with("x-")).collect();
        let group = compose::group(model, spec.options(), |settings| file::apply(&settings, Path::new(".")))?;
        let mut services = Vec::new();
        for options in Vec::from_iter(group.with_others().cloned()) {
            let member = options.member.clone().unwrap_or_default();
            if options.build.is_some() {
                BuildContext::read(&options, None)
                    .await
                    .map_err(|error| error.at(format_args!("services.{}", member.service)))?;
            }
            let network = options.network_name().into();
            let Options { image, build, volume: mounts, cap_add, privileged, .. } = options;
            services.push(PlannedService {
                service: member.service,
                image,
                build,
                network,
                networks: member.networks.into_iter().map(|network| network.name).collect(),
                depends_on: member.depends_on.into_keys().collect(),
                mounts,
                cap_add,
                privileged,
            });
        }
        Ok(Plan { services, extensions })
    }

    /// Removes them all at once. One failure does not keep the others, and a member goes with its main sandbox.
    #[cfg(feature = "cli")]
    pub(crate) async fn remove_all(
        &self,
        names: Vec<String>,
        missing: impl Fn(&Error),
    ) -> Result<Vec<cofferdam_api::Removed>> {
        use cofferdam_api::Removed;

        let (mut own, mut with_groups) = (Vec::new(), Vec::new());
        for name in &names {
            let is_main = |main: &String| names.contains(main) && name.starts_with(&format!("{main}."));
            let may_be_member = name.match_indices('.').any(|(at, _)| is_main(&name[..at].into()));
            let group = async { self.sandbox(name)?.call(Describe {}).await };
            if may_be_member && group.await.is_ok_and(|it| it.group.values().any(is_main)) {
                with_groups.push(Ok(Removed { name: name.clone(), removed: true }));
            } else {
                own.push(name.clone());
            }
        }
        futures_util::future::join_all(own.into_iter().map(|name| self.remove_noting(name, &missing)))
            .await
            .into_iter()
            .chain(with_groups)
            .collect()
    }
}

impl Sandbox {
    /// The sandboxes of its group, itself included, by their services. Empty if it is in none.
    pub async fn group(&self) -> Result<BTreeMap<String, Self>> {
        let (home, names) = (self.home(), self.call(Describe {}).await?.group);
        let open = |name: &str| if name == self.name() { Ok(self.clone()) } else { home.sandbox(name) };
        names.into_iter().map(|(service, name)| Ok((service, open(&name)?))).collect()
    }
}
