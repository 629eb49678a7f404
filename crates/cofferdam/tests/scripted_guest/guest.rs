//! A stand-in for a local sandbox's guest, which follows a script on each link.

use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use cofferdam_protocol::*;

/// An error is the host's leaving, which ends the script.
pub type Script = fn(&mut Link) -> io::Result<()>;

pub struct Guest {
    socket: PathBuf,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    links: AtomicU32,
    has_lost_a_link: AtomicBool,
    has_stopped: AtomicBool,
}

impl Guest {
    /// Takes over the real guest's socket, and its greeting.
    pub fn replace(socket: &Path, script: Script) -> Self {
        let hello = greeting_of(socket);
        std::fs::remove_file(socket).unwrap();
        let (listener, shared) = (UnixListener::bind(socket).unwrap(), Arc::<Shared>::default());
        let guest = Self { socket: socket.into(), shared: shared.clone() };
        std::thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| !shared.has_stopped.load(Ordering::Relaxed)) {
                let mut link = Link {
                    stream: stream.unwrap(),
                    decoder: Decoder::default(),
                    hello: hello.clone(),
                    number: shared.links.fetch_add(1, Ordering::Relaxed),
                    channel: 0,
                    sent: 0,
                    unconsumed: Vec::new(),
                    is_cancelled: false,
                };
                // After its script a guest still answers pings, so the host cannot take the link for dead.
                let shared = shared.clone();
                std::thread::spawn(move || {
                    let _ = script(&mut link).and_then(|()| link.idle());
                    shared.has_lost_a_link.store(true, Ordering::Relaxed);
                });
            }
        });
        guest
    }

    pub fn has_lost_a_link(&self) -> bool {
        self.shared.has_lost_a_link.load(Ordering::Relaxed)
    }

    pub fn was_dialled(&self) -> bool {
        self.shared.links.load(Ordering::Relaxed) > 0
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.shared.has_stopped.store(true, Ordering::Relaxed);
        let _ = UnixStream::connect(&self.socket);
    }
}

fn greeting_of(socket: &Path) -> Hello {
    match take(&mut UnixStream::connect(socket).unwrap(), &mut Decoder::after_magic(), Decoder::take) {
        Ok(ToHost::Hello(hello)) => hello,
        other => panic!("the real guest said {other:?}"),
    }
}

type Taken<T> = Result<Option<(T, bytes::Bytes)>, Violation>;

fn take<T>(
    stream: &mut UnixStream,
    decoder: &mut Decoder,
    take: fn(&mut Decoder) -> Taken<T>,
) -> io::Result<T> {
    let mut chunk = [0; 16 << 10];
    loop {
        if let Some((message, _)) = take(decoder)? {
            return Ok(message);
        }
        match stream.read(&mut chunk)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => decoder.buffer().extend_from_slice(&chunk[..count]),
        }
    }
}

pub struct Link {
    stream: UnixStream,
    decoder: Decoder,
    pub hello: Hello,
    /// How many links came before it.
    pub number: u32,
    /// The one that the host opened last.
    pub channel: u32,
    /// The length of stdout so far.
    sent: u64,
    /// Where each frame starts that the host has yet to consume.
    unconsumed: Vec<u64>,
    is_cancelled: bool,
}

/// A frame with any bytes as its header.
pub fn frame(header: &[u8], payload: &[u8]) -> Vec<u8> {
    let [header_len, payload_len] = [header, payload].map(|part| (part.len() as u32).to_le_bytes());
    [&header_len, &payload_len, header, payload, b"\n"].concat()
}

pub fn ending(status: Status, lengths: [u64; 2]) -> Ending {
    Ending { status, duration_us: 1, lengths, left_running: 0, ended_shell: None, order: None }
}

pub const STARTED: Event = Event::Started { elapsed_us: 0, new_shell: None };

impl Link {
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes)
    }

    /// Writes the bytes again and again, faster than the host reads.
    pub fn flood(&mut self, bytes: &[u8]) -> io::Result<()> {
        let many = bytes.repeat(1 + (256 << 10) / bytes.len());
        loop {
            self.write(&many)?;
        }
    }

    pub fn greet(&mut self) -> io::Result<&mut Self> {
        self.write(&[MAGIC, &encode(&ToHost::Hello(self.hello.clone()), &[])].concat())?;
        Ok(self)
    }

    /// Answers a ping, and notes a credit.
    pub fn hear(&mut self) -> io::Result<ToGuest> {
        let message = take(&mut self.stream, &mut self.decoder, Decoder::take)?;
        match message {
            ToGuest::Ping => self.pong()?,
            ToGuest::Order { order: Order::Consumed { offsets }, .. } => {
                self.unconsumed.retain(|start| *start >= offsets[STDOUT])
            }
            ToGuest::Order { order: Order::Cancel, .. } => self.is_cancelled = true,
            _ => {}
        }
        Ok(message)
    }

    pub fn pong(&mut self) -> io::Result<()> {
        self.write(&encode(&ToHost::Pong { clock_us: self.hello.clock_us }, &[]))
    }

    fn idle(&mut self) -> io::Result<()> {
        loop {
            self.hear()?;
        }
    }

    pub fn hang_up(&mut self) -> io::Result<()> {
        self.stream.shutdown(std::net::Shutdown::Both)
    }

    /// Waits for the host's next call or question.
    pub fn next_call(&mut self) -> io::Result<ToGuest> {
        loop {
            if let message @ (ToGuest::Open { channel, .. } | ToGuest::Ask { channel, .. }) = self.hear()? {
                self.channel = channel;
                return Ok(message);
            }
        }
    }

    /// Greets, and waits for the call.
    pub fn called(&mut self) -> io::Result<&mut Self> {
        self.greet()?.next_call()?;
        Ok(self)
    }

    /// Greets, and says that the call has started.
    pub fn started(&mut self) -> io::Result<&mut Self> {
        self.called()?.say(STARTED)?;
        Ok(self)
    }

    pub fn event(&self, event: Event, payload: &[u8]) -> Vec<u8> {
        encode(&ToHost::Event { channel: self.channel, event }, payload)
    }

    pub fn say(&mut self, event: Event) -> io::Result<()> {
        self.write(&self.event(event, &[]))
    }

    /// Goes on with stdout, within the window.
    pub fn print(&mut self, bytes: &[u8]) -> io::Result<&mut Self> {
        for chunk in bytes.chunks(MAX_PAYLOAD) {
            let end = self.sent + chunk.len() as u64;
            while self.unconsumed.len() == WINDOW_FRAMES
                || self.unconsumed.first().is_some_and(|start| end - start > WINDOW_BYTES)
            {
                self.hear()?;
            }
            self.write(&self.event(Event::Output { stream: 0, offset: self.sent }, chunk))?;
            self.unconsumed.push(std::mem::replace(&mut self.sent, end));
        }
        Ok(self)
    }

    pub fn print_for_ever(&mut self, bytes: &[u8]) -> io::Result<()> {
        loop {
            self.print(bytes)?;
        }
    }

    pub fn pieces(&mut self, pieces: &[Piece]) -> io::Result<&mut Self> {
        self.print(&pieces.iter().flat_map(|piece| encode(piece, &[])).collect::<Vec<_>>())
    }

    pub fn exit(&mut self, code: u8) -> io::Result<()> {
        self.say(Event::Ended(ending(Status::Exited(code), [self.sent, 0])))
    }

    /// Ends the job when the host cancels it, as it does a file call whose stream it has refused.
    pub fn await_cancel(&mut self) -> io::Result<()> {
        while !self.is_cancelled {
            self.hear()?;
        }
        self.say(Event::Ended(ending(Status::Cancelled, [self.sent, 0])))
    }
}
