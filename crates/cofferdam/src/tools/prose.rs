//! Results in words, for a model: what was repaired, what happened, the output, and what to do next.

use std::borrow::Cow;
use std::fmt::Write;

use cofferdam_api::Redrawn;
use serde_json::json;

use crate::{Outcome, Output, Receipt, Repair};

pub const REPLAYED: &str =
    "[Replayed: this is the result of an earlier call with this id. Nothing was done now.]\n";
pub const START_UP_FILES: &str =
    "If ~/.bashrc puts the program on the PATH, use in_shell: only a lasting shell reads that file.";

pub fn repairs(repairs: &[Repair]) -> String {
    repairs.iter().map(|repair| format!("[Sandbox repaired. {repair}]\n")).collect()
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[derive(Clone, Copy)]
pub struct Reader {
    pub on_terminal: bool,
    pub has_job_tool: bool,
    pub in_shell: bool,
    /// The output was streamed to it, and nothing is left to read on.
    pub has_output: bool,
}

pub fn receipt(receipt: &Receipt, reader: Reader) -> String {
    let mut text = outcome(receipt);
    let has_redraws =
        receipt.redrawn.iter().zip([&receipt.stdout, &receipt.stderr]).any(|(redrawn, exact)| {
            redrawn.as_ref().is_some_and(|redrawn| redrawn.output.bytes < exact.bytes)
        });
    if has_redraws && !reader.on_terminal && !reader.has_output {
        text += r" Lines that were redrawn show their last state; `| tr '\r' '\n'` shows all.";
    }
    match (&receipt.screen, receipt.matched) {
        (Some(screen), _) => drop(write!(text, "\n[screen]\n{screen}")),
        (None, Some(true)) => text.insert_str(0, "What you waited for has come. "),
        (None, Some(false)) => text.insert_str(0, "What you waited for has not come. "),
        (None, None) => {}
    }
    let ends = [receipt.stdout.end(), receipt.stderr.end()];
    for (stream, output) in [&receipt.stdout, &receipt.stderr].into_iter().enumerate() {
        if output.bytes > 0 && receipt.screen.is_none() && !reader.has_output {
            text.truncate(text.trim_end_matches('\n').len());
            text += ["\n", "\n[stderr]\n"][stream];
            text += &shown(output, receipt.redrawn[stream].as_deref(), reader, |from| {
                let mut since = ends;
                since[stream] = from;
                job_call("output", receipt, since)
            });
        }
    }
    let next = match receipt.outcome {
        Outcome::Running if !reader.has_job_tool && receipt.waiting_for_input => {
            "This tool cannot answer it. Run it again with its input piped in, or with a flag such as -y."
                .into()
        }
        _ if !reader.has_job_tool => return text,
        Outcome::Running if receipt.waiting_for_input => {
            format!(
                "Answer with job {}.",
                json!({"action": "send", "id": receipt.id, "text": "…", "key": ["enter"]})
            )
        }
        Outcome::Running => {
            format!("Go on with {}, or end it with action kill.", job_call("wait", receipt, ends))
        }
        _ if receipt.left_running > 0 => format!("They are job {}.", receipt.id),
        _ if receipt.exit_code == Some(127) && !reader.in_shell => START_UP_FILES.into(),
        _ => return text,
    };
    format!("{}\n[{next}]", text.trim_end_matches('\n'))
}

fn outcome(receipt: &Receipt) -> String {
    let seconds = receipt.duration_ms / 1e3;
    let mut text = match receipt.outcome {
        Outcome::Running if receipt.waiting_for_input => format!("Waiting for input, as job {}.", receipt.id),
        Outcome::Running => format!("Still running after {seconds:.1} s, as job {}.", receipt.id),
        Outcome::Exited => format!("Exit {}.", receipt.exit_status()),
        Outcome::Signaled => format!("Killed by {}.", receipt.verdict()),
        Outcome::TimedOut => format!("Timed out after {seconds:.1} s; all its processes were ended."),
        Outcome::Cancelled => "Cancelled; all its processes were ended.".into(),
        Outcome::OomKilled => "Killed at the sandbox's memory limit.".into(),
        _ => "Lost: the sandbox failed under this command. It may have run, wholly or in part, and \
                          was not run again. Check its effects before you repeat it."
            .into(),
    };
    if let Some(cause) = &receipt.stopped_because {
        let _ = write!(text, " Cause: {cause}.");
    }
    if receipt.shell_ended {
        text += " Its shell ended too; the next command there gets a new one.";
    }
    if let blocked @ [_, ..] = &receipt.blocked[..] {
        let _ = write!(
            text,
            " The sandbox's network blocked {}. You cannot change that",
            cofferdam_api::some_of(blocked)
        );
        let ask = |options| {
            format!(
                "; if it is needed, ask the user to run `cofferdam update {} {options}`.",
                receipt.sandbox
            )
        };
        text += &cofferdam_api::allow_options(blocked).map_or(".".into(), ask);
    }
    if !receipt.unreachable.is_empty() {
        let _ =
            write!(text, " The network could not reach {}.", cofferdam_api::some_of(&receipt.unreachable));
    }
    if receipt.left_running > 0 {
        let _ = write!(text, " Processes left in the background: {}.", receipt.left_running);
    }
    text
}

fn job_call(action: &str, receipt: &Receipt, [since, since_stderr]: [u64; 2]) -> String {
    let mut arguments = json!({"action": action, "id": receipt.id, "since": since});
    if since_stderr > 0 {
        arguments["since_stderr"] = since_stderr.into();
    }
    format!("job {arguments}")
}

fn shown(
    exact: &Output,
    redrawn: Option<&Redrawn>,
    reader: Reader,
    read_from: impl Fn(u64) -> String,
) -> String {
    let output = redrawn.map_or(exact, |redrawn| &redrawn.output);
    let (head, tail) = output.head_and_tail();
    let head_end = exact.offset + redrawn.map_or(head.len() as u64, |redrawn| redrawn.head_end);
    let mut text = readable(head, reader).into_owned();
    if output.omitted > 0 {
        let remedy = match reader.has_job_tool {
            true => format!("read on with {}", read_from(head_end)),
            false => "to see all, send the output to a file, and read parts of that".into(),
        };
        let _ = write!(text, "\n[… {} omitted; {remedy} …]\n", count(output.omitted, "byte"));
        text += &readable(tail, reader);
    }
    text
}

/// What a terminal would have left visible: no escape sequences, and only the last state of a progress bar.
fn readable(bytes: &[u8], reader: Reader) -> Cow<'_, str> {
    let mut text = String::from_utf8_lossy(bytes);
    if reader.on_terminal {
        text = Redrawn::RETURNS[1..]
            .iter()
            .fold(text.into_owned(), |text, other| text.replace(other, "\r"))
            .into();
    }
    let plain =
        if reader.on_terminal { anstream::adapter::strip_str(&text).to_string().into() } else { text };
    if memchr::memchr2(b'\r', b'\x1b', plain.as_bytes()).is_none() {
        return plain;
    }
    let last_state = |line: &'_ str| {
        let whole = line.trim_end_matches('\r');
        let ends =
            Redrawn::RETURNS.iter().flat_map(|one| whole.match_indices(one)).map(|(at, one)| at + one.len());
        let start =
            ends.clone().max().filter(|_| reader.on_terminal || ends.count() > Redrawn::FEW).unwrap_or(0);
        // Off a terminal, the `\r` of a CRLF is the output's own.
        (if reader.on_terminal { &whole[start..] } else { &line[start..] }).to_owned()
    };
    plain.split('\n').map(last_state).collect::<Vec<_>>().join("\n").into()
}
