//! Trees in their packed form, for a server that stands between a sandbox and a client's disk.

use std::io::{ErrorKind, Read, Write};
use std::path::Path;

use cofferdam_protocol::transfer::{self, Receiver, Sender, cut_short};
use cofferdam_protocol::wire::Inbox;
use cofferdam_protocol::{Decoder, Failure, FileCall, Piece, Reason, encode};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, DuplexStream};

use super::copy::name_of;
use super::exchange::{Fault, Replies, no_input};
use super::{Copied, Done, Files, unpack};
use crate::error::{Error, Result};
use crate::text::host_path;

impl Files {
    #[cfg_attr(not(feature = "serve"), allow(dead_code))]
    pub(crate) async fn upload_packed(
        &self,
        packed: impl AsyncRead + Unpin,
        name: Option<String>,
        destination: &str,
    ) -> Result<Done<Copied>> {
        if name.as_ref().is_some_and(|name| {
            name_of(Path::new(name)).as_deref() != Some(name.as_bytes()) || name.contains('\0')
        }) {
            return Err(Error::invalid("name is not a plain file name", "Leave out its slashes."));
        }
        let call = FileCall::Upload {
            path: self.locate(destination)?,
            name: name.map(|name| name.into_bytes().into()),
        };
        let broken = || {
            Fault::Here(
                Failure::new(Reason::InvalidArgument, "the body is not a whole tree").hint("Send it again."),
            )
        };
        let send = async |mut stream: DuplexStream| {
            let mut pieces = Inbox::new(packed, Decoder::default());
            loop {
                let (piece, payload) = match pieces.next().await {
                    Ok((Piece::Failed(_), _)) => return Err(broken()),
                    Ok(piece) => piece,
                    Err(error) if error.kind() == ErrorKind::Other => {
                        return Err(Fault::Here(
                            Failure::new(Reason::Io, "could not read the input").cause(error),
                        ));
                    }
                    Err(_) => return Err(broken()),
                };
                stream.write_all(&encode(&piece, &payload)).await.map_err(cut_short)?;
                if matches!(piece, Piece::Done(_)) {
                    return Ok(());
                }
            }
        };
        // The guest finds a tree broken only if its sender has broken it.
        let receive = async |stream| match Replies::only_summary(stream).await {
            Err(Fault::Sandbox(failure)) if failure.reason == Some(Reason::Corrupt) => Err(broken()),
            summary => summary,
        };
        Ok(self.exchange(call, None, send, receive).await?.map(Copied::from))
    }

    #[cfg_attr(not(feature = "serve"), allow(dead_code))]
    pub(crate) async fn download_packed(
        &self,
        source: &str,
        exclude: Vec<String>,
        mut packed: impl AsyncWrite + Unpin,
    ) -> Result<Done<()>> {
        let receive = async |stream| {
            let (mut replies, mut has_begun) = (Replies::new(stream), false);
            loop {
                let (piece, payload) = replies.next().await?;
                if let (Piece::Failed(failure), false) = (&piece, std::mem::replace(&mut has_begun, true)) {
                    return Err(failure.clone().into());
                }
                let unwritable =
                    |error| Fault::Here(Failure::new(Reason::Io, "could not send the tree").cause(error));
                packed.write_all(&encode(&piece, &payload)).await.map_err(unwritable)?;
                if matches!(piece, Piece::Done(_) | Piece::Failed(_)) {
                    return Ok(());
                }
            }
        };
        self.exchange(FileCall::Download { path: self.locate(source)?, exclude }, None, no_input, receive)
            .await
    }
}

/// Packs a tree of this machine for a server. Gives how many devices, sockets and FIFOs it left out.
pub fn pack_tree(source: &Path, exclude: &[String], packed: impl Write) -> Result<u64> {
    let mut sender = Sender::new(packed);
    let summary = transfer::pack(&host_path(source), exclude, &mut sender).map_err(Error::from_failure)?;
    let skipped = summary.skipped;
    sender.finish(&Piece::Done(summary)).map(|()| skipped).map_err(Error::from_failure)
}

/// Writes the tree that a server sends of `source`, with the same care as a download.
pub fn unpack_tree(packed: impl Read, source: &str, destination: &Path) -> Result<Copied> {
    let (name, has_begun) = (name_of(Path::new(source)), false.into());
    let unpacked = unpack::unpack(&mut Receiver::new(packed), &host_path(destination), name, &has_begun);
    unpacked.map(Copied::from).map_err(|(Fault::Here(failure) | Fault::Sandbox(failure))| {
        unpack::in_part(Error::from_failure(failure), &has_begun)
    })
}
