//! System calls that a local sandbox may not make: those that namespaces do not confine, and those that
//! open up large parts of the kernel.

use std::collections::BTreeMap;
use std::error::Error;
use std::io;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
    sock_filter,
};

const FORBIDDEN: &[libc::c_long] = &[
    libc::SYS_acct,
    libc::SYS_add_key,
    libc::SYS_bpf,
    libc::SYS_delete_module,
    libc::SYS_finit_module,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_init_module,
    libc::SYS_kexec_load,
    libc::SYS_keyctl,
    libc::SYS_mount,
    libc::SYS_mount_setattr,
    libc::SYS_move_mount,
    libc::SYS_open_by_handle_at,
    libc::SYS_open_tree,
    libc::SYS_perf_event_open,
    libc::SYS_pivot_root,
    libc::SYS_quotactl,
    libc::SYS_reboot,
    libc::SYS_request_key,
    libc::SYS_setns,
    libc::SYS_swapoff,
    libc::SYS_swapon,
    libc::SYS_syslog,
    libc::SYS_umount2,
    libc::SYS_unshare,
    libc::SYS_userfaultfd,
];

/// A filter cannot read their arguments. They are reported as missing, so that programs use the older calls.
const UNINSPECTABLE: [libc::c_long; 3] = [libc::SYS_clone3, libc::SYS_openat2, libc::SYS_io_uring_setup];

const SYS_FCHMODAT2: libc::c_long = 452;

fn has_bits(argument: u8, bits: u64) -> Result<SeccompCondition, seccompiler::BackendError> {
    SeccompCondition::new(argument, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(bits), bits)
}

/// With `writes_as_root`, files in a mount belong to the host's root, so none may be made set-user-id.
pub fn install(writes_as_root: bool) -> io::Result<()> {
    let forbidding = forbidding(writes_as_root).map_err(|error| io::Error::other(error.to_string()))?;
    [hiding(), forbidding]
        .iter()
        .try_for_each(|filter| seccompiler::apply_filter(filter))
        .map_err(io::Error::other)
}

fn forbidding(writes_as_root: bool) -> Result<BpfProgram, Box<dyn Error>> {
    let mut rules: BTreeMap<_, _> = FORBIDDEN.iter().map(|call| (*call, Vec::new())).collect();
    let mut forbid =
        |call, conditions| SeccompRule::new(conditions).map(|rule| rules.insert(call, vec![rule]));
    forbid(libc::SYS_clone, vec![has_bits(0, libc::CLONE_NEWUSER as u64)?])?;
    // Sockets to a hypervisor are in no network namespace.
    let vsock = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, libc::AF_VSOCK as u64)?;
    forbid(libc::SYS_socket, vec![vsock])?;
    if writes_as_root {
        let setuid = |argument| has_bits(argument, libc::S_ISUID.into());
        let mode_arguments = [
            (libc::SYS_fchmod, 1),
            (libc::SYS_fchmodat, 2),
            (SYS_FCHMODAT2, 2),
            (libc::SYS_mknodat, 2),
            (libc::SYS_openat, 3),
            #[cfg(target_arch = "x86_64")]
            (libc::SYS_chmod, 1),
            #[cfg(target_arch = "x86_64")]
            (libc::SYS_creat, 1),
            #[cfg(target_arch = "x86_64")]
            (libc::SYS_mknod, 1),
            #[cfg(target_arch = "x86_64")]
            (libc::SYS_open, 2),
        ];
        for (call, argument) in mode_arguments {
            forbid(call, vec![setuid(argument)?])?;
        }
    }
    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    Ok(SeccompFilter::new(rules, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?
        .try_into()?)
}

/// Written by hand, since seccompiler has no rule for a range: x32 repeats every call under a higher number.
fn hiding() -> BpfProgram {
    const X32_BIT: u32 = 0x4000_0000;
    let step = |code: u32, k, jt| sock_filter { code: code as u16, jt, jf: 0, k };
    let count = UNINSPECTABLE.len() as u8;
    let mut program = vec![
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, X32_BIT, count + 1),
    ];
    for (call, index) in UNINSPECTABLE.into_iter().zip(0..) {
        program.push(step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, call as u32, count - index));
    }
    program.push(step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0));
    program.push(step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0));
    program
}
