//! The floor: a bare `posix_spawn`. The benchmark's own program is copied into the container, and run there as this.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::{AT_ONCE, FLOOD_BYTES, flood_script};
use crate::timing::time;

pub const FLAG: &str = "--be-the-floor";

/// Answers as a [`Timer`](crate::timer::Timer) expects.
pub fn serve() {
    let mut bare = bare_server();
    for line in io::stdin().lines().map_while(Result::ok) {
        let (call, count) = line.split_once(' ').expect("a call and a count");
        let count: usize = count.parse().expect("a count");
        let times: Vec<Duration> = match call {
            "spawn" => (0..count).map(|_| time(spawn)).collect(),
            "ask" => (0..count).map(|_| time(|| ask(&mut bare))).collect(),
            "crowd" => vec![time(|| crowd(count)) / (AT_ONCE * count) as u32],
            _ => vec![time_flood(Command::new("sh").args(["-c", &flood_script()]))],
        };
        let seconds: Vec<String> = times.iter().map(|time| time.as_secs_f64().to_string()).collect();
        println!("{}", seconds.join(" "));
    }
}

fn spawn() {
    let argv = [c"sh".as_ptr(), c"-c".as_ptr(), c"true".as_ptr(), std::ptr::null()];
    let (env, mut pid, mut status) = ([std::ptr::null_mut()], 0, -1);
    // SAFETY: the path and the arguments are static and end in NUL, both arrays end in a null pointer, and the other
    // pointers are null or to locals.
    unsafe {
        let (no_actions, no_attributes) = (std::ptr::null(), std::ptr::null());
        libc::posix_spawn(
            &mut pid,
            c"/bin/sh".as_ptr(),
            no_actions,
            no_attributes,
            argv.as_ptr().cast(),
            env.as_ptr(),
        );
        libc::waitpid(pid, &mut status, 0);
    }
    assert_eq!(status, 0);
}

/// The least that any resident server does: it is asked over a socket, runs the command with pipes, and answers.
fn bare_server() -> UnixStream {
    let (client, mut server) = UnixStream::pair().expect("make a socket");
    std::thread::spawn(move || {
        while server.read_exact(&mut [0]).is_ok() {
            let output = Command::new("/bin/sh").args(["-c", "true"]).output().expect("run the command");
            server.write_all(&[u8::from(output.status.success())]).expect("answer");
        }
    });
    client
}

fn ask(server: &mut UnixStream) {
    let mut answer = [0];
    server.write_all(&answer).and_then(|()| server.read_exact(&mut answer)).expect("an answer");
    assert_eq!(answer, [1]);
}

fn crowd(calls_each: usize) {
    std::thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| (0..calls_each).for_each(|_| spawn()));
        }
    });
}

/// A whole process, whose output is read from a pipe and thrown away.
pub fn time_flood(command: &mut Command) -> Duration {
    let mut buffer = vec![0; 1 << 20];
    time(|| {
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().expect("start the flood");
        let output = child.stdout.as_mut().expect("its output is piped");
        let reads = std::iter::repeat_with(|| output.read(&mut buffer).expect("read the flood"));
        assert_eq!(reads.take_while(|count| *count > 0).sum::<usize>(), FLOOD_BYTES);
        assert!(child.wait().expect("wait for the flood").success());
    })
}
