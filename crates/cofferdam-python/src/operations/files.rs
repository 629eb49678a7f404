//! File calls.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use cofferdam::{Done, Edit, Files, Grep, Part, Sandbox, Search, Transfer};
use serde_json::json;

use super::unknown;
use crate::arguments::{Arguments, apply, switch};
use crate::event::{Event, Outcome};

pub async fn perform(action: &str, sandbox: Sandbox, mut arguments: Arguments) -> Outcome {
    let files = apply(sandbox.files(), arguments.take::<String>("user")?, Files::user);
    let files = apply(files, arguments.take::<String>("id")?, Files::id);
    let files = apply(files, arguments.take::<String>("message")?, Files::message);
    let files =
        arguments.pairs("label")?.into_iter().fold(files, |files, (key, value)| files.label(key, value));
    let (path, payload): (String, _) =
        (arguments.require("path")?, arguments.payload.take().unwrap_or_default());
    Ok(match action {
        "read" => {
            let mut content = Vec::new();
            bare(files.read_into(&path, part(&mut arguments)?, &mut content).await?).with(vec![content])
        }
        "write" => Event::result(files.write(&path, payload).await?),
        "patch" => Event::result(files.edit(&path, Edit::diff(payload)).await?),
        "replace" => Event::result(files.edit(&path, replacement(&mut arguments)?).await?),
        "stat" => Event::result(files.stat(&path).await?),
        "mkdir" => bare(files.mkdir(&path).await?),
        "rename" => bare(files.rename(&path, &arguments.require::<String>("to")?).await?),
        "remove" if arguments.switch("recursive")? => bare(files.remove_all(&path).await?),
        "remove" => bare(files.remove(&path).await?),
        "list" => Event::result(files.list(&path, search(&mut arguments)?).await?),
        "grep" => Event::result(files.grep(grep(&mut arguments)?, &path, search(&mut arguments)?).await?),
        "upload" => {
            Event::result(files.upload(OsString::from_vec(payload), &path, transfer(&mut arguments)?).await?)
        }
        "download" => Event::result(
            files.download(&path, OsString::from_vec(payload), transfer(&mut arguments)?).await?,
        ),
        _ => return Err(unknown(action)),
    })
}

pub fn bare<T>(done: Done<T>) -> Event {
    Event::result(json!({"replayed": done.replayed, "generation": done.generation, "repairs": done.repairs}))
}

fn part(arguments: &mut Arguments) -> Result<Part, Event> {
    let (offset, length) = (arguments.take::<u64>("offset")?, arguments.take::<u64>("length")?);
    let part = match (arguments.take::<(u64, Option<u64>)>("lines")?, offset.unwrap_or(0), length) {
        (None, 0, None) => Part::whole(),
        (None, offset, None) => Part::bytes(offset..),
        (None, offset, Some(length)) => Part::bytes(offset..offset.saturating_add(length)),
        (Some((first, None)), 0, None) => Part::lines(first..),
        (Some((first, Some(last))), 0, None) => Part::lines(first..=last),
        (Some(_), ..) => {
            return Err(Event::invalid(
                "lines excludes offset and length",
                "Give a range of lines, or one of bytes.",
            ));
        }
    };
    Ok(apply(part, arguments.take("max_bytes")?, Part::max_bytes))
}

fn replacement(arguments: &mut Arguments) -> Result<Edit, Event> {
    let (old, new): (String, String) = (arguments.require("old")?, arguments.require("new")?);
    Ok(if arguments.switch("all")? { Edit::replace_all(old, new) } else { Edit::replace(old, new) })
}

fn search(arguments: &mut Arguments) -> Result<Search, Event> {
    let search = arguments.list("glob")?.into_iter().fold(Search::new(), Search::glob);
    let search = switch(search, arguments.switch("no_ignore")?, Search::no_ignore);
    let search = apply(search, arguments.take("depth")?, Search::depth);
    Ok(apply(search, arguments.take("limit")?, Search::limit))
}

fn grep(arguments: &mut Arguments) -> Result<Grep, Event> {
    let pattern: String = arguments.require("pattern")?;
    let grep = if arguments.switch("fixed_strings")? { Grep::literal(pattern) } else { Grep::regex(pattern) };
    let grep = grep.context(arguments.take("before")?.unwrap_or(0), arguments.take("after")?.unwrap_or(0));
    Ok(switch(grep, arguments.switch("ignore_case")?, Grep::ignore_case))
}

fn transfer(arguments: &mut Arguments) -> Result<Transfer, Event> {
    Ok(arguments.list("exclude")?.into_iter().fold(Transfer::new(), Transfer::exclude))
}
