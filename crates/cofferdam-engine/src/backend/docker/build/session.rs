//! BuildKit's session: the engine calls back, over gRPC, for the build's files and for logins.
//!
//! A context that is sent as a tar has to hold the Dockerfile, where `COPY .` finds it though `.dockerignore` lists it.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use bytes::{Buf, Bytes, BytesMut};
use cofferdam_api::Notifier;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use hyper::{HeaderMap, Request, Response};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use super::super::logins;
use crate::build_context::{BuildContext, Entry};

const DIFF_COPY: &str = "/moby.filesync.v1.FileSync/DiffCopy";
const CREDENTIALS: &str = "/moby.filesync.v1.Auth/Credentials";
const HEALTH: &str = "/grpc.health.v1.Health/Check";
pub const METHODS: [&str; 3] = [DIFF_COPY, CREDENTIALS, HEALTH];
pub const DOCKERFILE: &str = "Dockerfile";
const MAX_MESSAGE: usize = 1 << 20;

#[derive(Message)]
struct Packet {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(message, optional, tag = "2")]
    stat: Option<Stat>,
    #[prost(uint32, tag = "3")]
    id: u32,
    #[prost(bytes, tag = "4")]
    data: Vec<u8>,
}

/// The kinds of packet, but for the first, which describes a path.
const WANTED: i32 = 1;
const DATA: i32 = 2;
const FINISHED: i32 = 3;

#[derive(Message)]
struct Stat {
    #[prost(bytes, tag = "1")]
    path: Vec<u8>,
    #[prost(uint32, tag = "2")]
    mode: u32,
    #[prost(int64, tag = "5")]
    size: i64,
    #[prost(int64, tag = "6")]
    modified_ns: i64,
    #[prost(bytes, tag = "7")]
    link: Vec<u8>,
}

#[derive(Message)]
struct Login {
    #[prost(string, tag = "1")]
    user: String,
    #[prost(string, tag = "2")]
    secret: String,
}

#[derive(Clone)]
pub struct Session {
    pub context: Arc<BuildContext>,
    pub notifier: Notifier,
}

struct Call {
    input: RecvStream,
    output: SendStream<Bytes>,
    unread: BytesMut,
}

impl Session {
    /// Until the engine hangs up.
    pub async fn serve(self, connection: impl AsyncRead + AsyncWrite + Unpin) -> Result<(), h2::Error> {
        let (mut server, mut calls) = (h2::server::handshake(connection).await?, FuturesUnordered::new());
        loop {
            tokio::select! {
                next = server.accept() => match next.transpose()? {
                    Some((request, response)) => calls.push(self.answer(request, response)),
                    None => return Ok(()),
                },
                Some(_) = calls.next() => {}
            }
        }
    }

    async fn answer(
        &self,
        request: Request<RecvStream>,
        mut response: SendResponse<Bytes>,
    ) -> Result<(), h2::Error> {
        let (head, input) = request.into_parts();
        let accepted =
            Response::builder().header("content-type", "application/grpc").body(()).unwrap_or_default();
        let mut call =
            Call { input, output: response.send_response(accepted, false)?, unread: BytesMut::new() };
        let answered = match head.uri.path() {
            DIFF_COPY => self.send_files(&head.headers, &mut call).await,
            CREDENTIALS => self.send_login(&mut call).await,
            // A first field of 1 means "serving".
            HEALTH => call.send(1_i32).await,
            _ => Err(io::ErrorKind::Unsupported.into()),
        };
        let mut trailers = HeaderMap::new();
        let status = |error: &io::Error| if error.kind() == io::ErrorKind::Unsupported { 12 } else { 2 };
        trailers.insert("grpc-status", answered.as_ref().map_or_else(status, |()| 0).into());
        if let Some(words) = answered.err().and_then(|error| error.to_string().parse().ok()) {
            trailers.insert("grpc-message", words);
        }
        call.output.send_trailers(trailers)
    }

    async fn send_login(&self, call: &mut Call) -> io::Result<()> {
        let login = logins::find(&call.receive::<String>().await?, &self.notifier).await.unwrap_or_default();
        let secret = login.identitytoken.or(login.password).unwrap_or_default();
        call.send(Login { user: login.username.unwrap_or_default(), secret }).await
    }

    async fn send_files(&self, asked: &HeaderMap, call: &mut Call) -> io::Result<()> {
        let (context, is_dockerfile) =
            (&self.context, asked.get("dir-name").is_some_and(|name| name == "dockerfile"));
        // BuildKit picks from what it is sent, so only this request, which comes before every build, is narrowed.
        let only_list = asked.get_all("followpaths").iter().eq([".dockerignore"]);
        let is_wanted =
            |entry: &&Entry| !is_dockerfile && (!only_list || entry.path.as_os_str() == ".dockerignore");
        let entries = Vec::from_iter(context.entries.iter().filter(is_wanted));
        let size = context.dockerfile.len() as i64;
        let dockerfile =
            is_dockerfile.then(|| Stat { path: DOCKERFILE.into(), mode: 0o644, size, ..Stat::default() });
        let stats = dockerfile.into_iter().chain(entries.iter().map(|entry| stat(entry)));
        for stat in stats.map(Some).chain([None]) {
            call.send(Packet { stat, ..Packet::default() }).await?;
        }
        loop {
            let Packet { kind, id, .. } = call.receive().await?;
            let mut content: Box<dyn AsyncRead + Send + Unpin> = match (kind, entries.get(id as usize)) {
                (WANTED, _) if is_dockerfile => Box::new(context.dockerfile.as_bytes()),
                (WANTED, Some(entry)) => {
                    Box::new(tokio::fs::File::from_std(context.open(entry)?.into_inner()).take(entry.size()))
                }
                (FINISHED, _) => return call.send(Packet { kind, ..Packet::default() }).await,
                _ => return Err(io::Error::other("the engine gave up")),
            };
            let mut has_more = true;
            while has_more {
                let mut data = Vec::with_capacity(256 << 10);
                has_more = content.read_buf(&mut data).await? > 0;
                call.send(Packet { kind: DATA, id, data, stat: None }).await?;
            }
        }
    }
}

fn stat(entry: &Entry) -> Stat {
    let found = &entry.metadata;
    let has = |bit| found.mode() & bit != 0;
    // Go's numbers for them.
    let bits = [
        (found.is_dir(), 31),
        (found.is_symlink(), 27),
        (has(0o4000), 23),
        (has(0o2000), 22),
        (has(0o1000), 20),
    ];
    Stat {
        path: entry.path.as_os_str().as_bytes().into(),
        mode: bits.iter().fold(found.mode() & 0o777, |mode, (is_set, bit)| mode | u32::from(*is_set) << bit),
        size: entry.size() as i64,
        modified_ns: found.mtime().saturating_mul(1_000_000_000).saturating_add(found.mtime_nsec()),
        link: entry.link.as_ref().map(|link| link.as_os_str().as_bytes().into()).unwrap_or_default(),
    }
}

impl Call {
    async fn send(&mut self, message: impl Message) -> io::Result<()> {
        let body = message.encode_to_vec();
        let mut framed = Bytes::from([&[0][..], &(body.len() as u32).to_be_bytes(), &body].concat());
        while !framed.is_empty() {
            self.output.reserve_capacity(framed.len());
            let room = tokio::select! {
                biased;
                room = std::future::poll_fn(|task| self.output.poll_capacity(task)) => room,
                // The engine asks for content while it is being sent some, and stalls unless it is heard.
                Some(data) = self.input.data() => {
                    self.take(data)?;
                    continue;
                }
            };
            let room = room.ok_or(io::ErrorKind::BrokenPipe)?.map_err(io::Error::other)?;
            self.output
                .send_data(framed.split_to(room.min(framed.len())), false)
                .map_err(io::Error::other)?;
        }
        Ok(())
    }

    fn take(&mut self, data: Result<Bytes, h2::Error>) -> io::Result<()> {
        let data = data.map_err(io::Error::other)?;
        self.unread.extend_from_slice(&data);
        self.input.flow_control().release_capacity(data.len()).map_err(io::Error::other)
    }

    async fn receive<T: Message + Default>(&mut self) -> io::Result<T> {
        loop {
            match self.unread.get(1..5).map(|mut length| length.get_u32() as usize) {
                Some(length) if length > MAX_MESSAGE => return Err(io::ErrorKind::InvalidData.into()),
                Some(length) if self.unread.len() >= 5 + length => {
                    return Ok(T::decode(&self.unread.split_to(5 + length)[5..])?);
                }
                _ => {
                    let data = self.input.data().await.ok_or(io::ErrorKind::UnexpectedEof)?;
                    self.take(data)?;
                }
            }
        }
    }
}
