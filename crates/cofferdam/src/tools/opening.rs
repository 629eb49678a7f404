//! A door's sandbox, made in the background so that the door can answer meanwhile.

use std::sync::{Arc, Mutex, MutexGuard};

use cofferdam_api::{Code, Error, Result};
use cofferdam_engine::lock::locked;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::session::Session;
use crate::{Home, Sandbox, Spec};

pub struct Opening {
    home: Home,
    /// With none, the sandbox is this door's own and goes with it.
    name: Option<String>,
    pub spec: Spec,
    attempt: Mutex<Attempt>,
}

struct Attempt {
    outcome: watch::Receiver<Option<Result<Arc<Session>>>>,
    task: JoinHandle<()>,
    /// Whether some caller has been given its failure, so that the next one tries again.
    was_reported: bool,
}

impl Attempt {
    fn begin(home: &Home, name: Option<&str>, spec: &Spec) -> Self {
        let (home, name, spec) = (home.clone(), name.map(String::from), spec.clone());
        let (report, outcome) = watch::channel(None);
        let task = tokio::spawn(async move {
            let opened = open(&home, name.as_deref(), spec).await;
            if let Err(error) = &opened {
                home.notifier().say(format!("{error}. {}", error.hint()));
            }
            report.send_replace(Some(opened.map(|sandbox| Session::new(sandbox).into())));
        });
        Self { outcome, task, was_reported: false }
    }
}

async fn open(home: &Home, name: Option<&str>, spec: Spec) -> Result<Sandbox> {
    let Some(name) = name else { return home.create(spec).await };
    home.up_as(name, spec, cofferdam_api::Up { lazy: true, ..Default::default() }).await.map_err(|error| match error.code() {
        Code::SpecConflict => error.with_hint(format!(
            "To apply the new options on the same workspace, run `cofferdam up {name} --recreate` with all that it should have."
        )),
        _ => error,
    })
}

impl Opening {
    pub fn begin(home: Home, name: Option<String>, spec: Spec) -> Result<Self> {
        name.as_deref().map(cofferdam_api::spec::check_name_or_member).transpose()?;
        // A server's paths are its own to check.
        home.folder()
            .filter(|_| spec.options().compose.is_empty())
            .map(|_| spec.options().check())
            .transpose()?;
        let attempt = Attempt::begin(&home, name.as_deref(), &spec).into();
        Ok(Self { home, name, spec, attempt })
    }

    fn attempt(&self) -> MutexGuard<'_, Attempt> {
        locked(&self.attempt)
    }

    /// Waits for the attempt under way, and begins none.
    pub async fn outcome(&self) -> Result<Arc<Session>> {
        let mut outcome = self.attempt().outcome.clone();
        let ended = outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        ended.unwrap_or_else(|| Err(Error::new(Code::Cancelled, "the sandbox was not made")))
    }

    /// Waits for the sandbox. A failure is not final: the engine may have been started since.
    pub async fn session(&self) -> Result<Arc<Session>> {
        {
            let mut attempt = self.attempt();
            let has_failed = |retryable: bool| matches!(&*attempt.outcome.borrow(), Some(Err(error)) if retryable || error.retryable());
            if has_failed(attempt.was_reported) {
                *attempt = Attempt::begin(&self.home, self.name.as_deref(), &self.spec);
            }
        }
        self.outcome().await.inspect_err(|_| self.attempt().was_reported = true)
    }

    /// False if the sandbox could not be made.
    pub async fn close(&self) -> bool {
        self.attempt().task.abort();
        let outcome = self.outcome().await;
        match &outcome {
            Ok(_) if self.name.is_some() => {}
            Ok(session) => {
                if let Err(error) = session.sandbox.remove().await {
                    self.home
                        .notifier()
                        .say(format!("{} is left for `cofferdam gc`: {error}", session.sandbox.name()));
                }
            }
            Err(_) => self.home.settle().await,
        }
        outcome.err().is_none_or(|error| error.code() == Code::Cancelled)
    }
}
