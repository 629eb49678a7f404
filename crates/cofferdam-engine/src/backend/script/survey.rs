//! What a shell finds around itself: the machine, the user and the environment.

use cofferdam_api::{Code, Error, Result};

use super::{Ran, Script};

/// Variables of one session or one pod, which would be wrong in the next. A trailing `_` takes all that follow.
const PASSING: &[&str] =
    &["HOSTNAME", "KUBERNETES_PORT", "KUBERNETES_SERVICE_", "OLDPWD", "PWD", "SHLVL", "SSH_", "XDG_SESSION_"];

#[cfg_attr(not(feature = "kubernetes"), allow(dead_code))]
pub struct Survey {
    pub architecture: String,
    /// `UID` or `UID:GID`.
    pub user: String,
    pub home: String,
    pub directory: String,
    pub env: Vec<(String, String)>,
}

impl Survey {
    pub fn script() -> Script {
        Script::new(include_str!("survey.sh"), &[])
    }

    pub fn read(ran: &Ran) -> Result<Self> {
        let text = ran.text();
        let mut fields = text.split('\0');
        let [system, architecture, user, home, directory] =
            std::array::from_fn(|_| fields.next().unwrap_or_default().to_owned());
        if system != "Linux" {
            let error = Error::new(Code::Unsupported, "the guest needs Linux").with_cause(system);
            return Err(error.with_hint("Choose a Linux host."));
        }
        let lasts = |name: &str| name != "_" && !PASSING.iter().any(|passing| is_covered(name, passing));
        let env = fields.filter_map(|pair| pair.split_once('=')).filter(|(name, _)| lasts(name));
        let env = env.map(|(name, value)| (name.into(), value.into())).collect();
        Ok(Self { architecture, user, home, directory, env })
    }

    #[cfg(feature = "kubernetes")]
    pub fn is_root(&self) -> bool {
        self.user.split(':').next() == Some("0")
    }
}

fn is_covered(name: &str, passing: &str) -> bool {
    name.strip_prefix(passing)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('_') || passing.ends_with('_'))
}
