//! Errors for a reader who has tools and no command line.

use cofferdam_api::{Code, Door, Error, Ran};

use super::prose;

/// These hints quote the file, which must stay as it is.
fn quotes_a_file(error: &Error) -> bool {
    matches!(error.code(), Code::EditNoMatch | Code::EditAmbiguous)
}

pub fn explain(error: &Error) -> String {
    let replayed = if error.replayed() { prose::REPLAYED } else { "" };
    let mut text = format!("{replayed}{}Error {error}.\n", prose::repairs(error.repairs()));
    let hint = error.clone().worded(Door::Tools).hint().to_owned();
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
    } else if let Some(id) = error.id_to_repeat() {
        let wait = serde_json::json!({"action": "wait", "id": id});
        text += &format!(
            "\nIt may have taken effect. If it was a command, do not run it again: job {wait} gives its result."
        );
    }
    text
}
