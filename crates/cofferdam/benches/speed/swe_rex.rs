//! SWE-ReX as a peer: installed in a virtual environment, and driven through `swe_rex.py`.

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

/// Its client imports `aiohttp`, which it does not declare.
const PACKAGES: [&str; 2] = ["swe-rex==1.4.0", "aiohttp==3.14.5"];

/// Its calls are `run_in_session`, `execute`, and `crowd` for many of the latter at once.
pub fn start() -> io::Result<Timer> {
    let mut command = Command::new(install()?);
    // Isolated, so that neither the user's Python settings nor the script's folder affect its imports.
    command.arg("-I").arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/speed/swe_rex.py"));
    let peer = Timer::start(&mut command)?;
    peer.ask("run_in_session").map(|_| peer)
}

/// A script that is given the name of a call on each line, and answers with a time in seconds.
pub struct Timer {
    driver: Child,
    answers: RefCell<BufReader<ChildStdout>>,
}

impl Timer {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let mut driver = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let answers = BufReader::new(driver.stdout.take().expect("its output is piped")).into();
        Ok(Self { driver, answers })
    }

    /// The median of a few calls, as the script's own client sees them.
    pub fn turn(&self, call: &str) -> Duration {
        self.ask(call).expect("a time from the script")
    }

    fn ask(&self, call: &str) -> io::Result<Duration> {
        self.driver.stdin.as_ref().expect("its input is piped").write_all(format!("{call}\n").as_bytes())?;
        let mut line = String::new();
        self.answers.borrow_mut().read_line(&mut line)?;
        line.trim().parse().map(Duration::from_secs_f64).map_err(|_| io::Error::other("it did not answer"))
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // Waiting closes its input, at which it ends its server.
        let _ = self.driver.wait();
    }
}

/// Gives the environment's interpreter. With the packages in place, pip needs no network.
fn install() -> io::Result<PathBuf> {
    let environment = Path::new(env!("CARGO_TARGET_TMPDIR")).join("swe-rex");
    let python = environment.join("bin/python");
    let run = |command: &mut Command| match command.stdin(Stdio::null()).stdout(Stdio::null()).status() {
        Ok(status) if status.success() => Ok(()),
        _ => Err(io::Error::other("it could not be installed")),
    };
    if !environment.join("bin/pip").exists() {
        run(Command::new("python3").args(["-m", "venv"]).arg(&environment))?;
    }
    let pip = ["-m", "pip", "install", "--disable-pip-version-check", "--retries=1"];
    run(Command::new(&python).args(pip).args(PACKAGES)).map(|()| python)
}
