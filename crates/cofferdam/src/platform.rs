use cofferdam_protocol::{Answer, Question};
use serde::Serialize;

use crate::desktop::Display;
use crate::error::Result;
use crate::files::Done;
use crate::sandbox::Sandbox;
use crate::supervisor::explain;
use crate::text::clip;

/// What commands in a sandbox find around them.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Platform {
    /// Always `linux`.
    pub os: String,
    /// As `/etc/os-release` names it.
    pub distribution: Option<String>,
    /// The kernel's release.
    pub kernel: String,
    /// As `uname -m` gives it.
    pub architecture: String,
    /// Who commands run as: a name, or else a number.
    pub user: String,
    /// That user's id.
    pub uid: u32,
    /// That user's group.
    pub gid: u32,
    /// That user's home folder.
    pub home: String,
    /// What runs scripts: `bash`, `sh`, or the sandbox's interpreter.
    pub shell: String,
    /// Where commands start.
    pub workspace: String,
    /// `none`, `on`, `host` or a network's name.
    pub network: String,
    /// The X11 displays that the user can reach, the default first.
    pub displays: Vec<Display>,
}

impl Sandbox {
    /// Asks the sandbox what it is. It needs no program there.
    pub async fn platform(&self) -> Result<Done<Platform>> {
        let mut done = self.ask(Question::Platform).await?;
        let found = self.platform_in(done.value.clone())?;
        let shell = self.shell_of(&found);
        let displays = self.desktop().displays().await.map_err(|error| error.after(done.repairs.clone()))?;
        done.repairs.extend(displays.repairs);
        done.generation = displays.generation;
        let (layout, short) = (&self.record().layout, |text: String| clip(&text, 200));
        Ok(done.map(|_| Platform {
            os: "linux".into(),
            distribution: found.distribution.map(short),
            kernel: short(found.kernel),
            architecture: short(found.architecture),
            user: found.user.map_or(found.uid.to_string(), short),
            uid: found.uid,
            gid: found.gid,
            home: short(found.home),
            shell,
            workspace: layout.workspace.clone(),
            network: layout.network.clone(),
            displays: displays.value,
        }))
    }

    /// As [`Platform::shell`], for less.
    #[cfg(feature = "cli")]
    pub(crate) async fn shell(&self) -> Result<String> {
        Ok(self.shell_of(&self.platform_in(self.ask(Question::Platform).await?.value)?))
    }

    fn platform_in(&self, answer: Answer) -> Result<cofferdam_protocol::Platform> {
        match answer {
            Answer::Platform(found) => Ok(found),
            _ => Err(explain::violation(self.name(), "it answered another question")),
        }
    }

    fn shell_of(&self, found: &cofferdam_protocol::Platform) -> String {
        let default = || if found.shell.as_deref() == Some("bash") { "bash" } else { "sh" }.into();
        self.record().spec.interpreter.as_ref().map_or_else(default, |words| words.join(" "))
    }
}
