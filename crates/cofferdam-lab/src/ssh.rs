//! A private SSH host that tests can cut off, restart and reboot.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use crate::namespaces::{Namespaces, Server};
use crate::state_folder::StateFolder;
use crate::{Proxy, lock, missing_for_ssh, programs};

const PORT: u16 = 22;

struct Boot {
    namespaces: Namespaces,
    sshd: Option<Server>,
}

/// OpenSSH in namespaces of its own, on a disk of its own, with this machine's programs.
///
/// It lets in `root` and `agent` (1000:1000), who owns `/workspace` and whose login prints noise.
pub struct SshHost {
    shared: Vec<PathBuf>,
    // Dropped in this order: the processes must be gone before their folder can go.
    proxy: Proxy,
    boot: Arc<Mutex<Option<Boot>>>,
    folder: StateFolder,
}

impl SshHost {
    /// The destination that [`config`](Self::config) defines, for `agent`.
    pub const NAME: &str = "lab.invalid";

    /// The host sees the `shared` folders at their own paths.
    pub fn start(shared: &[&Path]) -> Self {
        if let Some(cause) = missing_for_ssh() {
            panic!("{cause}");
        }
        let (folder, boot) = (StateFolder::create(), Arc::new(Mutex::new(None::<Boot>)));
        programs::run(programs::shell(include_str!("shell/ssh-host.sh")).arg(folder.join("")));
        let present = Arc::downgrade(&boot);
        let proxy =
            Proxy::on_loopback(move || lock(&*present.upgrade()?).as_ref()?.namespaces.dialer(PORT)());
        let host_key = fs::read_to_string(folder.join("root/host-key.pub")).expect("read the host's key");
        let known_hosts = folder.write("known_hosts", &format!("[127.0.0.1]:{} {host_key}", proxy.port()));
        let (port, key) = (proxy.port(), folder.join("client-key"));
        let config = format!(
            "Host *\nHostName 127.0.0.1\nPort {port}\nUser agent\nIdentityFile {key:?}\nIdentitiesOnly yes\n\
             UserKnownHostsFile {known_hosts:?}\nGlobalKnownHostsFile none\n"
        );
        folder.write("config", &config);
        let host = Self { shared: shared.iter().map(Into::into).collect(), proxy, boot, folder };
        host.reboot();
        host
    }

    /// A client's config, with a key that the host takes, and the host's own key.
    pub fn config(&self) -> PathBuf {
        self.folder.join("config")
    }

    /// Where the host's file is on this machine.
    pub fn path(&self, path: &str) -> PathBuf {
        self.folder.join("root").join(path.trim_start_matches('/'))
    }

    /// Every connection goes through it.
    pub fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    /// The client, with that config.
    pub fn command(&self) -> Command {
        let mut command = programs::isolated("ssh");
        command.arg("-F").arg(self.config());
        command
    }

    /// Runs a script there as root, without SSH, and gives its trimmed stdout.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let mut chroot = lock(&self.boot).as_ref().expect("the host is up").namespaces.inside("chroot");
        programs::run(chroot.arg(self.path("/")).args(["sh", "-euc", script]))
    }

    /// Kills the listener, and ends every connection.
    pub fn stop_sshd(&self) {
        lock(&self.boot).as_mut().expect("the host is up").sshd = None;
        self.proxy.cut();
    }

    pub fn start_sshd(&self) {
        let mut boot = lock(&self.boot);
        self.serve(boot.as_mut().expect("the host is up"));
    }

    fn serve(&self, boot: &mut Boot) {
        let root = self.path("/").display().to_string();
        let args = [&root, "/usr/sbin/sshd", "-D", "-e", "-f", "/etc/sshd_config"];
        let mut sshd = boot.namespaces.serve("chroot", &args, self.folder.join("sshd.log"));
        sshd.wait_until_ready(|| boot.namespaces.listens_on_loopback(PORT));
        boot.sshd = Some(sshd);
    }

    /// Ends every process at once, and comes back with the same disk and another boot id.
    pub fn reboot(&self) {
        let last = lock(&self.boot).take();
        drop(last);
        let mut boot = Boot { namespaces: Namespaces::create(self.folder.cgroup_parent()), sshd: None };
        let mut mount = boot.namespaces.shell(include_str!("shell/ssh-boot.sh"));
        programs::run(mount.arg(self.path("/")).args(&self.shared));
        self.serve(&mut boot);
        *lock(&self.boot) = Some(boot);
    }
}
