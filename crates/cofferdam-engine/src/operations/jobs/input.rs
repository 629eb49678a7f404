//! Input for a running job: text, named keys, and the end of input.

use std::io::Cursor;

use async_trait::async_trait;
use cofferdam_api::text::{clip, digest, suggest};
use cofferdam_api::{CallKind, Called, Code, Error, Input, InputPart, Outcome, Ran, Repair, Result, Sent};
use tokio::time::Instant;

use super::job::{find, screen};
use crate::call::{Attempt, check_repeat};
use crate::job::results::done;
use crate::job::{JobStream, OutputReader, StdinWriter, WaitFor};
use crate::journal::{CallRecord, Conclusion, EndingRecord, Keying, Seen};
use crate::operations::execute::{Call, Execute};

/// A guest knows how much it has of its last 256 writers, of which some may be unrecorded.
const RESUMABLE_FOR: u32 = 200;

/// With what a terminal sends for each. In application mode those in `CURSOR_KEYS` have `O` for `[`.
const KEYS: &[(&str, &str)] = &[
    ("enter", "\r"),
    ("return", "\r"),
    ("tab", "\t"),
    ("shift-tab", "\x1b[Z"),
    ("escape", "\x1b"),
    ("esc", "\x1b"),
    ("space", " "),
    ("backspace", "\x7f"),
    ("insert", "\x1b[2~"),
    ("delete", "\x1b[3~"),
    ("pageup", "\x1b[5~"),
    ("pagedown", "\x1b[6~"),
    ("f1", "\x1bOP"),
    ("f2", "\x1bOQ"),
    ("f3", "\x1bOR"),
    ("f4", "\x1bOS"),
    ("f5", "\x1b[15~"),
    ("f6", "\x1b[17~"),
    ("f7", "\x1b[18~"),
    ("f8", "\x1b[19~"),
    ("f9", "\x1b[20~"),
    ("f10", "\x1b[21~"),
    ("f11", "\x1b[23~"),
    ("f12", "\x1b[24~"),
];
const CURSOR_KEYS: &[(&str, char)] =
    &[("up", 'A'), ("down", 'B'), ("right", 'C'), ("left", 'D'), ("home", 'H'), ("end", 'F')];

fn key(name: &str, application_keys: bool) -> Result<String> {
    let plain = name.to_lowercase().replace(['+', '_'], "-").replace("page-", "page");
    let after = |prefixes: &[&str]| {
        prefixes.iter().find_map(|prefix| name.get(prefix.len()..).filter(|_| plain.starts_with(prefix)))
    };
    if name.chars().count() == 1 {
        return Ok(name.into());
    }
    if let Some((_, code)) = KEYS.iter().find(|(known, _)| *known == plain) {
        return Ok((*code).into());
    }
    if let Some((_, letter)) = CURSOR_KEYS.iter().find(|(known, _)| *known == plain) {
        return Ok(format!("\x1b{}{letter}", if application_keys { 'O' } else { '[' }));
    }
    if let Some([letter @ (b'@'..=b'_' | b'a'..=b'z')]) =
        after(&["ctrl-", "control-", "c-", "^"]).map(str::as_bytes)
    {
        return Ok(char::from(letter & 0x1f).into());
    }
    if let Some(rest) = after(&["alt-", "m-"]).filter(|rest| rest.len() < 12) {
        return Ok(format!("\x1b{}", key(rest, application_keys)?));
    }
    let names = KEYS.iter().map(|(name, _)| *name).chain(CURSOR_KEYS.iter().map(|(name, _)| *name));
    let hint = suggest(
        name,
        names,
        "Keys are enter, tab, escape, backspace, up, down, pageup, f1, ctrl-c, alt-x and the like.",
    );
    Err(Error::invalid(format!("{:?} is not a key", clip(name, 100)), hint))
}

fn encode(input: &Input, tty: bool, application_keys: bool) -> Result<Vec<u8>> {
    let parts = input.input.iter().map(|part| match part {
        InputPart::Text(text) => Ok(text.0.to_vec()),
        InputPart::Key(name) => key(name, application_keys)
            .map(|code| if code == "\r" && !tty { "\n".into() } else { code.into() }),
    });
    Ok(parts.collect::<Result<Vec<_>>>()?.concat())
}

fn shown(input: &Input) -> String {
    let parts = input.input.iter().map(|part| match part {
        InputPart::Text(_) | InputPart::Key(_) if input.secret => "[secret]".into(),
        InputPart::Text(text) => format!("{:?}", clip(&String::from_utf8_lossy(&text.0), 4_096)),
        InputPart::Key(name) => format!("<{name}>"),
    });
    clip(&parts.chain(input.eof.then(|| "<eof>".into())).collect::<Vec<_>>().join(" "), 16 << 10)
}

#[async_trait]
impl Execute for Input {
    async fn execute(self, Call { sandbox, options, .. }: Call<'_>) -> Result<Self::Output> {
        let input = Self { options, ..self };
        let call = find(sandbox, &input.job)?;
        let mut bytes = encode(&input, call.called.tty, false)?;
        if call.called.tty && bytes != encode(&input, true, true)? {
            let application_keys =
                screen(sandbox, &input.job).await.is_ok_and(|screen| screen.value.application_keys);
            bytes = encode(&input, true, application_keys)?;
        }
        let (mut attempt, value) = (Attempt::new(sandbox), Sent { bytes: bytes.len() as u64 });
        attempt.keying = Keying::of(&input.options);
        attempt.records = false;
        match deliver(&mut attempt, &call, &input, bytes).await {
            Ok(repairs) => Ok(done(value, attempt.is_replay(), sandbox.record().generation, repairs)),
            Err(error) => Err(attempt.failed(&input.job, error)),
        }
    }
}

async fn deliver(
    attempt: &mut Attempt<'_>,
    job: &CallRecord,
    input: &Input,
    bytes: Vec<u8>,
) -> Result<Vec<Repair>> {
    let sandbox = attempt.sandbox;
    let (journal, key, patience) = (&sandbox.home().journal, sandbox.key(), sandbox.patience());
    let id = input.options.id.clone().unwrap_or_else(|| ulid::Ulid::generate().to_string());
    let command = format!("send {} {}", input.job, shown(input));
    // The sandbox's id is a salt, which hides a secret.
    let identity =
        [sandbox.record().id.as_bytes(), command.as_bytes(), &encode(input, true, false)?].concat();
    let fingerprint = input.options.id.as_ref().map(|_| digest(&identity)).unwrap_or_default();
    let called = Called {
        id,
        kind: CallKind::Input,
        command,
        env_names: Vec::new(),
        message: None,
        ..job.called.clone()
    };
    let was_taken = |attempt: &mut Attempt, first: CallRecord| {
        check_repeat(&fingerprint, &first)?;
        let conclusion = journal.conclusion(key, first.id())?;
        (attempt.ran, attempt.first) = (Ran::Maybe, Some(first));
        Ok::<_, Error>(
            matches!(conclusion, Some(Conclusion::Ended(ending, _)) if ending.exit_code == Some(0)),
        )
    };
    if let Some(first) = journal.call(key, &called.id)?
        && was_taken(attempt, first)?
    {
        return Ok(Vec::new());
    }
    let connection = attempt.connect().await?;
    let (boot, ticket) = (connection.link.hello.boot, connection.link.guest_clock());
    let mut entry = CallRecord {
        called,
        boot,
        ticket,
        keying: attempt.keying,
        fingerprint: fingerprint.clone(),
        writer: Some(fastrand::u64(1..)),
        ..CallRecord::default()
    };
    if let Some(first) = journal.begin(key, &entry)? {
        if was_taken(attempt, first.clone())? {
            return Ok(std::mem::take(&mut attempt.repairs));
        }
        entry = first;
    }
    if entry.boot != boot {
        return Err(Error::new(Code::JobFinished, format!("job {} has ended: lost", input.job)));
    }
    // A repeat goes on as the first call's writer, so the guest drops what it has had.
    let is_resumable =
        attempt.first.is_none() || !journal.has_inputs_after(key, entry.id(), RESUMABLE_FOR)?;
    let Some(writer) = entry.writer.filter(|_| is_resumable) else {
        return Err(Error::new(Code::IoError, "the first send with this id never reported back")
            .with_hint("Look at the job, to see whether the input has reached it."));
    };
    let mut job_stream = JobStream::new(&input.job, OutputReader::new([None, None], [0, 0], 0), patience);
    job_stream.stdin = StdinWriter::new(Some(Box::new(Cursor::new(bytes))), writer, input.eof);
    (job_stream.open.caller, job_stream.wait_for) = (writer, WaitFor::Input);
    job_stream.wait_until = Some(Instant::now() + patience);
    attempt.ran = Ran::Maybe;
    let result = attempt.follow(job, connection, &mut job_stream).await.and_then(|receipt| {
        let error = match receipt.outcome {
            _ if job_stream.stdin.is_done() && !job_stream.stdin.was_refused => return Ok(receipt.repairs),
            Outcome::Running if job_stream.stdin.was_refused => {
                Error::new(Code::InputClosed, format!("job {} takes no input", input.job))
            }
            Outcome::Running => Error::new(
                Code::Unresponsive,
                format!("job {} has not read the input within {patience:.0?}", input.job),
            )
            .with_hint("What it has not read yet may still reach it. Look at it before you send more."),
            _ => Error::new(Code::JobFinished, format!("job {} has ended: {}", input.job, receipt.verdict())),
        };
        // Input goes out before the guest has said a word, and a process in the background may read it.
        let may_be_taken = job_stream.stdin.was_partly_taken
            || job_stream.observed.has_gap
            || receipt.left_running > 0
            || attempt.first.is_some()
            || (receipt.outcome == Outcome::Lost && job_stream.observed.started.is_some());
        if error.code() != Code::Unresponsive && !may_be_taken {
            attempt.ran = Ran::No;
        }
        Err(error.after(receipt.repairs))
    });
    let taken = EndingRecord { exit_code: Some(0), ..EndingRecord::new(Outcome::Exited) };
    let conclusion = match &result {
        Ok(_) => Conclusion::Ended(taken, Default::default()),
        // A failure frees the id, and a repeat would then send again what may have arrived.
        Err(_) if entry.keying.keyed && attempt.ran == Ran::Maybe => return result,
        Err(error) => Conclusion::Failed(error.clone()),
    };
    let _ = journal.conclude(key, &entry, &conclusion, Seen(true));
    result
}

#[cfg(test)]
mod tests {
    use super::key;

    #[test]
    fn keys_are_read_as_people_write_them() {
        let keys = [
            ("Enter", "\r"),
            ("C-c", "\x03"),
            ("ctrl+D", "\x04"),
            ("^[", "\x1b"),
            ("Page_Up", "\x1b[5~"),
            ("alt-B", "\x1bB"),
            ("Q", "Q"),
            ("up", "\x1b[A"),
        ];
        for (name, code) in keys {
            assert_eq!(key(name, false).unwrap(), code, "{name}");
        }
        assert_eq!(key("up", true).unwrap(), "\x1bOA");
        assert!(key("entr", false).unwrap_err().hint().contains("\"enter\""));
        assert!(["", "ctrl-", "ctrl-é", "alt-", "İ-x"].iter().all(|name| key(name, false).is_err()));
    }
}
