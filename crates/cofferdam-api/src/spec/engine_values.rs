//! The values of options that go to an engine much as `docker run` takes them.

use std::net::IpAddr;

use super::names::{engine_name, sandbox_path};
use crate::error::{Error, Result};

fn invalid(text: &str, what: &str, form: &str) -> Error {
    Error::invalid(format!("{text:?} is not {what}"), format!("Write it as {form}."))
}

pub fn pair(text: &str) -> Result<(String, String)> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into())).ok_or_else(|| invalid(text, "a pair", "KEY=VALUE"))
}

pub fn address(text: &str) -> Result<IpAddr> {
    text.trim().trim_matches(['[', ']']).parse().map_err(|_| invalid(text, "an address", "192.0.2.1"))
}

pub fn host(text: &str) -> Result<(String, String)> {
    let (name, given) = text.split_once(['=', ':']).ok_or_else(|| invalid(text, "a host", "NAME=ADDRESS"))?;
    let address = if given == "host-gateway" { given.into() } else { address(given)?.to_string() };
    Ok((engine_name("host", name)?, address))
}

pub fn tmpfs(text: &str) -> Result<(String, String)> {
    let (path, options) = text.split_once(':').unwrap_or((text, ""));
    Ok((sandbox_path(path)?, options.into()))
}

/// With its soft and its hard limit.
pub fn ulimit(text: &str) -> Result<(String, (i64, i64))> {
    let (name, limits) = pair(text)?;
    let (soft, hard) = limits.split_once(':').unwrap_or((&limits, &limits));
    let limits = soft.parse().ok().zip(hard.parse().ok());
    Ok((name, limits.ok_or_else(|| invalid(text, "a limit", "nofile=1024:4096"))?))
}

pub fn gpus(text: &str) -> Result<String> {
    let plain = text.trim().trim_matches('"');
    let is_known =
        plain == "all" || plain.starts_with("device=") || plain.parse::<u8>().is_ok_and(|count| count > 0);
    is_known.then(|| plain.into()).ok_or_else(|| invalid(text, "a choice of GPUs", "all, 2 or device=0,1"))
}

/// An engine takes a seccomp profile's text, which only its own command line reads from a file.
pub fn security_option(text: &str) -> Result<String> {
    match text.split_once(['=', ':']) {
        Some(("seccomp", "unconfined") | ("apparmor" | "label", _)) => Ok(text.into()),
        _ => Err(invalid(
            text,
            "a security option that a sandbox can have",
            "seccomp=unconfined, apparmor=PROFILE or label=OPTION",
        )),
    }
}
