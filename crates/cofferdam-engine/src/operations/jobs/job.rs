//! Starting a job, and finding one.

use async_trait::async_trait;
use cofferdam_api::text::{short_id, suggest};
use cofferdam_api::{CallKind, Code, Command, DescribeJob, Done, Error, GetScreen, Hint, Result, Screen};
use cofferdam_protocol::{self as protocol, Answer, Question};

use crate::call::{self, Sandbox};
use crate::job::Request;
use crate::journal::CallRecord;
use crate::link::violation;
use crate::operations::execute::{Call, Execute};

#[async_trait]
impl Execute for Command {
    async fn execute(self, Call { sandbox, options, mut streams }: Call<'_>) -> Result<Self::Output> {
        let command = Self { options, ..self };
        command.check()?;
        let given = command.input.clone().map(|input| Box::new(std::io::Cursor::new(input.0)) as _);
        streams.stdin = streams.stdin.or(given);
        let mut request = Request::for_command(&command, &sandbox.record(), &streams)?;
        if command.short_id && !request.keying.keyed {
            request.called.id = short_id(6);
            while sandbox.home().journal.call(sandbox.key(), request.id())?.is_some() {
                request.called.id = short_id(6);
            }
        }
        call::run(sandbox, &request, streams).await
    }
}

#[async_trait]
impl Execute for DescribeJob {
    async fn execute(self, Call { sandbox, .. }: Call<'_>) -> Result<Self::Output> {
        Ok(find(sandbox, &self.job)?.called)
    }
}

#[async_trait]
impl Execute for GetScreen {
    async fn execute(self, Call { sandbox, .. }: Call<'_>) -> Result<Self::Output> {
        Ok(screen(sandbox, &self.job).await?.map(|screen| {
            let ((columns, rows), (cursor_column, cursor_row)) = (screen.size, screen.cursor);
            Screen { text: screen.text, columns, rows, cursor_column, cursor_row }
        }))
    }
}

pub fn find(sandbox: &Sandbox, job: &str) -> Result<CallRecord> {
    let (journal, key) = (&sandbox.home().journal, sandbox.key());
    journal.call(key, job)?.filter(|call| call.called.kind == CallKind::Command).ok_or_else(|| {
        let error = Error::new(Code::JobNotFound, format!("{} has no job {:?}", sandbox.name(), job));
        let known = journal.unseen_commands(key).unwrap_or_default();
        let hint = suggest(job, known.iter().map(CallRecord::id), error.hint());
        error.with_hint(hint)
    })
}

pub async fn screen(sandbox: &Sandbox, job: &str) -> Result<Done<protocol::Screen>> {
    if !find(sandbox, job)?.called.tty {
        return Err(Error::invalid(format!("job {job} has no terminal"), Hint::ReadOutput));
    }
    let done = sandbox.ask(Question::Screen { job: job.into() }).await?;
    let error = match done.value.clone() {
        Answer::Screen(Some(screen)) => return Ok(done.map(|_| screen)),
        Answer::Screen(None) => {
            Error::new(Code::JobFinished, format!("the screen of job {job} is no longer kept"))
        }
        _ => violation(sandbox.name(), "it answered another question"),
    };
    Err(error.after(done.repairs))
}
