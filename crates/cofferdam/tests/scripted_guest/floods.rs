//! A guest that sends without end, or makes the host do so.

use std::time::Duration;

use cofferdam_protocol::*;

use crate::guest::frame;
use crate::host::{Host, Stdout};

crate::cases![
    output_goes_on_past_the_timeout,
    streamed_output_goes_on_past_the_timeout,
    messages_never_come_to_a_greeting,
    messages_are_for_no_channel,
    input_is_called_taken_and_never_read,
    requests_are_called_late_and_never_read,
    noise_never_ends,
    output_ignores_the_window,
    the_memory_cap_bites,
];

const EXEC: &str = "exec box --patience 2 --timeout 0.1";

fn output_goes_on_past_the_timeout() {
    let host = Host::new().against(|link| link.started()?.print_for_ever(&[b'x'; MAX_PAYLOAD]));
    host.run(&format!("{EXEC} --json -- true")).fails("unresponsive");
}

/// The time that a caller's sink takes does not count against the guest, and here it is busy all the time.
fn streamed_output_goes_on_past_the_timeout() {
    let mut host = Host::new().against(|link| link.started()?.print_for_ever(b"x"));
    host.stdout = Stdout::Discarded;
    host.run(&format!("{EXEC} -- true")).fails("unresponsive");
}

fn messages_never_come_to_a_greeting() {
    let host = Host::new().against(|link| {
        link.write(MAGIC)?;
        link.flood(
            &[encode(&ToHost::Relay { guest_listens: true }, &[]), frame(&[0x82, 23, 0x80], &[])].concat(),
        )
    });
    host.run(&format!("{EXEC} -- true")).fails("unresponsive");
}

fn messages_are_for_no_channel() {
    let host = Host::new().against(|link| {
        link.called()?.channel += 1_000;
        link.flood(&link.event(Event::Output { stream: 0, offset: 0 }, &[0; 100]))
    });
    host.run(&format!("{EXEC} -- true")).fails("unresponsive");
}

fn input_is_called_taken_and_never_read() {
    let mut host = Host::new().against(|link| {
        link.started()?;
        (1..).try_for_each(|windows| {
            std::thread::sleep(Duration::from_millis(5));
            link.say(Event::InputTaken { offset: windows * WINDOW_BYTES, closed: false })
        })
    });
    host.stdin = "/dev/zero".into();
    host.run("write box file --patience 2").fails("unresponsive");
}

/// Each refusal earns another copy of a large request.
fn requests_are_called_late_and_never_read() {
    let host = Host::new().against(|link| {
        link.called()?;
        (0..).try_for_each(|round| {
            std::thread::sleep(Duration::from_millis(5));
            (0..=round).try_for_each(|channel| {
                link.channel = channel;
                link.say(Event::Refused(Refusal::Late { clock_us: 0 }))
            })
        })
    });
    let words = vec!["x".repeat(100_000); 10].join(" ");
    host.run(&format!("{EXEC} -- true {words}")).fails("unresponsive");
}

fn noise_never_ends() {
    let host = Host::new().against(|link| link.flood(b"Welcome\n"));
    host.run("exec box -- true").is_violation("no greeting");
}

fn output_ignores_the_window() {
    let mut host = Host::new().against(|link| {
        link.started()?;
        let mut offsets = (0..).step_by(MAX_PAYLOAD);
        offsets.try_for_each(|offset| {
            link.write(&link.event(Event::Output { stream: 0, offset }, &[0; MAX_PAYLOAD]))
        })
    });
    host.stdout = Stdout::ReadAfterTheLink;
    host.run("exec box -- true").is_violation("window");
}

/// A caller may ask for more than the cap. If that did not end the program, no other case would prove anything.
fn the_memory_cap_bites() {
    let host = Host::new().against(|link| link.started()?.print_for_ever(&[b'x'; MAX_PAYLOAD]));
    let finished = host.run("exec box --json --max-output 256m -- true");
    assert!(finished.status.is_none() && finished.stderr.contains("memory allocation"), "{finished:?}");
}
