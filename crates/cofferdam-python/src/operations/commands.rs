//! Commands, and the jobs that they are.

use cofferdam::{Command, Input, Sandbox, Streams, Wait};

use super::unknown;
use crate::arguments::{Arguments, apply, switch};
use crate::call::Caller;
use crate::event::{Event, Outcome, Sink};

/// After a cancel the call goes on until the command's tree has ended.
pub async fn exec(sandbox: Sandbox, mut arguments: Arguments, caller: Caller) -> Outcome {
    let (command, streams) = (command(&mut arguments)?, streams(&mut arguments, &caller)?);
    arguments.finish()?;
    Ok(Event::receipt(sandbox.exec_with(command, streams).await?))
}

fn command(arguments: &mut Arguments) -> Result<Command, Event> {
    let mut command = match arguments.take::<Vec<String>>("argv")? {
        Some(argv) => Command::argv(argv),
        None => Command::script(arguments.require::<String>("command")?),
    };
    command = apply(command, arguments.timeout()?, Command::timeout);
    command = apply(command, arguments.take::<String>("cwd")?, Command::cwd);
    command = apply(command, arguments.take::<String>("user")?, Command::user);
    command = apply(command, arguments.take::<String>("id")?, Command::id);
    command = apply(command, arguments.take::<String>("in_shell")?, Command::in_shell);
    command = apply(command, arguments.take::<String>("message")?, Command::message);
    command = apply(command, arguments.take("max_output")?, Command::max_output);
    command = apply(command, arguments.seconds("wait")?, Command::wait);
    command = apply(command, arguments.payload.take(), Command::input);
    command = switch(command, arguments.switch("mkdir")?, Command::mkdir);
    command = switch(command, arguments.switch("interactive")?, Command::open_stdin);
    command = switch(command, arguments.switch("detach")?, Command::detach);
    command = switch(command, arguments.switch("tty")?, Command::tty);
    command = switch(command, arguments.switch("merge")?, Command::merge);
    command =
        apply(command, arguments.take("size")?, |command, (columns, rows)| command.tty_sized(columns, rows));
    command =
        arguments.pairs("env")?.into_iter().fold(command, |command, (name, value)| command.env(name, value));
    Ok(arguments.pairs("label")?.into_iter().fold(command, |command, (key, value)| command.label(key, value)))
}

fn streams(arguments: &mut Arguments, caller: &Caller) -> Result<Streams<'static>, Event> {
    let sink = |kind| Sink::new(kind, caller.events.clone());
    let streams = Streams::new().cancel_on(caller.cancel.clone());
    Ok(switch(streams, arguments.switch("stream")?, |streams| {
        streams.stdout(sink("stdout")).stderr(sink("stderr"))
    }))
}

pub async fn job(action: &str, sandbox: Sandbox, mut arguments: Arguments, caller: Caller) -> Outcome {
    let job = sandbox.job(&arguments.require::<String>("id")?);
    let work = async {
        Ok(match action {
            "wait" | "output" => {
                let wait = wait(action, &mut arguments)?;
                Event::receipt(job.wait_with(wait, streams(&mut arguments, &caller)?).await?)
            }
            "kill" => Event::receipt(match arguments.take::<String>("signal")? {
                Some(signal) => job.signal(&signal).await?,
                None => job.kill().await?,
            }),
            "send" => {
                let input = apply(Input::new(), arguments.payload.take(), Input::text);
                let input = arguments.list("key")?.into_iter().fold(input, Input::key);
                let input = switch(input, arguments.switch("eof")?, Input::eof);
                let input = apply(input, arguments.take::<String>("send_id")?, Input::id);
                let done = job.send(switch(input, arguments.switch("secret")?, Input::secret)).await?;
                super::files::bare(done)
            }
            "screen" => Event::result(job.screen().await?),
            _ => return Err(unknown(action)),
        })
    };
    caller.unless_cancelled(work).await
}

fn wait(action: &str, arguments: &mut Arguments) -> Result<Wait, Event> {
    let wait = match (arguments.take::<String>("pattern")?, arguments.take("port")?) {
        (Some(_), Some(_)) => {
            return Err(Event::invalid(
                "pattern and port exclude each other",
                "Wait for one, then the other.",
            ));
        }
        (Some(pattern), None) => Wait::pattern(pattern),
        (None, Some(0)) => return Err(Event::invalid("0 is not a port", "Give one from 1 to 65535.")),
        (None, Some(port)) => Wait::port(port),
        (None, None) if action == "wait" => Wait::exit(),
        (None, None) if arguments.switch("follow")? => Wait::all_processes(),
        (None, None) => Wait::nothing(),
    };
    let wait = apply(wait, arguments.seconds("wait")?, Wait::at_most);
    let wait = apply(wait, arguments.take("since")?, |wait, (stdout, stderr)| wait.since(stdout, stderr));
    Ok(apply(wait, arguments.take("max_output")?, Wait::max_output))
}
