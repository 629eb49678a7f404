//! The system's OpenSSH client, which brings the user's config, keys, agent, jump hosts and known hosts.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use cofferdam_api::text::digest;
use cofferdam_api::{Code, Error, Result};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::sync::{Mutex, OnceCell};
use tokio::task::JoinHandle;

use super::mux;
use crate::backend::Stream;
use crate::backend::script::{BOOTSTRAP, Ran, Script};
use crate::support::folders::make_private;

/// These win over the user's config. None of them bears on how a host's key is checked.
const SETTINGS: &[&str] = &[
    "BatchMode=yes",
    // The sandbox gets nothing of this machine's.
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "GSSAPIDelegateCredentials=no",
    // The session is a plain byte stream.
    "RequestTTY=no",
    "RemoteCommand=none",
    "PermitLocalCommand=no",
    // Below this, ssh does not say that it could agree on no cipher.
    "LogLevel=INFO",
    // A shared connection that has died would hold up every new session.
    "ServerAliveInterval=2",
    "ServerAliveCountMax=3",
];

/// ssh exits with 255 for any failure of its own, so only its words, which it never translates, tell those
/// that waiting cannot mend.
const REFUSALS: &[(&str, Code, &str)] = &[
    (
        "Host key verification failed",
        Code::BackendDenied,
        "Check the host's key, and record it by logging in with `ssh` once.",
    ),
    ("Permission denied (", Code::BackendDenied, KEY_HINT),
    ("Too many authentication failures", Code::BackendDenied, KEY_HINT),
    ("Unable to negotiate", Code::BackendDenied, CONFIG_HINT),
    ("bad configuration option", Code::InvalidArgument, CONFIG_HINT),
    ("Bad owner or permissions", Code::InvalidArgument, CONFIG_HINT),
    ("Can't open user config file", Code::InvalidArgument, CONFIG_HINT),
];
/// What ssh says when a jump host or a proxy command has failed, in older and in newer releases.
const CLOSED_EARLY: [&str; 2] = ["exchange_identification: Connection closed", "UNKNOWN port 65535"];
const KEY_HINT: &str =
    "Cofferdam never prompts: give the host your key with `ssh-copy-id`, and unlock it with `ssh-add`.";
const CONFIG_HINT: &str = "Mend the SSH config, until `ssh` itself logs in.";

/// The journal stores this as JSON: fields may be added, and never renamed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Destination {
    pub ssh: String,
    pub config: Option<PathBuf>,
}

pub struct Client {
    pub destination: Destination,
    /// Holds the sockets of shared connections.
    folder: PathBuf,
    /// A second session waits for the connection that the first is making, and does not log in too.
    logging_in: Mutex<()>,
    socket: OnceCell<String>,
}

impl Client {
    pub fn new(destination: Destination, state_folder: &Path) -> Self {
        Self {
            destination,
            folder: state_folder.join("ssh"),
            logging_in: Mutex::new(()),
            socket: OnceCell::new(),
        }
    }

    /// The stream of a script that has begun. Dropping it ends the session.
    pub async fn open(&self, script: &Script) -> Result<Stream> {
        let _turn = self.logging_in.lock().await;
        match self.attempt(script, &["ControlMaster=auto", "ControlPersist=5m"]).await {
            // For a connection that is to last, ssh throws away what a jump host's ssh says.
            Err(error)
                if error
                    .cause()
                    .is_some_and(|said| CLOSED_EARLY.iter().any(|words| said.contains(words))) =>
            {
                self.attempt(script, &["ControlMaster=no", "ControlPersist=no"]).await
            }
            opened => opened,
        }
    }

    /// As `open`, if the shared connection of this name is still there. It leaves the explaining of a failure to that.
    pub async fn rejoin(&self, connection: &str, script: &Script) -> Option<Stream> {
        script.begin(mux::open_session(&self.folder, connection, &command_line()).await.ok()?).await.ok()
    }

    /// The name of the shared connection, once a session has been opened.
    pub fn connection(&self) -> &str {
        self.socket.get().map_or("", String::as_str)
    }

    async fn attempt(&self, script: &Script, sharing: &[&str]) -> Result<Stream> {
        let shared = self.socket.get_or_try_init(|| self.name_socket()).await.map_err(not_started)?;
        // The path is relative to ssh's directory, since a socket's may be only 108 bytes long.
        let path = format!("ControlPath={shared}");
        let (mut child, socket) = self.spawn(&[sharing, &[&path]].concat()).map_err(not_started)?;
        let complaints = gather_complaints(&mut child);
        let (reader, writer) = socket.into_split();
        let stream =
            Stream { reader: Box::new(reader), writer: Box::new(writer), reaches_guest: false, socket: None };
        match script.begin(stream).await {
            Ok(stream) => Ok(stream.holding(child)),
            Err(noise) => {
                let moment = Duration::from_secs(1);
                let status = tokio::time::timeout(moment, child.wait()).await.ok().and_then(Result::ok);
                let said = tokio::time::timeout(moment, complaints).await.ok().and_then(Result::ok);
                Err(self.explain(status.and_then(|status| status.code()), &said.unwrap_or_default(), &noise))
            }
        }
    }

    pub async fn run(&self, script: &Script) -> Result<Ran> {
        script.finish(self.open(script).await?).await
    }

    fn ssh(&self) -> io::Result<Command> {
        make_private(&self.folder)?;
        let mut command = Command::new("ssh");
        command.args(self.destination.config.iter().flat_map(|config| [Path::new("-F"), config]));
        command.current_dir(&self.folder).kill_on_drop(true);
        Ok(command)
    }

    /// ssh's own `%C` leaves out the alias, the proxy command and the config, so two hosts could share a connection.
    async fn name_socket(&self) -> io::Result<String> {
        let settings =
            self.ssh()?.args(["-G", "--", &self.destination.ssh]).stdin(Stdio::null()).output().await?.stdout;
        Ok(digest(&[format!("{:?}", self.destination).as_bytes(), &settings].concat())[..32].into())
    }

    fn spawn(&self, sharing: &[&str]) -> io::Result<(Child, tokio::net::UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = self.ssh()?;
        command
            .args(SETTINGS.iter().chain(sharing).flat_map(|setting| ["-o", setting]))
            .args(["--", &self.destination.ssh, &command_line()])
            .env("SSH_ASKPASS_REQUIRE", "never")
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::piped());
        // The ssh for a jump host does not get BatchMode. With no terminal it cannot prompt either.
        // SAFETY: `setsid` is one system call, which is safe between fork and exec.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
        ours.set_nonblocking(true)?;
        Ok((command.spawn()?, tokio::net::UnixStream::from_std(ours)?))
    }

    fn explain(&self, status: Option<i32>, said: &str, noise: &str) -> Error {
        let host = &self.destination.ssh;
        if status.is_some_and(|status| status != 255 && status != 0) {
            return Error::new(Code::BackendDenied, format!("{host} lets this user in, and runs no command"))
                .with_hint("The account needs a shell, `sh` in its PATH, and no forced command.")
                .with_cause(format_args!("{noise}{said}"));
        }
        let error = match REFUSALS.iter().find(|(words, ..)| said.contains(words)) {
            Some((_, code, hint)) => {
                Error::new(*code, format!("ssh cannot log in to {host}")).with_hint(hint)
            }
            None => Error::new(Code::BackendUnreachable, format!("{host} does not answer"))
                .with_hint("Check that `ssh` itself reaches it, or raise --patience."),
        };
        error.with_cause(said)
    }
}

fn command_line() -> String {
    format!("exec sh -c '{BOOTSTRAP}'")
}

/// Reads stderr for as long as it is open, so that ssh never blocks on it, and keeps the end.
fn gather_complaints(child: &mut Child) -> JoinHandle<String> {
    let stderr = child.stderr.take();
    tokio::spawn(async move {
        let mut said = Vec::new();
        if let Some(mut stderr) = stderr {
            while stderr.read_buf(&mut said).await.is_ok_and(|count| count > 0) {
                said.drain(..said.len().saturating_sub(4_096));
            }
        }
        String::from_utf8_lossy(&said).replace('\r', "")
    })
}

fn not_started(error: io::Error) -> Error {
    Error::new(Code::Unsupported, "could not run `ssh`")
        .with_hint("Install the OpenSSH client: `sudo apt install openssh-client`.")
        .with_cause(error)
}

/// For `doctor`.
pub async fn diagnose() -> Result<String> {
    let output = Command::new("ssh").arg("-V").stdin(Stdio::null()).output().await.map_err(not_started)?;
    let version = String::from_utf8_lossy(&output.stderr);
    Ok(format!("the client is {}", version.split([',', '\n']).next().unwrap_or_default()))
}
