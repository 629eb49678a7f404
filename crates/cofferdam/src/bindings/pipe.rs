//! Calls on a program's stdin and stdout, for the TypeScript package, which starts it. Both are sockets.
//!
//! A frame is a number in four bytes, how many parts it has in one, each part's length in four, and the parts. The first
//! part is its kind. The two ends are released together, so this has no version.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use cofferdam_api::Door;
use cofferdam_engine::lock::locked;
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::net::UnixStream;
use tokio::sync::{Semaphore, mpsc};

use super::call::{Call, Request};
use super::event::Event;
use super::handles::{Handles, Place};
use crate::CancellationToken;

/// How many pieces of output may be on their way to a reader, who sends `more` for each that it has taken.
const WINDOW: usize = 16;

#[derive(Deserialize)]
struct Start {
    operation: String,
    handle: u32,
    url: String,
    token: String,
}

/// By number: how to cancel each call, and how much more output its reader takes.
type Calls = Mutex<HashMap<u32, (CancellationToken, Arc<Semaphore>)>>;

fn socket(stream: impl AsFd) -> io::Result<UnixStream> {
    let socket = std::os::unix::net::UnixStream::from(stream.as_fd().try_clone_to_owned()?);
    socket.local_addr().and_then(|_| socket.set_nonblocking(true))?;
    UnixStream::from_std(socket)
}

/// Ends when stdin has, or at `stop`, once the calls have ended and the owned sandboxes are removed.
pub async fn serve(stop: &CancellationToken) -> io::Result<()> {
    let (input, output) = (BufReader::with_capacity(64 << 10, socket(io::stdin())?), socket(io::stdout())?);
    let ((outbox, frames), calls) = (mpsc::channel(WINDOW), Arc::<Calls>::default());
    tokio::spawn(write(frames, BufWriter::new(output)));
    let mut handles = HashMap::new();
    stop.run_until_cancelled(read(input, &mut handles, &calls, outbox)).await;
    locked(&calls).values().for_each(|(_, window)| window.close());
    super::exit::wind_down().await;
    Ok(())
}

async fn read(
    mut input: BufReader<UnixStream>,
    handles: &mut HashMap<u32, Arc<Handles>>,
    calls: &Arc<Calls>,
    outbox: mpsc::Sender<(u32, Event)>,
) -> io::Result<()> {
    loop {
        let (number, parts) = read_frame(&mut input).await?;
        let mut parts = parts.into_iter();
        match &parts.next().unwrap_or_default()[..] {
            b"start" => {
                let Start { operation, handle, url, token } =
                    serde_json::from_slice(&parts.next().unwrap_or_default())?;
                let handle = handles
                    .entry(handle)
                    .or_insert_with(|| Handles::new(Place::new(None, url, token)).into());
                let (fields, payload) = (parts.next().unwrap_or_default(), parts.next());
                let request =
                    Request { operation, fields, payload, door: Door::TypeScript, leaves_keyed: true };
                let ((call, work), window) =
                    (Call::begin(handle.clone(), request), Arc::new(Semaphore::new(WINDOW)));
                locked(calls).insert(number, (call.cancel.clone(), window.clone()));
                let (calls, outbox) = (calls.clone(), outbox.clone());
                tokio::spawn(work);
                tokio::spawn(async move {
                    pass_on(number, call, &window, &outbox).await;
                    locked(&calls).remove(&number);
                });
            }
            b"cancel" => drop(locked(calls).get(&number).inspect(|(cancel, window)| {
                cancel.cancel();
                window.close();
            })),
            b"more" => drop(locked(calls).get(&number).inspect(|(_, window)| window.add_permits(1))),
            b"drop" => drop(handles.remove(&number)),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

async fn read_frame(input: &mut BufReader<UnixStream>) -> io::Result<(u32, Vec<Vec<u8>>)> {
    let (number, mut parts) = (input.read_u32().await?, Vec::new());
    for _ in 0..input.read_u8().await? {
        parts.push(vec![0; input.read_u32().await? as usize]);
    }
    for part in &mut parts {
        input.read_exact(part).await?;
    }
    Ok((number, parts))
}

async fn pass_on(number: u32, mut call: Call, window: &Semaphore, outbox: &mpsc::Sender<(u32, Event)>) {
    loop {
        let event = call.events.recv().await.unwrap_or_else(Event::vanished);
        let is_last = matches!(event.kind, "result" | "error");
        // A closed window has no reader.
        if !matches!(event.kind, "stdout" | "stderr")
            || window.acquire().await.map(|room| room.forget()).is_ok()
        {
            let _ = outbox.send((number, event)).await;
        }
        if is_last {
            return;
        }
    }
}

async fn write(
    mut frames: mpsc::Receiver<(u32, Event)>,
    mut output: BufWriter<UnixStream>,
) -> io::Result<()> {
    while let Some((number, event)) = frames.recv().await {
        let payloads = event.payloads.iter().map(Vec::as_slice);
        let parts =
            Vec::from_iter([event.kind.as_bytes(), event.json.as_bytes()].into_iter().chain(payloads));
        output.write_u32(number).await?;
        output.write_u8(parts.len() as u8).await?;
        for part in &parts {
            output.write_u32(part.len().try_into().map_err(io::Error::other)?).await?;
        }
        for part in parts {
            output.write_all(part).await?;
        }
        if frames.is_empty() {
            output.flush().await?;
        }
    }
    Ok(())
}
