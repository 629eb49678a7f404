//! Each operation by its name: arguments to a library call, and its result to an event.

mod commands;
mod files;
mod sandboxes;
mod spec;

use cofferdam::{Home, Sandbox};

use crate::arguments::{Arguments, apply};
use crate::call::Caller;
use crate::event::{Event, Outcome};
use crate::session::Handles;

pub async fn perform(
    operation: &str,
    handles: &Handles,
    mut arguments: Arguments,
    caller: Caller,
) -> Outcome {
    let patience = arguments.seconds("patience")?;
    let repair = arguments.take::<String>("repair")?.map(|policy| policy.parse()).transpose()?;
    let name: String = arguments.take("sandbox")?.unwrap_or_default();
    let home = apply(handles.home()?, patience, Home::with_patience);
    let sandbox = || -> cofferdam::Result<Sandbox> {
        let sandbox = apply(handles.sandbox(&name)?, patience, Sandbox::with_patience);
        Ok(apply(sandbox, repair, Sandbox::with_repair))
    };
    // Boxed, so that a command does not pay for moving the largest of these futures.
    match operation.split_once('.') {
        Some(("command", "exec")) => Box::pin(commands::exec(sandbox()?, arguments, caller)).await,
        Some(("job", action)) => Box::pin(commands::job(action, sandbox()?, arguments, caller)).await,
        Some(("file", action)) => {
            caller.unless_cancelled(Box::pin(files::perform(action, sandbox()?, arguments))).await
        }
        Some(("tool", tool)) => {
            let calling = cofferdam::call_tool(sandbox()?, tool, arguments.rest(), caller.cancel);
            Ok(Event::result(Box::pin(calling).await?))
        }
        Some(("home", "create")) => {
            Box::pin(sandboxes::create(home, &name, handles, arguments, caller)).await
        }
        Some(("home", action)) => {
            caller
                .unless_cancelled(Box::pin(sandboxes::in_home(action, home, &name, handles, arguments)))
                .await
        }
        // A cancel does not stop it, since it is how a cancelled block cleans up.
        Some(("sandbox", "remove")) => Ok(Event::result(Box::pin(sandbox()?.remove()).await?)),
        Some(("sandbox", "keep")) => {
            Box::pin(sandbox()?.keep()).await?;
            handles.kept.cancel();
            Ok(Event::result(()))
        }
        Some(("sandbox", "forward")) => Box::pin(sandboxes::forward(sandbox()?, arguments, caller)).await,
        Some(("sandbox", action)) => {
            caller.unless_cancelled(Box::pin(sandboxes::act(action, sandbox()?))).await
        }
        _ => Err(unknown(operation)),
    }
}

fn unknown(operation: &str) -> Event {
    Event::invalid(
        &format!("there is no operation {operation:?}"),
        "Install the package again: its parts differ.",
    )
}
