//! A private internet: one network namespace stands for the user's machine, and another for everything beyond it.
//!
//! | There | What it is |
//! |---|---|
//! | Any name | [`PUBLIC`], except for those that `names` lists |
//! | Ports 80 and 443 | HTTP, and HTTPS with HTTP/2 under [`Internet::authority`]; `web` lists the paths |
//! | Port 8443 | HTTPS under an authority that nobody trusts |
//! | Ports 7 and 25 | An echo; on 25 the server speaks first |
//! | Port 3128 | A proxy that wants [`PROXY_LOGIN`], and opens TLS under [`Internet::proxy_authority`] |
//! | The machine's own port 8000 | HTTP, on every address |

mod addresses;
mod log;
mod names;
mod web;

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};
use tokio::io::AsyncWriteExt;
use tokio::runtime::Runtime;

pub use self::addresses::{MACHINE, NAME_SERVER, PRIVATE, PUBLIC};
use self::log::Log;
pub use self::web::PROXY_LOGIN;
use self::web::{Authority, Site};
use crate::{Docker, programs};

const ON_THE_MACHINE: &str = "ip link set lo up
ip link add uplink type veth peer name uplink netns \"$1\"
ip address add 198.51.100.1/24 dev uplink; ip address add 2001:db8:1::1/64 dev uplink nodad; ip link set uplink up
ip route add default via 198.51.100.2; ip -6 route add default via 2001:db8:1::2";
const BEYOND: &str = "ip link set lo up
ip address add 198.51.100.2/24 dev uplink; ip address add 2001:db8:1::2/64 dev uplink nodad; ip link set uplink up
ip route add default via 198.51.100.1
for address in 203.0.113.0/24 10.99.0.0/24 169.254.169.254 2001:db8::10; do ip address add $address dev lo; done";

pub struct Internet {
    machine: Arc<File>,
    folder: PathBuf,
    log: Log,
    runtime: Runtime,
}

fn new_namespace() -> File {
    let make = || {
        // SAFETY: only a network namespace is unshared, by a thread that then ends.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }.expect("make a network namespace");
        File::open("/proc/thread-self/ns/net").expect("open the new namespace")
    };
    std::thread::spawn(make).join().unwrap()
}

fn within<T: Send>(namespace: &File, work: impl FnOnce() -> T + Send) -> T {
    let enter =
        || move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).map(|()| work());
    std::thread::scope(|scope| scope.spawn(enter).join().unwrap().expect("enter the namespace"))
}

impl Internet {
    /// Its files go in `folder`. Sites serve those below `folder/sites/HOST`.
    pub fn start(folder: &Path) -> Self {
        Self::around(new_namespace(), folder)
    }

    /// With the daemon on the machine, so that its bridge leads out too.
    pub fn beside(docker: &Docker, folder: &Path) -> Self {
        Self::around(docker.namespaces().network(), folder)
    }

    fn around(machine: File, folder: &Path) -> Self {
        let (beyond, log) = (new_namespace(), Log::default());
        let other = format!("/proc/{}/fd/{}", std::process::id(), beyond.as_raw_fd());
        within(&machine, || programs::run(programs::shell(ON_THE_MACHINE).arg(other)));
        within(&beyond, || programs::run(&mut programs::shell(BEYOND)));
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let internet = Self { machine: machine.into(), folder: folder.into(), log: log.clone(), runtime };

        let [trusted, unknown, of_proxy] = ["internet", "stranger", "proxy"].map(Authority::new);
        fs::create_dir_all(folder).unwrap();
        for (name, text) in [
            ("authority.pem", trusted.pem()),
            ("proxy-authority.pem", of_proxy.pem()),
            ("resolv.conf", format!("nameserver {NAME_SERVER}\n")),
            ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".into()),
        ] {
            fs::write(folder.join(name), text).unwrap();
        }
        let site = Site { log: log.clone(), files: folder.join("sites"), of_proxy };
        for (namespace, port, authority) in [
            (&beyond, 80, None),
            (&beyond, 3128, None),
            (&beyond, 443, Some(trusted)),
            (&beyond, 8443, Some(unknown)),
            (&*internet.machine, 8000, None),
        ] {
            let site = site.clone();
            internet.listen(namespace, port, move |socket| site.clone().serve(socket, authority.clone()));
        }
        for (port, greeting) in [(7, ""), (25, "220 hello\n")] {
            internet.listen(&beyond, port, async move |mut socket| {
                let (mut reader, mut writer) = socket.split();
                let _ = (
                    writer.write_all(greeting.as_bytes()).await,
                    tokio::io::copy(&mut reader, &mut writer).await,
                );
            });
        }
        for address in [(NAME_SERVER, 53), (PUBLIC, 53), (PUBLIC, 443)] {
            let socket = within(&beyond, || UdpSocket::bind(address).unwrap());
            internet.runtime.spawn(names::serve(socket, log.clone()));
        }
        internet
    }

    fn listen<F: Future<Output = ()> + Send + 'static>(
        &self,
        namespace: &File,
        port: u16,
        serve: impl FnOnce(tokio::net::TcpStream) -> F + Clone + Send + 'static,
    ) {
        let (listener, log) =
            (within(namespace, || TcpListener::bind(("::", port)).unwrap()), self.log.clone());
        listener.set_nonblocking(true).unwrap();
        rustix::net::listen(&listener, 4_096).unwrap();
        self.runtime.spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((socket, _)) = listener.accept().await {
                log.add(format!("tcp {}:{port}", socket.local_addr().unwrap().ip().to_canonical()));
                let _ = socket.set_nodelay(true);
                tokio::spawn(serve.clone()(socket));
            }
        });
    }

    /// Leads this port of the machine's loopback to the real one, where a test has a server of its own.
    pub fn lead_out(&self, port: u16) {
        self.listen(&self.machine, port, async move |mut socket| {
            if let Ok(mut server) = tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
                let _ =
                    (server.set_nodelay(true), tokio::io::copy_bidirectional(&mut socket, &mut server).await);
            }
        });
    }

    /// Has the command run on the machine, with its resolver and its authority, and perhaps as another user.
    pub fn enter(&self, command: &mut Command, uid: Option<u32>) {
        let machine = self.machine.clone();
        let path =
            |path: PathBuf| std::ffi::CString::new(path.into_os_string().into_encoded_bytes()).unwrap();
        let binds = ["resolv.conf", "nsswitch.conf"]
            .map(|name| [self.folder.as_path(), "/etc".as_ref()].map(|it| path(it.join(name))));
        let enter = move || {
            use rustix::mount::{MountPropagationFlags as Propagation, mount_bind, mount_change};
            move_into_link_name_space(machine.as_fd(), Some(LinkNameSpaceType::Network))?;
            // SAFETY: only a mount namespace is unshared.
            unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
            mount_change(c"/", Propagation::DOWNSTREAM | Propagation::REC)?;
            binds.iter().try_for_each(|[own, usual]| mount_bind(own, usual))?;
            if let Some(uid) = uid {
                rustix::thread::set_thread_groups(&[])?;
                rustix::thread::set_thread_gid(rustix::process::Gid::from_raw(uid))?;
                rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(uid))?;
            }
            Ok(())
        };
        // SAFETY: it makes only system calls, on what was prepared above.
        unsafe { command.env("SSL_CERT_FILE", self.authority()).pre_exec(enter) };
    }

    pub fn authority(&self) -> PathBuf {
        self.folder.join("authority.pem")
    }

    pub fn proxy_authority(&self) -> PathBuf {
        self.folder.join("proxy-authority.pem")
    }

    /// Takes the lines that have come since the last time, and gives those that begin so.
    pub fn take_log(&self, beginnings: &[&str]) -> Vec<String> {
        let mut lines = self.log.take();
        lines.retain(|line| beginnings.iter().any(|start| line.starts_with(start)));
        lines
    }
}
