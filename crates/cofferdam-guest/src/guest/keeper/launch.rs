//! From a keeper to a running command: fork, become the user, enter the directory, execute.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Gid, Pid, Uid, WaitOptions};

use crate::guest::system;
use crate::guest::users::User;
use crate::guest::workspace::FALLBACK_HOME;
use crate::protocol::{self, Failure, Launch, Program, Reason, Settings};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Gives the main process's id once it runs the program, or says why it never will.
pub fn start(settings: &Settings, launch: &Launch, stdio: Vec<OwnedFd>) -> Result<Pid, Failure> {
    let Some(Program::Argv(argv)) = &launch.program else {
        return Err(Failure::guest_too_old());
    };
    let user = User::find(launch.user.as_ref().unwrap_or(&settings.user))?;
    let cwd = Path::new(&settings.workspace).join(launch.cwd.as_deref().unwrap_or_default());
    let cwd: PathBuf = cwd.components().collect();
    let exec = Exec::prepare(argv, environment(settings, launch, &user, &cwd))?;
    if user.uid != 0 {
        // Otherwise the user could not open /dev/stdout.
        for pipe in stdio.iter().filter(|fd| rustix::fs::fstat(fd).is_ok_and(is_fifo)) {
            let _ = rustix::fs::fchown(pipe, Some(Uid::from_raw(user.uid)), Some(Gid::from_raw(user.gid)));
        }
    }

    let could_not_fork = |error: io::Error| Failure::system("start a process", error);
    let (failures, failure_writer) =
        pipe_with(PipeFlags::CLOEXEC).map_err(|error| could_not_fork(error.into()))?;
    let pid = system::fork(move || {
        let Err(failure) = (|| {
            isolate(&stdio).map_err(|error| Failure::system("set up a process", error))?;
            user.assume(settings.withheld_capabilities)?;
            enter(&cwd, launch.make_cwd)?;
            exec.run()
        })();
        let _ = File::from(failure_writer).write_all(&protocol::to_bytes(&failure));
        127
    })
    .map_err(could_not_fork)?;

    let mut report = Vec::new();
    let _ = File::from(failures).read_to_end(&mut report);
    let Ok(failure) = protocol::from_bytes(&report) else { return Ok(pid) };
    let _ = rustix::process::waitpid(Some(pid), WaitOptions::empty());
    Err(failure)
}

fn is_fifo(stat: rustix::fs::Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::Fifo
}

fn environment(settings: &Settings, launch: &Launch, user: &User, cwd: &Path) -> BTreeMap<String, String> {
    let is_default_user = launch.user.as_ref().is_none_or(|user| *user == settings.user);
    let could_not_be_named = user.name.is_none() && is_default_user && settings.user_name.is_some();
    let mut env = BTreeMap::from([
        ("PATH".into(), DEFAULT_PATH.into()),
        ("HOME".into(), if could_not_be_named { FALLBACK_HOME.into() } else { user.home.clone() }),
        ("HOSTNAME".into(), rustix::system::uname().nodename().to_string_lossy().into()),
    ]);
    env.extend(user.name.clone().map(|name| ("USER".into(), name)));
    env.extend(settings.env.iter().cloned());
    env.insert("PWD".into(), cwd.to_string_lossy().into());
    env.extend(launch.env.iter().cloned());
    env
}

fn isolate(stdio: &[OwnedFd]) -> io::Result<()> {
    let [stdin, stdout, stderr] = stdio else { return Err(rustix::io::Errno::MFILE.into()) };
    rustix::process::setsid()?;
    rustix::stdio::dup2_stdin(stdin)?;
    rustix::stdio::dup2_stdout(stdout)?;
    rustix::stdio::dup2_stderr(stderr)?;
    // When memory runs out, the kernel should pick a command and not the guest.
    let _ = fs::write("/proc/self/oom_score_adj", "500");
    system::block_signals(false);
    Ok(())
}

fn enter(cwd: &Path, make: bool) -> Result<(), Failure> {
    let made = if make { fs::create_dir_all(cwd) } else { Ok(()) };
    let Err(error) = made.and_then(|()| std::env::set_current_dir(cwd)) else { return Ok(()) };
    let shown = cwd.display();
    Err(match error.kind() {
        io::ErrorKind::NotFound => {
            let parent = cwd.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new("/"));
            let hint = format!("{} holds: {}. Pass --mkdir to create it.", parent.display(), listing(parent));
            Failure::new(Reason::CwdNotFound, format!("{shown} does not exist")).hint(hint)
        }
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
            let action = if make { "make" } else { "enter" };
            Failure::new(Reason::PermissionDenied, format!("this user may not {action} {shown}")).cause(error)
        }
        _ => Failure::new(Reason::CwdNotFound, format!("{shown} is not a directory")).cause(error),
    })
}

fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.take(10_000).map(|entry| entry.file_name().to_string_lossy().into_owned())
}

fn listing(folder: &Path) -> String {
    let mut names: Vec<String> = names_in(folder).collect();
    names.sort();
    match names.len() {
        0 => "nothing".into(),
        1..=20 => names.join(", "),
        count => format!("{} and {} more", names[..20].join(", "), count - 20),
    }
}

/// Arguments for `execve`, made before the fork so that the child touches little memory.
struct Exec {
    program: String,
    search_path: String,
    argv: Vec<CString>,
    env: Vec<CString>,
}

impl Exec {
    fn prepare(argv: &[String], env: BTreeMap<String, String>) -> Result<Self, Failure> {
        let invalid =
            || Failure::new(Reason::InvalidArgument, "a command needs a program, and can hold no NUL byte");
        let c_string = |text: String| CString::new(text).map_err(|_| invalid());
        Ok(Self {
            program: argv.first().ok_or_else(invalid)?.clone(),
            search_path: env.get("PATH").cloned().unwrap_or_default(),
            argv: argv.iter().cloned().map(c_string).collect::<Result<_, _>>()?,
            env: env
                .iter()
                .map(|(name, value)| c_string(format!("{name}={value}")))
                .collect::<Result<_, _>>()?,
        })
    }

    fn run(&self) -> Result<Infallible, Failure> {
        let pointers = |strings: &[CString]| -> Vec<_> {
            strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
        };
        let (argv, env) = (pointers(&self.argv), pointers(&self.env));
        let folders = if self.program.contains('/') { "" } else { &self.search_path };
        let mut obstacle = None;
        for candidate in folders.split(':').map(|folder| Path::new(folder).join(&self.program)) {
            if self.program.is_empty() || !candidate.exists() && self.is_searched() {
                continue;
            }
            let Ok(path) = CString::new(candidate.as_os_str().as_encoded_bytes()) else { continue };
            // SAFETY: all three point to NUL-terminated strings, or null-terminated arrays of them, that outlive the call.
            unsafe { libc::execve(path.as_ptr(), argv.as_ptr(), env.as_ptr()) };
            let error = io::Error::last_os_error();
            obstacle.get_or_insert((candidate, error));
        }
        Err(self.explain(obstacle))
    }

    fn is_searched(&self) -> bool {
        !self.program.contains('/')
    }

    fn explain(&self, obstacle: Option<(PathBuf, io::Error)>) -> Failure {
        let Some((path, error)) = obstacle else {
            let names = self.search_path.split(':').flat_map(|folder| names_in(Path::new(folder)));
            let nearest = names.map(|name| (strsim::osa_distance(&name, &self.program), name)).min();
            let hint = match nearest {
                _ if self.program.contains(' ') => "To run a shell script, pass it with -c.".into(),
                Some((1, name)) => format!("Did you mean {name:?}? PATH is {}.", self.search_path),
                _ => format!("Install it, or give its full path. PATH is {}.", self.search_path),
            };
            return Failure::new(Reason::ProgramNotFound, format!("there is no program {:?}", self.program))
                .hint(hint);
        };
        let shown = path.display();
        let not_executable =
            |hint| Failure::new(Reason::NotExecutable, format!("{shown} cannot be executed")).hint(hint);
        match error.raw_os_error() {
            Some(libc::ENOENT | libc::ENOTDIR) if !path.exists() => {
                Failure::new(Reason::ProgramNotFound, format!("there is no program {shown}"))
            }
            Some(libc::ENOENT) => not_executable("Its interpreter or loader is missing. Check its #! line, also for CRLF."),
            Some(libc::ENOEXEC) => not_executable("It lacks a #! line, or is built for another architecture."),
            Some(libc::E2BIG) => Failure::new(Reason::LimitExceeded, "the command is too long for Linux")
                .hint("One argument, script or variable may hold 128 KiB. Write it to a file, or pass it on stdin."),
            Some(libc::EAGAIN | libc::ENOMEM) => return Failure::system("start a process", error),
            _ => not_executable("It must be a file that this user may execute (chmod +x), on a mount that allows it."),
        }
        .cause(error)
    }
}
