//! A sandbox is started by whichever call finds it stopped, and must not be shaped by that caller's limits or priority.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::CpuSet;

/// The soft limits that commands get, where the hard ones allow. `None` is no limit.
const LIMITS: [(Resource, Option<u64>); 12] = [
    (Resource::Cpu, None),
    (Resource::Fsize, None),
    (Resource::Data, None),
    (Resource::Rss, None),
    (Resource::As, None),
    (Resource::Locks, None),
    (Resource::Rttime, None),
    (Resource::Stack, Some(8 << 20)),
    (Resource::Core, Some(0)),
    (Resource::Nofile, Some(65_536)),
    (Resource::Memlock, Some(8 << 20)),
    (Resource::Msgqueue, Some(819_200)),
];

/// Must come before the user namespace is entered. Only root can undo a hard limit or a lowered priority.
pub fn shed() {
    for (resource, wanted) in LIMITS {
        let maximum = getrlimit(resource).maximum;
        let limit = match (wanted, maximum) {
            (Some(wanted), Some(maximum)) if wanted <= maximum => {
                Rlimit { current: Some(wanted), maximum: Some(maximum) }
            }
            (_, None) => Rlimit { current: wanted, maximum },
            _ => Rlimit { current: wanted, maximum: wanted },
        };
        let _ =
            setrlimit(resource, limit).or_else(|_| setrlimit(resource, Rlimit { current: maximum, maximum }));
    }
    let pending = getrlimit(Resource::Sigpending).maximum;
    let _ = setrlimit(Resource::Sigpending, Rlimit { current: pending, maximum: pending });
    let _ = rustix::process::setpriority_process(None, 0);
    let mut processors = CpuSet::new();
    (0..CpuSet::MAX_CPU).for_each(|processor| processors.set(processor));
    let _ = rustix::thread::sched_setaffinity(None, &processors);
    // SAFETY: the first call reads one `int`, which is all that the kernel's `sched_param` has; the second takes no pointer.
    unsafe {
        libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_OTHER, &0_i32);
        // For this process, no class of its own.
        libc::syscall(libc::SYS_ioprio_set, 1, 0, 0);
    }
}
