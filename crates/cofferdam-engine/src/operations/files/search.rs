//! Listing and searching.

use async_trait::async_trait;
use bytes::Bytes;
use cofferdam_api::{
    Code, Done, Entry, Error, GLOBS, GrepFiles, ListFiles, Listing, Match, Matches, Result, below,
};
use cofferdam_protocol::transfer::unexpected;
use cofferdam_protocol::{FileCall, PassedOver, Piece, Summary};

use super::exchange::{Files, Replies, no_input};
use crate::operations::execute::{Call, Execute};

const MAX_RESULTS: u64 = 100_000;
const MAX_CONTEXT: u32 = 1_000;
/// More than a path and a clipped line come to.
const MAX_RESULT_BYTES: usize = 10 << 10;
/// All results together may have this much text, and `TEXT_PER_RESULT` more for each that was asked for.
const SHARED_TEXT: usize = 4 << 20;
const TEXT_PER_RESULT: usize = 1 << 10;

#[async_trait]
impl Execute for ListFiles {
    async fn execute(self, Call { sandbox, options, .. }: Call<'_>) -> Result<Self::Output> {
        let files = Files { sandbox, options };
        let (path, search) = &files.place(self, 10_000)?;
        let found = files.gather(search.limit, 1, FileCall::List(search.clone()), |piece, _| match piece {
            Piece::Entry(entry) => Ok(Entry::new(path, entry)),
            other => Err(other.into()),
        });
        Ok(found.await?.map(|(entries, done)| Listing {
            entries,
            truncated: done.truncated,
            ignored: done.passed_over.unwrap_or_default().ignored,
            skipped: done.skipped,
        }))
    }
}

#[async_trait]
impl Execute for GrepFiles {
    async fn execute(self, Call { sandbox, options, .. }: Call<'_>) -> Result<Self::Output> {
        let files = Files { sandbox, options };
        let Self {
            pattern,
            fixed_strings: literal,
            ignore_case,
            before,
            after,
            path,
            glob,
            no_ignore,
            depth,
            limit,
        } = self;
        let search = ListFiles { path, glob, no_ignore, depth, limit, percent_encoded: false };
        cofferdam_api::limits::count("lines of context", before.max(after) as usize, MAX_CONTEXT as usize)?;
        let context = (before + after > 0).then_some((before, after));
        let doubt = doubt_about(&pattern, literal);
        if pattern.len() > 64 << 10 {
            return Err(Error::new(Code::LimitExceeded, "the pattern is larger than 64 KiB")
                .with_hint("Search for a part of it."));
        }
        let (path, search) = files.place(search, 1_000)?;
        let found = files.gather(
            search.limit,
            u64::from(1 + before + after),
            FileCall::Grep { search, pattern, ignore_case, literal, context },
            |piece, text| match piece {
                Piece::Match { path: name, line, clipped, is_context } => Ok(Match {
                    is_context: is_context == Some(true),
                    path: below(&path, &name),
                    line,
                    text: String::from_utf8_lossy(&text).into(),
                    clipped,
                }),
                other => Err(other.into()),
            },
        );
        Ok(found.await?.map(|(matches, done)| Matches {
            hint: why_nothing(doubt, done.passed_over.unwrap_or_default()).filter(|_| matches.is_empty()),
            ignored: done.passed_over.unwrap_or_default().ignored,
            matches,
            truncated: done.truncated,
            skipped: done.skipped,
        }))
    }
}

impl Files<'_> {
    /// A glob starts at the path. One that repeats the path, in full or from the workspace, is read that way too.
    fn place(
        &self,
        search: ListFiles,
        default_limit: u64,
    ) -> Result<(std::path::PathBuf, cofferdam_protocol::Search)> {
        let (asked, full, exact) =
            self.locate_encoded(search.path.as_deref().unwrap_or("."), search.percent_encoded)?;
        let record = self.sandbox.record();
        let folder = full.trim_end_matches('/');
        let below = folder.strip_prefix(&record.layout.workspace).and_then(|rest| rest.strip_prefix('/'));
        let shortened = |glob: &str| {
            let (not, glob) = glob.split_at(usize::from(glob.starts_with('!')));
            let rest =
                glob.strip_prefix(folder).or_else(|| glob.trim_start_matches("./").strip_prefix(below?))?;
            rest.starts_with('/').then(|| format!("{not}{rest}"))
        };
        let globs: Vec<String> =
            search.glob.into_iter().flat_map(|glob| [shortened(&glob), Some(glob)]).flatten().collect();
        let limit = search.limit.unwrap_or(default_limit);
        if limit > MAX_RESULTS || globs.iter().map(|glob| glob.len() + 8).sum::<usize>() > 64 << 10 {
            return Err(Error::new(
                Code::LimitExceeded,
                "a search takes 64 KiB of globs, and gives 100,000 results",
            )
            .with_hint("Search a part at a time."));
        }
        let (with_ignored, depth) = (search.no_ignore, search.depth);
        Ok((asked, cofferdam_protocol::Search { path: full, globs, with_ignored, depth, limit, exact }))
    }

    /// `convert` gives back a piece that is no result.
    async fn gather<T>(
        &self,
        limit: u64,
        lines_each: u64,
        call: FileCall,
        convert: impl Fn(Piece, Bytes) -> Result<T, Box<Piece>>,
    ) -> Result<Done<(Vec<T>, Summary)>> {
        let receive = async |stream| {
            let (mut replies, mut results) = (Replies::new(stream), Vec::new());
            let (mut count, mut text, most_text) = (0, 0, SHARED_TEXT + limit as usize * TEXT_PER_RESULT);
            loop {
                let (piece, payload) = replies.next().await?;
                let size = text_in(&piece) + payload.len();
                if let Piece::Done(summary) = piece {
                    let truncated = summary.truncated || text > most_text || count > MAX_RESULTS;
                    return Ok((results, Summary { truncated, ..summary }));
                }
                match convert(piece, payload) {
                    Ok(result) if count < limit * lines_each && size < MAX_RESULT_BYTES => {
                        (count, text) = (count + 1, text + size);
                        results.extend((text <= most_text && count <= MAX_RESULTS).then_some(result));
                    }
                    Ok(_) => return Err(unexpected(Piece::Data).into()),
                    Err(other) => return Err(unexpected(*other).into()),
                }
            }
        };
        self.exchange(call, None, no_input, receive).await
    }
}

/// What is often meant otherwise in a pattern that finds nothing.
fn doubt_about(pattern: &str, is_literal: bool) -> Option<&'static str> {
    let has = |parts: &[&str]| parts.iter().any(|part| pattern.contains(part));
    if !is_literal && has(&[r"\|", r"\(", r"\{", r"\+"]) {
        Some(r"As in grep -E, write a|b for either: \| \( \{ and \+ match those very characters.")
    } else if is_literal && has(&["|"]) {
        Some("In plain text, | is that very character.")
    } else if has(&["\n"]) || !is_literal && has(&[r"\n"]) {
        Some("Each line is searched by itself, so no match holds a newline.")
    } else {
        (!pattern.is_ascii()).then_some("Only ASCII is found in a file that is neither UTF-8 nor UTF-16.")
    }
}

fn why_nothing(doubt: Option<&str>, PassedOver { binary, unmatched, .. }: PassedOver) -> Option<String> {
    let reasons = [
        doubt.map(String::from),
        (unmatched > 0).then(|| format!("Files that the globs left out: {unmatched}. {GLOBS}")),
        (binary > 0).then(|| format!("Binary files, which are not searched: {binary}.")),
    ];
    reasons.into_iter().flatten().reduce(|all, next| format!("{all} {next}"))
}

fn text_in(piece: &Piece) -> usize {
    match piece {
        Piece::Entry(entry) => entry.name.len() + entry.target.as_ref().map_or(0, |target| target.len()),
        Piece::Match { path, .. } => path.len(),
        _ => 0,
    }
}
