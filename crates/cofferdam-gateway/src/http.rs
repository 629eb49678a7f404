//! Passes HTTP requests from one connection to another, one by one, so that each can be judged and changed.

use std::cell::Cell;
use std::io;
use std::pin::pin;
use std::rc::Rc;

use bytes::Bytes;

use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{
    ACCEPT_ENCODING, CONNECTION, CONTENT_TYPE, HeaderValue, SEC_WEBSOCKET_EXTENSIONS, UPGRADE,
};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, client, server};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::body::{self, Body};
use crate::scrub::Needles;
use crate::websocket::Frames;

/// For each connection and direction.
const BUFFER: usize = 64 << 10;
/// What a new HTTP/2 connection may have under way, divided by the number that are open.
const WINDOWS: usize = 16 << 20;
const MAX_STREAMS: u32 = 100;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

/// Makes a request fit to be sent, and gives what to scrub from its response. Or else it gives the answer.
pub type Prepare = Rc<dyn Fn(&mut Request<Incoming>) -> Result<Needles, Problem>>;

/// An answer of the gateway's own.
#[derive(Clone)]
pub struct Problem(pub StatusCode, pub String);

impl Problem {
    fn response(self) -> Response<Body> {
        let body = Full::new(Bytes::from(format!("cofferdam: {}\n", self.1)));
        let mut response = Response::new(body.map_err(io::Error::other).boxed_unsync());
        *response.status_mut() = self.0;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        response
    }

    /// Answers one request.
    pub async fn tell(self, client: impl Stream) {
        let answer = service_fn(|_| std::future::ready(Ok::<_, io::Error>(self.clone().response())));
        let mut builder = server::conn::http1::Builder::new();
        let _ =
            builder.keep_alive(false).half_close(true).serve_connection(TokioIo::new(client), answer).await;
    }
}

async fn exchange<F: Future<Output = hyper::Result<Response<Incoming>>>>(
    mut request: Request<Incoming>,
    prepare: &Prepare,
    send: impl FnOnce(Request<Incoming>) -> F,
    upgrade: &Cell<Option<(OnUpgrade, OnUpgrade, Needles)>>,
) -> hyper::Result<Response<Body>> {
    let needles = match prepare(&mut request) {
        Ok(needles) => needles,
        Err(problem) => return Ok(problem.response()),
    };
    let headers = request.headers_mut();
    let is_websocket =
        headers.get(UPGRADE).is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"));
    // What is compressed cannot be scrubbed, and after another upgrade no later request could be judged.
    if !needles.is_empty() {
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.remove(SEC_WEBSOCKET_EXTENSIONS);
        headers.remove("grpc-accept-encoding");
    }
    if !is_websocket && headers.remove(UPGRADE).is_some() {
        headers.remove(CONNECTION);
    }
    let client = is_websocket.then(|| hyper::upgrade::on(&mut request));
    let mut response = send(request).await?;
    if let Some(client) = client.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
        upgrade.set(Some((client, hyper::upgrade::on(&mut response), needles.clone())));
    }
    if needles.is_empty() {
        return Ok(response.map(body::unchanged));
    }
    let unreadable = "the response is compressed in a way that cannot be searched for secrets";
    Ok(body::scrubbed(response, &needles)
        .unwrap_or_else(|| Problem(StatusCode::BAD_GATEWAY, unreadable.into()).response()))
}

pub async fn relay_http1(client: impl Stream, upstream: impl Stream, prepare: Prepare) -> hyper::Result<()> {
    let mut builder = client::conn::http1::Builder::new();
    builder.preserve_header_case(true).title_case_headers(true).max_buf_size(BUFFER);
    let (sender, driver) = builder.handshake(TokioIo::new(upstream)).await?;
    let (sender, upgrade) = (tokio::sync::Mutex::new(sender), Cell::new(None));
    let send = |request| async {
        let mut sender = sender.lock().await;
        sender.ready().await?;
        sender.send_request(request).await
    };
    let service = service_fn(|request| exchange(request, &prepare, send, &upgrade));
    let mut builder = server::conn::http1::Builder::new();
    builder
        .preserve_header_case(true)
        .title_case_headers(true)
        .auto_date_header(false)
        .half_close(true)
        .max_buf_size(BUFFER);
    let mut serving = pin!(builder.serve_connection(TokioIo::new(client), service).with_upgrades());
    let mut driver = pin!(driver.with_upgrades());
    tokio::select! {
        biased;
        served = &mut serving => served?,
        _ = &mut driver => {
            // As the server has closed, so does this. An upgrade ends the driver too, and must keep its `Connection` header.
            tokio::select! {
                biased;
                served = &mut serving => served?,
                () = tokio::task::yield_now() => {
                    serving.as_mut().graceful_shutdown();
                    serving.await?;
                }
            }
        }
    }
    let Some((client, server, needles)) = upgrade.take() else { return Ok(()) };
    let (client, server) = tokio::try_join!(client, server)?;
    let _ = relay_websocket(TokioIo::new(client), TokioIo::new(server), needles).await;
    Ok(())
}

async fn relay_websocket(client: impl Stream, server: impl Stream, needles: Needles) -> io::Result<()> {
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (tokio::io::split(client), tokio::io::split(server));
    let outward = async {
        tokio::io::copy(&mut from_client, &mut to_server).await?;
        to_server.shutdown().await
    };
    let inward = async {
        let (mut frames, mut buffer) =
            ((!needles.is_empty()).then(|| Frames::new(needles)), vec![0; 16 << 10]);
        while let length @ 1.. = from_server.read(&mut buffer).await? {
            let scrubbed = frames.as_mut().map(|frames| frames.push(&buffer[..length])).transpose()?;
            to_client.write_all(scrubbed.as_deref().unwrap_or(&buffer[..length])).await?;
            to_client.flush().await?;
        }
        to_client.shutdown().await
    };
    tokio::try_join!(outward, inward).map(drop)
}

#[derive(Clone)]
struct OnThisThread;

impl<F: Future + 'static> hyper::rt::Executor<F> for OnThisThread {
    fn execute(&self, work: F) {
        tokio::task::spawn_local(work);
    }
}

pub async fn relay_http2(
    client: impl Stream,
    upstream: impl Stream,
    prepare: Prepare,
    open: usize,
) -> hyper::Result<()> {
    let window = (WINDOWS / open).clamp(2 * BUFFER, 4 << 20) as u32;
    let mut builder = client::conn::http2::Builder::new(OnThisThread);
    builder
        .initial_connection_window_size(window)
        .initial_stream_window_size(window / 2)
        .max_send_buf_size(BUFFER);
    let (sender, driver) = builder.handshake(TokioIo::new(upstream)).await?;
    let service = service_fn(move |request| {
        let (prepare, mut sender) = (prepare.clone(), sender.clone());
        async move { exchange(request, &prepare, |request| sender.send_request(request), &Cell::new(None)).await }
    });
    let mut builder = server::conn::http2::Builder::new(OnThisThread);
    builder
        .initial_connection_window_size(window)
        .initial_stream_window_size(window / 2)
        .max_header_list_size(BUFFER as u32);
    builder.auto_date_header(false).max_concurrent_streams(MAX_STREAMS).max_send_buf_size(BUFFER);
    let mut serving = pin!(builder.serve_connection(TokioIo::new(client), service));
    tokio::select! {
        served = &mut serving => served,
        _ = driver => {
            serving.as_mut().graceful_shutdown();
            serving.await
        }
    }
}
