//! From a tenant's request to a spec that the policy allows.

use cofferdam_api::spec::file::{self, Setting};
use cofferdam_api::spec::{
    BackendKind, DEFAULT_SHM_SIZE, DEFAULT_STORAGE_SIZE, Kind, Options, compose, destination,
};
use cofferdam_api::text::clip;
use cofferdam_api::units::millis;
use cofferdam_api::{Code, Error, Result, Update};
use cofferdam_engine::StateFolder;
use cofferdam_engine::build_context::UPLOADED;
use serde_json::{Map, Value, json};

use super::policy::{OPEN, Policy, Quota, choices, forbidden};
use super::store::Usage;

/// The limit that a sandbox has if its spec names none.
fn unless_given(name: &str, spec: &Options) -> f64 {
    let has = |option| spec.first_set(&[option]).is_some();
    match name {
        "pids-limit" if !has("ssh") && !has("kubernetes") => spec.process_limit() as f64,
        "shm-size" if !has("ssh") => DEFAULT_SHM_SIZE as f64,
        "pids-limit" | "shm-size" => 0.0,
        "storage-size" if !has("kubernetes") => 0.0,
        "storage-size" => DEFAULT_STORAGE_SIZE as f64,
        _ => f64::INFINITY,
    }
}

impl Policy {
    pub async fn admit(
        &self,
        mut request: Map<String, Value>,
        tenant: &str,
        home: &StateFolder,
    ) -> Result<Options> {
        request.retain(|_, value| !value.is_null());
        let sent = request.get("compose").and_then(Value::as_object).cloned();
        request.retain(|name, _| name != "compose" || sent.is_none());
        let table = serde_json::from_value(request.into()).map_err(|error| {
            Error::invalid("an option has a value of the wrong kind", "Give text, numbers and lists of them.")
                .with_cause(error)
        })?;
        let asked = file::settings(&table)?;
        if sent.is_none() && asked.iter().all(|(option, _)| option.name != "compose") {
            return self.admit_settings(asked, tenant, Some(home));
        }
        asked.iter().try_for_each(|setting| self.check_setting(setting))?;
        let given = Options { tenant: Some(tenant.into()), ..file::apply(&asked, &self.folder)? };
        let model = match sent {
            Some(model) => model,
            None => cofferdam_engine::compose::resolve(&given, &Default::default()).await?,
        };
        self.judge(compose::group(model, &given, |settings| self.apply(settings, tenant, Some(home)))?)
    }

    /// With no `home`, a snapshot is not looked up.
    pub(super) fn admit_settings(
        &self,
        asked: Vec<Setting>,
        tenant: &str,
        home: Option<&StateFolder>,
    ) -> Result<Options> {
        let given = self.apply(asked, tenant, home)?;
        let mut spec = home.map_or(Ok(given.clone()), |home| home.inherit(given.clone()))?;
        // A group's members have been judged for all else that makes them so.
        let is_closed = |name: &String| {
            !OPEN.contains(&name.as_str())
                && !["compose", "build"].contains(&name.as_str())
                && !self.allow.contains_key(name.as_str())
        };
        for (position, inherited) in spec.with_others().enumerate() {
            if let Some(name) =
                inherited.differences(&given.for_service(position == 0)).into_iter().find(is_closed)
            {
                return Err(forbidden(format!("the snapshot's {name} any more"), choices(&[""; 0])));
            }
        }
        if spec.snapshot.is_some() {
            self.give_secrets_to(&mut spec)?;
        }
        self.judge(spec)
    }

    /// Each setting is judged as text, since applying one may read a file or a variable of the server's.
    fn apply(&self, mut asked: Vec<Setting>, tenant: &str, home: Option<&StateFolder>) -> Result<Options> {
        asked.iter().try_for_each(|setting| self.check_setting(setting))?;
        let names = |wanted: &[&str]| asked.iter().any(|(option, _)| wanted.contains(&option.name));
        // A snapshot's options take the place of the defaults that a tenant could have replaced anyway.
        let gives_way = |name| match name {
            _ if names(&["snapshot"]) => {
                ["copy", "build", "dockerfile"].contains(&name) || (OPEN.contains(&name) && name != "label")
            }
            "image" | "build" | "dockerfile" | "target" => names(&["container", "ssh", "build", "image"]),
            "kubernetes" => names(&["container", "ssh"]),
            // Or a list that is meant as a limit would only add to what the default opens.
            "network" | "allow" => names(&["network", "allow"]),
            "secret" => asked
                .iter()
                .any(|(option, text)| option.name == "network" && text.trim().eq_ignore_ascii_case("none")),
            _ => false,
        };
        let mut settings =
            Vec::from_iter(self.defaults.iter().filter(|(option, _)| !gives_way(option.name)).cloned());
        let upload = asked
            .extract_if(.., |(option, text)| option.name == "build" && text.starts_with(UPLOADED))
            .last();
        settings.append(&mut asked);
        let mut spec = Options { tenant: Some(tenant.into()), ..file::apply(&settings, &self.folder)? };
        if let Some((_, name)) = upload {
            let missing = || {
                Error::invalid(format!("the server has no upload {:?}", clip(&name, 100)), "Upload it again.")
            };
            [spec.build, spec.dockerfile] =
                home.and_then(|home| home.uploaded(tenant, &name)).ok_or_else(missing)?.map(Some);
        }
        Ok(spec)
    }

    /// Judges a sandbox, or each service of a group as one.
    fn judge(&self, mut spec: Options) -> Result<Options> {
        let is_own_place = !matches!(spec.backend(), BackendKind::Ssh | BackendKind::ExistingContainer);
        spec.settle_gateway(is_own_place && !self.names_network("on"));
        let others = std::mem::take(&mut spec.others);
        let in_service = |options: Options| {
            let service = options.member.as_ref().map(|member| format!("services.{}", member.service));
            self.judge_one(options).map_err(|error| service.iter().fold(error, Error::at))
        };
        let main = in_service(spec)?;
        let others =
            others.into_iter().map(|other| Ok(in_service(other)?.with_lifetime_of(&Options::default())));
        Ok(Options { others: others.collect::<Result<_>>()?, ..main })
    }

    fn judge_one(&self, mut spec: Options) -> Result<Options> {
        let labels =
            Vec::from_iter(self.defaults.iter().filter(|(option, _)| option.name == "label").cloned());
        spec.operator_labels = Some(file::apply(&labels, &self.folder)?.label);
        spec.operator_network = Some(self.operator_network(&spec)?);
        self.check_network(&spec)?;
        spec.check()?;
        self.check_place(&spec)?;
        let is_default = |image: &str| {
            self.defaults.iter().any(|(option, text)| option.name == "image" && text.trim() == image)
        };
        let is_allowed =
            |image: &str| is_default(image) || self.images.iter().any(|pattern| matches(pattern, image));
        if let Some(image) = spec.image.as_ref().filter(|image| spec.built.is_none() && !is_allowed(image)) {
            return Err(forbidden(format!("the image {image}"), choices(&self.images)));
        }
        if spec.build.is_some() && !self.names_network("on") {
            spec.build_network.get_or_insert("none".into());
        }
        if let Some(member) = &mut spec.member {
            member.usual_capabilities.retain(|name| self.allows("cap-add", name));
            member.usual_setuid &= self.allows("allow-setuid", "true");
        }
        self.bound(spec)
    }

    fn allows(&self, option: &str, text: &str) -> bool {
        self.allow
            .get(option)
            .is_some_and(|allowed| allowed.iter().any(|value| value == "*" || value == text))
    }

    pub fn check_building(&self) -> Result<()> {
        let remedy = "Give an image, or ask the operator to put build = true under [allow] in the policy.";
        self.allow.get("build").map(drop).ok_or_else(|| forbidden("build".into(), remedy.into()))
    }

    /// The longest time to live counts from when the sandbox was made, or updates could renew it for ever.
    pub fn admit_update(&self, update: &Update, age_ms: u64) -> Result<()> {
        update.allow.iter().try_for_each(|text| self.check_hosts(&destination::entries(text)?))?;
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
        if name == "build" {
            self.check_building()?;
        }
        if name == "secret" && !text.rsplit_once('@').is_none_or(|(variable, _)| variable.contains('=')) {
            return Err(forbidden(
                "a secret to be taken from its own environment".into(),
                "Write NAME=VALUE@HOST.".into(),
            ));
        }
        if ["env", "build-arg", "compose-env"].contains(&name) && !text.contains('=') {
            return Err(forbidden(
                "a variable to be taken from its own environment".into(),
                "Write NAME=VALUE.".into(),
            ));
        }
        let is_harmless = match name {
            "build" => text.starts_with(UPLOADED),
            "build-network" => text == "none",
            _ => option.kind == Kind::Switch && text.eq_ignore_ascii_case("false"),
        };
        if OPEN.contains(&name) || is_harmless || self.allows(name, text) {
            return Ok(());
        }
        let allowed = self.allow.get(name).map_or(&[][..], Vec::as_slice);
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
        if let Some(most) =
            self.usual_memory.filter(|_| matches!(spec.backend(), BackendKind::Local | BackendKind::Docker))
        {
            if spec.memory.is_some_and(|asked| asked > most) {
                return Err(forbidden("so high a memory".into(), format!("The maximum is {}m.", most >> 20)));
            }
            spec.operator_memory = Some(most);
        }
        // Less would end in an error that blames the backend.
        spec.start_timeout = spec.start_timeout.map(|ms| ms.max(1_000));
        Ok(spec)
    }
}

impl Quota {
    pub fn check_limited(&self, spec: &Options) -> Result<()> {
        let unmeasured = [
            ("memory", self.memory.is_some() && spec.with_others().any(|spec| spec.memory.is_none())),
            ("cpus", self.cpus.is_some() && spec.with_others().any(|spec| spec.cpus.is_none())),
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
