//! What every command has to hand.

use cofferdam_api::{Error, Result};

use super::console::Console;
use super::interrupt::Interrupt;
use crate::Home;
use crate::builder::apply;

pub struct Context {
    pub console: Console,
    pub interrupt: Interrupt,
    pub patience: Option<std::time::Duration>,
    /// The server that commands go through, and whether `--url` named it and not the environment.
    pub url: Option<(String, bool)>,
}

impl Context {
    /// JSON, or else the repairs on stderr and whatever `plainly` prints.
    pub fn report(&self, result: &impl serde::Serialize, repairs: &[crate::Repair], plainly: impl FnOnce()) {
        self.console.clear_progress();
        if self.console.json {
            self.console.print_json(result);
        } else {
            self.console.repairs(repairs);
            plainly();
        }
    }

    /// Drops `work` at Ctrl-C, and gives what it started a moment to wind down.
    pub async fn until_interrupted(&self, work: impl Future<Output = Result<u8>>) -> Result<u8> {
        self.interrupt.catch_signals();
        match self.interrupt.token.run_until_cancelled(work).await {
            Some(result) => result,
            None => {
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
                Ok(self.interrupt.exit_status())
            }
        }
    }

    pub fn home(&self) -> Result<Home> {
        let console = self.console;
        let token = std::env::var("COFFERDAM_TOKEN").unwrap_or_default();
        let home = self.url.as_ref().map_or_else(Home::open, |(url, _)| Home::connect(url, &token))?;
        Ok(apply(home, self.patience, Home::with_patience)
            .with_notices(move |notice| console.notice(&notice)))
    }

    /// For a command that has no meaning through a server.
    pub fn refuse_url(&self, command: &str) -> Result<()> {
        let Some((_, is_typed)) = self.url else { return Ok(()) };
        let (source, remedy) =
            if is_typed { ("--url", "Leave it out") } else { ("COFFERDAM_URL", "Add --url ''") };
        Err(Error::invalid(
            format!("`cofferdam {command}` acts on this machine's state folder, and {source} names a server"),
            format!("{remedy} to act here, or run it on the server's machine."),
        ))
    }
}
