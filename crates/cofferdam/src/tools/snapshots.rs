//! The tools that keep and compare states of the files. A model reaches its own sandbox's snapshots alone.

use cofferdam_api::text::clip;
use cofferdam_api::{Code, Detail, Difference, Error, Restored, Result, TakeSnapshot};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::arguments::{Arguments, Scope};
use super::output::{Tell, ToolOutput};
use super::prose::count;
use crate::{Done, Snapshots};

/// How many snapshots are listed, and how many files.
const LISTED: usize = 200;

async fn snapshots(scope: &Scope<'_>, id: Option<String>) -> Result<Snapshots> {
    Ok(scope.sandbox.snapshots_with(scope.options(None, id).await?))
}

/// Another sandbox's snapshot may hold what this one's model is not to see.
async fn own(scope: &Scope<'_>, name: Option<String>) -> Result<Option<String>> {
    let Some(name) = name else { return Ok(None) };
    let own = scope.sandbox.snapshots().list().await?;
    let found = own.into_iter().find(|it| it.id == name.trim() || it.label.as_deref() == Some(name.trim()));
    let missing =
        || Error::new(Code::SnapshotNotFound, format!("this sandbox has no snapshot {:?}", clip(&name, 100)));
    found.map(|snapshot| Some(snapshot.id)).ok_or_else(missing)
}

/// Save the sandbox's files as they are, to compare with or go back to later. Running commands go on.
#[derive(Deserialize, JsonSchema)]
pub struct Snapshot {
    /// List the snapshots that there are, and take none.
    #[serde(default)]
    list: bool,
    /// A key that makes a repeat of the call harmless.
    #[schemars(extend("x-unlisted" = true))]
    id: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Snapshots")]
pub struct Taken {
    /// Of one that was taken.
    #[serde(flatten)]
    taken: Option<Done<crate::Snapshot>>,
    /// Of a listing: the latest, oldest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    snapshots: Option<Vec<crate::Snapshot>>,
}

impl Arguments for Snapshot {
    type Result = Taken;

    async fn run(self, scope: &Scope<'_>) -> Result<ToolOutput<Taken>> {
        if !self.list {
            let done = snapshots(scope, self.id).await?.take(TakeSnapshot::new()).await?;
            let told = done.tell(|snapshot| {
                format!("Took snapshot {}. It covers {}.", snapshot.id, snapshot.coverage())
            });
            return Ok(told.map(|done| Taken { taken: Some(done), snapshots: None }));
        }
        let mut all = scope.sandbox.snapshots().list().await?;
        all.drain(..all.len().saturating_sub(LISTED));
        let line = |it: &crate::Snapshot| {
            format!("{} {} {}", it.id, it.created, cofferdam_api::text::name_of(it.reason))
        };
        let text =
            all.iter().map(line).reduce(|all, line| all + "\n" + &line).unwrap_or("There are none.".into());
        Ok(ToolOutput::new(Taken { taken: None, snapshots: Some(all) }, &[], text))
    }
}

/// Make the sandbox's files those of a snapshot, and delete what is newer. Running commands are ended. The present is
/// saved first, so undo takes this back.
#[derive(Deserialize, JsonSchema)]
pub struct Restore {
    /// The snapshot's id.
    snapshot: String,
    /// A key that makes a repeat of the call harmless.
    #[schemars(extend("x-unlisted" = true))]
    id: Option<String>,
}

impl Arguments for Restore {
    type Result = Done<Restored>;

    async fn run(self, scope: &Scope<'_>) -> Result<ToolOutput<Self::Result>> {
        let snapshot = own(scope, Some(self.snapshot)).await?.unwrap_or_default();
        Ok(snapshots(scope, self.id)
            .await?
            .restore(&snapshot)
            .await?
            .tell(|restored| format!("Done: {restored}")))
    }
}

/// Take back the last call that changed files in the workspace. Repeat it to go further back. Running commands are ended.
#[derive(Deserialize, JsonSchema)]
pub struct Undo {
    /// Go back to before the call of this id instead.
    call: Option<String>,
    /// A key that makes a repeat of the call harmless.
    #[schemars(extend("x-unlisted" = true))]
    id: Option<String>,
}

impl Arguments for Undo {
    type Result = Done<Restored>;

    async fn run(self, scope: &Scope<'_>) -> Result<ToolOutput<Self::Result>> {
        let done = snapshots(scope, self.id).await?.undo(self.call.as_deref()).await?;
        Ok(done.tell(|restored| format!("Done: {restored}")))
    }
}

/// Show what has changed in the workspace, as a unified diff. It needs no git repository, and leaves out what
/// .gitignore names.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Diff {
    /// A snapshot's id. Default: the sandbox's first.
    from: Option<String>,
    /// A snapshot's id. Default: now.
    to: Option<String>,
    /// Only list the files, with how many lines each has gained and lost.
    stat: bool,
    /// Leave out what these match, written as in .gitignore.
    exclude: Vec<String>,
    /// Also show what .gitignore names.
    no_ignore: bool,
    /// Bytes of the diff to return. Default 32768.
    #[schemars(extend("x-kind" = "bytes"))]
    max_output: Option<u64>,
}

impl Arguments for Diff {
    type Result = Done<Difference>;

    async fn run(self, scope: &Scope<'_>) -> Result<ToolOutput<Self::Result>> {
        let (from, to, most) =
            (own(scope, self.from).await?, own(scope, self.to).await?, scope.max_output(self.max_output)?);
        let detail = if self.stat { Detail::Stat } else { Detail::Patch };
        let request = crate::Diff { from, to, detail, exclude: self.exclude, gitignore: !self.no_ignore };
        let mut done = scope.call.unless_cancelled(scope.sandbox.snapshots().diff(request)).await?;
        // A part of a patch would pass for the whole.
        let too_long =
            done.value.patch.take_if(|patch| patch.len() as u64 > most).map(|patch| patch.len() as u64);
        Ok(done.tell(|Difference { changes, patch }| {
            let lines = changes.iter().take(LISTED).map(|change| format!("{change}\n")).collect::<String>();
            let more =
                changes.len().checked_sub(LISTED + 1).map(|more| format!("[And {} more.]\n", more + 1));
            match (patch, too_long) {
                _ if changes.is_empty() && self.no_ignore => "Nothing has changed.".into(),
                _ if changes.is_empty() => "Nothing has changed, unless .gitignore names it.".into(),
                (Some(patch), _) if !patch.is_empty() => patch.clone(),
                (_, None) => lines + &more.unwrap_or_default(),
                (_, Some(bytes)) => format!(
                    "{lines}{}[The diff has {}. Leave files out with exclude, or raise max_output.]",
                    more.unwrap_or_default(),
                    count(bytes, "byte")
                ),
            }
        }))
    }
}
