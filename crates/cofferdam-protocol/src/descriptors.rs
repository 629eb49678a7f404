//! The host's limit of open files.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// macOS refuses the first.
const WANTED: [u64; 2] = [65_536, 10_240];

/// Each sandbox and each connection takes a few descriptors, and a process may start with 256.
pub fn raise_limit() {
    let Rlimit { current: Some(current), maximum } = getrlimit(Resource::Nofile) else { return };
    for wanted in WANTED.map(|wanted| wanted.min(maximum.unwrap_or(wanted))) {
        if wanted <= current || setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok()
        {
            return;
        }
    }
}
