//! File calls. They run in the guest, so they work on every backend and go through repair like any call.

mod copy;
mod exchange;
pub(crate) mod packed;
mod search;
mod types;
mod unpack;

use std::ops::{Bound, RangeBounds};

use cofferdam_protocol::transfer::{Tally, unexpected};
use cofferdam_protocol::{Failure, FileCall, MAX_EDIT, Piece};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::InspectReader;

pub use self::copy::Transfer;
use self::exchange::{Replies, no_input, send_content};
#[cfg(feature = "cli")]
pub(crate) use self::search::GLOBS;
pub use self::search::{Grep, Search};
pub use self::types::{Change, Changed, Copied, Done, Entry, EntryKind, Listing, Match, Matches, Written};
use crate::command::Notes;
use crate::error::{Code, Error, Ran, Result};
use crate::sandbox::Sandbox;

const DEFAULT_MAX_READ: u64 = 64 << 20;

/// File calls on one sandbox, as one user. A relative path starts at the workspace, and `~` is that user's home.
///
/// The kernel checks access as that user. A write or an edit that fails leaves the old content; one that
/// succeeds keeps the file's mode, owner and links, makes missing parent folders, and is on the disk.
#[derive(Clone, Debug)]
#[must_use]
pub struct Files {
    sandbox: Sandbox,
    user: Option<String>,
    id: Option<String>,
    notes: Notes,
}

/// Which part of a file to read.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Part {
    range: cofferdam_protocol::Range,
    max_bytes: Option<u64>,
}

impl Part {
    /// All of it.
    pub fn whole() -> Self {
        Self::default()
    }

    /// A range of bytes, counted from 0.
    pub fn bytes(range: impl RangeBounds<u64>) -> Self {
        Self::new(range, 0, false)
    }

    /// A range of lines, counted from 1. Those of a UTF-16 file with a BOM come in UTF-8.
    pub fn lines(range: impl RangeBounds<u64>) -> Self {
        Self::new(range, 1, true)
    }

    /// Refuses a part that is larger than this.
    pub fn max_bytes(self, limit: u64) -> Self {
        Self { max_bytes: Some(limit), ..self }
    }

    /// The range is of the text in UTF-8, with no BOM.
    #[cfg(feature = "cli")]
    pub(crate) fn of_text(self) -> Self {
        Self { range: cofferdam_protocol::Range { of_text: Some(true), ..self.range }, ..self }
    }

    fn new(range: impl RangeBounds<u64>, first: u64, lines: bool) -> Self {
        let start = match range.start_bound() {
            Bound::Included(start) => first.max(*start),
            Bound::Excluded(start) => start.saturating_add(1),
            Bound::Unbounded => first,
        };
        let end = match range.end_bound() {
            Bound::Included(end) => Some(end.saturating_add(1)),
            Bound::Excluded(end) => Some(*end),
            Bound::Unbounded => None,
        };
        let range = cofferdam_protocol::Range {
            lines,
            skip: start - first,
            take: end.map(|end| end.saturating_sub(start)),
            of_text: None,
        };
        Self { range, max_bytes: None }
    }
}

/// A change to a text file.
#[derive(Clone, Debug)]
pub struct Edit(Form);

#[derive(Clone, Debug)]
enum Form {
    Replace { old: String, new: String, all: bool },
    Diff(Vec<u8>),
}

impl Edit {
    /// Replaces `old`, which must occur exactly once.
    pub fn replace(old: impl Into<String>, new: impl Into<String>) -> Self {
        Self(Form::Replace { old: old.into(), new: new.into(), all: false })
    }

    /// Replaces `old` wherever it occurs.
    pub fn replace_all(old: impl Into<String>, new: impl Into<String>) -> Self {
        Self(Form::Replace { old: old.into(), new: new.into(), all: true })
    }

    /// A diff: unified or `*** Begin Patch`, however loosely its headers are written. One that changes several files,
    /// or deletes or renames one, is applied to the folder at which its names start.
    pub fn diff(diff: impl Into<Vec<u8>>) -> Self {
        Self(Form::Diff(diff.into()))
    }
}

impl Files {
    pub(crate) fn new(sandbox: Sandbox) -> Self {
        Self { sandbox, user: None, id: None, notes: Notes::default() }
    }

    #[cfg(feature = "cli")]
    pub(crate) fn with_notes(self, notes: Notes) -> Self {
        Self { notes, ..self }
    }

    /// Acts as `USER[:GROUP]`, in place of the sandbox's user.
    pub fn user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// An idempotency key for one call that changes files. Calls that only read ignore it.
    pub fn id(self, key: impl Into<String>) -> Self {
        Self { id: Some(key.into()), ..self }
    }

    /// Labels these calls in the transcript.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.notes.labels.insert(key.into(), value.into());
        self
    }

    /// Commentary for the transcript.
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.notes.message = Some(message.into());
        self
    }

    /// A file's content, up to 64 MiB.
    pub async fn read(&self, path: &str) -> Result<Done<Vec<u8>>> {
        let mut content = Vec::new();
        let done = self.read_into(path, Part::whole().max_bytes(DEFAULT_MAX_READ), &mut content).await?;
        Ok(done.map(|_| content))
    }

    /// Streams a part of a file, of any size, to `writer`. Gives the size of the whole file.
    pub async fn read_into(
        &self,
        path: &str,
        part: Part,
        writer: impl AsyncWrite + Unpin,
    ) -> Result<Done<u64>> {
        Ok(self.read_measuring(path, part, writer).await?.map(|(size, _)| size))
    }

    /// Gives the whole file's size and, for a part of its text, how many lines it has.
    pub(crate) async fn read_measuring(
        &self,
        path: &str,
        part: Part,
        mut writer: impl AsyncWrite + Unpin,
    ) -> Result<Done<(u64, Option<u64>)>> {
        let call = FileCall::Read { path: self.locate(path)?, range: part.range, max_bytes: part.max_bytes };
        let receive = async |stream| {
            let mut replies = Replies::new(stream);
            replies.content(&mut writer, part.max_bytes).await?;
            replies.summary().await.map(|summary| (summary.size_before.unwrap_or_default(), summary.line))
        };
        self.exchange(call, None, no_input, receive).await
    }

    /// Replaces a file's content.
    pub async fn write(&self, path: &str, content: impl AsRef<[u8]>) -> Result<Done<Written>> {
        self.change(FileCall::Write { path: self.locate(path)? }, &[content.as_ref()]).await
    }

    /// Replaces a file's content with all that `reader` gives, of any size.
    pub async fn write_from(&self, path: &str, reader: impl AsyncRead + Unpin) -> Result<Done<Written>> {
        let call = FileCall::Write { path: self.locate(path)? };
        let Some(id) = &self.id else {
            let send = async |mut stream| send_content(&mut stream, reader).await;
            return Ok(self.exchange(call, None, send, Replies::only_summary).await?.map(Written::from));
        };
        // A repeat gets the first result without sending, so its content can only be compared afterwards.
        let mut tally = Tally::default();
        let mut reader = InspectReader::new(reader, |data| tally.add(data));
        let send = async |mut stream| send_content(&mut stream, &mut reader).await;
        let done = self.exchange(call, None, send, Replies::only_summary).await?;
        let is_read = tokio::io::copy(&mut reader, &mut tokio::io::sink()).await.is_ok();
        if !is_read || (tally.length, tally.checksum()) != (done.value.bytes, done.value.checksum) {
            let error =
                Error::new(Code::IdConflict, format!("the id {id:?} belongs to a write of other content"));
            return Err(error.for_call(id, Ran::No).after(done.repairs));
        }
        Ok(done.map(Written::from))
    }

    /// Applies all of an edit or none of it. Concurrent edits of one file lose no update.
    pub async fn edit(&self, path: &str, Edit(change): Edit) -> Result<Done<Written>> {
        let path = self.locate(path)?;
        let (call, texts) = match &change {
            Form::Replace { old, new, all } => {
                (FileCall::Replace { path, all: *all }, vec![old.as_bytes(), new.as_bytes()])
            }
            Form::Diff(diff) => (FileCall::Patch { path }, vec![&diff[..]]),
        };
        if texts.iter().any(|text| text.len() > MAX_EDIT) {
            return Err(Error::from_failure(Failure::edit_too_large()));
        }
        self.change(call, &texts).await
    }

    /// What is at a path. A link is described, not followed.
    pub async fn stat(&self, path: &str) -> Result<Done<Entry>> {
        let receive = async |stream| {
            let mut replies = Replies::new(stream);
            match replies.next().await?.0 {
                Piece::Entry(entry) => replies.summary().await.map(|_| Entry::new(path, entry)),
                other => Err(unexpected(other).into()),
            }
        };
        self.exchange(FileCall::Stat { path: self.locate(path)? }, None, no_input, receive).await
    }

    /// Makes a folder and its parents, unless it is there.
    pub async fn mkdir(&self, path: &str) -> Result<Done<()>> {
        self.change(FileCall::MakeFolder { path: self.locate(path)? }, &[]).await.map(|done| done.map(drop))
    }

    /// Renames within one file system, replacing a file at `to`.
    pub async fn rename(&self, from: &str, to: &str) -> Result<Done<()>> {
        self.change(FileCall::Rename { from: self.locate_name(from)?, to: self.locate_name(to)? }, &[])
            .await
            .map(|done| done.map(drop))
    }

    /// Removes a file, a link or an empty folder.
    pub async fn remove(&self, path: &str) -> Result<Done<()>> {
        self.change(FileCall::Remove { path: self.locate_name(path)?, recursive: false }, &[])
            .await
            .map(|done| done.map(drop))
    }

    /// Removes a path and all that is below it. It follows no link, and enters no mount.
    ///
    /// If it fails partway, the error has [`Ran::Maybe`] and says what went.
    pub async fn remove_all(&self, path: &str) -> Result<Done<()>> {
        self.change(FileCall::Remove { path: self.locate_name(path)?, recursive: true }, &[])
            .await
            .map(|done| done.map(drop))
    }

    async fn change(&self, call: FileCall, contents: &[&[u8]]) -> Result<Done<Written>> {
        let identity = self.id.as_ref().map(|_| {
            contents
                .iter()
                .map(|content| crate::offload::if_large(content.len(), || crate::text::digest(content)))
                .collect()
        });
        let send = async |mut stream| {
            for content in contents {
                send_content(&mut stream, *content).await?;
            }
            Ok(())
        };
        Ok(self.exchange(call, identity, send, Replies::only_summary).await?.map(Written::from))
    }

    /// For a call that takes a name away. As with `rm` and `mv`, a folder must be called by its own name.
    fn locate_name(&self, path: &str) -> Result<String> {
        let full = self.locate(path)?;
        let is_workspace = std::path::Path::new(&self.sandbox.record().layout.workspace).starts_with(&full);
        let last = path.rsplit('/').find(|name| !name.is_empty());
        if is_workspace || matches!(last, None | Some("." | "..")) {
            let what = if is_workspace { "is the workspace, or holds it" } else { "is no folder's own name" };
            return Err(Error::invalid(format!("{path:?} {what}"), "Name the files and folders themselves."));
        }
        Ok(full)
    }

    /// The path in full. A last slash is kept, since it means something.
    fn locate(&self, path: &str) -> Result<String> {
        if path.is_empty() || path.len() > 4_096 || path.contains('\0') {
            let message = format!("{:?} cannot be a path", crate::text::clip(path, 100));
            return Err(Error::invalid(
                message,
                "A path has 1 to 4,096 bytes and no NUL. The workspace itself is \".\".",
            ));
        }
        crate::text::refuse_others_homes(path)?;
        let full = self.sandbox.record().path(path);
        let names_a_folder = (path.ends_with('/') || path.ends_with("/.")) && !full.ends_with('/');
        Ok(if names_a_folder { full + "/" } else { full })
    }
}
