//! The gateway process: keeps a tunnel to the sandbox's guest, with the rules that the record has.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use cofferdam_api::spec::{Destination, Network, placeholder};
use cofferdam_api::{Code, Error, Result};
use cofferdam_gateway::{Access, Gateway, Reach, Rules, Secret, Session};
use cofferdam_protocol::wire::Inbox;
use cofferdam_protocol::{Decoder, ToHost};
use rustix::fs::FlockOperation;
use rustix::process::{Resource, Rlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use crate::backend::{ObservedState, short_path};
use crate::journal::Contacts;
use crate::record::{Life, Record};
use crate::state_folder::StateFolder;

/// In the sandbox's folder. The lock says that a gateway runs, and which process it is.
/// What a caller names that has no link to a guest.
pub const ANY_BOOT: u64 = 0;
pub const LOCK: &str = "gateway";
pub const SOCKET: &str = "gateway.sock";
/// Its last words on stdout, once it listens.
pub const STARTED: &str = "started";

const DIAL: Duration = Duration::from_secs(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);
/// After this long with no way to the guest it ends. The next call starts another.
const UNREACHABLE: Duration = Duration::from_secs(3_600);
/// For lookups.
const THREADS: usize = 32;

/// A caller sends its guest's boot, and gets one byte at once. Then it gets this in JSON: whether the guest is diverted.
pub type Answer = Result<bool>;

/// The folder stays open for as long as the path is used.
pub fn socket_path(folder: &Path) -> std::io::Result<(PathBuf, File)> {
    let (path, open) = (folder.join(SOCKET), File::open(folder)?);
    Ok((if path.as_os_str().len() < 100 { path } else { short_path(&open, SOCKET).into() }, open))
}

pub fn run(state_folder: &Path, key: i64) -> ! {
    // SAFETY: ignoring a signal runs no code of ours. Before `main`, Rust has not done so yet.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::set_name(c"cofferdam-gate");
    cofferdam_protocol::memory::keep_freed();

    // A core dump would have the secrets.
    let _ = rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let serve = || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .max_blocking_threads(THREADS)
            .enable_all()
            .build()?;
        let served = tokio::task::LocalSet::new().block_on(&runtime, serve(state_folder, key));
        runtime.shutdown_background();
        served
    };
    let code = serve().map_or_else(|error| write!(std::io::stderr(), "{error}").map_or(1, |()| 1), |()| 0);
    std::process::exit(code)
}

async fn serve(state_folder: &Path, key: i64) -> Result<(), Box<dyn std::error::Error>> {
    let home = StateFolder::open_at(state_folder)?;
    let record = home.load(key)?;
    let folder = home.folder(&record.id);
    let lock = File::options().create(true).append(true).mode(0o600).open(folder.join(LOCK))?;
    if rustix::fs::fcntl_lock(&lock, FlockOperation::NonBlockingLockExclusive).is_err() {
        return Ok(());
    }
    let _ = std::fs::remove_file(folder.join(SOCKET));
    let listener = socket_path(&folder).and_then(|(path, _open)| UnixListener::bind(path))?;
    let (journal, known) = (home.journal.clone(), RefCell::new(Contacts::default()));
    let record_contact = move |contact| drop(journal.note_contact(key, &mut known.borrow_mut(), contact));
    let gateway =
        Gateway::new(home.secrets(&record)?.as_ref().map(|stored| &stored.key[..]), record_contact)?;
    std::env::set_current_dir("/")?;
    let _ = rustix::io::write(rustix::stdio::stdout(), STARTED.as_bytes());
    let null = File::options().write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdout(&null).and(rustix::stdio::dup2_stderr(&null))?;

    let (callers, waiting) = mpsc::unbounded_channel();
    tokio::task::spawn_local(take_callers(listener, callers));
    Keeper { home, key, gateway, tunnel: None }.keep(waiting, &folder).await;
    Ok(())
}

/// The first byte comes whatever else is under way, so that a caller can tell slow from frozen.
async fn take_callers(listener: UnixListener, callers: mpsc::UnboundedSender<(u64, UnixStream)>) {
    loop {
        let Ok((mut caller, _)) = listener.accept().await else {
            sleep(Duration::from_millis(20)).await;
            continue;
        };
        let callers = callers.clone();
        tokio::task::spawn_local(async move {
            let boot = caller.read_u64().await?;
            caller.write_u8(b'\n').await.map(|()| drop(callers.send((boot, caller))))
        });
    }
}

struct Attached {
    boot: u64,
    session: Session,
    is_diverted: bool,
}

struct Keeper {
    home: StateFolder,
    key: i64,
    gateway: Rc<Gateway>,
    tunnel: Option<Attached>,
}

impl Keeper {
    async fn keep(mut self, mut callers: mpsc::UnboundedReceiver<(u64, UnixStream)>, folder: &Path) {
        let mut lost_at = Instant::now();
        loop {
            let backoff = (lost_at.elapsed() / 4).clamp(Duration::from_millis(20), LONGEST_BACKOFF);
            let is_attached = self.tunnel.is_some();
            let broken = async {
                match &mut self.tunnel {
                    Some(tunnel) => tunnel.session.closed().await,
                    None => sleep(backoff).await,
                }
            };
            let caller = tokio::select! {
                biased;
                () = broken => None,
                caller = callers.recv() => caller,
            };
            if is_attached {
                lost_at = Instant::now();
            }
            self.tunnel.take_if(|tunnel| {
                caller.as_ref().is_none_or(|(boot, _)| ![tunnel.boot, ANY_BOOT].contains(boot))
            });
            let record = match self.home.load(self.key) {
                Ok(record) if record.life == Life::Live && record.has_gateway() && folder.exists() => record,
                _ => return,
            };
            let answer = self.attach(&record).await;
            match caller {
                Some((_, mut caller)) => {
                    drop(caller.write_all(&serde_json::to_vec(&answer).unwrap_or_default()).await)
                }
                None if answer.is_err()
                    && (lost_at.elapsed() > UNREACHABLE || self.is_down(&record).await) =>
                {
                    return;
                }
                None => {}
            }
        }
    }

    async fn is_down(&self, record: &Record) -> bool {
        let look = async { self.home.backend(record)?.observe().await };
        let found = timeout(DIAL, look).await;
        matches!(
            found,
            Ok(Ok(ObservedState::Stopped(_) | ObservedState::Gone | ObservedState::WorkspaceGone))
        )
    }

    async fn attach(&mut self, record: &Record) -> Answer {
        let has_changed = self.gateway.set(self.rules(record)?);
        let mut tunnel = match self.tunnel.take() {
            Some(tunnel) => tunnel,
            None => {
                timeout(DIAL, self.dial(record)).await.unwrap_or_else(|late| Err(no_tunnel(record, late)))?
            }
        };
        if has_changed || !tunnel.is_diverted {
            tunnel.is_diverted =
                tunnel.session.configure().await.ok_or_else(|| no_tunnel(record, "the link broke"))?;
        }
        Ok(self.tunnel.insert(tunnel).is_diverted)
    }

    async fn dial(&self, record: &Record) -> Result<Attached> {
        let stream = self.home.backend(record)?.dial().await?;
        let mut inbox = Inbox::new(stream.reader, Decoder::after_magic());
        let boot = loop {
            match inbox.next().await.map_err(|error| no_tunnel(record, error))? {
                (ToHost::Hello(hello), _) => break hello.boot,
                (ToHost::Relay { guest_listens: true }, _) => {}
                _ => return Err(no_tunnel(record, "no guest listens")),
            }
        };
        let session = Session::start(&self.gateway, inbox, stream.writer, stream.socket);
        Ok(Attached { boot, session, is_diverted: false })
    }

    fn rules(&self, record: &Record) -> Result<Rules> {
        let (spec, stored) = (&record.spec, self.home.secrets(record)?.unwrap_or_default().secrets);
        let may_be_on = spec.operator_network.as_ref().is_none_or(|operator| operator.allows_on);
        let reach = match spec.network == Network::On || record.sets_up_online() {
            true if may_be_on => Reach::On,
            is_open if is_open || spec.public => Reach::Public,
            _ => Reach::Nothing,
        };
        let granted = spec.operator_network.as_ref().map(|operator| &operator.reach);
        let listed =
            Destination::all(spec.allow.iter().chain(stored.values().flat_map(|secret| &secret.hosts)));
        let secrets = stored.into_iter().map(|(name, secret)| Secret {
            placeholder: placeholder(&name),
            value: secret.value,
            hosts: Destination::all(&secret.hosts),
        });
        Ok(Rules {
            access: Access { reach, listed, of_the_operator: granted.map(Destination::all) },
            secrets: secrets.collect(),
            has_peers: record.has_peers(),
            own_variables: spec.env.keys().cloned().collect(),
        })
    }
}

fn no_tunnel(record: &Record, cause: impl std::fmt::Display) -> Error {
    Error::new(Code::GuestUnavailable, format!("the gateway of {} does not reach its guest", record.name))
        .with_cause(cause)
        .transient()
}
