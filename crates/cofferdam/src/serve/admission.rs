//! From a tenant's request to a spec that the policy allows.

use cofferdam_api::spec::file::{self, Setting};
use cofferdam_api::spec::{BackendKind, DEFAULT_SHM_SIZE, DEFAULT_STORAGE_SIZE, Kind, Network, Options};
use cofferdam_api::text::clip;
use cofferdam_api::units::millis;
use cofferdam_api::{Code, Error, Result, Update};
use cofferdam_engine::StateFolder;
use serde_json::{Map, Value, json};

use super::policy::{OPEN, Policy, Quota};
use super::store::Usage;

/// The limit that a sandbox has if its spec names none.
fn unless_given(name: &str, spec: &Options) -> f64 {
    let has = |option| spec.first_set(&[option]).is_some();
    match name {
        "pids-limit" if !has("ssh") => spec.process_limit() as f64,
        "shm-size" if !has("ssh") => DEFAULT_SHM_SIZE as f64,
        "pids-limit" | "shm-size" => 0.0,
        "storage-size" if !has("kubernetes") => 0.0,
        "storage-size" => DEFAULT_STORAGE_SIZE as f64,
        _ => f64::INFINITY,
    }
}

fn forbidden(what: String, remedy: String) -> Error {
    Error::new(Code::Forbidden, format!("this server does not allow {what}")).with_hint(remedy)
}

fn choices(allowed: &[impl AsRef<str>]) -> String {
    match allowed.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => "Leave it out, or ask the operator to allow it in the policy.".into(),
        some => format!("It allows: {some}."),
    }
}

impl Policy {
    pub fn admit(
        &self,
        mut request: Map<String, Value>,
        tenant: &str,
        home: &StateFolder,
    ) -> Result<Options> {
        request.retain(|_, value| !value.is_null());
        let table = serde_json::from_value(request.into()).map_err(|error| {
            Error::invalid("an option has a value of the wrong kind", "Give text, numbers and lists of them.")
                .with_cause(error)
        })?;
        self.admit_settings(file::settings(&table)?, tenant, |spec| home.inherit(spec))
    }

    /// Each setting is judged as text, since applying one may read a file or a variable of the server's.
    pub(super) fn admit_settings(
        &self,
        asked: Vec<Setting>,
        tenant: &str,
        inherit: impl FnOnce(Options) -> Result<Options>,
    ) -> Result<Options> {
        asked.iter().try_for_each(|setting| self.check_setting(setting))?;
        let names_a_place = asked.iter().any(|(option, _)| ["container", "ssh"].contains(&option.name));
        let names_a_snapshot = asked.iter().any(|(option, _)| option.name == "snapshot");
        // A snapshot's options take the place of the defaults that a tenant could have replaced anyway.
        let gives_way = |name| match names_a_snapshot {
            true => name == "copy" || (OPEN.contains(&name) && name != "label"),
            false => names_a_place && ["image", "kubernetes"].contains(&name),
        };
        let defaults = self.defaults.iter().filter(|(option, _)| !gives_way(option.name));

        let labels: Vec<_> =
            self.defaults.iter().filter(|(option, _)| option.name == "label").cloned().collect();
        let given = file::apply(&defaults.cloned().chain(asked).collect::<Vec<_>>(), &self.folder)?;
        let mut spec = inherit(Options { tenant: Some(tenant.into()), ..given.clone() })?;
        let is_closed =
            |name: &String| !OPEN.contains(&name.as_str()) && !self.allow.contains_key(name.as_str());
        if let Some(name) = spec.differences(&given).into_iter().find(is_closed) {
            return Err(forbidden(format!("the snapshot's {name} any more"), choices(&[""; 0])));
        }
        spec.operator_labels = Some(file::apply(&labels, &self.folder)?.label);
        spec.check()?;
        self.check_place(&spec)?;
        let is_default = |image: &str| {
            self.defaults.iter().any(|(option, text)| option.name == "image" && text.trim() == image)
        };
        let is_allowed =
            |image: &str| is_default(image) || self.images.iter().any(|pattern| matches(pattern, image));
        if let Some(image) = spec.image.as_ref().filter(|image| !is_allowed(image)) {
            return Err(forbidden(format!("the image {image}"), choices(&self.images)));
        }
        self.bound(spec)
    }

    /// The longest time to live counts from when the sandbox was made, or updates could renew it for ever.
    pub fn admit_update(&self, update: &Update, age_ms: u64) -> Result<()> {
        let maximum = file::apply(&self.maximum, &self.folder)?;
        for (name, asked, spent, most) in
            [("ttl", update.ttl, age_ms, maximum.ttl), ("idle", update.idle, 0, maximum.idle)]
        {
            if let Some((asked, most)) = asked.zip(most)
                && asked.is_none_or(|asked| millis(asked) + spent > most)
            {
                let left = most.saturating_sub(spent) / 1_000;
                return Err(forbidden(
                    format!("so high a {name}"),
                    format!("The most that this sandbox can have now is {left}s."),
                ));
            }
        }
        Ok(())
    }

    pub(super) fn check_setting(&self, (option, text): &Setting) -> Result<()> {
        let name = option.name;
        if name == "env" && !text.contains('=') {
            return Err(forbidden(
                "a variable to be taken from its own environment".into(),
                "Write NAME=VALUE.".into(),
            ));
        }
        let is_off = option.kind == Kind::Switch && text.eq_ignore_ascii_case("false");
        let allowed = self.allow.get(name).map_or(&[][..], Vec::as_slice);
        if OPEN.contains(&name) || is_off || allowed.iter().any(|value| value == "*" || value == text) {
            return Ok(());
        }
        Err(forbidden(format!("{name} = {:?}", clip(text, 200)), choices(allowed)))
    }

    fn check_place(&self, spec: &Options) -> Result<()> {
        let backend = match spec.backend() {
            // Allowing the option has allowed these.
            BackendKind::Ssh | BackendKind::ExistingContainer => return Ok(()),
            BackendKind::Kubernetes => "kubernetes",
            BackendKind::Docker => "docker",
            BackendKind::Local => "local",
        };
        if !self.backends.contains(&backend) {
            let remedy =
                format!("{} An image makes a container, and with kubernetes a pod.", choices(&self.backends));
            return Err(forbidden(format!("the backend {backend}"), remedy));
        }
        let networks = [Some(&spec.network), spec.setup_network.then_some(&Network::On)];
        for network in networks.into_iter().flatten().filter(|network| **network != Network::None) {
            let is_shared = backend == "local" && *network == Network::On;
            let name = if is_shared { "host" } else { network.name() };
            if !self.networks.iter().any(|allowed| allowed == name) {
                let local = "A local sandbox's network would be the host's. Give an image, for a container.";
                let remedy = if is_shared { local.into() } else { choices(&self.networks) };
                let what = if is_shared {
                    "a local sandbox a network".into()
                } else {
                    format!("the network {name}")
                };
                return Err(forbidden(what, remedy));
            }
        }
        Ok(())
    }

    pub(super) fn bound(&self, mut spec: Options) -> Result<Options> {
        let (asked, maximum) = (json!(spec), json!(file::apply(&self.maximum, &self.folder)?));
        for (option, text) in &self.maximum {
            let (name, field) = (option.name, option.name.replace('-', "_"));
            let (asked, most) = (asked[&field].as_f64(), maximum[&field].as_f64().unwrap_or(f64::MAX));
            if asked.is_some_and(|asked| asked > most) {
                return Err(forbidden(format!("so high a {name}"), format!("The maximum is {text}.")));
            }
            if asked.is_none() && unless_given(name, &spec) > most {
                option.apply(&mut spec, text, &self.folder)?;
            }
        }
        // Less would end in an error that blames the backend.
        spec.start_timeout = spec.start_timeout.map(|ms| ms.max(1_000));
        Ok(spec)
    }
}

impl Quota {
    pub fn check_limited(&self, spec: &Options) -> Result<()> {
        let unmeasured = [
            ("memory", self.memory.is_some() && spec.memory.is_none()),
            ("cpus", self.cpus.is_some() && spec.cpus.is_none()),
        ];
        match unmeasured.into_iter().find(|(_, is_so)| *is_so) {
            Some((name, _)) => Err(forbidden(
                format!("a sandbox with no {name} limit"),
                format!("Give {name}: you have a quota of it."),
            )),
            None => Ok(()),
        }
    }

    pub fn allow(&self, total: Usage) -> Result<()> {
        let quota = match (self.memory, self.cpus) {
            _ if total.sandboxes > self.sandboxes.into() => format!("{} sandboxes", self.sandboxes),
            (Some(memory), _) if total.memory > memory => format!("{memory} bytes of memory"),
            (_, Some(cpus)) if total.cpus > cpus + 1e-6 => format!("{cpus} cpus"),
            _ => return Ok(()),
        };
        Err(Error::new(Code::LimitExceeded, format!("this would pass your quota of {quota}"))
            .with_hint("Remove a sandbox first."))
    }
}

fn matches(pattern: &str, text: &str) -> bool {
    let parts: Vec<String> = pattern.split('*').map(regex::escape).collect();
    regex::Regex::new(&format!("^{}$", parts.join(".*"))).is_ok_and(|pattern| pattern.is_match(text))
}
