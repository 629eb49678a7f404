//! What a caller does with a gateway process: has it serve the present guest, and ends it.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use cofferdam_api::{Code, Error, Result};
use cofferdam_protocol::{EDITION_WITH_TUNNEL, Failure};
use rustix::process::{Flock, FlockType, Pid, Signal};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep, timeout};

use super::launch;
use super::process::{ANY_BOOT, Answer, LOCK, SOCKET, socket_path};
use crate::link::Link;
use crate::record::{Life, Record};
use crate::state_folder::StateFolder;
use crate::support::patience::Patience;

/// A gateway that is silent for this long is taken to be frozen.
const FIRST_BYTE: Duration = Duration::from_secs(5);
const TO_END: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Attachment {
    pub is_diverted: bool,
    /// Whether this caller had to start it.
    pub was_started: bool,
}

/// A handle's copy of the record may be older than an update, so the folder is asked too.
pub fn is_needed(home: &StateFolder, record: &Record) -> bool {
    record.has_gateway() || home.folder(&record.id).join(SOCKET).exists()
}

/// `Some` while one runs. The pid is unknown to a caller in another pid namespace.
fn holder(folder: &Path) -> Option<Option<Pid>> {
    let lock =
        rustix::process::fcntl_getlk(File::open(folder.join(LOCK)).ok()?, &Flock::from(FlockType::WriteLock));
    lock.ok().flatten().map(|lock| lock.pid)
}

pub fn is_running(home: &StateFolder, record: &Record) -> bool {
    holder(&home.folder(&record.id)).is_some()
}

pub async fn end(home: &StateFolder, record: &Record) {
    let (folder, deadline) = (home.folder(&record.id), Instant::now() + TO_END);
    while let Some(Some(pid)) = holder(&folder).filter(|_| Instant::now() < deadline) {
        let _ = rustix::process::kill_process(pid, Signal::KILL);
        sleep(Duration::from_millis(1)).await;
    }
}

/// Has a gateway that runs read its rules again. One that cannot is ended, so that the old ones hold no longer.
pub(super) async fn reload(home: &StateFolder, record: &Record) {
    if !matches!(timeout(FIRST_BYTE, ask(&home.folder(&record.id), ANY_BOOT)).await, Ok(Ok(_))) {
        end(home, record).await;
    }
}

/// Returns once the record's rules are in force for this link's guest, or else `None` if the link has broken.
pub async fn attach(
    home: &StateFolder,
    record: &Record,
    link: &Link,
    patience: &mut Patience,
) -> Result<Option<Attachment>> {
    if link.hello.edition.is_none_or(|edition| edition < EDITION_WITH_TUNNEL) {
        return Err(
            Error::from_failure(Failure::guest_too_old()).with_hint("Stop the sandbox, then repeat this.")
        );
    }
    let (mut last_error, left) = (None, patience.left().max(Duration::from_secs(1)));
    let attaching = async {
        let (mut was_started, mut failures) = (false, 0);
        loop {
            match ask(&home.folder(&record.id), link.hello.boot).await {
                Ok(Ok(is_diverted)) => return Ok(Attachment { is_diverted, was_started }),
                Ok(Err(error)) if was_started && !error.retryable() => return Err(error),
                Ok(Err(error)) => {
                    (last_error, failures) = (Some(error), failures + 1);
                    // This caller does reach the guest, so a gateway with its variables and logins may too.
                    if failures == 2 {
                        end(home, record).await;
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::TimedOut => end(home, record).await,
                Err(_) if is_running(home, record) => {}
                Err(_) => {
                    let record = home.load(record.key)?;
                    if record.life != Life::Live || !record.has_gateway() {
                        let _ = std::fs::remove_file(home.folder(&record.id).join(SOCKET));
                        return Ok(Attachment::default());
                    }
                    let is_first = !was_started;
                    was_started |= launch::start(home, &record).await?;
                    if is_first && was_started {
                        continue;
                    }
                }
            }
            patience.back_off().await;
        }
    };
    let attached = tokio::select! {
        biased;
        attached = timeout(left, attaching) => attached,
        () = link.closed() => return Ok(None),
    };
    let silent =
        || Error::new(Code::Unresponsive, format!("the gateway of {} did not answer in time", record.name));
    attached.unwrap_or_else(|_| Err(last_error.unwrap_or_else(silent))).map(Some)
}

async fn ask(folder: &Path, boot: u64) -> io::Result<Answer> {
    let (path, _open) = socket_path(folder)?;
    let mut gateway = UnixStream::connect(path).await?;
    gateway.write_u64(boot).await?;
    timeout(FIRST_BYTE, gateway.read_u8()).await??;
    let mut answer = Vec::new();
    gateway.read_to_end(&mut answer).await?;
    Ok(serde_json::from_slice(&answer)?)
}
