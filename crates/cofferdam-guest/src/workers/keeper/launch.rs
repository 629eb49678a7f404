//! From a keeper to a running command: fork, become the user, enter the directory, execute.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Gid, Pid, Uid, WaitOptions};

use super::exec::{Exec, c_path, names_in};
use super::quick;
use super::script::{self, DEFAULT_PATH};
use crate::system::{self, FALLBACK_HOME, User};
use crate::workers::files::{self, NewFolders, WriteLock};
use crate::workers::{desktop, snapshot};
use cofferdam_protocol::snapshot::SnapshotCall;
use cofferdam_protocol::{DesktopCall, Failure, FileCall, Launch, Program, Reason, Settings};

enum Work<'a> {
    Execute(Exec),
    Serve(FileCall, WriteLock),
    Desktop(&'a DesktopCall, BTreeMap<String, String>),
    Snapshot(&'a SnapshotCall),
}

/// Gives the main process's id once it runs the program, or says why it never will.
pub fn start(
    settings: &Settings,
    folder: &Path,
    launch: &Launch,
    stdio: Vec<OwnedFd>,
) -> Result<Pid, Failure> {
    let program = launch.program.as_ref().ok_or_else(Failure::guest_too_old)?;
    let user = User::find(launch.user.as_ref().unwrap_or(&settings.user))?;
    let full = |path: &str| full_path(settings, launch, &user, path);
    let cwd: PathBuf = full(launch.cwd.as_deref().unwrap_or_default()).components().collect();
    let work = match program {
        Program::Argv(argv) => {
            let mut env = environment(settings, launch, &user, &cwd);
            let (program, argv) = launch
                .script
                .map_or_else(|| (None, argv.clone()), |options| script::hand_over(argv, options, &mut env));
            let in_home = argv.first().filter(|name| cofferdam_protocol::below_home(name).is_some());
            let program = program.or_else(|| in_home.map(|name| full(name).to_string_lossy().into()));
            Work::Execute(Exec::prepare(program, &argv, env)?)
        }
        Program::File(call) => {
            let mut call = call.clone();
            call.paths_mut().into_iter().for_each(|path| *path = full(path).to_string_lossy().into());
            Work::Serve(call, WriteLock::open().map_err(|error| Failure::system("open a lock", error))?)
        }
        Program::Desktop(call) => Work::Desktop(call, environment(settings, launch, &user, &cwd)),
        Program::Snapshot(call) => Work::Snapshot(call),
        Program::InShell(_) | Program::Connect(_) => {
            return Err(Failure::new(Reason::Internal, "a keeper runs no such job"));
        }
    };
    if user.uid != 0 {
        // Otherwise the user could not open /dev/stdout.
        for pipe in
            stdio.iter().filter(|fd| launch.terminal.is_some() || rustix::fs::fstat(fd).is_ok_and(is_fifo))
        {
            let _ = rustix::fs::fchown(pipe, Some(Uid::from_raw(user.uid)), Some(Gid::from_raw(user.gid)));
        }
    }

    if let Work::Execute(exec) = &work
        && let Some(pid) = start_quickly(exec, &user, &cwd, &stdio, launch, settings)
    {
        return Ok(pid);
    }
    // A snapshot must reach every file, whatever commands may do.
    let withheld = if matches!(work, Work::Snapshot(_)) { 0 } else { settings.withheld_capabilities };
    let could_not_fork = |error: io::Error| Failure::system("start a process", error);
    let (failures, failure_writer) =
        pipe_with(PipeFlags::CLOEXEC).map_err(|error| could_not_fork(error.into()))?;
    let pid = system::fork(move || {
        let ready = isolate(&stdio, launch.terminal.is_some())
            .map_err(|error| Failure::system("set up a process", error))
            .and_then(|()| user.assume(withheld));
        drop(stdio);
        let Err(failure) = match (ready, work) {
            (Err(failure), _) => Err(failure),
            (Ok(()), Work::Execute(exec)) => enter(&cwd, launch.make_cwd).and_then(|_made| exec.run()),
            (Ok(()), Work::Serve(call, lock)) => {
                drop(failure_writer);
                return system::exit_code(files::serve(&call, Path::new(&settings.workspace), &lock));
            }
            (Ok(()), Work::Snapshot(call)) => {
                drop(failure_writer);
                return system::exit_code(snapshot::serve(call, settings, folder));
            }
            (Ok(()), Work::Desktop(call, env)) => match desktop::admit(call, &env) {
                Err(failure) => Err(failure),
                Ok(admitted) => {
                    drop(failure_writer);
                    return system::exit_code(admitted.perform());
                }
            },
        };
        let _ = File::from(failure_writer).write_all(&cofferdam_protocol::to_bytes(&failure));
        127
    })
    .map_err(could_not_fork)?;

    let mut report = Vec::new();
    let _ = File::from(failures).read_to_end(&mut report);
    let Ok(failure) = cofferdam_protocol::from_bytes(&report) else { return Ok(pid) };
    let _ = rustix::process::waitpid(Some(pid), WaitOptions::empty());
    Err(failure)
}

fn start_quickly(
    exec: &Exec,
    user: &User,
    cwd: &Path,
    stdio: &[OwnedFd],
    launch: &Launch,
    settings: &Settings,
) -> Option<Pid> {
    let (execute, switch, cwd) =
        (exec.silently(), user.switcher(settings.withheld_capabilities), c_path(cwd)?);
    let work = || {
        if isolate(stdio, launch.terminal.is_some()).is_ok()
            && switch().is_ok()
            && rustix::process::chdir(cwd.as_c_str()).is_ok()
        {
            execute();
        }
    };
    // SAFETY: each step is a system call on what was prepared above. A keeper has one thread and no signal handler.
    unsafe { quick::start(&work) }
}

fn is_fifo(stat: rustix::fs::Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::Fifo
}

pub fn environment(
    settings: &Settings,
    launch: &Launch,
    user: &User,
    cwd: &Path,
) -> BTreeMap<String, String> {
    let is_default_user = launch.user.as_ref().is_none_or(|user| *user == settings.user);
    let could_not_be_named = user.name.is_none() && is_default_user && settings.user_name.is_some();
    let mut env = BTreeMap::from([
        ("PATH".into(), DEFAULT_PATH.into()),
        ("HOME".into(), if could_not_be_named { FALLBACK_HOME.into() } else { user.home.clone() }),
        ("HOSTNAME".into(), rustix::system::uname().nodename().to_string_lossy().into()),
    ]);
    env.extend(user.name.clone().map(|name| ("USER".into(), name)));
    env.extend(launch.default_env.iter().chain(&settings.env).cloned());
    env.extend(crate::network::trust::variables());
    env.insert("PWD".into(), cwd.to_string_lossy().into());
    env.extend(launch.env.iter().cloned());
    env
}

/// A relative path starts at the workspace, and `~` is the home that the command's own `$HOME` names.
pub fn full_path(settings: &Settings, launch: &Launch, user: &User, path: &str) -> PathBuf {
    let workspace = Path::new(&settings.workspace);
    let Some(rest) = cofferdam_protocol::below_home(path) else { return workspace.join(path) };
    let home = environment(settings, launch, user, workspace).remove("HOME").unwrap_or_default();
    workspace.join(home + rest)
}

/// Allocates nothing.
fn isolate(stdio: &[OwnedFd], on_terminal: bool) -> io::Result<()> {
    let [stdin, stdout, stderr] = stdio else { return Err(rustix::io::Errno::MFILE.into()) };
    rustix::process::setsid()?;
    if on_terminal {
        rustix::process::ioctl_tiocsctty(stdin)?;
    }
    rustix::stdio::dup2_stdin(stdin)?;
    rustix::stdio::dup2_stdout(stdout)?;
    rustix::stdio::dup2_stderr(stderr)?;
    system::block_signals(false);
    Ok(())
}

/// What it made goes again if the program cannot be executed.
fn enter(cwd: &Path, make: bool) -> Result<Option<NewFolders>, Failure> {
    let made = make.then(|| NewFolders::make(cwd)).transpose();
    let error = match made.and_then(|made| std::env::set_current_dir(cwd).map(|()| made)) {
        Ok(made) => return Ok(made),
        Err(error) => error,
    };
    let shown = cwd.display();
    Err(match error.kind() {
        io::ErrorKind::NotFound => missing_directory(cwd),
        io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
            let action = if make { "make" } else { "enter" };
            Failure::new(Reason::PermissionDenied, format!("this user may not {action} {shown}")).cause(error)
        }
        _ => Failure::new(Reason::CwdNotFound, format!("{shown} is not a directory")).cause(error),
    })
}

pub fn missing_directory(cwd: &Path) -> Failure {
    let parent = cwd.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new("/"));
    let hint = format!("{} holds: {}. Pass --mkdir to create it.", parent.display(), listing(parent));
    Failure::new(Reason::CwdNotFound, format!("{} does not exist", cwd.display())).hint(hint)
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
