//! Whether this machine can run the lab.

use crate::{Engine, cache, programs};

const FOR_CONTAINERS: &[&str] =
    &["containerd", "debootstrap", "docker-registry", "htpasswd", "iptables", "openssl", "runc", "tar"];

/// `None` if this engine, a registry and images can be made here; otherwise the cause and the remedy.
pub fn missing_for_engine(engine: Engine) -> Option<String> {
    let server = match engine {
        Engine::Docker => "dockerd".into(),
        Engine::Docker26 => cache::folder().join("docker-26/usr/sbin/dockerd").display().to_string(),
        Engine::Podman => "podman".into(),
    };
    // The lab's machine has all but debootstrap, which it does not need.
    missing(&[FOR_CONTAINERS, &["docker", &server]].concat()).filter(|_| crate::Setting::current().is_none())
}

pub fn missing_for_docker() -> Option<String> {
    missing_for_engine(Engine::Docker)
}

pub fn missing_for_gvisor() -> Option<String> {
    missing_for_docker().or_else(|| missing(&["runsc"]))
}

/// The folder that has `docker-compose`.
pub fn compose_folder() -> std::path::PathBuf {
    cache::folder().join("compose/bin")
}

pub fn missing_for_compose() -> Option<String> {
    (!compose_folder().join("docker-compose").exists())
        .then(|| "not installed: Compose; run scripts/install-test-tools".into())
}

pub fn missing_for_ssh() -> Option<String> {
    missing(&["ssh", "ssh-keygen", "sshd"])
}

pub fn missing_for_kubernetes() -> Option<String> {
    let [kubelet, containerd] = ["kubernetes/bin/kubelet", "docker-26/usr/bin/containerd"]
        .map(|program| cache::folder().join(program).display().to_string());
    missing(&[FOR_CONTAINERS, &["ctr", "/usr/lib/cni/bridge", &kubelet, &containerd]].concat())
}

fn missing(needed: &[&str]) -> Option<String> {
    if !rustix::process::geteuid().is_root() {
        return Some("a private server needs root: run the tests as root".into());
    }
    let needed = needed.iter().copied().chain(["busybox", "ip", "nsenter", "tini", "unshare"]);
    let absent: Vec<_> = needed.filter(|name| programs::find(name).is_none()).collect();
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
