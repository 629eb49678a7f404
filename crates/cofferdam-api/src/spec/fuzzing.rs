use super::options::Options;
use super::{env_file, file};

/// An input is read as an env file, and as a spec.
pub fn spec_files(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    text.lines().for_each(variable_is_from_its_line);
    let Some(mut settings) = text.parse().ok().and_then(|table| file::settings(&table).ok()) else {
        return false;
    };
    // It would read whichever file the input names.
    settings.retain(|(option, _)| option.name != "env-file");
    let Ok(spec) = file::apply(&settings, "/nowhere".as_ref()) else { return false };
    let kept: Options = serde_json::from_str(&serde_json::to_string(&spec).unwrap()).unwrap();
    assert_eq!(kept.differences(&spec), [""; 0], "a repeat of `up` would be in conflict with the journal");
    spec.check().is_ok()
}

fn variable_is_from_its_line(line: &str) {
    if let Ok(Some((name, value))) = env_file::line(line.trim()) {
        assert!(!name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0'));
        assert!(
            line.split_once('=').is_none_or(|(left, right)| left.contains(&name) && right.contains(&value))
        );
    }
    if !line.contains(['\'', '\0']) {
        let quoted = env_file::line(&format!("NAME='{line}' # a comment")).unwrap();
        assert_eq!(quoted, Some(("NAME".into(), line.into())));
    }
}

#[cfg(test)]
#[path = "../../../../.fuzz/replay.rs"]
mod replay;

#[test]
fn it_holds_on_its_seeds() {
    replay::replay("spec_files", spec_files);
}
