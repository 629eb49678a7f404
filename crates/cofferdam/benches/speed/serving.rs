//! A running `cofferdam serve`, and a client for it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::rig::Rig;

const HEADERS: &str = "Host: localhost\r\nAuthorization: Bearer speed\r\nContent-Type: application/json";

pub struct Server {
    pub process: Child,
    pub address: String,
}

impl Server {
    pub fn start(rig: &Rig, policy: &str) -> Self {
        let file = rig.scratch();
        std::fs::write(&file, policy).expect("write the policy");
        let mut serve = rig.cofferdam(&["serve", "--json", "--listen", "0", "--policy"]);
        serve.arg(file).env("COFFERDAM_TOKEN", "speed").env("DOCKER_HOST", rig.docker().host());
        let log = std::fs::File::create(rig.scratch()).expect("make its log");
        let mut process = serve.stdout(Stdio::piped()).stderr(log).spawn().expect("start the server");
        let line = BufReader::new(process.stdout.take().expect("its output is piped")).lines().next();
        let greeting: Value =
            serde_json::from_str(&line.expect("a greeting").expect("a line")).expect("JSON");
        Self { process, address: greeting["url"].as_str().expect("a URL").replace("http://", "") }
    }

    pub fn connect(&self) -> Connection {
        Connection::to(&self.address)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
        let _ = self.process.wait();
    }
}

/// As little of HTTP as will do, so that the client's own cost stays out of the figures.
pub struct Connection(TcpStream);

impl Connection {
    pub fn to(address: &str) -> Self {
        let stream = TcpStream::connect(address).expect("connect");
        stream.set_nodelay(true).expect("set an option");
        Self(stream)
    }

    pub fn ask(&self, method: &str, path: &str, body: &str) -> String {
        let head = format!("{HEADERS}\r\nContent-Length: {}", body.len());
        (&self.0)
            .write_all(format!("{method} {path} HTTP/1.1\r\n{head}\r\n\r\n{body}").as_bytes())
            .expect("send");
        let mut reader = BufReader::new(&self.0);
        let head: Vec<String> =
            (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = String::new();
        reader.take(length.expect("a length")).read_to_string(&mut body).expect("a body");
        assert!(head[0].starts_with("HTTP/1.1 2"), "{body}");
        body
    }

    pub fn sandbox(&self, method: &str, name: &str, body: &str) -> String {
        self.ask(method, &format!("/v1/sandboxes/{name}"), body)
    }

    pub fn exec(&self, name: &str) {
        let receipt = self.sandbox("POST", &format!("{name}/tools/exec"), r#"{"command": "true"}"#);
        assert!(receipt.contains(r#""exit_code":0"#), "{receipt}");
    }
}
