//! A test's own `cofferdam serve`.

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use cofferdam_lab::Proxy;
use rustix::process::{Signal, set_parent_process_death_signal};
use serde_json::Value;

use crate::process::{cut_links, note_server_port};

pub const TOKEN: &str = "the-token-of-the-behaviour-suite-0123456789";

/// Unless a test names its own.
const NETWORKS: &str =
    "networks = ['none', 'on', 'host']\nreach = ['127.0.0.1:8000', 'private.test', '10.99.0.4/30']";
const POLICY: &str = r#"
maximum = { pids-limit = 1000000 }
allow = { forward = true, copy = true, apply = true, volume = true, publish = true, cap-add = true, allow-setuid = true, runtime = true }
"#;

pub struct Server {
    command: RefCell<Command>,
    process: RefCell<Option<Child>>,
    /// Zero while the server is away, since its port may pass to another test.
    port: Arc<AtomicU16>,
    front: OnceCell<Proxy>,
    log: PathBuf,
}

impl Server {
    /// Its policy allows whatever a local sandbox can have, and relative paths in options start at `folder`.
    pub fn start(mut program: Command, folder: &Path, more_policy: &str, can_limit: bool) -> Self {
        let (policy, log) = (folder.join("policy.toml"), folder.join("server.log"));
        let networks = if more_policy.contains("reach") { "" } else { NETWORKS };

        let usual = if can_limit {
            POLICY.into()
        } else {
            POLICY.replace("pids-limit", "memory = 'none', pids-limit")
        };
        std::fs::write(&policy, format!("{networks}{usual}{more_policy}")).unwrap();
        program.args(["serve", "--json", "--listen", "0", "--policy"]).arg(policy);
        // Elsewhere than its clients, so that it cannot find their files by mistake.
        program.current_dir("/").env("HOME", "/nonexistent").env("COFFERDAM_TOKEN", TOKEN);
        program.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(File::create(&log).unwrap());
        // SAFETY: it makes one system call, so that the server ends with a test run that is killed.
        unsafe { program.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let (process, port, front) = Default::default();
        let server = Self { command: program.into(), process, port, front, log };
        server.launch();
        server
    }

    fn launch(&self) {
        let mut process = self.command.borrow_mut().spawn().unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        self.process.replace(Some(process));
        let said: Value = serde_json::from_str(&line).unwrap_or_default();
        let port = said["url"].as_str().and_then(|url| url.rsplit_once(':')?.1.parse().ok());
        let port = port.unwrap_or_else(|| panic!("the server did not start: {line}{}", self.log()));
        note_server_port(port);
        self.port.store(port, Ordering::SeqCst);
    }

    fn kill(&self) {
        self.port.store(0, Ordering::SeqCst);
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    /// Only the URL of the [`front`](Self::front) outlives this.
    pub fn kill_and_restart(&self) {
        self.kill();
        self.launch();
    }

    /// Those to its sandboxes.
    pub fn cut_links(&self) -> bool {
        self.process.borrow().as_ref().is_some_and(cut_links)
    }

    /// A proxy that later clients go through.
    pub fn front(&self) -> &Proxy {
        self.front.get_or_init(|| {
            let port = self.port.clone();
            Proxy::on_loopback(move || {
                let port = Some(port.load(Ordering::SeqCst)).filter(|port| *port != 0)?;
                TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok().map(Into::into)
            })
        })
    }

    pub fn url(&self) -> String {
        let port = self.front.get().map_or_else(|| self.port.load(Ordering::SeqCst), Proxy::port);
        format!("http://127.0.0.1:{port}")
    }

    pub fn metrics(&self) -> String {
        let port = self.port.load(Ordering::SeqCst);
        let (mut stream, mut answer) =
            (TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap(), String::new());
        write!(stream, "GET /metrics HTTP/1.0\r\nAuthorization: Bearer {TOKEN}\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
