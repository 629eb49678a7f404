//! Errors for a reader who has tools and no command line.

use super::prose;
use crate::error::{Code, Error, Ran};

/// The command line's words in hints, and the tools' words for the same.
const REWORDINGS: &[(&str, &str)] = &[
    ("Pass --mkdir", "Pass mkdir: true"),
    ("pass --fixed-strings", "pass fixed_strings: true"),
    ("`cofferdam jobs`", "job with action list"),
    ("`cofferdam wait`", "job with action wait"),
    ("`cofferdam output`", "action output"),
    ("`cofferdam files`", "list_files"),
    ("run it with -t", "run it with tty: true"),
    ("with -d and -i, or with -t", "with interactive: true, or with tty: true"),
    ("pass it with -c", "pass it as command"),
    ("after -- instead of -c", "as argv instead of command"),
    (" with -u", ""),
    ("Leave out -u", "Leave out user"),
    ("Lower --max-output, and stream the output instead", "Lower max_output"),
    ("Read a range of it, or raise --max-bytes", "Read fewer lines, or use a command"),
];

/// These hints quote the file, which must stay as it is.
fn quotes_a_file(error: &Error) -> bool {
    matches!(error.code(), Code::EditNoMatch | Code::EditAmbiguous)
}

pub fn hint(error: &Error) -> String {
    reworded(error, REWORDINGS)
}

pub fn reworded(error: &Error, rewordings: &[(&str, &str)]) -> String {
    let rewordings = rewordings.iter().filter(|_| !quotes_a_file(error));
    rewordings.fold(error.hint().into(), |hint: String, (theirs, ours)| hint.replace(theirs, ours))
}

pub fn explain(error: &Error) -> String {
    let replayed = if error.replayed() { prose::REPLAYED } else { "" };
    let mut text = format!("{replayed}{}Error {error}.\n", prose::repairs(error.repairs()));
    let hint = hint(error);
    // Whoever sent no token is outside already.
    let is_for_caller = quotes_a_file(error) || error.code() == Code::Unauthorized;
    if !is_for_caller && (hint.contains("`cofferdam ") || hint.contains(" --")) {
        text += "For the user, outside the sandbox: ";
    }
    text += &hint;
    let is_of_a_file = matches!(
        error.code(),
        Code::PermissionDenied | Code::NotFound | Code::IsDirectory | Code::NoSpace | Code::AlreadyExists
    );
    if error.code() == Code::ProgramNotFound {
        text += &format!("\n{}", prose::START_UP_FILES);
    } else if error.code() == Code::InputClosed {
        text += "\nAction kill ends it, or sends it a signal.";
    } else if error.ran() == Ran::Maybe && is_of_a_file {
        text += "\nA part of it was done. Look before you go on.";
    } else if let (Ran::Maybe, Some(id), false) =
        (error.ran(), error.id(), error.code() == Code::SandboxNotFound)
    {
        let wait = serde_json::json!({"action": "wait", "id": id});
        text += &format!(
            "\nIt may have taken effect. If it was a command, do not run it again: job {wait} gives its result."
        );
    }
    text
}
