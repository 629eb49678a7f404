//! Reading, writing and editing one file.

use async_trait::async_trait;
use cofferdam_api::{Code, EditFile, Error, FileSize, Ran, ReadFile, Result, WriteFile, Written};
use cofferdam_protocol::transfer::Tally;
use cofferdam_protocol::{Failure, FileCall, MAX_EDIT, Range};
use tokio_util::io::InspectReader;

use super::exchange::{Files, Replies, no_input, send_content};
use crate::operations::execute::{Call, Execute};

#[async_trait]
impl Execute for ReadFile {
    async fn execute(self, Call { sandbox, options, streams }: Call<'_>) -> Result<Self::Output> {
        let files = Files { sandbox, options };
        let (lines, skip, take) = match (self.offset.or(self.length), self.first_line.or(self.last_line)) {
            (Some(_), Some(_)) => {
                return Err(Error::invalid("bytes and lines exclude each other", "Ask for one range."));
            }
            (_, None) => (false, self.offset.unwrap_or(0), self.length),
            (None, Some(_)) => {
                let skip = self.first_line.unwrap_or(1).saturating_sub(1);
                (true, skip, self.last_line.map(|last| last.saturating_sub(skip)))
            }
        };
        let range = Range { lines, skip, take, of_text: self.as_text.then_some(true) };
        let (_, path, exact) = files.locate_encoded(&self.path, self.percent_encoded)?;
        let call = FileCall::Read { path, range, max_bytes: self.max_bytes, exact };
        let [sink, _] = streams.sinks;
        let mut sink = sink.unwrap_or_else(|| Box::new(tokio::io::sink()));
        let receive = |stream| async move {
            let mut replies = Replies::new(stream);
            replies.content(&mut sink, self.max_bytes).await?;
            let summary = replies.summary().await?;
            Ok(FileSize { size: summary.size_before.unwrap_or_default(), lines: summary.line })
        };
        files.exchange(call, None, no_input, receive).await
    }
}

#[async_trait]
impl Execute for WriteFile {
    async fn execute(self, Call { sandbox, options, streams }: Call<'_>) -> Result<Self::Output> {
        let files = Files { sandbox, options };
        let call = FileCall::Write { path: files.locate(&self.path)? };
        let Some(reader) = streams.stdin else {
            return files.change(call, &[&self.content.unwrap_or_default().0]).await;
        };
        // A repeat gets the first result without sending, so its content can only be compared afterwards.
        let (mut tally, is_keyed) = (Tally::default(), files.options.id.is_some());
        let mut reader = InspectReader::new(reader, |data| tally.add(if is_keyed { data } else { &[] }));
        let content = &mut reader;
        let send = |mut stream| async move { send_content(&mut stream, content).await };
        let done = files.exchange(call, None, send, Replies::only_summary).await?;
        if let Some(id) = &files.options.id {
            let is_read = tokio::io::copy(&mut reader, &mut tokio::io::sink()).await.is_ok();
            if !is_read || (tally.length, tally.checksum()) != (done.value.bytes, done.value.checksum) {
                let error = Error::new(
                    Code::IdConflict,
                    format!("the id {id:?} belongs to a write of other content"),
                );
                return Err(error.for_call(id, Ran::No).after(done.repairs));
            }
        }
        Ok(done.map(Written::from))
    }
}

#[async_trait]
impl Execute for EditFile {
    async fn execute(self, Call { sandbox, options, .. }: Call<'_>) -> Result<Self::Output> {
        let files = Files { sandbox, options };
        let path = files.locate(&self.path)?;
        let (call, texts) = match (&self.old, &self.new, &self.diff) {
            (Some(old), Some(new), None) => {
                (FileCall::Replace { path, all: self.all }, vec![old.as_bytes(), new.as_bytes()])
            }
            (None, None, Some(diff)) if !self.all => (FileCall::Patch { path }, vec![&diff.0[..]]),
            _ => {
                return Err(Error::invalid(
                    "an edit is one replacement or one diff",
                    "Give either old and new, or diff.",
                ));
            }
        };
        if texts.iter().any(|text| text.len() > MAX_EDIT) {
            return Err(Error::from_failure(Failure::edit_too_large()));
        }
        files.change(call, &texts).await
    }
}
