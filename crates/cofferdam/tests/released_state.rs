//! State folders that earlier releases wrote, in `fixtures/`, against this build. Their backends are nowhere to be found.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

struct State {
    fixture: PathBuf,
    folder: tempfile::TempDir,
}

impl State {
    fn of_each_release() -> Vec<Self> {
        let releases = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures").read_dir().unwrap();
        let releases = releases.map(|release| release.unwrap().path());
        let states: Vec<_> =
            releases.filter(|path| path.join("journal.sql").exists()).map(Self::restore).collect();
        assert!(!states.is_empty());
        states
    }

    fn restore(fixture: PathBuf) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for name in ["journal", "serve"] {
            let dump = std::fs::read_to_string(fixture.join(format!("{name}.sql"))).unwrap();
            let database = rusqlite::Connection::open(folder.path().join(format!("{name}.db"))).unwrap();
            database.execute_batch(&dump).unwrap();
        }
        Self { fixture, folder }
    }

    fn recorded(&self, file: &str) -> Vec<Value> {
        json_lines(&std::fs::read(self.fixture.join(file)).unwrap())
    }

    /// With no `ssh` in its path, so that no host's name is looked up.
    fn spawn(&self, arguments: &[&str]) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cofferdam"));
        command.env_clear().env("COFFERDAM_HOME", self.folder.path()).env("PATH", "/nonexistent");
        command
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap()
    }

    fn run(&self, arguments: &[&str], input: &str) -> Value {
        let mut child = self.spawn(&[&["--json"], arguments].concat());
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let finished = child.wait_with_output().unwrap();
        json!({"status": finished.status.code(), "output": json_lines(&finished.stdout)})
    }
}

fn json_lines(text: &[u8]) -> Vec<Value> {
    serde_json::Deserializer::from_slice(text).into_iter().map(Result::unwrap).collect()
}

/// Objects may have gained fields.
#[track_caller]
fn assert_includes(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            for (name, value) in then {
                let found = now.get(name).unwrap_or_else(|| panic!("{place} has no {name}: {now:?}"));
                assert_includes(found, value, &format!("{place}.{name}"));
            }
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            for (index, (now, then)) in now.iter().zip(then).enumerate() {
                assert_includes(now, then, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

fn answer_of(recorded: &Value) -> Value {
    json!({"status": recorded["status"], "output": recorded["output"]})
}

/// Listings, transcripts, and repeats of ids.
#[test]
fn commands_answer_as_they_did() {
    for state in State::of_each_release() {
        for recorded in state.recorded("commands.jsonl") {
            let words: Vec<_> =
                recorded["command"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
            let answer = state.run(&words, recorded["stdin"].as_str().unwrap());
            assert_includes(&answer, &answer_of(&recorded), &words.join(" "));
        }
    }
}

#[test]
fn screenshots_are_still_kept() {
    for state in State::of_each_release() {
        let saved = state.folder.path().join("saved");
        std::fs::create_dir(&saved).unwrap();
        assert_eq!(state.run(&["log", "desktop", "--screenshots", saved.to_str().unwrap()], "")["status"], 0);
        let png = std::fs::read(saved.read_dir().unwrap().next().unwrap().unwrap().path()).unwrap();
        assert_eq!(png::Decoder::new(std::io::Cursor::new(png)).read_info().unwrap().info().size(), (32, 24));
    }
}

#[test]
fn a_sandbox_goes_on_from_its_record() {
    for state in State::of_each_release() {
        let calls: [&[&str]; 4] = [
            &["up", "local"],
            &["exec", "local", "--id", "new", "-c", "echo $GREETING"],
            &["wait", "local", "open"],
            &["rm", "local"],
        ];
        let [up, new, open, removed] = calls.map(|call| state.run(call, ""));
        assert_eq!(json!([up["status"], removed["status"]]), json!([0, 0]), "{up} {removed}");
        assert_includes(
            &new["output"][0],
            &json!({"stdout": {"text": "hello\n"}, "generation": 3}),
            "a new call",
        );
        assert_eq!(open["output"][0]["outcome"], "lost");
    }
}

#[test]
fn secrets_that_they_stored_go_with_their_sandboxes() {
    for state in State::of_each_release() {
        let file = |name| std::fs::read(state.folder.path().join(name)).unwrap_or_default();
        let holds = |secret: &[u8]| {
            ["journal.db", "journal.db-wal"]
                .iter()
                .any(|name| memchr::memmem::find(&file(name), secret).is_some())
        };
        // As they changed records: with no care for what stays in the free space.
        let change =
            "INSERT INTO sandboxes (name, life, record) VALUES ('x', 'live', printf('%.9000c', 'S'));
            DELETE FROM sandboxes WHERE name = 'x';
            UPDATE sandboxes SET record = json_set(record, '$.spec.env.K', 'SEKRET') WHERE name = 'local'";
        rusqlite::Connection::open(state.folder.path().join("journal.db"))
            .unwrap()
            .execute_batch(change)
            .unwrap();
        assert!(holds(b"SEKRET") && holds(b"SSSSSS"));
        assert_eq!(state.run(&["rm", "local"], "")["status"], 0);
        assert!(!holds(b"SEKRET") && !holds(b"SSSSSS"));
    }
}

#[test]
fn the_server_answers_as_it_did() {
    for state in State::of_each_release() {
        let mut server = state.spawn(&["serve", "--listen", "0"]);
        let mut greeting = String::new();
        BufReader::new(server.stdout.as_mut().unwrap()).read_line(&mut greeting).unwrap();
        let address = greeting.trim().rsplit("//").next().unwrap();
        let requests = state.recorded("requests.jsonl");
        let responses: Vec<_> = requests.iter().map(|recorded| request(address, recorded)).collect();
        server.kill().unwrap();
        server.wait().unwrap();
        for (recorded, response) in requests.iter().zip(responses) {
            let response = response.unwrap();
            let (head, body) = response.split_once("\r\n\r\n").unwrap();
            let status: u16 = head.split(' ').nth(1).unwrap().parse().unwrap();
            let answer = json!({"status": status, "output": json_lines(body.as_bytes())[0]});
            assert_includes(&answer, &answer_of(recorded), &recorded["request"].to_string());
        }
    }
}

fn request(address: &str, recorded: &Value) -> std::io::Result<String> {
    let [line, token, body] = ["request", "token", "body"].map(|name| recorded[name].as_str().unwrap());
    let (mut stream, mut response, length) = (TcpStream::connect(address)?, String::new(), body.len());
    let headers = format!("Host: {address}\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}");
    stream.write_all(format!("{line} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes())?;
    stream.read_to_string(&mut response).map(|_| response)
}
