//! A handle on a job.

use cofferdam_api::{
    CallOptions, Done, GetScreen, Input, Kill, Perform, Receipt, Result, Screen, Streams, Wait,
};

use super::sandbox::Sandbox;

/// A handle on a job, by the id in its receipt. Dropping a call on it leaves the job running.
#[derive(Clone, Debug)]
pub struct Job {
    sandbox: Sandbox,
    id: String,
}

impl Sandbox {
    /// A job, by the id in its receipt.
    pub fn job(&self, id: &str) -> Job {
        Job { sandbox: self.clone(), id: id.into() }
    }
}

impl Job {
    /// Waits, and gives a receipt with the job's output from its beginning, or from [`Wait::since`].
    pub async fn wait(&self, wait: Wait) -> Result<Receipt> {
        self.wait_with(wait, Streams::new()).await
    }

    /// [`wait`](Self::wait), with output streamed, and input too. A cancel ends the wait, and not the job.
    pub async fn wait_with(&self, wait: Wait, streams: Streams<'_>) -> Result<Receipt> {
        self.sandbox.perform(Wait { job: self.id.clone(), ..wait }, CallOptions::default(), streams).await
    }

    /// Ends all its processes, with TERM and after two seconds KILL. Returns once all are gone.
    pub async fn kill(&self) -> Result<Receipt> {
        self.sandbox.call(Kill { job: self.id.clone(), ..Kill::default() }).await
    }

    /// Sends a signal, by name or by its number on Linux, to all its processes.
    ///
    /// After INT, QUIT, TERM or KILL it goes on as [`kill`](Self::kill) does. Any other is only delivered.
    pub async fn signal(&self, signal: &str) -> Result<Receipt> {
        self.sandbox.call(Kill { job: self.id.clone(), signal: Some(signal.into()), ..Kill::default() }).await
    }

    /// What its terminal shows now, or showed last.
    pub async fn screen(&self) -> Result<Done<Screen>> {
        self.sandbox.call(GetScreen { job: self.id.clone() }).await
    }

    /// Sends input, at most once, and returns when the job has taken it. Gives the number of bytes.
    pub async fn send(&self, input: Input) -> Result<Done<u64>> {
        let options = input.options.clone();
        let done =
            self.sandbox.perform(Input { job: self.id.clone(), ..input }, options, Streams::new()).await?;
        Ok(done.map(|sent| sent.bytes))
    }
}
