//! Well-formed messages that no honest guest sends.

use std::io;

use cofferdam_protocol::*;
use serde_json::json;

use crate::guest::{Link, STARTED, Script, ending};
use crate::host::Host;

crate::cases![
    the_greeting_is_wrong,
    output_is_misplaced,
    a_command_is_answered_out_of_turn,
    a_question_gets_another_answer,
    a_wait_reaches_what_it_did_not_wait_for,
    only_the_first_end_on_the_right_channel_counts,
    a_guest_of_another_boot_is_not_asked_to_run_it_again,
    a_started_command_is_denied,
    counts_are_impossible,
    a_failure_picks_no_code_of_the_host,
    text_holds_terminal_escapes,
];

const ESCAPES: &str = "mark\x1b]0;title\x07\x1b[2J\u{9b}2J\u{202e}\r";

fn is_violation(cause: &str, script: Script) {
    Host::new().against(script).run("exec box -- true").is_violation(cause);
}

fn screen() -> Screen {
    Screen { text: ESCAPES.into(), size: (0, u16::MAX), cursor: (u16::MAX, u16::MAX), application_keys: true }
}

fn output(link: &mut Link, stream: u8, offset: u64) -> io::Result<()> {
    link.write(&link.event(Event::Output { stream, offset }, b"ab"))
}

fn the_greeting_is_wrong() {
    is_violation("version 2", |link| {
        link.hello.version = 2;
        link.greet().map(drop)
    });
    is_violation("before greeting", |link| link.write(MAGIC).and_then(|()| link.pong()));
    is_violation("twice", |link| {
        link.started()?;
        link.write(&encode(&ToHost::Hello(link.hello.clone()), &[]))
    });
}

fn output_is_misplaced() {
    is_violation("twice", |link| output(link.started()?.print(b"ab")?, 0, 1));
    is_violation("twice", |link| output(link.started()?, 0, u64::MAX - 1));
    is_violation("no bytes", |link| link.started()?.say(Event::Output { stream: 0, offset: 0 }));
    is_violation("does not exist", |link| output(link.started()?, 2, 0));
}

/// The last two would end `exec` with status 0, as a command that goes on.
fn a_command_is_answered_out_of_turn() {
    is_violation("out of turn", |link| link.started()?.say(Event::Answer(Answer::Ids(Vec::new()))));
    is_violation("out of turn", |link| {
        link.started()?.say(Event::Failed(Failure::new(Reason::NotFound, "it")))
    });
    is_violation("out of turn", |link| link.started()?.say(Event::Reached(Milestone::Now)));
    is_violation("out of turn", |link| {
        link.started()?.say(Event::Reached(Milestone::WaitingForInput(screen())))
    });
}

fn a_question_gets_another_answer() {
    let scripts: [Script; 2] =
        [|link| link.called()?.say(Event::Answer(Answer::Ids(Vec::new()))), |link| link.called()?.exit(0)];
    for script in scripts {
        let mut host = Host::with_job().against(script);
        host.run("jobs box").is_violation("question");
        host.run("screen box job").is_violation("question");
        assert_eq!(host.tool("platform", json!({})).json()["error"]["code"], "protocol_violation");
    }
}

fn a_wait_reaches_what_it_did_not_wait_for() {
    let host = Host::with_job().against(|link| link.started()?.say(Event::Reached(Milestone::Listening)));
    for call in ["wait box job --for ready", "kill box job"] {
        host.run(call).is_violation("out of turn");
    }
}

fn only_the_first_end_on_the_right_channel_counts() {
    let host = Host::new().against(|link| {
        link.started()?.channel += 1;
        link.exit(0)?;
        link.channel -= 1;
        link.write(
            &[3, 0].map(|code| link.event(Event::Ended(ending(Status::Exited(code), [0, 0])), &[])).concat(),
        )
    });
    for _ in ["from the guest", "from the journal"] {
        assert_eq!(host.run("exec box --id once -- true").status, Some(3));
    }
}

fn a_guest_of_another_boot_is_not_asked_to_run_it_again() {
    let host = Host::new().against(|link| {
        if link.number == 0 {
            return link.called()?.hang_up();
        }
        link.hello.boot ^= 1;
        link.greet()?;
        loop {
            match link.next_call()? {
                ToGuest::Ask { .. } => link.say(Event::Answer(Answer::Ids(Vec::new())))?,
                ToGuest::Open { open, .. }
                    if open.start.as_ref().is_some_and(|start| start.boot == link.hello.boot) =>
                {
                    link.exit(0)?
                }
                _ => link.say(Event::Refused(Refusal::OtherBoot))?,
            }
        }
    });
    let receipt = host.run("exec box --json -- true").json();
    assert_eq!((&receipt["outcome"], &receipt["generation"]), (&json!("lost"), &json!(2)), "{receipt}");
}

fn a_started_command_is_denied() {
    let host =
        Host::new().against(|link| link.started()?.print(b"half")?.say(Event::Refused(Refusal::Unknown)));
    let finished = host.run("exec box --json -- true");
    let receipt = finished.json();
    assert_eq!(
        json!([finished.status, receipt["outcome"], receipt["stdout"]["text"]]),
        json!([125, "lost", "half"])
    );
}

fn counts_are_impossible() {
    let mut host = Host::new().against(|link| {
        link.hello.clock_us = u64::MAX;
        link.called()?
            .say(Event::Started { elapsed_us: u64::MAX, new_shell: Some(Status::Signaled(255)) })?;
        output(link.print(b"head")?, 0, u64::MAX - 2)?;
        let ending = ending(Status::Signaled(255), [1, u64::MAX]);
        link.say(Event::Ended(Ending { duration_us: u64::MAX, left_running: u32::MAX, ..ending }))
    });
    for _ in ["from the guest", "from the journal"] {
        let receipt = host.run("exec box --id once --json -- true").json();
        assert_eq!(json!([receipt["signal"], receipt["stdout"]["omitted"]]), json!([255, u64::MAX - 6]));
    }
    assert_eq!(host.run("exec box -- true").status, Some(255));
    assert_eq!(host.tool("exec", json!({"command": "true"})).json()["result"]["signal"], 255);
    host.run("log box").succeeded();
}

/// Such codes would make a caller remake the sandbox, give up its token, or repeat a call.
fn a_failure_picks_no_code_of_the_host() {
    const REASONS: u32 = 24;
    let host = Host::new().against(|link| {
        let failed = [0x82, 2, 0x82, 0, 0x82, 4, 0x81, 0x82, link.number as u8, 0x60];
        link.called()?.write(&crate::guest::frame(&failed, &[]))
    });
    for _ in 0..REASONS {
        let error = host.run("exec box --json -- true").json()["error"].take();
        let code = error["code"].as_str().unwrap();
        let of_the_host =
            ["backend_", "sandbox_", "workspace_", "journal_", "id_", "unauthorized", "forbidden"];
        assert!(
            !of_the_host.iter().any(|start| code.starts_with(start)) && error["retryable"] == false,
            "{error}"
        );
    }
}

fn text_holds_terminal_escapes() {
    let host = Host::with_job().against(|link| {
        (link.hello.boot, link.hello.predecessor) = (link.number.into(), Some(ESCAPES.into()));
        link.greet()?;
        loop {
            match link.next_call()? {
                ToGuest::Ask { question: Some(Question::Screen { .. }), .. } => {
                    link.say(Event::Answer(Answer::Screen(Some(screen()))))?
                }
                ToGuest::Open { open, .. } if open.job == "prints" => {
                    link.say(STARTED)?;
                    link.print(ESCAPES.as_bytes())?.exit(0)?
                }
                _ => {
                    link.say(Event::Failed(Failure::new(Reason::Io, ESCAPES).hint(ESCAPES).cause(ESCAPES)))?
                }
            }
        }
    });
    for call in ["exec box --json --id prints -- true", "exec box -- true", "screen box job", "log box"] {
        let finished = host.run(call);
        let shown = finished.stdout + &finished.stderr;
        assert!(
            shown.contains("mark") && !shown.contains(|c: char| c.is_control() && c != '\n'),
            "{call}: {shown:?}"
        );
    }
}
