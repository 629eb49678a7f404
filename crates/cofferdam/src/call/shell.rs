//! Which program is a lasting shell, how it is started, and why it had to be.

use cofferdam_guest::protocol::Status;

use crate::error::{Code, Error, Result};
use crate::journal::{Call, Journal};
use crate::spec::Options;

/// The programs to try in turn: the sandbox's interpreter if one was chosen, and else bash, then sh.
pub fn candidates(spec: &Options) -> Result<Vec<Vec<String>>> {
    match &spec.interpreter {
        Some(interpreter) => Ok(vec![interactive(interpreter)?]),
        None => ["bash", "sh"].into_iter().map(|shell| interactive(&[shell.into()])).collect(),
    }
}

/// Turns `bash -lc` into `bash --norc --noediting -l -i +m`.
fn interactive(interpreter: &[String]) -> Result<Vec<String>> {
    let name = |word: &String| word.rsplit('/').next().unwrap_or_default().to_owned();
    let Some(position) =
        interpreter.iter().position(|word| ["sh", "bash", "dash", "ash"].contains(&name(word).as_str()))
    else {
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
pub fn why_new(journal: &Journal, sandbox: i64, call: &Call, last: Status) -> Option<String> {
    let how = match last {
        Status::Exited(code) => format!("had exited with {code}"),
        Status::Signaled(signal) => format!("had been killed by signal {signal}"),
        _ if journal.has_used_shell(sandbox, call).unwrap_or(false) => "had ended".into(),
        _ => return None,
    };
    Some(format!("the shell {:?} {how}", call.called.shell.as_deref().unwrap_or_default()))
}
