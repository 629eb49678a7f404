//! One link, from the greeting until it breaks.

mod channel;
mod platform;
pub mod state;
mod watch;

use std::cell::Cell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::Instant;

use self::channel::Channel;
use self::state::Server;
use crate::jobs::{Job, Phase};
use crate::lifetime::Lifetime;
use crate::system::{self, ProcessTable, tree};
use cofferdam_protocol::wire::{Inbox, Outbox};
use cofferdam_protocol::{
    Answer, Decoder, Event, Failure, LivingJob, MAGIC, Order, Question, Role, ToGuest, ToHost,
};

/// A relay can outlive its engine's connection with no sign of it. Hosts ping well within this time.
const RELAY_SILENCE: Duration = Duration::from_secs(30);

pub async fn serve(server: Rc<Server>, stream: UnixStream, direct: bool) {
    server.link_opened();
    let is_tunnel = Cell::new(false);
    let _ = converse(&server, stream, direct, &is_tunnel).await;
    if !is_tunnel.get() {
        server.link_closed(direct);
    }
}

async fn converse(
    server: &Rc<Server>,
    stream: UnixStream,
    direct: bool,
    is_tunnel: &Cell<bool>,
) -> io::Result<()> {
    let _ = rustix::net::sockopt::set_socket_send_buffer_size(&stream, 1 << 20);
    let (reader, mut writer) = stream.into_split();
    // A relay has sent the magic itself.
    if direct {
        writer.write_all(MAGIC).await?;
    }
    let (outbox, writing) = Outbox::new(writer);
    outbox.urgent(&ToHost::Hello(server.hello()));
    let mut session =
        Session { server, outbox, channels: HashMap::new(), heard: Rc::new(Instant::now().into()) };
    let reading = async {
        let mut inbox = Inbox::new(reader, Decoder::default());
        loop {
            let (message, payload) = match direct {
                true => inbox.next().await?,
                false => tokio::time::timeout(RELAY_SILENCE, inbox.next()).await??,
            };
            if let ToGuest::Tunnel { is_direct } = message {
                is_tunnel.set(true);
                server.link_became_tunnel();
                let (settings, outbox) = (&server.resources.settings, session.outbox.clone());
                return Box::pin(server.network.serve(
                    settings,
                    inbox,
                    outbox,
                    (!is_direct).then_some(RELAY_SILENCE),
                ))
                .await;
            }
            session.handle(message, payload);
        }
    };
    // A failed write does not end the session: the host's last orders, such as a cancel, may still be unread.
    let writing = async {
        let _ = writing.await;
        std::future::pending().await
    };
    tokio::select! {
        biased;
        result = reading => result,
        result = writing => result,
    }
}

struct Session<'a> {
    server: &'a Rc<Server>,
    outbox: Outbox,
    channels: HashMap<u32, mpsc::UnboundedSender<(Order, Bytes)>>,
    heard: Rc<Cell<Instant>>,
}

impl Session<'_> {
    fn handle(&mut self, message: ToGuest, payload: Bytes) {
        self.heard.set(Instant::now());
        match message {
            ToGuest::Tunnel { .. } => {}
            ToGuest::Ping => self.outbox.urgent(&ToHost::Pong { clock_us: system::clock_us() }),
            ToGuest::Open { channel, mut open } => match self.server.find_or_start(&mut open) {
                Ok(job) => {
                    let (orders, received) = mpsc::unbounded_channel();
                    self.channels.insert(channel, orders);
                    let follower = Channel::new(
                        self.server.clone(),
                        job,
                        channel,
                        *open,
                        self.outbox.clone(),
                        self.heard.clone(),
                    );
                    tokio::task::spawn_local(follower.serve(received));
                }
                Err(refusal) => {
                    self.outbox.urgent(&ToHost::Event { channel, event: Event::Refused(refusal) })
                }
            },
            ToGuest::Order { channel, order } => {
                let closes = matches!(order, Order::Close { .. });
                if let Some(orders) = self.channels.get(&channel) {
                    let _ = orders.send((order, payload));
                }
                if closes {
                    self.channels.remove(&channel);
                }
            }
            ToGuest::Ask { channel, question } => {
                let event = self.answer(question).map_or_else(Event::Failed, Event::Answer);
                self.outbox.urgent(&ToHost::Event { channel, event });
            }
        }
    }

    fn set_lifetime(&self, lifetime: Lifetime) -> Result<Answer, Failure> {
        self.server.lifetime.set(lifetime).map_err(|error| Failure::system("tell init", error))?;
        Ok(Answer::Ids(Vec::new()))
    }

    fn answer(&self, question: Option<Question>) -> Result<Answer, Failure> {
        match question.ok_or_else(Failure::guest_too_old)? {
            Question::Living => {
                let table = ProcessTable::take();
                let living = self.server.jobs.select(|job| job.role != Role::Transfer && job.state().alive);
                Ok(Answer::Living(living.iter().map(|job| describe(job, &table)).collect()))
            }
            Question::Screen { job } => Ok(Answer::Screen(
                self.server.jobs.find(&job).and_then(|job| Some(job.state().terminal.as_ref()?.screen())),
            )),
            Question::Platform => platform::describe(&self.server.resources.settings).map(Answer::Platform),
            Question::Keep => {
                self.set_lifetime(Lifetime { abandoned_ms: None, ..self.server.lifetime.get() })
            }
            Question::SetLimits { idle_ms, ttl_ms } => {
                // Or a shorter idle time could stop the sandbox at once.
                self.server.note_use();
                self.set_lifetime(self.server.lifetime.get().with_limits(idle_ms, ttl_ms))
            }
            Question::Uncollected => {
                Ok(Answer::Ids(self.server.jobs.uncollected().iter().map(|job| job.id.clone()).collect()))
            }
        }
    }
}

fn describe(job: &Job, table: &ProcessTable) -> LivingJob {
    let state = job.state();
    LivingJob {
        id: job.id.clone(),
        elapsed_us: job.elapsed_us(),
        processes: state.scope.as_ref().map_or(0, |scope| tree::count_living(&scope.processes(table))),
        ending: if let Phase::Ended(ending) = &state.phase { Some(ending.clone()) } else { None },
    }
}
