//! Other resident servers that run commands: Rivet's sandbox-agent and Codex's `exec-server`. They run with no sandbox.

use std::cell::{Cell, RefCell};
use std::io::{BufRead, BufReader, Lines, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use cofferdam_lab::{processes_logging_below, wait_until};
use serde_json::{Value, json};

use crate::rig::{Link, Rig, succeed};
use crate::serving::{Connection, Server};
use crate::table::{Row, milliseconds};
use crate::timing::{CALLS_PER_TURN, medians, processor_time, turn};

const PACKAGES: [&str; 2] = ["@sandbox-agent/cli@0.4.2", "@openai/codex@0.177.4"];
const ROUNDS: usize = 200;
const PATH: &str = "/usr/bin:/bin";

pub fn run(rig: &Rig) -> Vec<Row> {
    let [agent, codex] = install();
    let ((agent, to_agent), codex) = (start_agent(rig, &agent), Codex::start(rig, &codex));
    let subject = rig.subject_of(Link::Direct, |up| up.args(["--interpreter", "sh -c"]));
    let server = Server::start(rig, "defaults.interpreter = 'sh -c'\nquota.requests-per-second = 100000");
    let connection = server.connect();
    connection.sandbox("PUT", "beside-peers", "");

    let checked = |answer: String, wanted| assert!(answer.contains(wanted), "{answer}");
    let by_http = || {
        checked(connection.sandbox("POST", "beside-peers/exec", r#"{"command": "true"}"#), r#""exit_code":0"#)
    };
    let request = r#"{"command": "sh", "args": ["-c", "true"]}"#;
    let by_agent = || checked(to_agent.ask("POST", "/v1/processes/run", request), r#""exitCode":0"#);
    let by_library = || drop(subject.exec(cofferdam::Command::script("true")));
    // A first command starts the keeper, which is to be among these.
    by_http();
    let guests = processes_logging_below(&rig.home());
    let [in_server, in_guest, in_agent] = medians(
        ROUNDS,
        [&|| used_by(&[server.process.id()], &by_http), &|| used_by(&guests, &by_http), &|| {
            used_by(&[agent.0.id()], &by_agent)
        }],
    );
    let [by_http, by_agent, by_library, by_codex] = medians(
        ROUNDS,
        [&|| turn(&by_http), &|| turn(&by_agent), &|| turn(&by_library), &|| turn(&|| codex.run())],
    );
    connection.sandbox("DELETE", "beside-peers", "");
    vec![
        Row::timed("Warm `sh -c true` by HTTP, local", by_http, "sandbox-agent", by_agent),
        Row::timed("Its processor time in `cofferdam serve`", in_server, "sandbox-agent", in_agent),
        Row::alone("Its processor time in the guest, without the command", milliseconds(in_guest)),
        Row::timed(
            "Warm `sh -c true` from Rust, local",
            by_library,
            "Codex `exec-server` on stdio",
            by_codex,
        ),
    ]
}

/// The processor time that a call takes in these processes.
fn used_by(pids: &[u32], call: &dyn Fn()) -> Duration {
    let used = || pids.iter().map(|pid| processor_time(*pid)).sum::<Duration>();
    let before = used();
    turn(call);
    (used() - before) / CALLS_PER_TURN as u32
}

/// Gives the two programs themselves, without the Node scripts that start them.
fn install() -> [PathBuf; 2] {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("peers");
    let options = ["install", "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"];
    succeed(Command::new("npm").args(options).arg(&folder).args(PACKAGES));
    let (machine, modules) = (std::env::consts::ARCH, folder.join("node_modules"));
    let platform = if machine == "x86_64" { "linux-x64" } else { "linux-arm64" };
    let agent = modules.join(format!("@sandbox-agent/cli-{platform}/bin/sandbox-agent"));
    std::fs::set_permissions(&agent, PermissionsExt::from_mode(0o755)).expect("find sandbox-agent");
    [agent, modules.join(format!("@openai/codex-{platform}/vendor/{machine}-unknown-linux-musl/bin/codex"))]
}

struct Peer(Child);

impl Peer {
    fn start(rig: &Rig, command: &mut Command) -> Self {
        let home = rig.scratch();
        std::fs::create_dir(&home).expect("make a home");
        command.env_clear().env("PATH", PATH).env("HOME", home).stderr(Stdio::null());
        Self(command.spawn().expect("start a peer"))
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn start_agent(rig: &Rig, program: &Path) -> (Peer, Connection) {
    let address = TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr()).expect("find a port");
    let arguments = ["server", "--no-telemetry", "--token=speed", &format!("--port={}", address.port())];
    let peer = Peer::start(rig, Command::new(program).args(arguments).stdout(Stdio::null()));
    wait_until("sandbox-agent to listen", || TcpStream::connect(address).is_ok());
    (peer, Connection::to(&address.to_string()))
}

/// It speaks JSON-RPC, a message on each line.
struct Codex {
    peer: Peer,
    messages: RefCell<Lines<BufReader<ChildStdout>>>,
    serial: Cell<u32>,
}

impl Codex {
    fn start(rig: &Rig, program: &Path) -> Self {
        let mut command = Command::new(program);
        command.args(["exec-server", "--listen=stdio"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut peer = Peer::start(rig, &mut command);
        let messages = BufReader::new(peer.0.stdout.take().expect("its output is piped")).lines().into();
        let codex = Self { peer, messages, serial: 0.into() };
        codex.send(json!({"id": 0, "method": "initialize", "params": {"clientName": "speed"}}));
        codex.receive();
        codex.send(json!({"method": "initialized", "params": {}}));
        codex
    }

    fn send(&self, message: Value) {
        let mut input = self.peer.0.stdin.as_ref().expect("its input is piped");
        input.write_all(format!("{message}\n").as_bytes()).expect("send");
    }

    fn receive(&self) -> Value {
        let line = self.messages.borrow_mut().next().expect("a message").expect("a line");
        let message: Value = serde_json::from_str(&line).expect("JSON");
        assert!(message.get("error").is_none(), "{message}");
        message
    }

    /// Until its output has ended, as ours is timed.
    fn run(&self) {
        let id = self.serial.replace(self.serial.get() + 1) + 1;
        let process = json!({
            "processId": id.to_string(), "argv": ["sh", "-c", "true"], "cwd": "file:///", "env": {"PATH": PATH}, "tty": false,
        });
        self.send(json!({"id": id, "method": "process/start", "params": process}));
        let messages =
            std::iter::repeat_with(|| self.receive()).take_while(|it| it["method"] != "process/closed");
        assert_eq!(messages.filter(|it| it["params"]["exitCode"] == 0).count(), 1);
    }
}
