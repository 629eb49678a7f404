//! One attempt at a link, and what its failure says.

use std::sync::Arc;
use std::time::Duration;

use cofferdam_api::{Code, Result};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::decide::Symptom;
use crate::backend::{self, Backend};
use crate::link::violation;
use crate::link::{Link, NoGreeting};
use crate::support::patience::Patience;

/// A dial that takes longer than this is reason to look at the backend meanwhile.
const LOOK_AFTER: Duration = Duration::from_millis(150);
/// Giving up on a slow engine and asking again only adds to its load, so it is given long.
const WAY_IN: Duration = Duration::from_secs(10);
const GREETING: Duration = Duration::from_secs(3);

pub enum Dialed {
    Link(Arc<Link>),
    /// With the engine's or the system's words, if there were any.
    Trouble(Symptom, Option<String>),
}

/// Remembers for how long a symptom has lasted.
#[derive(Default)]
pub struct Dialer {
    /// Attempts that got nowhere in time. An overloaded engine is given longer each time.
    timeouts: u32,
    silent_since: Option<Instant>,
    absent_since: Option<Instant>,
}

impl Dialer {
    pub async fn dial(
        &mut self,
        name: &str,
        backend: &Arc<dyn Backend>,
        patience: &Patience,
    ) -> Result<Dialed> {
        let reached = Notify::new();
        let (silent_since, absent_since) = (self.silent_since.take(), self.absent_since.take());
        let attempt = async {
            let (stream, backend) = (backend.dial().await?, backend.clone());
            let probe = move |delay| backend::until_down(backend.clone(), delay);
            Ok::<_, cofferdam_api::Error>(Link::greet(stream, probe, &reached).await)
        };
        let giving_up = async {
            let for_the_way_in = (patience.total / 3).min(WAY_IN) * (1 << self.timeouts.min(8));
            if timeout(patience.left().min(for_the_way_in), reached.notified()).await.is_err() {
                self.timeouts += 1;
                return Symptom::NoWay;
            }
            let since = silent_since.unwrap_or_else(Instant::now);
            sleep(patience.left().min(GREETING)).await;
            Symptom::Silent(self.silent_since.insert(since).elapsed())
        };
        let attempt = tokio::select! {
            biased;
            attempt = attempt => attempt,
            () = backend::until_down(backend.clone(), LOOK_AFTER) => return Ok(Dialed::Trouble(Symptom::NoWay, None)),
            symptom = giving_up => return Ok(Dialed::Trouble(symptom, None)),
        };
        Ok(match attempt {
            Ok(Ok(link)) => Dialed::Link(link.into()),
            Ok(Err(NoGreeting::Violation(what))) => return Err(violation(name, &what)),
            Ok(Err(NoGreeting::NoGuest)) => {
                let since = *self.absent_since.insert(absent_since.unwrap_or_else(Instant::now));
                Dialed::Trouble(Symptom::NoGuest(since.elapsed()), None)
            }
            Ok(Err(NoGreeting::Ended { noise })) if noise.is_empty() => Dialed::Trouble(Symptom::NoWay, None),
            Ok(Err(NoGreeting::Ended { noise })) => Dialed::Trouble(Symptom::NoProgram, Some(noise)),
            Err(error) if error.code() == Code::BackendDenied => return Err(error),
            Err(error) => Dialed::Trouble(Symptom::NoWay, error.cause().map(String::from)),
        })
    }
}
