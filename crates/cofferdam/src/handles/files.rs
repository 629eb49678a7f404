//! A handle for file calls.

use std::path::Path;

use cofferdam_api::{
    CallOptions, Code, Copied, Done, Download, Edit, Entry, Error, Grep, Listing, MakeFolder, Matches, Part,
    Perform, RemoveFile, Rename, Result, Search, Stat, Streams, Transfer, Upload, WriteFile, Written,
};
use cofferdam_engine::Execute;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::mpsc;
use tokio_util::io::{ReaderStream, StreamReader};

use super::sandbox::Sandbox;

const DEFAULT_MAX_READ: u64 = 64 << 20;
const CHUNK: usize = 256 << 10;

/// File calls on one sandbox, as one user. A relative path starts at the workspace, and `~` is that user's home.
///
/// The kernel checks access as that user. A write or an edit that fails leaves the old content; one that
/// succeeds keeps the file's mode, owner and links, makes missing parent folders, and is on the disk.
#[derive(Clone, Debug)]
#[must_use]
pub struct Files {
    sandbox: Sandbox,
    options: CallOptions,
}

impl Sandbox {
    /// Reading, writing, editing, copying and searching its files.
    pub fn files(&self) -> Files {
        self.files_with(CallOptions::default())
    }

    pub(crate) fn files_with(&self, options: CallOptions) -> Files {
        Files { sandbox: self.clone(), options }
    }
}

impl Files {
    /// Acts as `USER[:GROUP]`, in place of the sandbox's user.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.options.user = Some(user.into());
        self
    }

    /// An idempotency key for one call that changes files. Calls that only read ignore it.
    pub fn id(mut self, key: impl Into<String>) -> Self {
        self.options.id = Some(key.into());
        self
    }

    /// Labels these calls in the transcript.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.label.insert(key.into(), value.into());
        self
    }

    /// Commentary for the transcript.
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.options.message = Some(message.into());
        self
    }

    pub(crate) fn stream<O: Execute>(
        &self,
        request: O,
        streams: Streams<'_>,
    ) -> impl Future<Output = Result<O::Output>> {
        self.sandbox.perform(request, self.options.clone(), streams)
    }

    pub(crate) fn call<O: Execute>(&self, request: O) -> impl Future<Output = Result<O::Output>> {
        self.stream(request, Streams::new())
    }

    /// A file's content, up to 64 MiB.
    pub async fn read(&self, path: &str) -> Result<Done<Vec<u8>>> {
        let (request, mut content) = (Part::whole().max_bytes(DEFAULT_MAX_READ).of(path), Vec::new());
        let done = self.stream(request, Streams::new().stdout(&mut content)).await?;
        Ok(done.map(|_| content))
    }

    /// Streams a part of a file, of any size, to `writer`. Gives the size of the whole file.
    pub async fn read_into(
        &self,
        path: &str,
        part: Part,
        writer: impl AsyncWrite + Unpin,
    ) -> Result<Done<u64>> {
        // A call's streams have to be `Send`, and `writer` need not be.
        let (near, far) = tokio::io::duplex(2 * CHUNK);
        let passing = async move {
            tokio::io::copy_buf(&mut BufReader::with_capacity(CHUNK, near), &mut { writer }).await
        };
        let (done, passed) = tokio::join!(self.stream(part.of(path), Streams::new().stdout(far)), passing);
        passed.map_err(|error| Error::new(Code::IoError, "could not write the output").with_cause(error))?;
        Ok(done?.map(|file| file.size))
    }

    /// Replaces a file's content.
    pub async fn write(&self, path: &str, content: impl AsRef<[u8]>) -> Result<Done<Written>> {
        self.call(WriteFile { path: path.into(), content: Some(content.as_ref().to_vec().into()) }).await
    }

    /// Replaces a file's content with all that `reader` gives, of any size.
    pub async fn write_from(&self, path: &str, reader: impl AsyncRead + Unpin) -> Result<Done<Written>> {
        // As in `read_into`. A failure of `reader` is passed on, so that a part is never taken for the whole.
        let (sender, mut chunks) = mpsc::channel(1);
        let content = StreamReader::new(futures_util::stream::poll_fn(|context| chunks.poll_recv(context)));
        let passing = async move {
            let mut read = ReaderStream::with_capacity(reader, CHUNK);
            while let Some(chunk) = futures_util::StreamExt::next(&mut read).await
                && sender.send(chunk).await.is_ok()
            {}
            drop(sender);
            std::future::pending().await
        };
        tokio::select! {
            done = self.stream(WriteFile { path: path.into(), content: None }, Streams::new().stdin(content)) => done,
            never = passing => never,
        }
    }

    /// Applies all of an edit or none of it. Concurrent edits of one file lose no update.
    pub async fn edit(&self, path: &str, edit: Edit) -> Result<Done<Written>> {
        self.call(edit.of(path)).await
    }

    /// What is at a path. A link is described, not followed.
    pub async fn stat(&self, path: &str) -> Result<Done<Entry>> {
        self.call(Stat { path: path.into() }).await
    }

    /// Makes a folder and its parents, unless it is there.
    pub async fn mkdir(&self, path: &str) -> Result<Done<()>> {
        Ok(self.call(MakeFolder { path: path.into() }).await?.map(drop))
    }

    /// Renames within one file system, replacing a file at `to`.
    pub async fn rename(&self, from: &str, to: &str) -> Result<Done<()>> {
        Ok(self.call(Rename { path: from.into(), to: to.into() }).await?.map(drop))
    }

    /// Removes a file, a link or an empty folder.
    pub async fn remove(&self, path: &str) -> Result<Done<()>> {
        Ok(self.call(RemoveFile { path: path.into(), recursive: false }).await?.map(drop))
    }

    /// Removes a path and all that is below it. It follows no link, and enters no mount.
    ///
    /// If it fails partway, the error has [`Ran::Maybe`](crate::Ran::Maybe) and says what went.
    pub async fn remove_all(&self, path: &str) -> Result<Done<()>> {
        Ok(self.call(RemoveFile { path: path.into(), recursive: true }).await?.map(drop))
    }

    /// Lists what is below a path. It needs no program in the sandbox.
    pub async fn list(&self, path: &str, search: Search) -> Result<Done<Listing>> {
        self.call(search.at(path)).await
    }

    /// Finds lines in the text files below a path. It needs no program in the sandbox.
    pub async fn grep(&self, grep: Grep, path: &str, search: Search) -> Result<Done<Matches>> {
        self.call(grep.within(search.at(path))).await
    }

    /// Copies a file or a tree into the sandbox, with modes, times and symbolic links, by `docker cp`'s rules.
    pub async fn upload(
        &self,
        source: impl AsRef<Path>,
        destination: &str,
        options: Transfer,
    ) -> Result<Done<Copied>> {
        self.call(Upload {
            path: destination.into(),
            name: None,
            source: Some((source.as_ref().into(), options.exclude)),
        })
        .await
    }

    /// Copies a file or a tree out of the sandbox, likewise.
    ///
    /// Nothing that the sandbox sends, and no link at or below `destination`, leads a write outside it.
    pub async fn download(
        &self,
        source: &str,
        destination: impl AsRef<Path>,
        options: Transfer,
    ) -> Result<Done<Copied>> {
        self.call(Download {
            path: source.into(),
            exclude: options.exclude,
            destination: Some(destination.as_ref().into()),
        })
        .await
    }
}
