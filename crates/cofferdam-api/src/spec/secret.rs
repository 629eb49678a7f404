//! `--secret`: a value that stays on the host, and the hosts that may be sent it. Errors never quote a value.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::{destination, env_file};
use crate::error::{Error, Result};
use crate::text::{clip, digest};

/// A shorter value would be found by chance in responses, and scrubbed from them.
const SHORTEST: usize = 8;
const FORM: &str = "Write NAME@HOST, such as OPENAI_API_KEY@api.openai.com.";

/// By name. These are left out wherever options are stored or shown.
#[derive(Clone, Default, PartialEq)]
pub struct SecretValues(pub BTreeMap<String, String>);

impl fmt::Debug for SecretValues {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.0.keys()).finish()
    }
}

/// What the sandbox has in place of the value. It is no secret: only that sandbox's gateway makes anything of it.
pub fn placeholder(name: &str) -> String {
    format!("cofferdam-secret-{:.24}", digest(name.as_bytes()))
}

/// `NAME[=VALUE]@HOST[,HOST]`, as name, value and hosts.
pub(super) fn parse(text: &str) -> Result<(String, String, BTreeSet<String>)> {
    let (variable, hosts) =
        text.trim().rsplit_once('@').ok_or_else(|| Error::invalid("it names no host", FORM))?;
    let name = variable.split('=').next().unwrap_or_default().trim();
    if name.contains('@') {
        return Err(Error::invalid("it names more than one secret", "Repeat --secret for each."));
    }
    // It may be the value itself, after a stray `$`.
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err(Error::invalid(
            "it does not begin with a variable's name",
            format!("{FORM} Leave out the $."),
        ));
    }
    let hosts =
        destination::entries(hosts).map_err(|_| Error::invalid("what follows the @ is not a host", FORM))?;
    let given = variable.split_once('=').map(|(_, value)| format!("{name}={value}"));
    let (_, value) = env_file::variable(given.as_deref().unwrap_or(name))?.unwrap_or_default();
    let shown =
        if name.bytes().any(|byte| byte.is_ascii_lowercase()) { clip(name, 8) } else { clip(name, 100) };
    match value.trim() {
        "" => {
            Err(Error::invalid(format!("${shown} is empty or not set"), "Export it where this command runs."))
        }
        value if value.contains(char::is_control) => Err(Error::invalid(
            format!("${shown} has a line break or another control character"),
            "A secret goes into an HTTP header, which cannot hold one.",
        )),
        value if value.starts_with("${") && value.ends_with('}') => Err(Error::invalid(
            format!("${shown} holds a ${{…}} that nothing has expanded"),
            "Put the value itself there.",
        )),
        value if value.len() < SHORTEST => Err(Error::invalid(
            format!("${shown} has fewer than {SHORTEST} bytes, so scrubbing it would garble responses"),
            "Pass a dummy key with -e.",
        )),
        value => Ok((name.into(), value.into(), hosts)),
    }
}
