//! Finding and executing a program, and saying why that failed.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::{CStr, CString, OsStr};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use cofferdam_protocol::{Failure, Reason, hints};

const MOUNT_IT: &str =
    "Install that, or mount it with -v. In a local sandbox, --project mounts your toolchains.";

/// Arguments for `execve`, made before the fork so that the child touches little memory.
pub struct Exec {
    program: String,
    search_path: String,
    argv: Vec<CString>,
    env: Vec<CString>,
}

impl Exec {
    /// The program is the first argument, unless it is given.
    pub fn prepare(
        program: Option<String>,
        argv: &[String],
        env: BTreeMap<String, String>,
    ) -> Result<Self, Failure> {
        let invalid = || Failure::invalid("a command needs a program, and can hold no NUL byte");
        let c_string = |text: String| CString::new(text).map_err(|_| invalid());
        Ok(Self {
            program: program.or_else(|| argv.first().cloned()).ok_or_else(invalid)?,
            search_path: env.get("PATH").cloned().unwrap_or_default(),
            argv: argv.iter().cloned().map(c_string).collect::<Result<_, _>>()?,
            env: env
                .iter()
                .map(|(name, value)| c_string(format!("{name}={value}")))
                .collect::<Result<_, _>>()?,
        })
    }

    /// Where the program may be, in the order of the search.
    fn candidates(&self) -> impl Iterator<Item = PathBuf> {
        let folders = if self.is_searched() { &self.search_path } else { "" };
        folders
            .split(':')
            .map(|folder| Path::new(folder).join(&self.program))
            .filter(|_| !self.program.is_empty())
    }

    fn executor(&self) -> impl Fn(&CStr) {
        let pointers = |strings: &[CString]| -> Vec<_> {
            strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
        };
        let (argv, env) = (pointers(&self.argv), pointers(&self.env));
        move |path| {
            // SAFETY: all three point to NUL-terminated strings, or null-terminated arrays of them, which the
            // closure's borrow of `self` keeps alive.
            unsafe { libc::execve(path.as_ptr(), argv.as_ptr(), env.as_ptr()) };
        }
    }

    /// As `run`, but what this gives allocates nothing, and tells no reason.
    pub fn silently(&self) -> impl Fn() {
        let paths: Vec<CString> = self.candidates().filter_map(|path| c_path(&path)).collect();
        let execute = self.executor();
        move || {
            paths
                .iter()
                .filter(|path| rustix::fs::stat(path.as_c_str()).is_ok())
                .for_each(|path| execute(path))
        }
    }

    pub fn run(&self) -> Result<Infallible, Failure> {
        let (execute, mut obstacle) = (self.executor(), None);
        for candidate in self.candidates().filter(|candidate| candidate.exists() || !self.is_searched()) {
            let Some(path) = c_path(&candidate) else { continue };
            execute(&path);
            let error = io::Error::last_os_error();
            obstacle.get_or_insert((candidate, error));
        }
        Err(self.explain(obstacle))
    }

    fn is_searched(&self) -> bool {
        !self.program.contains('/')
    }

    fn explain(&self, obstacle: Option<(PathBuf, io::Error)>) -> Failure {
        let dangling = || self.candidates().find(|path| path.is_symlink() && !path.exists());
        if obstacle.as_ref().is_none_or(|(path, _)| !path.exists())
            && let Some(link) = dangling()
        {
            let message = format!(
                "{} is a link to {}, which the sandbox cannot see",
                link.display(),
                end_of(&link).display()
            );
            return Failure::new(Reason::ProgramNotFound, message).hint(MOUNT_IT);
        }
        let Some((path, error)) = obstacle else {
            let names = self.search_path.split(':').flat_map(|folder| names_in(Path::new(folder)));
            let names = names.filter(|name| name.len().abs_diff(self.program.len()) <= 4);
            let nearest = names.map(|name| (strsim::osa_distance(&name, &self.program), name)).min();
            let hint = match nearest {
                _ if self.program.contains(' ') => hints::GIVE_SCRIPT.into(),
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
            Some(libc::ENOENT) => match interpreter(&path).filter(|interpreter| !interpreter.exists()) {
                Some(interpreter) if interpreter.as_os_str().as_encoded_bytes().ends_with(b"\r") => {
                    not_executable("Its #! line ends in CRLF. Save it with Unix line ends.")
                }
                Some(interpreter) => {
                    let message = format!(
                        "{shown} needs the interpreter {}, which the sandbox cannot see",
                        end_of(&interpreter).display()
                    );
                    Failure::new(Reason::NotExecutable, message).hint(MOUNT_IT)
                }
                None => not_executable(
                    "Its loader is missing. It may be built for another C library or architecture.",
                ),
            },
            Some(libc::ENOEXEC) => {
                not_executable("It lacks a #! line, or is built for another architecture.")
            }
            Some(libc::E2BIG) => Failure::new(Reason::LimitExceeded, "the command is too long for Linux")
                .hint("One argument or variable may hold 128 KiB. Write it to a file, or pass it on stdin."),
            Some(libc::EAGAIN | libc::ENOMEM) => return Failure::system("start a process", error),
            _ => not_executable(
                "It must be a file that this user may execute (chmod +x), on a mount that allows it.",
            ),
        }
        .cause(error)
    }
}

/// Where a chain of links breaks off.
fn end_of(path: &Path) -> PathBuf {
    let next = |path: &PathBuf| Some(path.parent()?.join(fs::read_link(path).ok()?));
    std::iter::successors(Some(path.into()), next).take(40).last().unwrap_or_default()
}

/// What a script's `#!` line names.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    fs::File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    let word = line.split(|byte| b" \t".contains(byte)).find(|word| !word.is_empty())?;
    Some(OsStr::from_bytes(word).into())
}

pub fn c_path(path: &Path) -> Option<CString> {
    CString::new(path.as_os_str().as_encoded_bytes()).ok()
}

pub fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.take(10_000).map(|entry| entry.file_name().to_string_lossy().into_owned())
}
