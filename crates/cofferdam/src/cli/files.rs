//! The file commands.

use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::{Args, Subcommand};
use cofferdam_api::text::printable;
use cofferdam_api::{Error, Result, units};
use cofferdam_protocol::MAX_EDIT;
use tokio::io::AsyncReadExt;

use super::commands::Stdio;
use super::context::Context;
use super::options::{NoteOptions, value};
use super::sink::own;
use crate::builder::apply;
use crate::{Done, Edit, EntryKind, Files, Grep, Output, Part, Search, Streams, Transfer, Written};

/// JSON is held in memory, unlike bytes on their way to stdout.
const MAX_JSON_READ: u64 = 16 << 20;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum FileAction {
    /// Write a file's bytes to stdout
    #[command(after_help = "Example:\n  cofferdam read dev src/main.py --lines 10:40")]
    Read {
        #[command(flatten)]
        target: Target,
        /// Only these lines, counted from 1: FIRST:LAST, FIRST: or LINE
        #[arg(long, value_name = "RANGE", conflicts_with_all = ["offset", "length"])]
        lines: Option<String>,
        /// Start at this byte
        #[arg(long, value_name = "SIZE")]
        offset: Option<String>,
        /// Read at most this many bytes
        #[arg(long, value_name = "SIZE")]
        length: Option<String>,
        /// Refuse to read more than this [default: no limit; 16m with --json]
        #[arg(long, value_name = "SIZE")]
        max_bytes: Option<String>,
    },
    /// Replace a file's content with stdin, whole or not at all
    #[command(after_help = "Example:\n  cofferdam write dev config/app.toml < app.toml")]
    Write {
        #[command(flatten)]
        target: Target,
    },
    /// Replace text in a file, or apply a diff from stdin
    #[command(after_help = "\
Examples:
  cofferdam edit dev app.conf --old 'port = 80' --new 'port = 8080'
  git diff app.py | cofferdam edit dev app.py
  git diff | cofferdam edit dev .               several files, all of them or none")]
    Edit {
        #[command(flatten)]
        target: Target,
        /// The text to replace, which must occur once
        #[arg(long, requires = "new", allow_hyphen_values = true, value_name = "TEXT")]
        old: Option<String>,
        /// What replaces it
        #[arg(long, requires = "old", allow_hyphen_values = true, value_name = "TEXT")]
        new: Option<String>,
        /// Replace it wherever it occurs
        #[arg(long, requires = "old")]
        all: bool,
    },
    /// Copy files and trees into or out of a sandbox
    #[command(after_help = "\
Examples:
  cofferdam cp ./project/. dev:. --exclude target --exclude '*.log'     the folder's content, into the workspace
  cofferdam cp dev:dist ./out")]
    Cp {
        /// PATH, or NAME:PATH
        source: String,
        /// NAME:PATH, or PATH
        destination: String,
        /// Leave out what this matches, written as in .gitignore
        #[arg(long, value_name = "PATTERN")]
        exclude: Vec<String>,
        #[command(flatten)]
        caller: Caller,
    },
    /// List files, respecting .gitignore
    Files {
        /// The sandbox's name
        name: String,
        /// Where to start
        #[arg(default_value = ".")]
        path: String,
        #[command(flatten)]
        search: SearchOptions,
    },
    /// Find lines in files, respecting .gitignore
    #[command(after_help = "Example:\n  cofferdam grep dev 'fn \\w+_test' src --glob '*.rs'")]
    Grep {
        /// The sandbox's name
        name: String,
        /// A regular expression
        pattern: String,
        /// Where to start
        #[arg(default_value = ".")]
        path: String,
        /// In any letter case
        #[arg(short, long)]
        ignore_case: bool,
        /// The pattern is plain text
        #[arg(short = 'F', long)]
        fixed_strings: bool,
        /// Also print this many lines around each match
        #[arg(
            short = 'C',
            long = "context",
            value_name = "N",
            default_value_t = 0,
            hide_default_value = true
        )]
        around: u32,
        /// This many before it
        #[arg(short = 'B', long, value_name = "N")]
        before: Option<u32>,
        /// This many after it
        #[arg(short = 'A', long, value_name = "N")]
        after: Option<u32>,
        #[command(flatten)]
        search: SearchOptions,
    },
}

#[derive(Args)]
pub struct Target {
    /// The sandbox's name
    name: String,
    /// The file; a relative path starts at the workspace
    path: String,
    #[command(flatten)]
    caller: Caller,
}

#[derive(Args)]
pub struct Caller {
    /// Act as this user
    #[arg(short, long, value_name = "USER[:GROUP]")]
    user: Option<String>,
    /// For write, edit and cp into a sandbox: a change with the same key is made once, from any process; cp does not compare contents
    #[arg(long, value_name = "KEY")]
    id: Option<String>,
    #[command(flatten)]
    notes: NoteOptions,
}

#[derive(Args)]
pub struct SearchOptions {
    /// Only what matches, written as in .gitignore; a leading ! leaves out
    #[arg(short, long)]
    glob: Vec<String>,
    /// Take in .git and what .gitignore files name
    #[arg(long)]
    no_ignore: bool,
    /// Go at most this many folders down
    #[arg(long, value_name = "N")]
    depth: Option<u32>,
    /// At most this many results [default: 10000 files, 1000 matches]
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    #[command(flatten)]
    caller: Caller,
}

impl Caller {
    fn files(&self, context: &Context, name: &str) -> Result<Files> {
        let files = apply(
            context.home()?.sandbox(name)?.files_with(self.notes.notes()?),
            self.user.as_ref(),
            Files::user,
        );
        Ok(apply(files, self.id.as_ref(), Files::id))
    }
}

impl Target {
    fn files(&self, context: &Context) -> Result<Files> {
        self.caller.files(context, &self.name)
    }
}

impl SearchOptions {
    fn search(&self) -> Search {
        let search = self.glob.iter().fold(Search::new(), Search::glob);
        let search = apply(apply(search, self.depth, Search::depth), self.limit, Search::limit);
        if self.no_ignore { search.no_ignore() } else { search }
    }
}

pub async fn perform(context: &Context, action: FileAction) -> Result<u8> {
    context.until_interrupted(dispatch(context, action)).await
}

async fn dispatch(context: &Context, action: FileAction) -> Result<u8> {
    let size = |option, text: Option<String>| value(option, text.as_deref(), units::size);
    let stdin = || {
        own(io::stdin())
            .map(|stdin| context.interrupt.whole_or_endless(stdin))
            .ok_or_else(|| Error::invalid("stdin is closed", "Redirect it from a file or a pipe."))
    };
    match action {
        FileAction::Read { target, lines, offset, length, max_bytes } => {
            let (offset, length) = (size("offset", offset)?.unwrap_or(0), size("length", length)?);
            let bytes = length.map_or(Part::bytes(offset..), |length| Part::bytes(offset..offset + length));
            let part = value("lines", lines.as_deref(), line_range)?.unwrap_or(bytes);
            let limit = size("max-bytes", max_bytes)?.or(context.console.json.then_some(MAX_JSON_READ));
            return read(context, &target.files(context)?, &target.path, apply(part, limit, Part::max_bytes))
                .await;
        }
        FileAction::Write { target } => {
            let request = cofferdam_api::WriteFile { path: target.path.clone(), content: None };
            let done = target.files(context)?.stream(request, Streams::new().stdin(stdin()?)).await?;
            report(context, &done, |written| in_place_note(context, written));
        }
        FileAction::Edit { target, old, new, all } => {
            let files = target.files(context)?;
            let edit = match old.zip(new) {
                Some((old, new)) if all => Edit::replace_all(old, new),
                Some((old, new)) => Edit::replace(old, new),
                None => {
                    let mut diff = Vec::new();
                    let read = stdin()?.take(MAX_EDIT as u64 + 1).read_to_end(&mut diff).await;
                    read.map_err(|error| {
                        Error::invalid("stdin cannot be read", "Give a diff there.").with_cause(error)
                    })?;
                    Edit::diff(diff)
                }
            };
            report(context, &files.edit(&target.path, edit).await?, |edited| {
                let (hunks, before) =
                    (edited.hunks.unwrap_or_default(), edited.size_before.unwrap_or_default());
                let noun = if hunks == 1 { "change" } else { "changes" };
                let place = edited.line.map(|line| format!(", from line {line}")).unwrap_or_default();
                let files: String =
                    edited.files.iter().map(|file| format!("\n{}", printable(&file.to_string()))).collect();
                context.console.print(format_args!(
                    "{hunks} {noun}{place}; {before} bytes before, {} after{files}",
                    edited.size_after
                ));
                in_place_note(context, edited);
            });
        }
        FileAction::Cp { source, destination, exclude, caller } => {
            if source == "-" || destination == "-" {
                return Err(Error::invalid(
                    "cp does not stream",
                    "Use `cofferdam read` or `cofferdam write`, or ./- for that name.",
                ));
            }
            let options = exclude.iter().fold(Transfer::new(), Transfer::exclude);
            let done = match (in_sandbox(&source), in_sandbox(&destination)) {
                (None, Some((name, path))) => {
                    caller.files(context, name)?.upload(&source, path, options).await?
                }
                (Some((name, path)), None) => {
                    caller.files(context, name)?.download(path, &destination, options).await?
                }
                _ => {
                    let hint = "Write the sandbox's side as NAME:PATH, and a local path that holds a colon as ./PATH.";
                    return Err(Error::invalid("exactly one side of a copy must be in a sandbox", hint));
                }
            };
            report(context, &done, |copied| {
                if copied.skipped > 0 {
                    context
                        .console
                        .note(format_args!("{} devices, sockets or FIFOs were not copied", copied.skipped));
                }
            });
        }
        FileAction::Files { name, path, search } => {
            report(
                context,
                &search.caller.files(context, &name)?.list(&path, search.search()).await?,
                |listing| {
                    let mark = |kind| if kind == EntryKind::Directory { "/".into() } else { String::new() };
                    print_paths(listing.entries.iter().map(|entry| (entry.path.as_path(), mark(entry.kind))));
                    note_gaps(
                        context,
                        listing.truncated,
                        listing.skipped,
                        if listing.entries.is_empty() { listing.ignored } else { 0 },
                    );
                },
            );
        }
        FileAction::Grep {
            name,
            pattern,
            path,
            ignore_case,
            fixed_strings,
            around,
            before,
            after,
            search,
        } => {
            let grep = if fixed_strings { Grep::literal(pattern) } else { Grep::regex(pattern) };
            let grep = if ignore_case { grep.ignore_case() } else { grep };
            let grep = grep.context(before.unwrap_or(around), after.unwrap_or(around));
            report(
                context,
                &search.caller.files(context, &name)?.grep(grep, &path, search.search()).await?,
                |found| {
                    print_paths(found.matches.iter().map(|found| (found.path.as_path(), found.after_path())));
                    note_gaps(
                        context,
                        found.truncated,
                        found.skipped,
                        if found.matches.is_empty() { found.ignored } else { 0 },
                    );
                    found.hint.iter().for_each(|hint| context.console.note(hint));
                },
            );
        }
    }
    Ok(0)
}

async fn read(context: &Context, files: &Files, path: &str, part: Part) -> Result<u8> {
    let stdio = Stdio::new(context, true);
    let Some(stdout) = stdio.stdout() else {
        let mut data = Vec::new();
        let done = files.read_into(path, part, &mut data).await?;
        let mut content = serde_json::json!(Output { bytes: data.len() as u64, data, ..Output::default() });
        content["size"] = done.value.into();
        context.console.print_json(&done.map(|_| content));
        return Ok(0);
    };
    let done = files.stream(part.of(path), Streams::new().stdout(stdout)).await;
    if stdio.check()? {
        return Ok(context.interrupt.exit_status());
    }
    context.console.repairs(&done?.repairs);
    Ok(0)
}

fn line_range(text: &str) -> Result<Part> {
    let (first, last) = text.split_once([':', '-', ',']).unwrap_or((text, text));
    let number =
        |text: &str, absent| if text.trim().is_empty() { Some(absent) } else { text.trim().parse().ok() };
    match number(first, 1).zip(number(last, u64::MAX)) {
        Some((first, u64::MAX)) if first > 0 => Ok(Part::lines(first..)),
        Some((first, last)) if (1..=last).contains(&first) => Ok(Part::lines(first..=last)),
        _ => Err(Error::invalid(
            format!("{text:?} is not a range of lines"),
            "Write 10:40, 10: or 10; the first line is 1.",
        )),
    }
}

fn in_sandbox(side: &str) -> Option<(&str, &str)> {
    let (name, path) =
        side.split_once(':').filter(|(name, _)| cofferdam_api::spec::check_name(name).is_ok())?;
    Some((name, if path.is_empty() { "." } else { path }))
}

fn report<T: serde::Serialize>(context: &Context, done: &Done<T>, plainly: impl FnOnce(&T)) {
    context.console.replayed(done.replayed);
    context.report(done, &done.repairs, || plainly(&done.value));
    context.console.tracked(&done.tracked);
}

fn in_place_note(context: &Context, written: &Written) {
    if !written.atomic {
        context.console.note("it was overwritten in place, since it could not be replaced");
    }
}

fn note_gaps(context: &Context, truncated: bool, skipped: u64, ignored: u64) {
    if ignored > 0 {
        context.console.note(format_args!(
            "{ignored} files or folders were left out by .gitignore; --no-ignore takes them in"
        ));
    }
    if truncated {
        context.console.note("there are more results; narrow the search, or raise --limit");
    }
    if skipped > 0 {
        context.console.note(format_args!("{skipped} files or folders could not be read, or are binary"));
    }
}

/// Exact for a program, and harmless for a terminal.
fn print_paths<'a>(mut lines: impl Iterator<Item = (&'a Path, String)>) {
    let is_terminal = io::stdout().is_terminal();
    let mut stdout = io::BufWriter::new(io::stdout());
    let printed = lines.try_for_each(|(path, rest)| {
        let line = [path.as_os_str().as_bytes(), rest.as_bytes(), b"\n"].concat();
        stdout.write_all(&if is_terminal { printable(&String::from_utf8_lossy(&line)).into() } else { line })
    });
    super::console::written(printed.and_then(|()| stdout.flush()));
}
