//! Whether this machine can run the lab.

use crate::programs;

const PROGRAMS: [&str; 15] = [
    "busybox",
    "containerd",
    "debootstrap",
    "docker",
    "docker-registry",
    "dockerd",
    "htpasswd",
    "ip",
    "iptables",
    "nsenter",
    "openssl",
    "runc",
    "tar",
    "tini",
    "unshare",
];

/// `None` if a private daemon, registry and images can be made here; otherwise the cause and the remedy.
pub fn missing_for_docker() -> Option<String> {
    if !rustix::process::geteuid().is_root() {
        return Some("a private Docker daemon needs root: run the tests as root".into());
    }
    let absent: Vec<_> = PROGRAMS.into_iter().filter(|name| programs::find(name).is_none()).collect();
    if !absent.is_empty() {
        return Some(format!("not installed: {}; run scripts/install-test-tools", absent.join(", ")));
    }
    if busybox_is_dynamic() {
        return Some("the installed BusyBox is not static: run scripts/install-test-tools".into());
    }
    let probe = programs::isolated("unshare").args(crate::namespaces::UNSHARE_FLAGS).arg("true").output();
    let cause = match probe {
        Ok(output) if output.status.success() => return None,
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => error.to_string(),
    };
    Some(format!("cannot make namespaces ({cause}): use a virtual machine or a privileged container"))
}

fn busybox_is_dynamic() -> bool {
    let report = std::process::Command::new("ldd").arg(programs::locate("busybox")).output();
    report.is_ok_and(|report| String::from_utf8_lossy(&report.stdout).contains("=>"))
}
