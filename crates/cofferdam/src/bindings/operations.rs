//! Passes a package's requests through. Only what makes or ends a handle is written here.

use std::any::Any;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::pin::Pin;
use std::time::{Duration, SystemTime};

use cofferdam_api::spec::{self, Kind};
use cofferdam_api::{
    CallOptions, CreatePreview, Download, Flow, Operation, Perform, Preview, ReadTranscript, Upload,
    sandbox_operations, typed,
};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::event::{Caller, Event, Sink};
use super::handles::Handles;
use crate::tools::{self, Audience, Rights, ToolCall};
use crate::{Error, Execute, Home, Receipt, Result, Sandbox, Spec, Transcript};

type Fields = Map<String, Value>;
type Outcome = Result<Event>;

pub struct Arguments {
    pub fields: Fields,
    pub payload: Option<Vec<u8>>,
    pub caller: Caller,
}

type Handler = fn(Sandbox, Arguments) -> Pin<Box<dyn Future<Output = Outcome> + Send>>;

const fn handler<O: Execute>() -> (&'static str, Handler) {
    (O::ROUTE.name, |sandbox, request| Box::pin(pass_on::<O>(sandbox, request)))
}

const HANDLERS: &[(&str, Handler)] = &sandbox_operations!(handler);

fn take<T: serde::de::DeserializeOwned>(fields: &mut Fields, names: &[&str]) -> Result<T> {
    typed(names.iter().filter_map(|name| fields.remove_entry(*name)).collect())
}

pub async fn perform(operation: &str, handles: &Handles, mut request: Arguments) -> Outcome {
    #[derive(Deserialize)]
    struct Named {
        sandbox: Option<String>,
    }
    let name = take::<Named>(&mut request.fields, &["sandbox"])?.sandbox.unwrap_or_default();
    match HANDLERS.iter().find(|(known, _)| *known == operation) {
        // A cancel does not stop it, since it is how a cancelled block cleans up.
        Some(("remove", _)) => {
            Ok(Event::result(Box::pin(with_options(handles.sandbox(&name)?, &mut request)?.remove()).await?))
        }
        Some(("preview", _)) if handles.home()?.folder().is_some() => {
            Box::pin(preview_here(handles, with_options(handles.sandbox(&name)?, &mut request)?, request))
                .await
        }
        Some((_, handler)) => {
            let result = handler(handles.sandbox(&name)?, request).await?;
            if operation == "keep" {
                handles.kept.cancel();
            }
            Ok(result)
        }
        // Boxed, so that a command does not pay for moving the largest of these futures.
        None => Box::pin(in_home(operation, handles, &name, request)).await,
    }
}

fn with_options(sandbox: Sandbox, request: &mut Arguments) -> Result<Sandbox> {
    let CallOptions { patience, repair, .. } = take(&mut request.fields, &["patience", "repair"])?;
    Ok(repair
        .into_iter()
        .fold(patience.into_iter().fold(sandbox, Sandbox::with_patience), Sandbox::with_repair))
}

async fn pass_on<O: Execute>(
    sandbox: Sandbox,
    Arguments { mut fields, payload, caller }: Arguments,
) -> Outcome {
    let is_streamed = fields.remove("stream").is_some();
    let exclude = if O::ROUTE.name == Upload::ROUTE.name { fields.remove("exclude") } else { None };
    let (mut request, options) = O::from_json(fields)?;
    if let Some(payload) = payload {
        let any: &mut dyn Any = &mut request;
        if let Some(upload) = any.downcast_mut::<Upload>() {
            let exclude = serde_json::from_value(exclude.unwrap_or_default());
            let exclude = exclude
                .map_err(|_| Error::invalid("exclude: it is not text", "Give one pattern, or a list."))?;
            upload.source = Some((OsString::from_vec(payload).into(), exclude));
        } else if let Some(download) = any.downcast_mut::<Download>() {
            download.destination = Some(OsString::from_vec(payload).into());
        } else {
            request.set_data(payload.into());
        }
    }
    let (mut content, sink) = (Vec::new(), |kind| Sink::new(kind, caller.events.clone()));
    let streams = caller.streams();
    let streams = match O::ROUTE.flow {
        Flow::Download(_) => streams.stdout(&mut content),
        _ if is_streamed => streams.stdout(sink("stdout")).stderr(sink("stderr")),
        _ => streams,
    };
    let mut output = sandbox.perform(request, options, streams).await?;
    let payloads = match (&mut output as &mut dyn Any).downcast_mut::<Receipt>() {
        Some(receipt) => [&mut receipt.stdout.data, &mut receipt.stderr.data].map(std::mem::take).into(),
        None => vec![content],
    };
    Ok(Event::result(output).with(payloads))
}

async fn in_home(operation: &str, handles: &Handles, name: &str, mut request: Arguments) -> Outcome {
    match operation {
        "forward" => return forward(with_options(handles.sandbox(name)?, &mut request)?, request).await,
        "tool" => return tool(handles, with_options(handles.sandbox(name)?, &mut request)?, request).await,
        _ => {}
    }
    let Arguments { mut fields, caller, .. } = request;
    let CallOptions { patience, .. } = take(&mut fields, &["patience", "repair", "passive"])?;
    let home = patience.into_iter().fold(handles.home()?, Home::with_patience);
    let work = async {
        Ok(match operation {
            "create" => {
                let spec = typed::<Making>(fields)?.spec()?;
                let may_be_group = !spec.options().compose.is_empty() || spec.options().snapshot.is_some();
                let made = if name.is_empty() {
                    home.create(spec).await
                } else {
                    home.create_named(name, spec).await
                };
                named(handles.own(made?), may_be_group).await?
            }
            "up" => named(handles.keep(typed::<Making>(fields)?.up(&home, name).await?), true).await?,
            "plan" => Event::result(home.plan(&typed::<Making>(fields)?.spec()?).await?),
            "list" => {
                let labels = typed::<cofferdam_api::ListSandboxes>(fields)?.label;
                Event::result(home.list(&Vec::from_iter(labels.iter().map(String::as_str))).await?)
            }
            "all_snapshots" => Event::result(home.snapshots().await?),
            "remove_snapshot" => Event::result(
                home.remove_snapshot(&typed::<cofferdam_api::RemoveSnapshot>(fields)?.snapshot).await?,
            ),
            "transcript" => Event::result(read_all(home.transcript(name)?, typed(fields)?).await?),
            _ => {
                let message = format!("there is no operation {operation:?}");
                return Err(Error::invalid(message, "Install the package again: its parts differ."));
            }
        })
    };
    let outcome = caller.unless_cancelled(work).await;
    if caller.cancel.is_cancelled() && operation == "create" {
        home.settle().await;
    }
    outcome
}

/// Its name, and those of its group's members by their services.
async fn named(sandbox: &Sandbox, may_be_group: bool) -> Result<Event> {
    let group = if may_be_group { sandbox.group().await? } else { Default::default() };
    let members =
        Fields::from_iter(group.iter().map(|(service, member)| (service.clone(), member.name().into())));
    Ok(Event::result((sandbox.name(), members)))
}

#[derive(Deserialize)]
struct Making {
    file: Option<PathBuf>,
    /// Sandbox options by their long names, each with its values as they would be typed.
    options: Vec<(String, Vec<String>)>,
    #[serde(default)]
    recreate: bool,
}

impl Making {
    fn spec(&self) -> Result<Spec> {
        let mut spec = self.file.as_ref().map_or(Ok(Spec::local()), Spec::from_file)?;
        for (option, values) in &self.options {
            // Only the last of several would be kept, which `setup=[first, second]` does not mean.
            if values.len() > 1 && !matches!(spec::find(option)?.kind, Kind::Many(_)) {
                return Err(Error::invalid(
                    format!("{option} takes one value"),
                    "Give it one, and not a list.",
                ));
            }
            values.iter().try_for_each(|value| spec.set(option, value))?;
        }
        Ok(spec)
    }

    async fn up(self, home: &Home, name: &str) -> Result<Sandbox> {
        if self.recreate {
            home.recreate(name, self.spec()?).await
        } else {
            home.up(name, self.spec()?).await
        }
    }
}

async fn read_all(transcript: Transcript, wanted: ReadTranscript) -> Result<Vec<crate::Event>> {
    let since = SystemTime::UNIX_EPOCH + Duration::from_millis((wanted.since * 1e3) as u64);
    let transcript =
        wanted.tail.into_iter().fold(transcript.after(wanted.after).since(since), Transcript::tail);
    let (mut transcript, mut events) =
        (wanted.label.into_iter().fold(transcript, Transcript::label), Vec::new());
    loop {
        match transcript.read().await? {
            more if more.is_empty() => return Ok(events),
            more => events.extend(more),
        }
        // Other calls share this thread, and a transcript may be long.
        tokio::task::yield_now().await;
    }
}

/// Tells the port in a `listening` event, and then lasts as long as the forward does.
async fn forward(sandbox: Sandbox, Arguments { fields, caller, .. }: Arguments) -> Outcome {
    #[derive(Deserialize)]
    struct Ports {
        local_port: u16,
        port: u16,
    }
    let Ports { local_port, port } = typed(fields)?;
    let serve = async {
        let forward = sandbox.forward(local_port, port).await?;
        let _ = caller.events.send(Event::new("listening", forward.address().port())).await;
        Err(forward.ended().await)
    };
    let outcome = caller.unless_cancelled(serve).await;
    // The listener's task has been aborted, and closes the port at its next turn.
    tokio::task::yield_now().await;
    outcome
}

/// With no server, a preview is a forward that ends by itself.
async fn preview_here(handles: &Handles, sandbox: Sandbox, request: Arguments) -> Outcome {
    let wanted: CreatePreview = typed(request.fields)?;
    let (ttl, dropped) = (wanted.lifetime()?, handles.dropped.clone());
    let forward = sandbox.forward(0, wanted.port.get()).await?;
    let preview = Preview::new(format!("http://{}/", forward.address()), ttl);
    tokio::spawn(
        async move { dropped.run_until_cancelled(tokio::time::timeout(ttl, forward.ended())).await },
    );
    Ok(Event::result(preview))
}

/// A model's call. Its failure is a result too, with words for the model.
async fn tool(handles: &Handles, sandbox: Sandbox, Arguments { fields, caller, .. }: Arguments) -> Outcome {
    #[derive(Deserialize)]
    struct Called {
        tool: String,
        args: Value,
        id: Option<String>,
    }
    let Called { tool, args, id } = typed(fields)?;
    let rights = Rights { audience: Audience::Model, any_user: false, forward: true, max_output: u64::MAX };
    let call = ToolCall { key: id, streams: caller.streams().into(), ..ToolCall::new(rights, caller.cancel) };
    let result = tools::find(&tool)?.call(async { Ok(handles.tools(sandbox)) }, args, &call).await;
    Ok(Event::result(result.unwrap_or_else(|error| tools::failure(&error))))
}
