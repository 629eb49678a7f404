//! Running in a place whose PID 1 is someone else's.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpid, kill_process};

use crate::server::config::ServerConfig;
use crate::system::{self, Context, tree};
use cofferdam_protocol::{GRACE_MS, MAGIC};

/// Holds init's exit code once it has left in good order.
const EXIT: &str = "private/exit";

/// An exec's exit code cannot be trusted, so success is said in so many bytes.
fn confirm() -> io::Result<i32> {
    rustix::io::write(rustix::stdio::stdout(), MAGIC)?;
    Ok(0)
}

/// Prints init's exit code if it has left, and then the magic.
pub fn check(folder: &Path) -> io::Result<i32> {
    rustix::io::write(rustix::stdio::stdout(), &fs::read(folder.join(EXIT)).unwrap_or_default())?;
    confirm()
}

/// Prints `init=PID` if one runs.
pub fn find(folder: &Path) -> io::Result<i32> {
    let line = running_init(folder).map(|pid| format!("init={pid}\n")).unwrap_or_default();
    rustix::io::write(rustix::stdio::stdout(), line.as_bytes())?;
    Ok(0)
}

/// Starts a new init in the background, in place of any that runs.
pub fn start(folder: &Path) -> io::Result<i32> {
    end_init(folder, Duration::ZERO)?;
    let _ = fs::remove_file(folder.join(EXIT));
    let config = ServerConfig::open(folder)?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    system::fork(|| {
        system::exit_code((|| {
            rustix::process::setsid()?;
            confirm()?;
            rustix::stdio::dup2_stdin(&null)?;
            rustix::stdio::dup2_stdout(&null)?;
            rustix::stdio::dup2_stderr(&null)?;
            let code = super::run(config)?;
            fs::write(folder.join(EXIT), code.to_string()).map(|()| code)
        })())
    })?;
    Ok(0)
}

pub fn stop(folder: &Path) -> io::Result<i32> {
    end_init(folder, Duration::from_millis(GRACE_MS + 1_000))?;
    confirm()
}

pub fn remove(folder: &Path) -> io::Result<i32> {
    // Init leaves in good order if it can: the container's own PID 1 may never reap what is killed here.
    end_init(folder, Duration::from_millis(500))?;
    cofferdam_protocol::removal::remove_folder(folder, true)
        .map_err(|stopped| stopped.error)
        .context("remove its folder")?;
    confirm()
}

/// Init is known by its arguments, which name a random folder: a pid file could have been deleted.
fn running_init(folder: &Path) -> Option<Pid> {
    let arguments = [b"\0start\0", folder.as_os_str().as_encoded_bytes(), b"\0"].concat();
    let is_ours = |pid: Pid| {
        pid != getpid()
            && fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.ends_with(&arguments))
    };
    // The server is a fork of init, and has the same arguments.
    tree::topmost(is_ours)
}

fn end_init(folder: &Path, grace: Duration) -> io::Result<()> {
    let began = Instant::now();
    while let Some(init) = running_init(folder) {
        if began.elapsed() < grace {
            let _ = kill_process(init, Signal::TERM);
        } else {
            // Stopped, init adopts orphans but starts no new server; it goes last, so that nothing escapes.
            let _ = kill_process(init, Signal::STOP);
            let below = tree::descendants(init);
            tree::signal_all(&below, Signal::KILL);
            if tree::count_living(&below) == 0 || began.elapsed() > grace + Duration::from_secs(5) {
                kill_process(init, Signal::KILL).context("end the running guest")?;
            }
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}
