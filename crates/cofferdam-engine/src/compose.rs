//! Has Compose itself resolve a Compose file: its variables, `extends`, `include`, profiles and short forms.

use std::path::Path;
use std::process::{Output, Stdio};
use std::time::Duration;

use cofferdam_api::parse::read_settings_file;
use cofferdam_api::spec::Options;
use cofferdam_api::spec::compose::MAIN_NAMES;
use cofferdam_api::{Code, Error, Notifier, Result};
use serde_json::{Map, Value};

use crate::support::boxed;

const TIMEOUT: Duration = Duration::from_secs(120);
const INSTALL: &str =
    "Install version 2 or later, as the docker CLI's plugin or as docker-compose. It needs no engine.";
/// What Compose needs to run. A server shows a file no other variable of its own.
const TO_RUN: [&str; 3] = ["PATH", "HOME", "DOCKER_CONFIG"];

pub type Model = Map<String, Value>;

/// The model of `spec`'s Compose files.
#[boxed]
pub async fn resolve(spec: &Options, notifier: &Notifier) -> Result<Model> {
    spec.check_limits()?;
    let texts = spec.compose.iter().map(|file| read_settings_file(file)).collect::<Result<Vec<_>>>()?;
    let first = spec.compose.first().map_or(Path::new(""), |file| file).display();
    let Output { status, stdout, stderr } = match run("docker", &["compose"], spec).await? {
        Some(output) if output.status.success() || has_plugin().await => output,
        _ => run("docker-compose", &[], spec).await?.ok_or_else(|| {
            Error::new(Code::Unsupported, "reading a Compose file needs Docker Compose").with_hint(INSTALL)
        })?,
    };
    let stderr = String::from_utf8_lossy(&stderr);
    if !status.success() {
        let hint = "Mend what the cause names. `docker compose config` shows the same.";
        return Err(Error::invalid(format!("Compose cannot read {first}"), hint).with_cause(stderr));
    }
    // Above all, of a variable that is not set.
    let warnings = stderr.lines().filter_map(|line| line.split_once("msg=")).map(|(_, warning)| warning);
    for warning in
        warnings.filter(|warning| !warning.contains("`version`")).collect::<std::collections::BTreeSet<_>>()
    {
        notifier.say(format!(
            "Compose: {}",
            serde_json::from_str(warning).unwrap_or_else(|_| warning.to_owned())
        ));
    }
    // It prints a file that is to be read again, so each dollar sign is doubled.
    let mut model: Model = yaml(&String::from_utf8_lossy(&stdout).replace("$$", "$")).map_err(|error| {
        Error::new(Code::Unsupported, format!("Compose's account of {first} cannot be read"))
            .with_hint(INSTALL)
            .with_cause(error)
    })?;
    mark_first_service(&mut model, &texts);
    Ok(model)
}

fn yaml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, serde_saphyr::Error> {
    serde_saphyr::from_str(text)
}

/// `None` if there is no such program.
async fn run(program: &str, arguments: &[&str], spec: &Options) -> Result<Option<Output>> {
    let mut command = tokio::process::Command::new(program);
    if spec.tenant.is_some() {
        command
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| TO_RUN.iter().any(|kept| name == kept)));
    }
    command.args(arguments).args(["--project-name", "cofferdam"]).envs(&spec.compose_env);
    // Or `${NAME}` would put a secret's value into a service.
    command.envs(spec.secret.keys().map(|name| (name, cofferdam_api::spec::placeholder(name))));
    let files = spec.compose.iter().map(|file| ("--file", file));
    for (option, path) in
        files.chain(spec.compose_directory.iter().map(|folder| ("--project-directory", folder)))
    {
        command.arg(option).arg(path);
    }
    let running = command.arg("config").stdin(Stdio::null()).kill_on_drop(true).output();
    match tokio::time::timeout(TIMEOUT, running).await.unwrap_or_else(|late| Err(late.into())) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        output => output.map(Some).map_err(|error| {
            Error::new(Code::IoError, format!("{program} did not read the Compose file")).with_cause(error)
        }),
    }
}

async fn has_plugin() -> bool {
    let asking =
        tokio::process::Command::new("docker").args(["compose", "version"]).kill_on_drop(true).output();
    matches!(tokio::time::timeout(TIMEOUT, asking).await, Ok(Ok(output)) if output.status.success())
}

/// Compose sorts the services, so the files have to say which is the first.
fn mark_first_service(model: &mut Model, files: &[String]) {
    let Some(Value::Object(services)) = model.get_mut("services") else { return };
    let is_main =
        |(name, service): (&String, &Value)| MAIN_NAMES.contains(&&**name) || service["x-default"] == true;
    if services.iter().any(is_main) {
        return;
    }
    let written = files.iter().filter_map(|text| yaml::<Value>(text).ok()?["services"].as_object().cloned());
    let first = written.flatten().map(|(name, _)| name).find(|name| services.contains_key(name));
    if let Some(Value::Object(service)) = first.and_then(|name| services.get_mut(&name)) {
        service.insert("x-default".into(), true.into());
    }
}
