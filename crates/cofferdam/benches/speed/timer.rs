//! A contender in another process, which times itself.

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use crate::timing::{CALLS_PER_TURN, median};

/// It is given the name of a call and a count on each line, and answers with times in seconds.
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

    /// The median of a few calls.
    pub fn turn(&self, call: &str) -> Duration {
        median(self.samples(call, CALLS_PER_TURN).into_iter())
    }

    pub fn samples(&self, call: &str, count: usize) -> Vec<Duration> {
        self.ask(call, count).expect("times from the contender")
    }

    pub fn ask(&self, call: &str, count: usize) -> io::Result<Vec<Duration>> {
        let mut input = self.driver.stdin.as_ref().expect("its input is piped");
        input.write_all(format!("{call} {count}\n").as_bytes())?;
        let mut line = String::new();
        self.answers.borrow_mut().read_line(&mut line)?;
        let times = line.trim().split(' ').map(|seconds| seconds.parse().map(Duration::from_secs_f64));
        times.collect::<Result<_, _>>().map_err(|_| io::Error::other("it did not answer"))
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // Waiting closes its input, at which it ends.
        let _ = self.driver.wait();
    }
}
