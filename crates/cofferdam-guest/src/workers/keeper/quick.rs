//! Starts a program without copying the keeper's memory, which is much of what a short command costs.
//!
//! Until it executes, the child runs in the keeper's memory. It may be killed at any moment, so it must change nothing
//! there: it allocates nothing, and explains no failure. Whatever fails here is tried again with a real fork.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Pid, WaitOptions};

const STACK: usize = 64 << 10;

/// With this setting at 1, a change of user would let that user trace the child, and so write the keeper's memory.
static STAYS_PRIVATE: LazyLock<bool> =
    LazyLock::new(|| std::fs::read("/proc/sys/fs/suid_dumpable").is_ok_and(|value| !value.starts_with(b"1")));

struct Child<'a> {
    work: &'a dyn Fn(),
    has_failed: AtomicBool,
}

extern "C" fn begin(child: *mut c_void) -> c_int {
    // SAFETY: `start` passes its own `Child`, and is suspended for as long as this runs.
    let child = unsafe { &*child.cast::<Child>() };
    (child.work)();
    child.has_failed.store(true, Ordering::Relaxed);
    127
}

/// `work` returns only if it has executed nothing, and then so does this, with `None`.
///
/// # Safety
///
/// `work` must not allocate, free, panic or write to memory other than its own stack. The process has one thread, and
/// no signal handler.
pub unsafe fn start(work: &dyn Fn()) -> Option<Pid> {
    if !*STAYS_PRIVATE {
        return None;
    }
    let child = Child { work, has_failed: AtomicBool::new(false) };
    let mut stack = [MaybeUninit::<u128>::uninit(); STACK / 16];
    let (top, flags) =
        (stack.as_mut_ptr_range().end.cast(), libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD);
    // SAFETY: the stack is aligned and the child's alone, and CLONE_VFORK keeps this frame as it is until the child has
    // executed or exited. The caller vouches for the rest.
    let pid = unsafe { libc::clone(begin, top, flags, (&raw const child).cast_mut().cast()) };
    let pid = Pid::from_raw(pid.max(0))?;
    if child.has_failed.load(Ordering::Relaxed) {
        let _ = rustix::process::waitpid(Some(pid), WaitOptions::empty());
        return None;
    }
    Some(pid)
}
