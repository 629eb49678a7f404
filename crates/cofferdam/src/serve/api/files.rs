//! Files and trees as streams of bytes, so that memory stays flat whatever their size.

use std::io;
use std::pin::Pin;
use std::sync::Arc;

use axum::body::Body;
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, DuplexStream};
use tokio_util::io::{ReaderStream, StreamReader};

use crate::builder::apply;
use crate::error::{Code, Error, Result};
use crate::serve::fleet::Held;
use crate::serve::gate::{Asked, SILENT_BODY};
use crate::serve::reply::{self, Refusal, Reply};
use crate::serve::routes::BYTES;
use crate::tools::{Common, Scope};
use crate::{Files, Part};

const CHUNK: usize = 256 << 10;

#[derive(Deserialize, JsonSchema)]
pub struct Target {
    /// A relative path starts at the workspace.
    path: String,
    /// Act as this user.
    user: Option<String>,
    #[serde(flatten)]
    common: Common,
}

#[derive(Deserialize, JsonSchema)]
pub struct Reading {
    #[serde(flatten)]
    target: Target,
    /// Start at this byte.
    offset: Option<u64>,
    /// Read at most this many bytes.
    length: Option<u64>,
    /// In place of offset and length: start at this line, counted from 1.
    first_line: Option<u64>,
    /// End with this line.
    last_line: Option<u64>,
    /// Refuse to read more than this.
    #[schemars(extend("x-kind" = "bytes"))]
    max_bytes: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Download {
    #[serde(flatten)]
    target: Target,
    /// Leave out what this matches, as a line of .gitignore would.
    #[serde(default)]
    exclude: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Upload {
    #[serde(flatten)]
    target: Target,
    /// What the tree is called inside a path that is a folder. With none, its content is merged there.
    name: Option<String>,
}

fn open(asked: &Asked, target: Target) -> Result<(Arc<Held>, Files, String)> {
    let (held, call) = (asked.sandbox()?, asked.call()?);
    let files = Scope::new(&held.session, &call, target.common)?.files(target.user, None)?;
    Ok((held, files, target.path))
}

pub async fn read(asked: Asked) -> Reply {
    let Reading { target, offset, length, first_line, last_line, max_bytes } = asked.query()?;
    let part = match (offset.or(length), first_line.or(last_line)) {
        (Some(_), Some(_)) => {
            return Err(Error::invalid("bytes and lines exclude each other", "Ask for one range.").into());
        }
        (_, Some(_)) => Part::lines(first_line.unwrap_or(1)..=last_line.unwrap_or(u64::MAX / 2)),
        _ => length.map_or(Part::bytes(offset.unwrap_or(0)..), |length| {
            Part::bytes(offset.unwrap_or(0)..offset.unwrap_or(0) + length)
        }),
    };
    let (held, files, path) = open(&asked, target)?;
    let reading = async move |writer| {
        files.read_into(&path, apply(part, max_bytes, Part::max_bytes), writer).await.map(drop)
    };
    give(asked, held, "download_file", |writer| Box::pin(async move { reading(writer).await })).await
}

pub async fn download(asked: Asked) -> Reply {
    let Download { target, exclude } = asked.query()?;
    let (held, files, path) = open(&asked, target)?;
    give(asked, held, "download_tree", |writer| {
        Box::pin(async move { files.download_packed(&path, exclude, writer).await.map(drop) })
    })
    .await
}

/// A failure before the first byte has its status. A later one breaks the response off, so that no part passes for the whole.
async fn give(
    mut asked: Asked,
    held: Arc<Held>,
    name: &'static str,
    work: impl FnOnce(DuplexStream) -> BoxFuture<'static, Result<()>>,
) -> Reply {
    asked.become_stream()?;
    let (writer, reader) = tokio::io::duplex(CHUNK);
    let (service, work) = (asked.service.clone(), work(writer));
    let task = service
        .tasks
        .spawn(async move { asked.transfer(&held, name, async { work.await.map(|()| Value::Null) }).await });
    let ended = async move {
        task.await
            .unwrap_or_else(|error| Err(Error::new(Code::IoError, "the transfer failed").with_cause(error)))
    };
    let mut chunks = ReaderStream::with_capacity(reader, CHUNK);
    let body = match chunks.next().await {
        None => ended.await.map(|_| Body::empty())?,
        first => {
            let verdict = futures_util::stream::once(ended)
                .filter_map(async |ended| ended.err().map(|error| Err(io::Error::other(error))));
            Body::from_stream(futures_util::stream::iter(first).chain(chunks).chain(verdict))
        }
    };
    Ok(([(header::CONTENT_DISPOSITION, "attachment")], reply::typed(BYTES, body)).into_response())
}

pub async fn write(asked: Asked) -> Reply {
    let (held, files, path) = open(&asked, asked.query()?)?;
    take(asked, held, "upload_file", |body| {
        Box::pin(async move { Ok(json!(files.write_from(&path, body).await?)) })
    })
    .await
}

pub async fn upload(asked: Asked) -> Reply {
    let Upload { target, name } = asked.query()?;
    let (held, files, path) = open(&asked, target)?;
    take(asked, held, "upload_tree", |body| {
        Box::pin(async move { Ok(json!(files.upload_packed(body, name, &path).await?)) })
    })
    .await
}

async fn take(
    mut asked: Asked,
    held: Arc<Held>,
    name: &'static str,
    work: impl FnOnce(Pin<Box<dyn AsyncRead + Send>>) -> BoxFuture<'static, Result<Value>>,
) -> Reply {
    asked.become_stream()?;
    let limit = asked.caller.tenant.quota.upload;
    let too_large = move || {
        Refusal::too_large(
            format!("this would pass your quota of {limit} bytes in one upload"),
            "Send it in parts.",
        )
    };
    if asked.declared_length() > limit {
        return Err(too_large());
    }
    let chunks =
        futures_util::stream::try_unfold((asked.take_body(), 0), move |(mut chunks, sent)| async move {
            let Some(chunk) = tokio::time::timeout(SILENT_BODY, chunks.next()).await? else {
                return Ok(None);
            };
            let chunk = chunk.map_err(io::Error::other)?;
            match sent + chunk.len() as u64 {
                sent if sent > limit => Err(io::Error::other(too_large().error.message())),
                sent => Ok(Some((chunk, (chunks, sent)))),
            }
        });
    let (service, work) = (asked.service.clone(), work(Box::pin(StreamReader::new(chunks))));
    Ok(reply::json(&service.detached(async move { asked.transfer(&held, name, work).await }).await?))
}
