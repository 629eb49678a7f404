//! The few system calls that have no safe wrapper, and small conveniences over the rest.

pub mod netlink;
mod oom;
pub mod tree;
mod users;

use std::io;
use std::mem::MaybeUninit;
use std::time::Duration;

use rustix::process::{DumpableBehavior, Pid, WaitStatus};
use rustix::time::{ClockId, clock_gettime};

pub use self::oom::{OomCounter, OomScore, outlive_commands};
pub use self::tree::{Process, ProcessTable};
pub use self::users::{FALLBACK_HOME, User, keep_capabilities, read_table};

/// Microseconds on a clock that goes on while the sandbox is paused or the machine sleeps.
pub fn clock_us() -> u64 {
    let now = clock_gettime(ClockId::Boottime);
    now.tv_sec as u64 * 1_000_000 + now.tv_nsec as u64 / 1_000
}

pub fn random() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(clock_us())
}

pub fn exit_code(result: io::Result<i32>) -> i32 {
    result.unwrap_or_else(|error| {
        eprintln!("cofferdam-guest: {error}");
        1
    })
}

/// Runs `child` in a new process, which exits with what it returns.
pub fn fork(child: impl FnOnce() -> i32) -> io::Result<Pid> {
    // SAFETY: every guest process has one thread, so the child inherits no lock held by another.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        exit_now(child());
    }
    Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)
}

/// Exits without running the parent's clean-up.
pub fn exit_now(code: i32) -> ! {
    // SAFETY: `_exit` takes no pointer and does not return.
    unsafe { libc::_exit(code) }
}

/// Closes what the starter left open, before this process opens anything itself.
pub fn close_inherited_descriptors() {
    // SAFETY: the caller owns no descriptor above 2 yet, so none that Rust tracks is closed.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
}

/// Makes this process a subreaper. An old gVisor lets only PID 1 be one: orphans then leave their job, and
/// end with the sandbox.
pub fn adopt_orphans() -> io::Result<()> {
    match rustix::process::set_child_subreaper(Some(rustix::process::getpid())) {
        Err(rustix::io::Errno::INVAL) => Ok(()),
        result => Ok(result?),
    }
}

/// Keeps commands of the same user from tracing this process or opening its descriptors.
pub fn forbid_tracing() {
    let _ = rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
}

fn signal_set(full: bool) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: both functions initialize the whole set, and cannot fail on a valid pointer.
    unsafe {
        if full {
            libc::sigfillset(set.as_mut_ptr())
        } else {
            libc::sigemptyset(set.as_mut_ptr())
        };
        set.assume_init()
    }
}

pub fn block_signals(blocked: bool) {
    // SAFETY: the set is initialized, and the old mask is not asked for.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, &signal_set(blocked), std::ptr::null_mut()) };
}

/// A cancel cannot stop `work` halfway; only the KILL that follows its grace period can.
pub fn uninterrupted<T>(work: impl FnOnce() -> T) -> T {
    let mut before = signal_set(false);
    // SAFETY: both sets are initialized.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, &signal_set(true), &mut before) };
    let result = work();
    // SAFETY: the set is initialized, and the old mask is not asked for.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, &before, std::ptr::null_mut()) };
    result
}

/// Ignored signals are inherited, from `nohup` or from Rust's start-up; commands expect none.
pub fn restore_default_signals() {
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// A write that would have raised it is then an error.
pub fn ignore_signal(signal: i32) {
    // SAFETY: ignoring a signal runs no code of ours.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

/// The next blocked signal, or `None` after `timeout`.
pub fn next_signal(timeout: Duration) -> Option<i32> {
    let timeout = libc::timespec { tv_sec: timeout.as_secs() as _, tv_nsec: timeout.subsec_nanos().into() };
    // SAFETY: the set and the timeout are initialized, and no signal information is asked for.
    let signal = unsafe { libc::sigtimedwait(&signal_set(true), std::ptr::null_mut(), &timeout) };
    (signal > 0).then_some(signal)
}

/// A wait status as shells report it.
pub fn shell_code(status: WaitStatus) -> i32 {
    status.exit_status().unwrap_or_else(|| 128 + status.terminating_signal().unwrap_or(0))
}

pub fn unshare(flags: rustix::thread::UnshareFlags) -> rustix::io::Result<()> {
    // SAFETY: only unsharing the descriptor table could invalidate descriptors, and no caller asks for that.
    unsafe { rustix::thread::unshare_unsafe(flags) }
}

/// Names the action in an error.
pub trait Context<T> {
    fn context(self, action: impl std::fmt::Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: impl std::fmt::Display) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            io::Error::new(error.kind(), format!("could not {action}: {error}"))
        })
    }
}
