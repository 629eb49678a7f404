//! Frames that are too large or malformed, and CBOR that would cost far more than its size.

use cofferdam_protocol::*;

use crate::guest::{Script, frame};
use crate::host::{Host, Stdout};

crate::cases![
    lengths_are_too_large,
    a_frame_is_malformed,
    cbor_claims_huge_lengths,
    cbor_is_deeply_nested,
    an_answer_has_millions_of_items,
    small_events_come_in_large_frames,
    large_failures_wait_behind_output,
    large_failures_come_one_after_another,
];

/// `Pong`, up to a second field, which this build does not know.
const PONG_WITH_MORE: &[u8] = &[0x82, 1, 0x82, 0];
/// `Event::Answer` on channel 0, up to the list in `Answer::Ids`.
const IDS: &[u8] = &[0x82, 2, 0x82, 0, 0x82, 6, 0x81, 0x82, 0, 0x81];
const LARGE: usize = MAX_HEADER - 100;

fn is_violation(cause: &str, script: Script) {
    let host = Host::new().against(script);
    for call in ["exec box -- true", "jobs box", "read box file", "screenshot box out.png"] {
        host.run(call).is_violation(cause);
    }
}

fn lengths_are_too_large() {
    is_violation("too large", |link| link.write(&[MAGIC, &[0xff; 8]].concat()));
    is_violation("too large", |link| link.called()?.flood(&[0xff]));
    is_violation("too large", |link| {
        link.called()?.write(&encode(&ToHost::Pong { clock_us: 0 }, &vec![0; MAX_PAYLOAD + 1]))
    });
}

fn a_frame_is_malformed() {
    is_violation("end marker", |link| link.called()?.flood(&[0]));
    is_violation("unexpected type", |link| link.called()?.write(&frame(b"\x61x", &[])));
}

fn cbor_claims_huge_lengths() {
    is_violation("end of input", |link| {
        link.called()?.write(&frame(&[IDS, &[0x9b], &[0x7f; 8]].concat(), &[]))
    });
    is_violation("end of input", |link| {
        link.called()?.write(&frame(&[IDS, &[0x81, 0x7b], &[0xff; 8]].concat(), &[]))
    });
}

/// Lists of fixed and of open length in turn, which a decoder has to keep a stack of.
pub fn deep_nesting(length: usize) -> Vec<u8> {
    [0x82, 0x9f].repeat(length / 2)
}

fn cbor_is_deeply_nested() {
    is_violation("end of input", |link| {
        link.called()?.write(&frame(&[PONG_WITH_MORE, &deep_nesting(100_000)].concat(), &[]))
    });
    let host = Host::new()
        .against(|link| link.called()?.write(&frame(&[PONG_WITH_MORE, &deep_nesting(LARGE)].concat(), &[])));
    host.run("exec box -- true").is_violation("items");
}

fn an_answer_has_millions_of_items() {
    let host = Host::new().against(|link| {
        let empty_texts = [&[0x9a][..], &(LARGE as u32).to_be_bytes(), &vec![0x60; LARGE]].concat();
        link.called()?.write(&frame(&[IDS, &empty_texts].concat(), &[]))
    });
    host.run("jobs box").is_violation("items");
}

/// A byte of output that waits for its reader must not keep its whole frame in memory.
fn small_events_come_in_large_frames() {
    let mut host = Host::new().against(|link| {
        link.started()?.print(&[b'x'; 128 << 10])?;
        for offset in (128 << 10..).take(40) {
            let mut header =
                to_bytes(&ToHost::Event { channel: 0, event: Event::Output { stream: 0, offset } });
            // The event's list of fields gets a third.
            header[6] += 1;
            header.extend([&[0x5a][..], &(LARGE as u32).to_be_bytes(), &vec![0; LARGE]].concat());
            link.write(&frame(&header, b"x"))?;
        }
        link.flood(&[0xff])
    });
    host.stdout = Stdout::ReadAfterTheLink;
    host.run("exec box -- true").is_violation("too large");
}

fn large_failures_wait_behind_output() {
    let mut host = Host::new().against(|link| {
        link.started()?.print(&[b'x'; 128 << 10])?;
        let failed = link.event(Event::Failed(Failure::new(Reason::Io, "x".repeat(LARGE))), &[]);
        (0..40).try_for_each(|_| link.write(&failed))?;
        link.flood(&[0xff])
    });
    host.stdout = Stdout::ReadAfterTheLink;
    host.run("exec box -- true").is_violation("out of turn");
}

fn large_failures_come_one_after_another() {
    let host = Host::new().against(|link| {
        link.called()?;
        link.flood(&link.event(Event::Failed(Failure::new(Reason::Io, "x".repeat(LARGE))), &[]))
    });
    assert!(host.run("exec box -- true").fails("io_error").stderr.len() < 64 << 10);
}
