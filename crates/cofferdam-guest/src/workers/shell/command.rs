//! The files through which one command reaches a shell: its text, and its streams.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::process::{Gid, Uid};

use super::process::Shell;
use crate::jobs::{Job, Readers, connect_terminal, feed};
use crate::system::User;
use crate::workers::keeper::{full_path, missing_directory};
use cofferdam_protocol::{Failure, Launch, Settings, Start};

/// Between single quotes a shell gives no character a meaning.
fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// What `-w` and `-e` come to. It goes on the script's first line, so that line numbers stay true.
pub fn preamble(settings: &Settings, launch: &Launch, user: &User) -> Result<String, Failure> {
    let mut preamble = String::new();
    if let Some(cwd) = &launch.cwd {
        let cwd = full_path(settings, launch, user, cwd);
        let quoted = quote(&cwd.to_string_lossy());
        if launch.make_cwd {
            preamble += &format!("\\mkdir -p {quoted} && ");
        } else if !cwd.is_dir() {
            return Err(missing_directory(&cwd));
        }
        preamble += &format!("\\cd {quoted} || \\return; ");
    }
    for (name, value) in &launch.env {
        if name.starts_with(|c: char| c.is_ascii_digit())
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            return Err(Failure::invalid(format!("a shell cannot have a variable named {name:?}"))
                .hint("Use letters, digits and underscores."));
        }
        preamble += &format!("\\export {name}={}; ", quote(value));
    }
    Ok(preamble)
}

/// Takes the shell out of a directory that has been deleted or moved: to the same path, or else to the workspace.
fn reentry(workspace: &str, stderr: &str) -> String {
    let workspace = quote(workspace);
    format!(
        "\\test . -ef \"${{PWD-.}}\" || \\cd \"$PWD\" || {{ \\printf 'cofferdam: %s is gone, so this shell is in %s now\\n' \"$PWD\" {workspace} >|{stderr}; \\cd {workspace} || \\:; }}; "
    )
}

/// Paths that are deleted when it is dropped.
#[derive(Default)]
struct TempFiles(Vec<PathBuf>);

impl Drop for TempFiles {
    fn drop(&mut self) {
        for path in &self.0 {
            let _ = fs::remove_file(path);
        }
    }
}

pub struct CommandFiles {
    /// What the shell is to read: first what sets it right, then the command.
    pub prologue: String,
    pub command: String,
    readers: Readers,
    /// Writing ends, held so that the streams do not end before the shell has opened them.
    _writers: Vec<OwnedFd>,
    _temp_files: TempFiles,
}

impl CommandFiles {
    pub fn create(
        shell: &Shell,
        job: &Rc<Job>,
        script: &str,
        start: &Start,
        workspace: &str,
    ) -> io::Result<Self> {
        shell.make_folder()?;
        let mut temp_files = TempFiles::default();
        let mut temp_path = |name| {
            temp_files.0.push(shell.folder.join(name));
            shell.folder.join(name)
        };
        // A guest that is not root can only be the user already.
        let (uid, gid) = (Uid::from_raw(shell.user.uid), Gid::from_raw(shell.user.gid));
        let give = |file: &OwnedFd| rustix::fs::fchown(file, Some(uid), Some(gid)).unwrap_or_default();
        let quoted = |path: &Path| quote(&path.to_string_lossy());

        let text = temp_path("command");
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&text)?;
        file.write_all(script.as_bytes())?;
        give(&file.into());

        let (redirections, notes, readers, writers) = if let Some(size) = start.launch.terminal {
            let (slave, readers) = connect_terminal(job, size)?;
            give(&slave);
            let path = fs::read_link(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&slave)))?;
            (format!("<>{} >&0 2>&0", quoted(&path)), path, readers, vec![slave])
        } else {
            let fifo = |path: &Path| {
                rustix::fs::mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?;
                open_fifo(path, OFlags::RDONLY).inspect(give)
            };
            let (stdout, stderr) = (temp_path("stdout"), temp_path("stderr"));
            let pipes = [fifo(&stdout)?, fifo(&stderr)?];
            let writers = vec![open_fifo(&stdout, OFlags::WRONLY)?, open_fifo(&stderr, OFlags::WRONLY)?];
            let stdin = if start.open_stdin { temp_path("stdin") } else { "/dev/null".into() };
            if start.open_stdin {
                drop(fifo(&stdin)?);
                tokio::task::spawn_local(feed_once_opened(job.clone(), stdin.clone()));
            } else {
                job.update(|state| state.input.close());
            }
            let stderr = if start.launch.merge == Some(true) { stdout.clone() } else { stderr };
            let redirections = format!("<{} >|{} 2>|{}", quoted(&stdin), quoted(&stdout), quoted(&stderr));
            (redirections, stderr, Readers::start(job, pipes)?, writers)
        };
        let mut prologue =
            if start.launch.cwd.is_none() { reentry(workspace, &quoted(&notes)) } else { String::new() };
        if let Some(note) = shell.note.take() {
            prologue += &format!("\\echo {} >|{}; ", quote(note), quoted(&notes));
        }
        Ok(Self {
            prologue,
            command: format!("\\. {} {redirections}", quoted(&text)),
            readers,
            _writers: writers,
            _temp_files: temp_files,
        })
    }

    /// Deletes the files, so that the next command can have their names.
    pub fn into_output(self) -> Readers {
        self.readers
    }
}

fn open_fifo(path: &Path, direction: OFlags) -> rustix::io::Result<OwnedFd> {
    rustix::fs::open(path, direction | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
}

/// Input written to a FIFO and closed before it has a reader would be lost.
async fn feed_once_opened(job: Rc<Job>, path: PathBuf) {
    while job.state().alive && !job.state().has_result() {
        if let Ok(feeding) =
            open_fifo(&path, OFlags::WRONLY).map_err(io::Error::from).and_then(|fifo| feed(&job, fifo))
        {
            return feeding.await;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
