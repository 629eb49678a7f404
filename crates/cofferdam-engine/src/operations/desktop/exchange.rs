//! Runs a desktop call as a job, and makes a result or an error of its receipt.

use std::time::Duration;

use cofferdam_api::text::clip;
use cofferdam_api::units::millis;
use cofferdam_api::{CallOptions, Code, Done, Error, Outcome, Ran, Receipt, Result, Streams};
use cofferdam_protocol::{DesktopCall, DesktopTask, MAX_CLIPBOARD, MAX_PNG};
use tokio_util::sync::CancellationToken;

use super::gesture;
use crate::call::{self, Sandbox};
use crate::job::Request;
use crate::job::results::done;
use crate::link::violation;

/// Beyond the patience. The guest bounds each wait for the X server, so this ends only what trickles on.
const LOOKING: Duration = Duration::from_secs(60);
const ACTING: Duration = Duration::from_secs(4 * gesture::MAX_DURATION.as_secs());
/// Input goes on this long after its link has broken, for the caller to come back. Then it lets go of everything.
const UNWATCHED_INPUT: Duration = Duration::from_secs(2);

/// A desktop call's sandbox and options.
pub struct Desktop<'a> {
    pub sandbox: &'a Sandbox,
    pub options: CallOptions,
    pub cancel: CancellationToken,
    pub display: Option<String>,
    pub is_absolute: bool,
    pub is_secret: bool,
}

impl<'a> Desktop<'a> {
    pub fn new(sandbox: &'a Sandbox, options: CallOptions, streams: Streams) -> Self {
        Self { sandbox, options, cancel: streams.cancel, display: None, is_absolute: false, is_secret: false }
    }

    fn describe(&self, task: &DesktopTask) -> String {
        let quote = |text: &str| {
            if self.is_secret { "(secret)".into() } else { format!("{:?}", clip(text, 16 << 10)) }
        };
        match task {
            DesktopTask::Displays => "displays".into(),
            DesktopTask::Screenshot(framing) => match framing.region {
                Some(((x, y), (width, height))) => format!("screenshot of {x},{y},{width},{height}"),
                None => "screenshot".into(),
            },
            DesktopTask::Windows => "windows".into(),
            DesktopTask::Cursor => "cursor".into(),
            DesktopTask::GetClipboard => "get clipboard".into(),
            DesktopTask::SetClipboard(text) => format!("set clipboard {}", quote(text)),
            DesktopTask::Focus(window) => format!("focus {window}"),
            DesktopTask::Gesture(gesture) => gesture::describe(gesture, quote),
        }
    }

    fn request(&self, task: DesktopTask) -> Result<Request> {
        let (sandbox, mut options) = (self.sandbox, self.options.clone());
        options.id.take_if(|_| !task.changes());
        if self.display.as_ref().is_some_and(|name| name.len() > 100 || !name.contains(':')) {
            return Err(Error::invalid("that is not the name of a display", "Write it as :0."));
        }
        let observation = sandbox.home().journal.observation(sandbox.key())?;
        let (shown, is_input) = (self.describe(&task), task.is_input());
        // A clipboard of Latin-1 doubles as UTF-8, and one of broken bytes triples.
        let largest = if matches!(task, DesktopTask::Screenshot(_)) { MAX_PNG } else { 3 * MAX_CLIPBOARD };
        let call = DesktopCall {
            task: Some(task),
            display: self.display.clone(),
            absolute: self.is_absolute,
            seen: observation.as_ref().map(|observation| observation.view),
            patience_ms: millis(sandbox.patience()),
        };
        let mut request = Request::for_desktop(call, &options, &shown, &sandbox.record());
        request.timeout = Some(sandbox.patience() + if is_input { ACTING } else { LOOKING });
        request.max_output = largest as u64 + 1_024;
        request.hold = is_input.then_some(UNWATCHED_INPUT);
        request.observed_generation = is_input.then(|| observation.map_or(1, |seen| seen.generation));
        Ok(request)
    }

    async fn run(&self, request: &Request) -> Result<Receipt> {
        call::run(self.sandbox, request, Streams::new().cancel_on(self.cancel.clone())).await
    }

    pub(super) async fn change(&self, task: DesktopTask) -> Result<Done<()>> {
        let receipt = self.run(&self.request(task)?).await?;
        if !receipt.success() {
            let hint = "Part of it may have been done. Take a screenshot before you go on.";
            return Err(self.interrupted(receipt, Ran::Maybe).with_hint(hint));
        }
        Ok(done((), receipt.replayed, receipt.generation, receipt.repairs))
    }

    /// Also gives the call's id.
    pub(super) async fn look<T: cofferdam_protocol::Finding>(
        &self,
        task: DesktopTask,
        is_recorded: bool,
    ) -> Result<(String, Done<T>)> {
        let attempt = async || {
            let mut request = self.request(task.clone())?;
            request.is_recorded &= is_recorded;
            self.run(&request).await.map_err(|error| error.for_call(request.id(), Ran::No))
        };
        let mut receipt = attempt().await?;
        // Looking changes nothing, so a look that went down with its guest or its link is taken again.
        let was_dropped = receipt.success() && receipt.stdout.data.is_empty();
        if receipt.outcome == Outcome::Lost || was_dropped {
            let repairs = receipt.repairs;
            receipt = attempt().await.map_err(|error| error.after(repairs.clone()))?;
            receipt.repairs.splice(..0, repairs);
        }
        if !receipt.success() {
            return Err(self.interrupted(receipt, Ran::No));
        }
        match cofferdam_protocol::from_bytes(&receipt.stdout.data)
            .ok()
            .filter(|_| receipt.stdout.omitted == 0)
        {
            Some(value) => Ok((receipt.id, done(value, false, receipt.generation, receipt.repairs))),
            None => Err(violation(self.sandbox.name(), "it described its desktop in no known form")
                .after(receipt.repairs)),
        }
    }

    fn interrupted(&self, receipt: Receipt, ran: Ran) -> Error {
        let (code, what) = match receipt.outcome {
            Outcome::Exited => (Code::DisplayUnavailable, "failed"),
            Outcome::TimedOut => (Code::DisplayUnavailable, "took too long"),
            Outcome::Lost if ran == Ran::Maybe => (Code::ObserveFirst, "was cut short by a restart"),
            Outcome::Cancelled => (Code::Cancelled, "was cancelled"),
            Outcome::OomKilled => (Code::LimitExceeded, "ran out of memory"),
            _ => (Code::GuestUnavailable, "was killed"),
        };
        Error::new(code, format!("the desktop call {what} in {}", self.sandbox.name()))
            .with_cause(receipt.stderr.text())
            .for_call(&receipt.id, ran)
            .after(receipt.repairs)
    }
}
