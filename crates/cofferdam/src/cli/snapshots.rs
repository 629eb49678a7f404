//! The commands for snapshots.

use std::io::{IsTerminal, Write};

use clap::{Args, Subcommand};
use cofferdam_api::text::{name_of, printable};
use cofferdam_api::{
    Apply, CallOptions, Detail, Diff, Done, FileChange, Restored, Result, Snapshot, TakeSnapshot,
};
use serde_json::json;

use super::console::{table, written};
use super::context::Context;
use super::options::{NoteOptions, SandboxOptions};
use crate::Snapshots;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum SnapshotAction {
    /// Take a snapshot of a sandbox's files, and print its id
    #[command(
        after_help = "Example:\n  cofferdam snapshot dev --as base && cofferdam up try --snapshot base"
    )]
    Snapshot {
        #[command(flatten)]
        call: SnapshotCall,
        /// Label it, so that it outlives the sandbox
        #[arg(long = "as", value_name = "LABEL")]
        named: Option<String>,
        /// Leave the root file system out, which is quicker
        #[arg(long)]
        workspace_only: bool,
    },
    /// List snapshots, or delete some
    Snapshots {
        /// Only this sandbox's
        name: Option<String>,
        /// Delete these, each by its id or its label
        #[arg(long, value_name = "SNAPSHOT", num_args = 1..)]
        rm: Vec<String>,
    },
    /// End a sandbox's jobs, and make its files those of a snapshot; the present is kept as another
    Restore {
        #[command(flatten)]
        call: SnapshotCall,
        /// An id or a label
        snapshot: String,
    },
    /// Take a snapshot, and make sandboxes from it
    #[command(after_help = "Example:\n  cofferdam fork dev try-1 try-2 --ttl 1h")]
    Fork {
        /// The sandbox's name
        name: String,
        /// The new sandboxes' names
        #[arg(required = true)]
        new: Vec<String>,
        /// A repeat with the same key uses the same snapshot, and makes only what is missing
        #[arg(long, value_name = "KEY")]
        id: Option<String>,
        #[command(flatten)]
        sandbox: SandboxOptions,
    },
    /// Print what has changed in the workspace, as a patch for `git apply`
    Diff {
        /// The sandbox's name
        name: String,
        /// A snapshot [default: the sandbox's first]
        from: Option<String>,
        /// A snapshot [default: now]
        to: Option<String>,
        /// Only the files, and how many lines each has gained and lost
        #[arg(long)]
        stat: bool,
        #[command(flatten)]
        filter: Filter,
    },
    /// Go back to before a call, in a sandbox with --track; or to before a restore
    Undo {
        #[command(flatten)]
        call: SnapshotCall,
        /// The call's id [default: the last that changed a file]
        #[arg(value_name = "CALL")]
        undone: Option<String>,
    },
    /// Bring the workspace's changes to the folder that --copy named, all of them or none
    #[command(
        after_help = "Example:\n  cofferdam diff agent --gitignore | less; cofferdam apply agent --gitignore"
    )]
    Apply {
        #[command(flatten)]
        call: SnapshotCall,
        #[command(flatten)]
        filter: Filter,
    },
}

#[derive(Args)]
pub struct SnapshotCall {
    /// The sandbox's name
    name: String,
    /// A call with the same key is made once, from any process
    #[arg(long, value_name = "KEY")]
    id: Option<String>,
    #[command(flatten)]
    notes: NoteOptions,
}

#[derive(Args)]
pub struct Filter {
    /// Leave out what this matches, written as in .gitignore
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
    /// Leave out what the workspace's .gitignore files name
    #[arg(long)]
    gitignore: bool,
}

impl SnapshotCall {
    fn snapshots(self, context: &Context) -> Result<Snapshots> {
        let options = CallOptions { id: self.id, ..self.notes.notes()? };
        Ok(context.home()?.sandbox(&self.name)?.snapshots_with(options))
    }
}

pub async fn perform(context: &Context, action: SnapshotAction) -> Result<u8> {
    context.until_interrupted(Box::pin(dispatch(context, action))).await
}

async fn dispatch(context: &Context, action: SnapshotAction) -> Result<u8> {
    let console = context.console;
    match action {
        SnapshotAction::Snapshot { call, named, workspace_only } => {
            let done = call
                .snapshots(context)?
                .take(TakeSnapshot { label: named, workspace_only, for_fork: false })
                .await?;
            console.replayed(done.replayed);
            context.report(&done, &done.repairs, || {
                console.note(format_args!("it covers {}", done.value.coverage()));
                console.print(&done.value.id);
            });
        }
        SnapshotAction::Snapshots { name, rm } if rm.is_empty() => {
            let snapshots = match name {
                Some(name) => context.home()?.sandbox(&name)?.snapshots().list().await?,
                None => context.home()?.snapshots().await?,
            };
            let header = ["ID", "LABEL", "SANDBOX", "CREATED", "REASON", "COVERS", "MB"];
            console.report(&snapshots, |snapshots| table(header, snapshots.iter().map(row)));
        }
        SnapshotAction::Snapshots { rm, .. } => {
            let (home, mut removals) = (context.home()?, Vec::new());
            for snapshot in rm {
                let removal = home.remove_snapshot(&snapshot).await?;
                match removal.removed {
                    _ if console.json => {}
                    true => _ = console.print(format_args!("removed {}", removal.id)),
                    false => _ = console.print(format_args!("{} goes when no sandbox uses it", removal.id)),
                }
                removals.push(removal);
            }
            context.report(&removals, &[], || {});
        }
        SnapshotAction::Restore { call, snapshot } => {
            restored(context, &call.snapshots(context)?.restore(&snapshot).await?)
        }
        SnapshotAction::Undo { call, undone } => {
            restored(context, &call.snapshots(context)?.undo(undone.as_deref()).await?)
        }
        SnapshotAction::Fork { name, new, id, sandbox } => {
            let home = context.home()?;
            let source = home.sandbox(&name)?.snapshots_with(CallOptions { id, ..CallOptions::default() });
            let (snapshot, forks) = home.fork(source, &new, sandbox.spec()?).await?;
            context.report(&json!({"snapshot": snapshot, "sandboxes": forks}), &snapshot.repairs, || {
                console.note(format_args!("{} covers {}", snapshot.value.id, snapshot.value.coverage()));
                forks
                    .iter()
                    .for_each(|fork| _ = console.print(printable(&super::sandboxes::summary(&fork.status))));
            });
        }
        SnapshotAction::Diff { name, from, to, stat, filter: Filter { exclude, gitignore } } => {
            let detail = if stat {
                Detail::Stat
            } else if console.json {
                Detail::Names
            } else {
                Detail::Patch
            };
            let done = context
                .home()?
                .sandbox(&name)?
                .snapshots()
                .diff(Diff { from, to, detail, exclude, gitignore })
                .await?;
            done.repairs.iter().for_each(|repair| console.note(repair));
            context.report(&done.value.changes, &[], || match &done.value.patch {
                // Exact for a program, and harmless for a terminal.
                Some(patch) if std::io::stdout().is_terminal() => {
                    _ = written(write!(std::io::stdout(), "{}", printable(patch)))
                }
                Some(patch) => _ = written(std::io::stdout().write_all(patch.as_bytes())),
                None => list(context, &done.value.changes),
            });
        }
        SnapshotAction::Apply { call, filter: Filter { exclude, gitignore } } => {
            let done = call.snapshots(context)?.apply(Apply { exclude, gitignore }).await?;
            console.replayed(done.replayed);
            context.report(&done, &done.repairs, || {
                list(context, &done.value.changes);
                if done.value.changes.is_empty() {
                    console.note(format_args!("there was nothing new to bring to {}", done.value.folder));
                }
            });
        }
    }
    Ok(0)
}

fn restored(context: &Context, done: &Done<Restored>) {
    context.console.replayed(done.replayed);
    context.report(done, &done.repairs, || {
        context.console.print(printable(&done.value.to_string()));
        context.console.tracked(&done.tracked);
    });
}

fn list(context: &Context, changes: &[FileChange]) {
    changes.iter().all(|change| context.console.print(printable(&change.to_string())));
}

fn row(snapshot: &Snapshot) -> [String; 7] {
    let covers: Vec<String> = snapshot.covers.iter().map(name_of).collect();
    let [label, sandbox] = [&snapshot.label, &snapshot.sandbox].map(|text| text.clone().unwrap_or_default());
    let megabytes = format!("{:.1}", snapshot.bytes as f64 / 1e6);
    [
        snapshot.id.clone(),
        label,
        sandbox,
        snapshot.created.clone(),
        name_of(snapshot.reason),
        covers.join(","),
        megabytes,
    ]
}
