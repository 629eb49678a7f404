//! A server's runtime threads carry every tenant's calls, so slow work must not hold one.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::lock::locked;

/// Longer than a call's commit takes.
const MOMENT: Duration = Duration::from_millis(1);
/// Less than this is encoded or written in about the time that it takes to hand a thread over.
const LARGE: usize = 64 << 10;

/// Has another thread take this one's tasks while `work` runs. A runtime with one thread has none to ask.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    let (mut work, mut result) = (Some(work), None);
    hand_over(&mut || result = work.take().map(|work| work()));
    result.expect("the work has run")
}

/// Not generic, so that the runtime's part is compiled once.
fn hand_over(work: &mut dyn FnMut()) {
    #[cfg(feature = "serve")]
    {
        use tokio::runtime::{Handle, RuntimeFlavor};
        if IS_SERVER.load(std::sync::atomic::Ordering::Relaxed)
            && Handle::try_current()
                .is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread)
        {
            return tokio::task::block_in_place(work);
        }
    }
    work()
}

/// For a lock that is mostly held for a moment, which is cheaper to wait out than to hand the thread over for.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    let began = Instant::now();
    while began.elapsed() < MOMENT {
        match mutex.try_lock() {
            Ok(guard) => return guard,
            Err(_) => std::thread::yield_now(),
        }
    }
    blocking(|| locked(mutex))
}

pub fn if_large<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    #[cfg(feature = "serve")]
    if bytes > HUGE && IS_SERVER.load(std::sync::atomic::Ordering::Relaxed) {
        return blocking(|| {
            let _turn = locked(&LANES[fastrand::usize(..LANES.len())]);
            work()
        });
    }
    if bytes > LARGE { blocking(work) } else { work() }
}

#[cfg(feature = "serve")]
const HUGE: usize = 1 << 20;

/// Huge work takes turns on all processors but one, which stays free for quick calls. It must not nest.
#[cfg(feature = "serve")]
static LANES: std::sync::LazyLock<Vec<Mutex<()>>> = std::sync::LazyLock::new(|| {
    let processors = std::thread::available_parallelism().map_or(2, usize::from);
    (1..processors.max(2)).map(|_| Mutex::default()).collect()
});

/// A library's user may call from a `LocalSet`, where handing a thread over panics.
#[cfg(feature = "serve")]
pub static IS_SERVER: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
