//! The command line's grammar and help.

use clap::{Parser, Subcommand};

use super::agents::AgentAction;
use super::desktop::ScreenshotOptions;
use super::files::FileAction;
use super::jobs::JobAction;
use super::log::LogOptions;
use super::options::{CommandOptions, NoteOptions, SandboxOptions};
use super::sandboxes::UpdateOptions;
use super::snapshots::SnapshotAction;

#[derive(Parser)]
#[command(
    name = "cofferdam",
    version,
    max_term_width = 110,
    after_help = "\
Examples:
  cofferdam run -- echo hi                      in a local sandbox, made for this call
  cofferdam up dev --image debian:bookworm
  cofferdam exec dev --json --timeout 5m -c 'make test'
  cofferdam rm dev

Exit status: the command's own; 128+N after signal N; 124 timed out; 125 Cofferdam failed or the command was lost; \
126 not executable; 127 not found; 2 bad usage."
)]
/// Runs commands in a sandbox, repairs it when it breaks, and never runs a command twice
pub struct Arguments {
    #[command(subcommand)]
    pub action: Action,
    /// Print results and errors as JSON, on stdout
    #[arg(long, global = true, help_heading = "General options")]
    pub json: bool,
    /// How long to try to reach and repair the sandbox [default: 30s]
    #[arg(long, global = true, value_name = "DURATION", help_heading = "General options")]
    pub patience: Option<String>,
    /// Work through this server, with the token in COFFERDAM_TOKEN; '' is this machine [default: $COFFERDAM_URL]
    #[arg(long, global = true, help_heading = "General options")]
    pub url: Option<String>,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Action {
    /// Run a command in a sandbox made for this call
    #[command(after_help = "\
-d, --wait and --id need a sandbox that outlives the call: for those, use `up` and `exec`.

Examples:
  cofferdam run -- python3 -c 'print(6 * 7)'
  cofferdam run --image debian:bookworm -v .:/workspace --timeout 10m -c 'make test'")]
    Run {
        #[command(flatten)]
        command: CommandOptions,
        #[command(flatten)]
        sandbox: SandboxOptions,
    },
    /// Make a sandbox, or bring it back; safe to repeat
    #[command(after_help = "\
Examples:
  cofferdam up dev --image debian:bookworm --memory 2g --ttl 8h
  cofferdam up ctf --compose compose.yaml
  cofferdam up dev -f sandbox.toml --recreate")]
    Up {
        /// The sandbox's name
        name: String,
        /// Make it anew with these options, on the same workspace
        #[arg(long)]
        recreate: bool,
        #[command(flatten)]
        sandbox: SandboxOptions,
    },
    /// Show the sandboxes that a Compose file comes to, or the keys that are refused; it makes nothing
    #[command(after_help = "Example:\n  cofferdam plan --compose compose.yaml")]
    Plan {
        #[command(flatten)]
        sandbox: SandboxOptions,
    },
    /// Run a command in a sandbox
    #[command(after_help = "\
Examples:
  cofferdam exec dev -- ls -l
  cofferdam exec -it dev -- bash
  cofferdam exec dev --in-shell main -c 'cd src && . .venv/bin/activate'
  cofferdam exec dev --id migrate-42 --json -c './migrate.sh'     repeating this gives the first result")]
    Exec {
        /// The sandbox's name
        name: String,
        /// Set an environment variable, or pass on the host's
        #[arg(short, long, value_name = "NAME[=VALUE]")]
        env: Vec<String>,
        /// Run as this user
        #[arg(short, long, value_name = "USER[:GROUP]")]
        user: Option<String>,
        /// For this call: all, safe or none
        #[arg(long, value_name = "POLICY")]
        repair: Option<String>,
        #[command(flatten)]
        notes: NoteOptions,
        #[command(flatten)]
        command: CommandOptions,
    },
    #[command(flatten)]
    Job(JobAction),
    #[command(flatten)]
    File(FileAction),
    #[command(flatten)]
    Snapshot(SnapshotAction),
    #[command(flatten)]
    Agent(AgentAction),
    /// Save a PNG of the sandbox's X11 display
    #[command(after_help = "Example:\n  cofferdam screenshot desk screen.png --scale 0.5")]
    Screenshot(ScreenshotOptions),
    /// Show the transcript, which outlives rm
    #[command(
        after_help = "Examples:\n  cofferdam log dev --follow\n  cofferdam log dev --since 1h --label task=42 --json"
    )]
    Log(LogOptions),
    #[cfg(feature = "serve")]
    #[command(flatten)]
    Serve(super::serve::ServeAction),
    /// List sandboxes
    Ls {
        /// Only those with this label
        #[arg(short, long, value_name = "KEY[=VALUE]")]
        label: Vec<String>,
    },
    /// Show a sandbox's state, without repairing it
    Status {
        /// The sandbox's name
        name: String,
    },
    /// Change a sandbox's time to live, idle time, labels or allow-list, and end no process
    #[command(after_help = "Example:\n  cofferdam update dev --ttl 8h --label task=42")]
    Update(UpdateOptions),
    /// End a sandbox's processes and keep its files; the next call wakes it
    Stop {
        /// The sandbox's name
        name: String,
    },
    /// Remove sandboxes and all that was made for them
    Rm {
        /// Their names
        #[arg(required_unless_present = "label", conflicts_with = "label")]
        names: Vec<String>,
        /// All that have this label
        #[arg(short, long, value_name = "KEY[=VALUE]")]
        label: Vec<String>,
    },
    /// Remove expired and abandoned sandboxes, and their leftovers; prune transcripts
    Gc {
        /// How long transcripts are kept [default: 30d]
        #[arg(long, value_name = "DURATION")]
        keep: Option<String>,
    },
    /// Show which backends work here, and how to fix the others
    Doctor,
    /// Let local sandboxes have user namespaces where AppArmor restricts them, as on Ubuntu; needs root
    #[cfg(target_os = "linux")]
    InstallApparmor,
    /// Serve the TypeScript package, which starts this
    #[command(hide = true)]
    Bindings,
    /// Print a completion script for a shell
    #[command(
        after_help = "Example:\n  cofferdam completions bash > ~/.local/share/bash-completion/completions/cofferdam"
    )]
    Completions { shell: clap_complete::Shell },
}
