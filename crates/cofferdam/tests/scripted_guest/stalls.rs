//! A guest that gets nowhere, in silence or with every sign of life.

use std::io;
use std::time::Duration;

use cofferdam_protocol::*;

use crate::guest::{Link, STARTED, Script};
use crate::host::Host;

crate::cases![
    a_command_never_ends,
    a_command_is_started_anew_on_each_link,
    a_kill_is_ignored,
    a_refused_stream_is_not_ended,
    there_is_no_greeting,
    the_greeting_stops_half_way,
    a_frame_stops_half_way,
    a_command_never_starts,
    a_question_is_never_answered,
    a_screenshot_never_starts,
    input_is_never_read,
    a_read_has_events_and_no_progress,
    a_read_loses_every_link,
    every_request_is_called_late,
];

const EXEC: &str = "exec box --timeout 0.1 -- true";

fn is_given_up(host: Host, call: &str, script: Script) {
    host.against(script).run(&format!("--json --patience 2 {call}")).fails("unresponsive");
}

/// Keeps the link alive, and reads nothing.
fn repeat_slowly(link: &mut Link, bytes: &[u8]) -> io::Result<()> {
    loop {
        link.write(bytes)?;
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn start_and_hang_up(link: &mut Link) -> io::Result<()> {
    link.started()?;
    std::thread::sleep(Duration::from_millis(20));
    link.hang_up()
}

fn a_command_never_ends() {
    is_given_up(Host::new(), EXEC, |link| link.started().map(drop));
}

fn a_command_is_started_anew_on_each_link() {
    is_given_up(Host::new(), EXEC, start_and_hang_up);
}

fn a_kill_is_ignored() {
    is_given_up(Host::with_job(), "kill box job", |link| link.started().map(drop));
}

fn a_refused_stream_is_not_ended() {
    is_given_up(Host::new(), "files box", |link| link.started()?.print_for_ever(&[0xff; 1 << 10]));
}

fn there_is_no_greeting() {
    is_given_up(Host::new(), EXEC, |link| link.write(b"Welcome"));
}

fn the_greeting_stops_half_way() {
    is_given_up(Host::new(), EXEC, |link| link.write(&[MAGIC, &[9, 0, 0]].concat()));
}

fn a_frame_stops_half_way() {
    is_given_up(Host::new(), "read box file", |link| {
        link.started()?.write(&encode_head(&ToHost::Pong { clock_us: 0 }, MAX_PAYLOAD))?;
        repeat_slowly(link, b"x")
    });
}

fn a_command_never_starts() {
    is_given_up(Host::new(), "exec box --timeout none -- true", |link| link.called().map(drop));
}

fn a_question_is_never_answered() {
    is_given_up(Host::new(), "jobs box", |link| link.called().map(drop));
}

fn a_screenshot_never_starts() {
    is_given_up(Host::new(), "screenshot box out.png", |link| link.called().map(drop));
}

fn input_is_never_read() {
    let mut host = Host::new();
    host.stdin = "/dev/zero".into();
    is_given_up(host, "write box file", |link| {
        link.started()?;
        repeat_slowly(link, &encode(&ToHost::Pong { clock_us: 0 }, &[]))
    });
}

fn a_read_has_events_and_no_progress() {
    is_given_up(Host::new(), "read box file", |link| {
        link.started()?;
        let idle = [STARTED, Event::InputTaken { offset: 0, closed: false }];
        repeat_slowly(link, &idle.map(|event| link.event(event, &[])).concat())
    });
}

fn a_read_loses_every_link() {
    is_given_up(Host::new(), "read box file", start_and_hang_up);
}

fn every_request_is_called_late() {
    is_given_up(Host::new(), EXEC, |link| {
        link.greet()?;
        loop {
            link.next_call()?;
            std::thread::sleep(Duration::from_millis(20));
            link.say(Event::Refused(Refusal::Late { clock_us: u64::MAX }))?;
        }
    });
}
