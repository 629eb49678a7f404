//! Runs a file call as a job, with pieces going in and coming out.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use cofferdam_api::{CallOptions, Code, Done, Error, Outcome, Ran, Receipt, Result, Streams, Written};
use cofferdam_protocol::transfer::unpack::Fault;
use cofferdam_protocol::transfer::{Tally, cut_short, unexpected};
use cofferdam_protocol::wire::Inbox;
use cofferdam_protocol::{
    ByteVec, Decoder, Failure, FileCall, MAX_PAYLOAD, Piece, Reason, Summary, encode, encode_head,
};
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};

use crate::call::{self, Sandbox};
use crate::job::Request;
use crate::job::results::done;
use crate::journal::{Conclusion, Seen};

pub async fn no_input(_: DuplexStream) -> Result<(), Fault> {
    Ok(())
}

/// A server ends an upload that passes its quota as too large a file.
pub fn unreadable_input(error: std::io::Error) -> Fault {
    Fault::Here(match error.kind() {
        std::io::ErrorKind::FileTooLarge => {
            Failure::new(Reason::LimitExceeded, error.to_string()).hint("Send it in parts.")
        }
        _ => Failure::new(Reason::Io, "could not read the input").cause(error),
    })
}

/// The pieces have a fixed size, so that a repeat of a keyed call sends the very same bytes.
pub async fn send_content(
    stream: &mut DuplexStream,
    mut content: impl AsyncRead + Unpin,
) -> Result<(), Fault> {
    let (mut tally, mut chunk) = (Tally::default(), Vec::with_capacity(8 << 10));
    loop {
        chunk.clear();
        (&mut content).take(MAX_PAYLOAD as u64).read_to_end(&mut chunk).await.map_err(unreadable_input)?;
        tally.add(&chunk);
        for part in [&encode_head(&Piece::Data, chunk.len())[..], &chunk, b"\n"] {
            stream.write_all(part).await.map_err(cut_short)?;
        }
        if chunk.len() < MAX_PAYLOAD {
            return Ok(stream.write_all(&encode(&tally.end(), &[])).await.map_err(cut_short)?);
        }
    }
}

pub struct Replies(Inbox<DuplexStream>);

impl Replies {
    pub fn new(stream: DuplexStream) -> Self {
        Self(Inbox::new(stream, Decoder::default()))
    }

    pub async fn next(&mut self) -> Result<(Piece, Bytes), Fault> {
        Ok(self.0.next().await.map_err(cut_short)?)
    }

    /// The guest enforces `limit` too, but it is not trusted to.
    pub async fn content(
        &mut self,
        writer: &mut (impl AsyncWrite + Unpin),
        limit: Option<u64>,
    ) -> Result<(), Fault> {
        let unwritable = |error| Fault::Here(Failure::file("write", "the output".as_ref(), error));
        let mut tally = Tally::default();
        loop {
            let (piece, payload) = self.next().await?;
            if !tally.check(piece, &payload)? {
                return writer.flush().await.map_err(unwritable);
            }
            if limit.is_some_and(|limit| tally.length > limit) {
                return Err(unexpected(Piece::Data).into());
            }
            writer.write_all(&payload).await.map_err(unwritable)?;
        }
    }

    pub async fn summary(&mut self) -> Result<Summary, Fault> {
        match self.next().await?.0 {
            Piece::Done(summary) => Ok(summary),
            other => Err(unexpected(other).into()),
        }
    }

    pub async fn only_summary(stream: DuplexStream) -> Result<Summary, Fault> {
        Self::new(stream).summary().await
    }
}

/// A file call's sandbox and options.
pub struct Files<'a> {
    pub sandbox: &'a Sandbox,
    pub options: CallOptions,
}

impl Files<'_> {
    pub async fn change(&self, call: FileCall, contents: &[&[u8]]) -> Result<Done<Written>> {
        let identity = self.options.id.as_ref().map(|_| {
            contents
                .iter()
                .map(|content| {
                    crate::support::offload::if_large(content.len(), || cofferdam_api::text::digest(content))
                })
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
    pub fn locate_name(&self, path: &str) -> Result<String> {
        let full = self.locate(path)?;
        let is_workspace = Path::new(&self.sandbox.record().layout.workspace).starts_with(&full);
        let last = path.rsplit('/').find(|name| !name.is_empty());
        if is_workspace || matches!(last, None | Some("." | "..")) {
            let what = if is_workspace { "is the workspace, or holds it" } else { "is no folder's own name" };
            return Err(Error::invalid(format!("{path:?} {what}"), "Name the files and folders themselves."));
        }
        Ok(full)
    }

    /// The path in full. A last slash is kept, since it means something.
    pub fn locate(&self, path: &str) -> Result<String> {
        if path.is_empty() || path.len() > 4_096 || path.contains('\0') {
            let message = format!("{:?} cannot be a path", cofferdam_api::text::clip(path, 100));
            return Err(Error::invalid(
                message,
                "A path has 1 to 4,096 bytes and no NUL. The workspace itself is \".\".",
            ));
        }
        cofferdam_api::parse::refuse_others_homes(path)?;
        let full = self.sandbox.record().path(path);
        let names_a_folder = (path.ends_with('/') || path.ends_with("/.")) && !full.ends_with('/');
        Ok(if names_a_folder { full + "/" } else { full })
    }

    /// The path that was asked for, and in full both as text and, if that cannot hold it, exactly.
    pub fn locate_encoded(&self, path: &str, is_encoded: bool) -> Result<(PathBuf, String, Option<ByteVec>)> {
        let bytes: Vec<u8> = if is_encoded { percent_decode_str(path).collect() } else { path.into() };
        let text = self.locate(&String::from_utf8_lossy(&bytes))?;
        let asked = PathBuf::from(OsString::from_vec(bytes));
        let exact = || {
            Path::new(&self.sandbox.record().layout.workspace).join(&asked).into_os_string().into_vec().into()
        };
        let exact = asked.to_str().is_none().then(exact);
        Ok((asked, text, exact))
    }

    /// `contents` tells a keyed call's input from another's, where the input is known beforehand.
    pub async fn exchange<T, S, R>(
        &self,
        file_call: FileCall,
        contents: Option<String>,
        send: impl FnOnce(DuplexStream) -> S,
        receive: impl FnOnce(DuplexStream) -> R,
    ) -> Result<Done<T>>
    where
        S: Future<Output = Result<(), Fault>>,
        R: Future<Output = Result<T, Fault>>,
    {
        let changes = crate::job::changes_files(&file_call);
        let is_upload = matches!(file_call, FileCall::Upload { .. });
        let removes_tree = matches!(file_call, FileCall::Remove { recursive: true, .. });
        let request = Request::for_files(file_call, &self.options, contents, &self.sandbox.record());
        let ((ours_in, theirs_in), (ours_out, theirs_out)) =
            (tokio::io::duplex(2 * MAX_PAYLOAD), tokio::io::duplex(2 * MAX_PAYLOAD));
        let streams = Streams::new().stdout(theirs_out);
        let streams = if changes { streams.stdin(theirs_in) } else { streams };

        // The call may be over, as when it is refused, while the sender still waits on the caller's reader.
        let mut sent = Ok(());
        let sending = async {
            sent = send(ours_in).await;
            std::future::pending().await
        };
        let (receipt, received) = tokio::select! {
            biased;
            never = sending => never,
            both = async { tokio::join!(call::run(self.sandbox, &request, streams), receive(ours_out)) } => both,
        };
        let receipt =
            receipt.map_err(|error| if changes { error } else { error.for_call(request.id(), Ran::No) })?;
        // The worker exits with 1 when it gives up by itself, here because its input has ended too soon.
        let input_was_cut =
            changes && receipt.exit_code == Some(1) && received.as_ref().is_err_and(Fault::is_secondary);
        let has_changed =
            matches!(&received, Err(Fault::Sandbox(failure)) if changes && failure.changed == Some(true));
        let is_uncertain = (is_upload && receipt.exit_code != Some(1))
            || ((is_upload || removes_tree) && self.sandbox.has_first_guest());
        let fault = match (sent, received) {
            (_, Ok(value)) => {
                return Ok(Done {
                    tracked: receipt.tracked,
                    ..done(value, receipt.replayed, receipt.generation, receipt.repairs)
                });
            }
            (Err(fault), _) if !fault.is_secondary() => fault,
            (_, Err(fault)) => fault,
        };
        // The first guests did not always tell what they had changed.
        let in_part = if has_changed || is_uncertain { Ran::Maybe } else { Ran::No };
        let (error, ran) = match fault {
            fault if fault.is_secondary() && input_was_cut => (input_cut_short(in_part), in_part),
            fault if fault.is_secondary() => {
                (self.interrupted(&receipt, request.keying.keyed), if changes { Ran::Maybe } else { Ran::No })
            }
            Fault::Sandbox(failure) if request.keying.keyed && failure.reason == Some(Reason::Corrupt) => (
                Error::new(Code::IdConflict, "this id was first used with other content")
                    .with_hint("Choose a new id."),
                in_part,
            ),
            Fault::Sandbox(failure) => (Error::from_guest(failure, self.sandbox.name()), in_part),
            Fault::Here(failure) => (Error::from_failure(failure), in_part),
        };
        if input_was_cut && request.keying.keyed && in_part == Ran::No {
            // If the id stays taken, the next repeat comes here again.
            let _ = self.free_id(request.id(), &error);
        }
        Err(error.for_call(request.id(), ran).replaying(receipt.replayed).after(receipt.repairs))
    }

    /// A write that never had all its content changed nothing, so its id is left for a repeat that brings it.
    fn free_id(&self, id: &str, error: &Error) -> Result<()> {
        let (journal, key) = (&self.sandbox.home().journal, self.sandbox.key());
        match (journal.call(key, id)?, journal.conclusion(key, id)?) {
            // Another caller may have freed it, and a repeat may have it by now.
            (Some(call), Some(Conclusion::Ended(ending, _))) if ending.exit_code == Some(1) => {
                journal.conclude(key, &call, &Conclusion::Failed(error.clone()), Seen(true))
            }
            _ => Ok(()),
        }
    }

    fn interrupted(&self, receipt: &Receipt, keyed: bool) -> Error {
        let whole = "Each file has its whole old content or its whole new one.";
        let (code, what, remedy) = match receipt.outcome {
            Outcome::TimedOut => (Code::Unresponsive, "took too long", "Ask for less at a time."),
            Outcome::OomKilled => (Code::LimitExceeded, "ran out of memory", "Raise --memory."),
            Outcome::Lost => {
                (Code::GuestUnavailable, "was lost with its guest", "Look, then repeat the call.")
            }
            Outcome::Cancelled => (Code::Cancelled, "was cancelled", "Look, then repeat the call."),
            _ => (Code::GuestUnavailable, "was killed", "Look, then repeat the call."),
        };
        let error = Error::new(code, format!("the file call {what} in {}", self.sandbox.name())).with_hint(
            format!("{whole} {remedy}{}", if keyed { " This id keeps giving this result." } else { "" }),
        );
        if code == Code::GuestUnavailable && !keyed { error.transient() } else { error }
    }
}

/// For a repeat that has met the end of an earlier attempt.
fn input_cut_short(ran: Ran) -> Error {
    let error = Error::new(Code::IoError, "the input of an earlier call with this id was cut short");
    match ran == Ran::Maybe {
        true => error.with_hint("A part of the tree may be there. Look, then send it again with a new id."),
        false => error.with_hint("Nothing has changed. Repeat the call.").transient(),
    }
}
