//! Which program is a lasting shell, how it is started, and why it had to be.

use cofferdam_api::spec::Options;
use cofferdam_api::{Code, Error, Result};
use cofferdam_protocol::{ScriptOptions, Status};

use crate::journal::{CallRecord, Journal};

/// The programs to try in turn: the sandbox's interpreter if one was chosen, and else bash, then sh.
pub fn candidates(spec: &Options) -> Result<Vec<Vec<String>>> {
    match &spec.interpreter {
        Some(interpreter) => Ok(vec![interactive(interpreter)?]),
        None => ["bash", "sh"].into_iter().map(|shell| interactive(&[shell.into()])).collect(),
    }
}

fn name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or_default()
}

fn position_of_shell(interpreter: &[String]) -> Option<usize> {
    interpreter.iter().position(|word| ["sh", "bash", "dash", "ash"].contains(&name(word)))
}

/// `None` for an interpreter that is no shell with `-c`, and so gets its script as an argument.
pub fn script_options(spec: &Options) -> Option<ScriptOptions> {
    let Some(interpreter) = &spec.interpreter else { return Some(ScriptOptions { prefers_bash: true }) };
    let options = &interpreter[position_of_shell(interpreter)? + 1..];
    let takes_script = options
        .last()
        .is_some_and(|last| last.starts_with('-') && !last.starts_with("--") && last.contains('c'));
    takes_script.then_some(ScriptOptions { prefers_bash: false })
}

/// Turns `bash -lc` into `bash --norc --noediting -l -i +m`. The guest has it read its start-up files.
fn interactive(interpreter: &[String]) -> Result<Vec<String>> {
    let Some(position) = position_of_shell(interpreter) else {
        return Err(Error::new(
            Code::Unsupported,
            format!("{:?} cannot be a lasting shell", interpreter.join(" ")),
        )
        .with_hint("The sandbox's --interpreter must be sh, bash, dash or ash."));
    };
    let (program, options) = interpreter.split_at(position + 1);
    let quiet: &[&str] =
        if name(&interpreter[position]) == "bash" { &["--norc", "--noediting"] } else { &[] };
    let is_short = |option: &String| option.starts_with('-') && !option.starts_with("--");
    let options =
        options.iter().map(|option| if is_short(option) { option.replace('c', "") } else { option.clone() });
    let words = program.iter().cloned().chain(quiet.iter().map(|word| word.to_string()));
    Ok(words.chain(options.filter(|option| option != "-")).chain(["-i".into(), "+m".into()]).collect())
}

/// A shell's first start is no repair. A guest that is new cannot tell, but the journal can.
pub fn why_new(journal: &Journal, sandbox: i64, call: &CallRecord, last: Status) -> Option<String> {
    let how = match last {
        Status::Exited(code) => format!("had exited with {code}"),
        Status::Signaled(signal) => format!("had been killed by signal {signal}"),
        _ if journal.has_used_shell(sandbox, call).unwrap_or(false) => "had ended".into(),
        _ => return None,
    };
    Some(format!("the shell {:?} {how}", call.called.shell.as_deref().unwrap_or_default()))
}
