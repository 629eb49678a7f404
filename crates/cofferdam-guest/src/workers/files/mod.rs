//! File calls. Each runs in a process of its own, as the calling user, so the kernel checks its access.

mod call;
mod editing;
mod folders;
mod naming;
mod patching;
mod reading;
mod search;
mod unpack;
mod walk;
mod writing;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;

pub use self::call::WriteLock;
use self::call::{Input, Output, count};
pub use self::folders::{NewFolders, sync};
use self::writing::Staged;
use cofferdam_protocol::transfer::{self, Receiver, Sender};
use cofferdam_protocol::{Entry, Failure, FileCall, Piece, Summary, hints};

/// Gives the worker's exit code.
pub fn serve(call: &FileCall, workspace: &Path, lock: &WriteLock) -> io::Result<i32> {
    crate::system::ignore_signal(libc::SIGXFSZ);
    let mut input = Receiver::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
    let mut output = Sender::new(File::from(io::stdout().as_fd().try_clone_to_owned()?));
    let (last, account, code) = match perform(call, workspace, lock, &mut input, &mut output) {
        Ok((summary, account)) => (Piece::Done(summary), account, 0),
        Err(failure) => (Piece::Failed(failure.clone()), failure.message, 1),
    };
    io::stderr().write_all(format!("{account}\n").as_bytes())?;
    Ok(if output.finish(&last).is_ok() { code } else { 1 })
}

/// Also gives what the transcript says of it.
fn perform(
    call: &FileCall,
    workspace: &Path,
    lock: &WriteLock,
    input: &mut Input,
    output: &mut Output,
) -> Result<(Summary, String), Failure> {
    let plain = |()| (Summary::default(), "done".into());
    match call {
        FileCall::Read { path, range, max_bytes, exact } => {
            reading::read(call::path_of(path, exact), *range, *max_bytes, output)
                .map(|done| told(done, |done| format!("read {} bytes", done.bytes)))
        }
        FileCall::Write { path } => {
            let mut staged = Staged::begin(Path::new(path))?;
            let checksum = input.receive_content(|data| staged.write(data))?.checksum();
            staged.flush()?;
            lock.hold(|| staged.commit(None)).map(|done| told(Summary { checksum, ..done }, describe_change))
        }
        FileCall::Patch { path } => {
            editing::patch(Path::new(path), workspace, lock, input).map(|done| told(done, describe_change))
        }
        FileCall::Replace { path, all } => {
            editing::replace(Path::new(path), *all, lock, input).map(|done| told(done, describe_change))
        }
        FileCall::Stat { path } => {
            let path = Path::new(path);
            let metadata =
                fs::symlink_metadata(path).map_err(|error| Failure::file("look at", path, error))?;
            output.send(&Piece::Entry(Entry::describe(b"", path, &metadata)), &[])?;
            Ok((Summary::default(), format!("{} bytes", metadata.len())))
        }
        FileCall::MakeFolder { path } => lock.hold(|| naming::make_folder(Path::new(path))).map(plain),
        FileCall::Rename { from, to } => {
            lock.hold(|| naming::rename(Path::new(from), Path::new(to))).map(plain)
        }
        FileCall::Remove { path, recursive } => naming::remove(Path::new(path), *recursive).map(plain),
        FileCall::Download { path, exclude } => {
            transfer::pack(Path::new(path), exclude, output).map(|done| told(done, describe_tree))
        }
        FileCall::Upload { path, name } => {
            unpack::unpack(path, name.as_deref().map(Vec::as_slice), lock, input)
                .map(|done| told(done, describe_tree))
        }
        FileCall::List(search) => search::list(search, output).map(|done| told(done, describe_search)),
        FileCall::Grep { search, pattern, ignore_case, literal, context } => {
            let pattern = if *literal { regex::escape(pattern) } else { pattern.clone() };
            let regex = regex::bytes::RegexBuilder::new(&pattern)
                .case_insensitive(*ignore_case)
                .multi_line(true)
                .crlf(true)
                .build();
            let invalid =
                |error| Failure::invalid("the pattern is not a valid regular expression").cause(error);
            let regex = regex.map_err(|error| invalid(error).hint(hints::ESCAPE_PATTERN))?;
            search::grep(search, &regex, context.unwrap_or_default(), output)
                .map(|done| told(done, describe_search))
        }
    }
}

fn told(summary: Summary, describe: impl FnOnce(&Summary) -> String) -> (Summary, String) {
    let account = describe(&summary);
    (summary, account)
}

fn describe_change(done: &Summary) -> String {
    if let Some(patched) = &done.patched {
        let names: Vec<&str> = patched.iter().map(|file| file.name.as_str()).collect();
        return format!("changed {}", names.join(", "));
    }
    let before = done.size_before.map_or("a new file".into(), |size| format!("was {size}"));
    let hunks = if done.hunks > 0 {
        format!(", {} changed", count(done.hunks.into(), "place"))
    } else {
        String::new()
    };
    format!("wrote {} bytes ({before}){hunks}{}", done.bytes, if done.in_place { ", in place" } else { "" })
}

fn describe_tree(done: &Summary) -> String {
    let [files, folders, links] = [(done.files, "file"), (done.folders, "folder"), (done.links, "link")]
        .map(|(n, noun)| count(n, noun));
    format!("copied {files}, {folders} and {links}: {} bytes", done.bytes)
}

fn describe_search(done: &Summary) -> String {
    format!(
        "found {}{}",
        count(done.files, "result"),
        if done.truncated { ", and there are more" } else { "" }
    )
}
