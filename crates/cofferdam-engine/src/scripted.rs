//! A backend and a guest in memory, for tests with paused time.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use cofferdam_api::spec::Options;
use cofferdam_api::{Code, Command, Error, Perform, Receipt, Result, Streams};
use cofferdam_protocol::{
    Answer, Decoder, EDITION, Ending, Event, Hello, MAGIC, Open, Question, Refusal, Status, ToGuest, ToHost,
    VERSION, encode,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use crate::backend::{Backend, Description, ObservedState, Stop, Stream};
use crate::call::Sandbox;
use crate::record::Layout;
use crate::state_folder::StateFolder;
use crate::support::lock::locked;

/// What every job prints.
pub const OUTPUT: &[u8] = b"each byte once";

thread_local!(static CURRENT: RefCell<Option<Scripted>> = const { RefCell::new(None) });

/// The backend of every sandbox on a test's thread.
pub fn backend() -> Option<Arc<dyn Backend>> {
    CURRENT.with_borrow(|current| Some(Arc::new(current.clone()?) as _))
}

#[derive(Default)]
pub struct Script {
    pub is_running: bool,
    pub boot: u64,
    pub dies_at_start: bool,
    pub is_unreachable: bool,
    /// It greets, and then says nothing.
    pub is_mute: bool,
    pub is_first_release: bool,
    /// The link is cut once this many more bytes have passed, in either direction.
    pub cut_after: Option<usize>,
    /// The guest is replaced as soon as it has started a job.
    pub dies_with_job: bool,

    pub starts: u32,
    pub removals: u32,
    pub pings: u32,
    /// Each job that was started, with the boot that did it.
    pub jobs: Vec<(u64, String)>,
    pub questions: Vec<Question>,
}

#[derive(Clone, Default)]
pub struct Scripted(Arc<Mutex<Script>>);

impl Scripted {
    /// A sandbox that is up, with the folder that holds its state.
    pub async fn up(spec: Options) -> (Self, Sandbox, tempfile::TempDir) {
        let (scripted, folder) = (Self::default(), tempfile::tempdir().unwrap());
        CURRENT.set(Some(scripted.clone()));
        let home = StateFolder::open_at(folder.path()).unwrap();
        home.up("box", spec).await.unwrap();
        scripted.script().starts = 0;
        (scripted, home.sandbox("box").unwrap(), folder)
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        locked(&self.0)
    }

    pub fn stream(&self) -> Stream {
        let (host, guest) = tokio::io::duplex(1 << 16);
        tokio::spawn(self.clone().serve(guest));
        let (reader, writer) = tokio::io::split(host);
        Stream { reader: Box::new(reader), writer: Box::new(writer), reaches_guest: true, socket: None }
    }

    /// `None` where the link is to be cut.
    fn pass_byte(&self) -> Option<()> {
        let left = &mut self.script().cut_after;
        if let Some(bytes) = left.take() {
            *left = Some(bytes.checked_sub(1)?);
        }
        Some(())
    }

    async fn serve(self, mut stream: DuplexStream) -> Option<()> {
        let mut decoder = Decoder::default();
        let mut reply = [MAGIC, &encode(&ToHost::Hello(self.script().hello()), &[])].concat();
        loop {
            for byte in std::mem::take(&mut reply) {
                self.pass_byte()?;
                stream.write_u8(byte).await.ok()?;
            }
            let byte = stream.read_u8().await.ok()?;
            self.pass_byte()?;
            decoder.buffer().extend_from_slice(&[byte]);
            if let Some((message, _)) = decoder.take().unwrap() {
                let mut script = self.script();
                reply = Some(script.answer(message)?).filter(|_| !script.is_mute).unwrap_or_default();
            }
        }
    }
}

impl Script {
    fn hello(&self) -> Hello {
        Hello {
            version: VERSION,
            boot: self.boot,
            clock_us: 0,
            predecessor: None,
            is_root: true,
            has_uncollected: false,
            edition: (!self.is_first_release).then_some(EDITION),
        }
    }

    /// `None` if the guest dies.
    fn answer(&mut self, message: ToGuest) -> Option<Vec<u8>> {
        let (channel, events) = match message {
            ToGuest::Tunnel { .. } => return None,
            ToGuest::Ping => {
                self.pings += 1;
                return Some(encode(&ToHost::Pong { clock_us: 0 }, &[]));
            }
            ToGuest::Order { .. } => return Some(Vec::new()),
            ToGuest::Ask { channel, question } => {
                self.questions.extend(question);
                (channel, vec![(Event::Answer(Answer::Ids(Vec::new())), &[][..])])
            }
            ToGuest::Open { channel, open } => (channel, self.open(*open)?),
        };
        let frame = |(event, payload)| encode(&ToHost::Event { channel, event }, payload);
        Some(events.into_iter().flat_map(frame).collect())
    }

    fn open(&mut self, open: Open) -> Option<Vec<(Event, &'static [u8])>> {
        let job = (self.boot, open.job);
        if !self.jobs.contains(&job) {
            if open.start.is_none_or(|start| start.boot != self.boot) {
                return Some(vec![(Event::Refused(Refusal::OtherBoot), &[])]);
            }
            self.jobs.push(job);
            if std::mem::take(&mut self.dies_with_job) {
                self.boot += 1;
                return None;
            }
        }
        let from = open.from.map_or(OUTPUT.len(), |from| from[0] as usize);
        let pieces = OUTPUT[from..].chunks(4).zip((from as u64..).step_by(4));
        let ending = Ending {
            status: Status::Exited(0),
            duration_us: 0,
            lengths: [OUTPUT.len() as u64, 0],
            left_running: 0,
            ended_shell: None,
            order: None,
        };
        let mut events = vec![(Event::Started { elapsed_us: 0, new_shell: None }, &[][..])];
        events.extend(pieces.map(|(piece, offset)| (Event::Output { stream: 0, offset }, piece)));
        events.push((Event::Ended(ending), &[]));
        Some(events)
    }
}

#[async_trait]
impl Backend for Scripted {
    async fn plan(&self) -> Result<Layout> {
        Ok(Layout { workspace: "/workspace".into(), can_recreate: true, ..Layout::default() })
    }

    fn describe(&self) -> Description {
        Description { backend: "scripted", location: None, container: None, caveats: Vec::new() }
    }

    async fn observe(&self) -> Result<ObservedState> {
        Ok(if self.script().is_running {
            ObservedState::Running
        } else {
            ObservedState::Stopped(Stop::default())
        })
    }

    async fn dial(&self) -> Result<Stream> {
        let listens = matches!(*self.script(), Script { is_running: true, is_unreachable: false, .. });
        if listens { Ok(self.stream()) } else { Err(Error::new(Code::GuestUnavailable, "nothing listens")) }
    }

    async fn create(&self, _: bool) -> Result<()> {
        Ok(())
    }

    async fn start(&self) -> Result<()> {
        // Long enough for other callers to find it stopped.
        tokio::time::sleep(Duration::from_millis(50)).await;
        let script = &mut *self.script();
        (script.starts, script.boot, script.is_running) =
            (script.starts + 1, script.boot + 1, !script.dies_at_start);
        Ok(())
    }

    async fn reinstall_guest(&self) -> Result<bool> {
        Ok(false)
    }

    async fn restart_guest(&self) -> Result<()> {
        self.start().await
    }

    async fn stop(&self) -> Result<()> {
        self.script().is_running = false;
        Ok(())
    }

    async fn discard(&self) -> Result<()> {
        self.stop().await
    }

    async fn destroy(&self) -> Result<()> {
        self.script().removals += 1;
        self.stop().await
    }
}

/// Runs a command on a link of its own, and gives what reached its stdout too.
pub async fn exec(sandbox: &Sandbox) -> Result<(Receipt, Vec<u8>)> {
    let mut stdout = Vec::new();
    let mut streams = Streams::new();
    streams.sinks[0] = Some(Box::new(&mut stdout));
    let unlinked = sandbox.home().sandbox(sandbox.name())?;
    let receipt = unlinked.perform(Command::argv(["true"]), Default::default(), streams).await?;
    Ok((receipt, stdout))
}
