//! What `--snapshot`, `--copy` and `--track` mean for a sandbox that is being made.

use cofferdam_api::spec::{Options, placeholder};
use cofferdam_api::{Error, Result};

use crate::record::{Purpose, Record, Restoring, RootFrom};
use crate::snapshot_store::{Role, Saved};
use crate::state_folder::StateFolder;
use crate::support::patience::Patience;

impl StateFolder {
    /// Fills in the options of the snapshot that `spec` starts from, and names that by its id.
    pub fn inherit(&self, spec: Options) -> Result<Options> {
        let Some(name) = spec.snapshot.as_deref().filter(|_| !spec.inherited) else { return Ok(spec) };
        let (saved, options) = self.origin(&spec, name)?;
        let mut others = Vec::new();
        for (_, snapshot) in saved.details.others {
            let mut given = Options { snapshot: Some(snapshot), ..spec.for_service(false) };
            given.names_network = spec.forbids_network();
            others.push(self.inherit(given)?.with_lifetime_of(&Options::default()));
        }
        Ok(Options { others, ..Options { snapshot: Some(saved.id), ..spec }.inheriting(&options)? })
    }

    fn origin(&self, spec: &Options, name: &str) -> Result<(Saved, Options)> {
        Ok(self.stores.of(spec.tenant.as_deref()).with(|store| {
            store.read(|| store.find(name).and_then(|saved| Ok((saved.clone(), store.options(&saved)?))))
        })?)
    }

    /// Whether the snapshot has a root file system, and this sandbox can be given it.
    pub(crate) async fn can_take_root(&self, record: &Record, saved: &Saved) -> Result<bool> {
        let backend = self.backend(record)?;
        if !backend.can_save_root()
            || saved.details.root.as_ref().is_none_or(|root| root.image != record.spec.image)
        {
            return Ok(false);
        }
        Patience::new(self.patience).retry("answer", &self.notifier, || backend.has_root(&saved.id)).await
    }

    /// Settles where the files come from. One that is made anew keeps its workspace.
    pub(crate) async fn plan_origin(&self, record: &mut Record) -> Result<()> {
        let spec = record.spec.clone();
        record.root_from = None;
        if let Some(folder) = spec.copy.as_ref().filter(|folder| !record.made && !folder.is_dir()) {
            let message = format!("--copy: {} is no folder", folder.display());
            return Err(Error::invalid(
                message,
                "Name a folder that exists, on the machine that keeps the state folder.",
            ));
        }
        let mut restoring = Restoring::new(Purpose::Start, spec.snapshot.clone());
        (restoring.before_setup, restoring.after_setup) = (spec.copy.is_some(), false);
        record.was_filled_first |= spec.copy.is_some();
        if let Some(name) = &spec.snapshot {
            let (saved, options) = self.origin(&spec, name)?;
            (restoring.volumes, record.has_completed) =
                (saved.details.volumes.clone(), saved.details.has_completed);
            let has_own_setup = spec.setup != options.setup;
            // First, since it tells the backend where to look for the root.
            record.root_from = saved.details.root.clone().map(|root| RootFrom {
                snapshot: saved.id.clone(),
                placement: root.placement,
                is_set_up: !has_own_setup,
            });
            restoring.covers_root =
                (!record.made || spec.image.is_some()) && self.can_take_root(record, &saved).await?;
            record.root_from.take_if(|_| !restoring.covers_root);
            // The snapshot's own script runs again as it first did: on the files, or to fetch them. A new one adds to them.
            record.was_filled_first = has_own_setup || saved.details.setup_saw_files;
            (restoring.before_setup, restoring.after_setup) =
                (record.runs_setup() && record.was_filled_first, !has_own_setup);
            self.tell_of_origin(record, &saved, &options, restoring.covers_root);
        }
        if !record.made && spec.starts_with_snapshot() {
            record.restoring = Some(restoring);
        }
        Ok(())
    }

    fn tell_of_origin(&self, record: &Record, saved: &Saved, options: &Options, has_root: bool) {
        if !has_root {
            let volumes = if saved.details.volumes.is_empty() { "" } else { " with the volumes" };
            let setup = if record.runs_setup() {
                "so set-up runs again"
            } else {
                "and nothing that was installed outside it"
            };
            self.notifier.say(format!("only the workspace{volumes} comes from {}, {setup}", saved.id));
        }
        let inherited = options.env.iter().filter(|(name, value)| record.spec.env.get(*name) == Some(value));
        let (secrets, inherited): (Vec<_>, Vec<_>) =
            inherited.partition(|(name, value)| **value == placeholder(name));
        for (name, _) in secrets.into_iter().filter(|(name, _)| !record.spec.secret.contains_key(*name)) {
            self.notifier.say(format!(
                "the secret {name} does not come from {}; give it again with --secret",
                saved.id
            ));
        }
        let inherited = inherited.into_iter();
        if let names = Vec::from_iter(inherited.map(|(name, _)| name.as_str()))
            && !names.is_empty()
        {
            self.notifier.say(format!(
                "these variables come from {}: {}",
                saved.id,
                cofferdam_api::text::clip(&names.join(", "), 500)
            ));
        }
    }

    /// Once the record is in the journal, since `gc` frees what a sandbox uses that it does not know.
    pub(crate) async fn hold_origin(&self, record: &Record) -> Result<()> {
        let Some(origin) = record.spec.snapshot.clone().filter(|_| !record.set_up) else { return Ok(()) };
        let (sandbox, root) = (record.id.clone(), record.root_from.clone().map(|root| root.snapshot));
        let store = self.store(record);
        let holding = store.run(move |store| {
            store.use_as(&sandbox, Role::Origin, Some(&origin))?;
            store.use_as(&sandbox, Role::Root, root.as_deref())
        });
        holding.await
    }
}
