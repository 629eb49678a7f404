//! What a sandbox runs at each boot, and the checks that say when that is ready. False and `None` mean a broken link.
//!
//! The jobs have fixed ids, so whoever takes over from a killed caller resumes them and does not start them again.

use std::time::Duration;

use cofferdam_api::spec::Member;
use cofferdam_api::{Code, Command, Error, Outcome, Receipt, Result, Streams};
use cofferdam_protocol::{ENTRYPOINT, Restart, Role, Until};
use tokio::time::Instant;

use super::client::GuestClient;
use super::request::Request;

/// How much of a failed script's output an error quotes.
pub const QUOTED_OUTPUT: u64 = 3_000;

impl GuestClient {
    pub async fn start_services(&self) -> Result<bool> {
        let spec = &self.record.spec;
        if spec.member.is_some() && self.follow_command(None).await?.is_none() {
            return Ok(false);
        }
        let entrypoint =
            spec.image_entrypoint.then(|| (ENTRYPOINT.into(), Command::argv(&self.record.layout.entrypoint)));
        let services = spec
            .service
            .iter()
            .zip(1..)
            .map(|(script, n)| (format!("@service-{n}"), Command::script(script)));
        for (id, command) in entrypoint.into_iter().chain(services) {
            let started = self.run_own(Some(&id), command.detach()).await;
            if started.map_err(|error| could_not_start("a service", error))?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Starts a member's own command unless it has been. Gives its receipt if it has ended by `until`.
    pub async fn follow_command(&self, until: Option<Until>) -> Result<Option<Option<Receipt>>> {
        let (layout, member) = (&self.record.layout, self.record.spec.member.as_deref());
        let Some(Member { tty, stdin_open, restart, .. }) = member.filter(|_| !layout.entrypoint.is_empty())
        else {
            return Ok(Some(None));
        };
        if self.record.has_completed {
            return Ok(Some(None));
        }
        let mut command = self.as_the_service(&layout.entrypoint).detach();
        (command.tty, command.interactive) = (*tty, *stdin_open || *tty);
        let restart = restart.map_or((false, Some(0)), |restart| (restart.after_success, restart.at_most));
        let mut request = Request::for_command(&command, &self.record, &Streams::new())?;
        (request.role, request.restart) =
            (Role::Service, Some(Restart { after_success: restart.0, at_most: restart.1 }));
        let receipt = self.send_own(Some(ENTRYPOINT), request, until).await;
        let receipt = receipt.map_err(|error| could_not_start("the service's command", error))?;
        Ok(receipt.map(|receipt| Some(receipt).filter(|receipt| receipt.outcome != Outcome::Running)))
    }

    fn as_the_service(&self, argv: &[String]) -> Command {
        let directory = self.record.layout.service.as_ref().map_or("/", |service| &service.working_dir);
        Command::argv(argv).cwd(directory).max_output(QUOTED_OUTPUT)
    }

    /// Runs `--ready` until it succeeds. The caller sets the deadline, and `last` is for its error.
    pub async fn await_readiness(&self, last: &mut Option<Receipt>) -> Result<bool> {
        let Some(script) = &self.record.spec.ready else { return Ok(true) };
        let (began, limit) = (Instant::now(), self.record.spec.start_timeout());
        loop {
            let probe = Command::script(script)
                .timeout(limit.saturating_sub(began.elapsed()))
                .max_output(QUOTED_OUTPUT);
            match self
                .run_own(None, probe)
                .await
                .map_err(|error| could_not_start("the readiness check", error))?
            {
                Some(receipt) if receipt.success() => return Ok(true),
                Some(receipt) => *last = Some(receipt),
                None => return Ok(false),
            }
            pause(began).await;
        }
    }

    /// Runs a member's health check until it succeeds. Gives why it is unhealthy, if Docker would call it so.
    pub async fn await_health(&self, limit: Duration) -> Result<Option<Option<Error>>> {
        let check = self.record.layout.service.clone().unwrap_or_default().healthcheck;
        let Some(argv) = check.argv().filter(|argv| !argv.is_empty()) else { return Ok(Some(None)) };
        let (began, mut failures) = (Instant::now(), 0);
        loop {
            let timeout =
                check.timeout().min(limit.saturating_sub(began.elapsed())).max(Duration::from_millis(100));
            let failure = match self.run_own(None, self.as_the_service(&argv).timeout(timeout)).await {
                Ok(None) => return Ok(None),
                Ok(Some(receipt)) if receipt.success() => return Ok(Some(None)),
                Ok(Some(receipt)) => script_failed("the health check keeps failing", &receipt),
                Err(error) => could_not_start("the health check", error),
            };
            failures += 1;
            match self.follow_command(Some(Until::Now)).await? {
                None => return Ok(None),
                Some(Some(ended)) => {
                    return Ok(Some(Some(script_failed("the service's command has ended", &ended))));
                }
                Some(None)
                    if began.elapsed() >= limit
                        || (began.elapsed() >= check.allowance() && failures >= check.retries()) =>
                {
                    return Ok(Some(Some(failure)));
                }
                Some(None) => pause(began).await,
            }
        }
    }
}

async fn pause(began: Instant) {
    tokio::time::sleep((began.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(500)))
        .await;
}

pub fn could_not_start(what: &str, error: Error) -> Error {
    match error.code() {
        Code::ProgramNotFound | Code::NotExecutable | Code::CwdNotFound | Code::PermissionDenied => {
            Error::new(Code::SetupFailed, format!("{what} could not be started: {}", error.message()))
                .with_hint(error.hint())
        }
        _ => error,
    }
}

pub fn script_failed(message: &str, receipt: &Receipt) -> Error {
    let how = receipt.verdict();
    let error = Error::new(Code::SetupFailed, format!("{message} in {} ({how})", receipt.sandbox))
        .with_cause(format_args!("{}{}", receipt.stdout.text(), receipt.stderr.text()));
    let mut hints = Vec::new();
    for (what, endpoints) in [("was refused", &receipt.blocked), ("could not reach", &receipt.unreachable)] {
        hints.extend(
            (!endpoints.is_empty()).then(|| format!("It {what} {}.", cofferdam_api::some_of(endpoints))),
        );
    }
    hints.extend(
        cofferdam_api::allow_options(&receipt.blocked)
            .map(|options| format!("If it needs more hosts, add {options}.")),
    );
    if hints.is_empty() { error } else { error.with_hint(hints.join(" ")) }
}

/// The error of a wait for `--ready`, with the last check's output.
pub fn never_ready(error: Error, last: Option<Receipt>) -> Error {
    last.map_or(error.clone(), |receipt| {
        script_failed(&format!("{}; the last check failed", error.message()), &receipt)
    })
}
