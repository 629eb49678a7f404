//! What a sandbox is like, as it was made and as its commands find it.

use async_trait::async_trait;
use cofferdam_api::text::clip;
use cofferdam_api::{Allowed, Describe, Description, GetPlatform, Platform, Result};
use cofferdam_protocol::{Answer, Question};

use super::desktop::displays;
use super::execute::{Call, Execute};
use crate::link::violation;

#[async_trait]
impl Execute for GetPlatform {
    async fn execute(self, Call { sandbox, .. }: Call<'_>) -> Result<Self::Output> {
        let mut done = sandbox.ask(Question::Platform).await?;
        let Answer::Platform(found) = done.value.clone() else {
            return Err(violation(sandbox.name(), "it answered another question"));
        };
        let displays = displays(sandbox).await.map_err(|error| error.after(done.repairs.clone()))?;
        done.repairs.extend(displays.repairs);
        done.generation = displays.generation;
        let (record, short) = (sandbox.record(), |text: String| clip(&text, 200));
        let current = sandbox.home().load(sandbox.key())?;
        let default_shell = if found.shell.as_deref() == Some("bash") { "bash" } else { "sh" };
        Ok(done.map(|_| Platform {
            os: "linux".into(),
            distribution: found.distribution.map(short),
            kernel: short(found.kernel),
            architecture: short(found.architecture),
            user: found.user.map_or(found.uid.to_string(), short),
            uid: found.uid,
            gid: found.gid,
            home: short(found.home),
            shell: record.spec.interpreter.as_ref().map_or(default_shell.into(), |words| words.join(" ")),
            workspace: record.layout.workspace.clone(),
            network: current.network_name().into(),
            allowed: Allowed::of(&current.spec),
            displays: displays.value,
        }))
    }
}

#[async_trait]
impl Execute for Describe {
    async fn execute(self, Call { sandbox, .. }: Call<'_>) -> Result<Self::Output> {
        let record = sandbox.home().load_live(sandbox.key())?;
        let (spec, layout) = (&record.spec, &record.layout);
        let user_name = match (&layout.user_name, layout.user.as_str()) {
            (Some(name), _) => name,
            (None, "") if spec.image.is_some() || spec.container.is_some() => "root",
            (None, "") => "the sandbox's own user",
            (None, user) => user,
        };
        let names_display =
            record.guest_settings().env.iter().any(|(name, value)| name == "DISPLAY" && !value.is_empty());
        Ok(Description {
            workspace: Some(layout.workspace.clone()),
            user: layout.user.clone(),
            user_name: user_name.into(),
            network: record.network_name().into(),
            expects_display: names_display || sandbox.home().journal.observation(sandbox.key())?.is_some(),
            group: record.group.iter().flat_map(|group| group.members(sandbox.group_name())).collect(),
            ..Description::planned(spec)
        })
    }
}
