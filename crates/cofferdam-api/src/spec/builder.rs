//! Sandbox options as a caller gives them, for this machine or for a server.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::file;
use super::options::Options;
use super::table::{Kind, SandboxOption, find};
use crate::error::Result;
use crate::parse::host_path;

/// The options of a sandbox. The default is a local one.
///
/// Options have the command line's long names and take the same text:
///
/// ```
/// let spec = cofferdam_api::Spec::image("debian:bookworm").with("memory", "512m")?.with("env", "CI=true")?;
/// # Ok::<(), cofferdam_api::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Spec {
    options: Options,
    /// As they were typed. A server's policy judges the text, and its paths are the server's.
    typed: Map<String, Value>,
}

impl Spec {
    /// A sandbox of Linux namespaces, with the host's programs read-only.
    pub fn local() -> Self {
        Self::default()
    }

    /// A new container of this image.
    pub fn image(image: impl Into<String>) -> Self {
        Self::of_place(Options { image: Some(image.into()), ..Options::default() })
    }

    /// A container that exists already. It is never recreated or removed.
    pub fn container(container: impl Into<String>) -> Self {
        Self::of_place(Options { container: Some(container.into()), ..Options::default() })
    }

    /// A folder on an SSH host, which is its own boundary. `destination` is as `ssh` takes it.
    pub fn ssh(destination: impl Into<String>) -> Self {
        Self::of_place(Options { ssh: Some(destination.into()), ..Options::default() })
    }

    /// A pod of this image, in the cluster of the kubeconfig or the one that this process runs in.
    pub fn kubernetes(image: impl Into<String>) -> Self {
        Self::of_place(Options { kubernetes: true, ..Self::image(image).options })
    }

    /// A new container, built from a Dockerfile or from the folder that has one.
    pub fn build(path: impl AsRef<Path>) -> Result<Self> {
        Self::default().with("build", &path.as_ref().to_string_lossy())
    }

    /// A group, with a sandbox for each service of a Compose file.
    pub fn compose(file: impl AsRef<Path>) -> Result<Self> {
        Self::default().with("compose", &file.as_ref().to_string_lossy())
    }

    /// The files of a snapshot, by its id or its label, and its options wherever no others are set.
    pub fn snapshot(snapshot: impl Into<String>) -> Self {
        Self::of_place(Options { snapshot: Some(snapshot.into()), ..Options::default() })
    }

    fn of_place(options: Options) -> Self {
        let fields = json!(options);
        let typed = options
            .differences(&Options::default())
            .into_iter()
            .map(|name| (name.clone(), fields[name].clone()));
        Self { typed: typed.collect(), options }
    }

    /// The options in a TOML file. Relative paths in it start at the file's folder.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let (path, mut spec) = (host_path(path.as_ref()), Self::default());
        let (table, folder) = (file::table(&path)?, path.parent().unwrap_or(Path::new(".")));
        let read = file::settings(&table).and_then(|settings| {
            settings.iter().try_for_each(|(option, text)| {
                spec.apply(option, text, folder).map_err(|error| error.at(option.name))
            })
        });
        read.map(|()| spec).map_err(|error| error.at(path.display()))
    }

    /// Sets an option. One that may be repeated gains a value; a switch takes `true` or `false`.
    pub fn set(&mut self, option: &str, value: &str) -> Result<()> {
        let option = find(option)?;
        self.apply(option, value, Path::new(".")).map_err(|error| error.at(format_args!("--{}", option.name)))
    }

    /// [`set`](Self::set), for chaining.
    pub fn with(mut self, option: &str, value: &str) -> Result<Self> {
        self.set(option, value).map(|()| self)
    }

    fn apply(&mut self, option: &SandboxOption, text: &str, folder: &Path) -> Result<()> {
        option.apply(&mut self.options, text, folder)?;
        match (option.name, option.kind) {
            ("env" | "env-file" | "build-arg" | "secret", _) => {}
            (name, Kind::Many(_)) => {
                let texts = self.typed.entry(name).or_insert(json!([])).as_array_mut();
                texts.into_iter().for_each(|texts| texts.push(text.into()));
            }
            (name, _) => drop(self.typed.insert(name.into(), text.into())),
        }
        Ok(())
    }

    /// What it comes to on this machine.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// As a server takes it. Variables have been read here, where the caller has them.
    pub fn for_server(&self) -> Map<String, Value> {
        let variables = [("env", &self.options.env), ("build-arg", &self.options.build_arg)];
        let given = variables.into_iter().filter(|(_, pairs)| !pairs.is_empty());
        let secret = |(name, value): (&String, &String)| {
            format!("{name}={value}@{}", Vec::from_iter(self.options.secret[name].iter().cloned()).join(","))
        };
        let secrets = Vec::from_iter(self.options.secret_values.0.iter().map(secret));
        let secrets = (!secrets.is_empty()).then(|| ("secret".into(), json!(secrets)));
        let given = given.map(|(name, pairs)| (name.into(), json!(pairs)));
        self.typed.clone().into_iter().chain(given).chain(secrets).collect()
    }
}
