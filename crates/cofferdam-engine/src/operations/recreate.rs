//! `up --recreate`: the same workspace, with other options.

use cofferdam_api::spec::{BackendKind, Options};
use cofferdam_api::{Code, Error, Result};

use super::groups;
use crate::call::Sandbox;
use crate::record::Record;
use crate::state_folder::StateFolder;
use crate::support::patience::Patience;

impl StateFolder {
    /// The new spec is checked, and its images are had, before anything of the old sandbox is touched.
    pub(super) async fn replace_spec(
        &self,
        record: Record,
        mut spec: Options,
        keeps_updates: bool,
    ) -> Result<Record> {
        if record.is_other_member() {
            return Err(Error::new(Code::SpecConflict, format!("{} is a part of a group", record.name))
                .with_hint("Make the whole group anew, by the name of its main sandbox."));
        }
        // The workspace is kept, so it is still a copy of that folder, and its snapshots are still that tenant's.
        spec.copy = spec.copy.or_else(|| record.spec.copy.clone());
        spec.tenant = spec.tenant.or_else(|| record.spec.tenant.clone());
        if spec.copy != record.spec.copy || (spec.snapshot.is_some() && spec.snapshot != record.spec.snapshot)
        {
            let message = format!(
                "{} keeps its workspace when it is made anew, and cannot start from other files",
                record.name
            );
            return Err(Error::new(Code::SpecConflict, message)
                .with_hint("Remove it and make a new one, or choose another name. A snapshot can also be restored into it."));
        }
        if let Some(option) = record.spec.first_move(&spec) {
            let message = format!("the workspace of {} cannot move to another --{option}", record.name);
            return Err(Error::new(Code::SpecConflict, message)
                .with_hint("Repeat the options that say where it is; or copy the files out, remove it, and make a new one."));
        }
        let old = if record.group.is_some() { self.journal.members(&record)? } else { vec![record.clone()] };
        let old_of = |draft: &Record| old.iter().find(|old| old.name == draft.name);
        let renewed = |draft: Record| match old_of(&draft) {
            Some(old) => Record { spec: draft.spec, group: draft.group, ..old.clone() },
            None => Record { abandoned_ms: record.abandoned_ms, ..draft },
        };
        let drafts = groups::drafts(&record.name, record.id.clone(), spec).into_iter().map(renewed).collect();
        let (mut new, mut kept) = (Vec::new(), Vec::new());
        for planned in self.plan_all(drafts).await? {
            match old_of(&planned) {
                Some(old) => kept.push(check_replacement(old, planned, keeps_updates)?),
                None => new.push(planned),
            }
        }
        self.journal.insert_after(&mut new, || Ok(()))?.map_err(|name| Error::name_taken(&name))?;
        for dropped in old.iter().filter(|old| kept.iter().all(|planned| planned.key != old.key)) {
            self.destroy_with_others(dropped).await?;
        }
        // The main one last, so that a repeat finishes the work of a caller that was killed.
        let mut main = record;
        for planned in kept.into_iter().rev() {
            main = self.replace(planned, keeps_updates).await?;
        }
        Ok(main)
    }

    async fn replace(&self, planned: Record, keeps_updates: bool) -> Result<Record> {
        let mut patience = Patience::new(self.patience);
        let _lock = self.lock(&planned, &mut patience).await?;
        let current = self.load_live(planned.key)?;
        let backend = self.backend(&current)?;
        let has_new_files = current.layout.owns_workspace && planned.spec.image != current.spec.image;
        // As under Compose, or the old workspace would hide the service's new code.
        let starts_afresh = has_new_files && current.is_other_member();
        let Record { name, layout, .. } = &current;
        if starts_afresh {
            self.notifier.say(format!("{name} has a new image, so its {} starts afresh", layout.workspace));
        } else if has_new_files && planned.spec.built.is_some() {
            self.notifier.say(format!(
                "{name} keeps its {}, which hides what the new image has there; `cofferdam cp` brings files in",
                layout.workspace
            ));
        }
        let discard = || if starts_afresh { backend.destroy() } else { backend.discard() };
        let discarding = patience.retry("remove the container", &self.notifier, discard);
        Sandbox::new(self, current.clone(), None).ending_jobs(discarding).await?;
        crate::gateway::end(self, &current).await;
        if planned.spec.secret.is_empty() {
            self.forget_secrets(&current);
        }
        let mut record = Record {
            spec: planned.spec,
            layout: planned.layout,
            placement: planned.placement,
            root_from: planned.root_from,
            group: planned.group,
            made: current.made && !starts_afresh,
            set_up: false,
            has_completed: false,
            stopped_because: Some("`up` made it anew".into()),
            barred_because: current.barred_because.clone(),
            updates: current.updates.next(None),
            has_pending_update: false,
            ..current.clone()
        };
        if keeps_updates {
            record.take_updates(&current);
        }
        self.journal.save(&mut record)?;
        self.journal.erase_secrets_of(&current).map(|()| record)
    }
}

fn check_replacement(old: &Record, planned: Record, keeps_updates: bool) -> Result<Record> {
    if old.spec.backend() != BackendKind::ExistingContainer
        && !(old.layout.can_recreate && planned.layout.can_recreate)
    {
        let message = format!("with --no-persist, the workspace of {} would not be kept", old.name);
        return Err(Error::new(Code::SpecConflict, message)
            .with_hint("Copy the files out, remove it, and make a new one."));
    }
    if !keeps_updates && planned.has_expired() {
        let message = format!("{} is older than this --ttl, and would be removed at once", old.name);
        return Err(Error::invalid(
            message,
            "It counts from when the sandbox was first made. Raise it, or leave it out.",
        ));
    }
    Ok(planned)
}
