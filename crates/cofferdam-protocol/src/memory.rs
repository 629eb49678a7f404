//! glibc gives a freed buffer back to the kernel at once, and a transfer then spends half its time on the
//! page faults of getting it again. Other allocators are left as they are.

/// Keeps a few windows' worth of freed memory for the next frames. It is for a program's `main` to call.
pub fn keep_freed() {
    // SAFETY: `mallopt` takes no pointers, and only changes when memory is given back.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}

#[cfg(target_os = "linux")]
pub fn release_freed() {
    // SAFETY: it touches only memory that is free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
