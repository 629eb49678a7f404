//! The resident server: takes links, and stops when it is told to, idle, or abandoned.

pub mod config;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::process::{Signal, getpid};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{LocalSet, spawn_local};

use self::config::ServerConfig;
use crate::jobs::Scope;
use crate::ledger::saved;
use crate::lifetime::SharedLifetime;
use crate::session::{self, state::Server};
use crate::system::{self, tree};
use cofferdam_protocol::{ENTRYPOINT, GRACE_MS, names};

pub fn run(config: &ServerConfig, lifetime: SharedLifetime, predecessor: Option<String>) -> io::Result<i32> {
    system::adopt_orphans()?;
    // With init gone nobody would end the jobs, so leave in good order.
    rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    LocalSet::new().block_on(&runtime, serve(config, lifetime, predecessor))
}

async fn serve(
    config: &ServerConfig,
    lifetime: SharedLifetime,
    predecessor: Option<String>,
) -> io::Result<i32> {
    let mut terminate = signal(SignalKind::terminate())?;
    // Init left every signal blocked. SIGPIPE gets a handler, so that a closed pipe is an error and no more.
    let _pipe = signal(SignalKind::pipe())?;
    system::block_signals(false);
    let private = config.folder.join(names::PRIVATE);
    let server = Rc::new(Server::new(config.settings.clone(), config.folder.clone(), lifetime, predecessor));
    let _ = std::fs::remove_dir_all(config.folder.join("shells"));
    let results = config.settings.results_folder.as_deref().map_or(&*private, Path::new);
    saved::load(&server.jobs, results);

    let listener = register(&config.listener)?;
    let doorbell = config.doorbell.as_ref().map(File::try_clone).transpose()?;
    let code = tokio::select! {
        _ = terminate.recv() => 0,
        code = server.watch_lifetime() => code,
        code = accept(&server, listener, config.socket_in_folder.then_some(&config.folder)) => code,
        code = answer_doorbell(&server, doorbell, config.folder.join(names::LINK)) => code,
    };
    // Results are saved as they stand: a job that the stop cuts short is lost, not cancelled by its caller.
    if let Err(error) = saved::store(&server.jobs, results) {
        eprintln!("cofferdam-guest: could not save results: {error}");
    }
    if let Some((signal, grace_ms)) = config.settings.stop {
        end_entrypoint(&server, signal, Duration::from_millis(grace_ms));
    }
    end_jobs();
    // Dropping the runtime first would let callers see half-ended jobs.
    system::exit_now(code)
}

/// As an engine stops a container: only the first process is told.
fn end_entrypoint(server: &Server, signal: u8, grace: Duration) {
    let Some(job) = server.jobs.find(ENTRYPOINT).filter(|job| job.state().alive) else { return };
    let Some(Scope::Keeper(keeper)) = job.state().scope else { return };
    let mut first = tree::ProcessTable::take().children(keeper);
    first.truncate(1);
    tree::signal_all(&first, Signal::from_named_raw(signal.into()).unwrap_or(Signal::TERM));

    let deadline = Instant::now() + grace;
    while first.iter().any(|process| tree::still_lives(process.identity())) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// TERM, a grace period, then KILL. It blocks, so that no caller hears of it as a result.
fn end_jobs() {
    let deadline = Instant::now() + Duration::from_millis(GRACE_MS);
    let commands = || -> Vec<_> {
        let table = tree::ProcessTable::take();
        let keepers = table.children(getpid()).into_iter();
        keepers.flat_map(|keeper| table.descendants(keeper.pid, |_| false)).collect()
    };
    tree::signal_all(&commands(), Signal::TERM);
    while tree::count_living(&commands()) > 0 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
    tree::clear_own_descendants();
}

fn register(listener: &std::os::unix::net::UnixListener) -> io::Result<UnixListener> {
    listener.set_nonblocking(true)?;
    UnixListener::from_std(listener.try_clone()?)
}

async fn accept(server: &Rc<Server>, mut listener: UnixListener, folder: Option<&Path>) -> i32 {
    loop {
        // A command may have deleted the socket, which is no reason to lose the jobs.
        if let Some(folder) = folder.filter(|folder| !folder.join(config::SOCKET).exists())
            && let Ok(again) = config::listen(folder).and_then(|listener| register(&listener))
        {
            listener = again;
        }
        let look_again = folder.map_or(Duration::MAX, |_| Duration::from_secs(1));
        let Ok(accepted) = tokio::time::timeout(look_again, listener.accept()).await else {
            continue;
        };
        match accepted {
            // A peer outside this pid namespace is the host itself; one inside is a relay.
            Ok((stream, _)) => {
                let direct = stream.peer_cred().is_ok_and(|peer| peer.pid() == Some(0));
                spawn_local(session::serve(server.clone(), stream, direct));
            }
            // Out of descriptors: jobs will end and free some.
            Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

/// Dials each socket that the host names on the doorbell.
async fn answer_doorbell(server: &Rc<Server>, doorbell: Option<File>, folder: PathBuf) -> i32 {
    if let Some(fifo) = doorbell.and_then(|file| tokio::net::unix::pipe::Receiver::from_file(file).ok()) {
        let mut fifo = BufReader::with_capacity(512, fifo);
        let mut line = Vec::new();
        while (&mut fifo).take(256).read_until(b'\n', &mut line).await.is_ok_and(|count| count > 0) {
            if let Some(name) = Path::new(String::from_utf8_lossy(&line).trim_end()).file_name()
                && let Ok(stream) = UnixStream::connect(folder.join(name)).await
            {
                spawn_local(session::serve(server.clone(), stream, true));
            }
            line.clear();
        }
    }
    std::future::pending().await
}
