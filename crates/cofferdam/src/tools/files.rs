//! The tools that change files. A cancel does not stop them: they are brief, and their result is worth having.

use cofferdam_api::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::arguments::{Arguments, Scope};
use super::output::{Tell, ToolOutput};
use super::prose::count;
use crate::{Done, Edit, Entry, Files, Written};

/// Create a file or replace its whole content. Missing folders are made. If it fails, the old content stays.
#[derive(Deserialize, JsonSchema)]
pub struct WriteFile {
    /// The file; relative to the workspace.
    #[schemars(extend("x-kind" = "path"))]
    path: String,
    /// Its whole new content.
    #[schemars(extend("x-kind" = "text"))]
    content: String,
    /// Write as this user.
    user: Option<String>,
    /// A key that makes a repeat of the call harmless.
    #[schemars(extend("x-unlisted" = true))]
    id: Option<String>,
}

impl Arguments for WriteFile {
    type Result = Done<Written>;

    async fn run(self, scope: &Scope<'_>) -> Result<ToolOutput<Self::Result>> {
        write(&scope.files(self.user, self.id).await?, &self.path, &self.content).await
    }
}

pub async fn write(files: &Files, path: &str, content: &str) -> Result<ToolOutput<Done<Written>>> {
    Ok(files.write(path, content).await?.tell(|written| match written.size_before {
        None => format!("Created {path} with {}.", count(written.size_after, "byte")),
        Some(before) => format!("Replaced {path}: {}, from {before}.", count(written.size_after, "byte")),
    }))
}

/// Change part of a file: give old and new, or diff. All of the edit applies, or none of it.
#[derive(Deserialize, JsonSchema)]
pub struct EditFile {
    /// The file; relative to the workspace. Leave it out for a diff that names its files.
    #[schemars(extend("x-kind" = "path"))]
    path: Option<String>,
    /// The exact text to replace. It must occur once, unless all is true.
    old: Option<String>,
    /// What replaces it; empty to delete it.
    #[schemars(extend("x-kind" = "text"))]
    new: Option<String>,
    /// Replace old wherever it occurs.
    #[serde(default)]
    all: bool,
    /// A unified diff, or a *** Begin Patch. It may change, add, delete and rename several files. Its lines must match;
    /// its line numbers need not.
    diff: Option<String>,
    /// Edit as this user.
    user: Option<String>,
    /// A key that makes a repeat of the call harmless.
    #[schemars(extend("x-unlisted" = true))]
    id: Option<String>,
}

impl Arguments for EditFile {
    type Result = Done<Written>;

    async fn run(self, scope: &Scope<'_>) -> Result<ToolOutput<Self::Result>> {
        let missing =
            || Error::invalid("edit_file needs path", "Only a diff that names its files does without.");
        let path = self.path.or_else(|| self.diff.as_ref().map(|_| ".".into())).ok_or_else(missing)?;
        let change = match (self.old, self.new, self.diff) {
            (Some(old), Some(new), None) if self.all => Edit::replace_all(old, new),
            (Some(old), Some(new), None) => Edit::replace(old, new),
            (None, new, Some(diff)) if new.as_deref().is_none_or(str::is_empty) => Edit::diff(diff),
            _ => {
                let hint = "Give both old and new, or diff alone. To make a file, use write_file.";
                return Err(Error::invalid("edit_file needs old and new, or diff", hint));
            }
        };
        edit(&scope.files(self.user, self.id).await?, &path, change).await
    }
}

pub async fn edit(files: &Files, path: &str, change: Edit) -> Result<ToolOutput<Done<Written>>> {
    Ok(files.edit(path, change).await?.tell(|edited| {
        let (changes, before) = (count(edited.hunks.unwrap_or(0).into(), "change"), edited.size_before);
        if !edited.files.is_empty() {
            let lines: String = edited.files.iter().map(|file| format!("\n{file}")).collect();
            return format!("Patched {}.{lines}", count(edited.files.len() as u64, "file"));
        }
        let first = if edited.hunks > Some(1) { ", the first" } else { "" };
        let place = edited.line.map(|line| format!("{first} at line {line}")).unwrap_or_default();
        format!("Edited {path}: {changes}{place}; {} bytes, from {}.", edited.size_after, before.unwrap_or(0))
    }))
}

/// Describe a path, make a folder with its parents, rename, or remove. It needs no program in the sandbox.
#[derive(Deserialize, JsonSchema)]
pub struct Path {
    /// What to do: stat, mkdir, rename or remove.
    action: Action,
    /// The path; relative to the workspace.
    #[schemars(extend("x-kind" = "path"))]
    path: String,
    /// rename: the new path.
    #[schemars(extend("x-kind" = "path"))]
    to: Option<String>,
    /// remove: also all that is below it.
    #[serde(default)]
    recursive: bool,
    /// Act as this user.
    user: Option<String>,
    /// A key that makes a repeat of the call harmless.
    #[schemars(extend("x-unlisted" = true))]
    id: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    Stat,
    Mkdir,
    Rename,
    Remove,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Path")]
pub struct Found {
    /// Of stat.
    #[serde(skip_serializing_if = "Option::is_none")]
    entry: Option<Entry>,
}

impl Arguments for Path {
    type Result = Done<Found>;

    async fn run(self, scope: &Scope<'_>) -> Result<ToolOutput<Self::Result>> {
        let (files, path) = (scope.files(self.user, self.id).await?, &self.path);
        let (done, verb) = match (self.action, &self.to) {
            (Action::Stat, _) => {
                let found = files.stat(path).await?.map(|entry| Found { entry: Some(entry) });
                return Ok(found.tell(|found| serde_json::json!(found.entry).to_string()));
            }
            (Action::Mkdir, _) => (files.mkdir(path).await?, "Made"),
            (Action::Rename, Some(to)) => (files.rename(path, to).await?, "Renamed"),
            (Action::Rename, None) => return Err(Error::invalid("rename needs to", "Give the new path.")),
            (Action::Remove, _) if self.recursive => (files.remove_all(path).await?, "Removed"),
            (Action::Remove, _) => (files.remove(path).await?, "Removed"),
        };
        Ok(done.map(|()| Found { entry: None }).tell(|_| format!("{verb} {path}.")))
    }
}
