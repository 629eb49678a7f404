//! The list of tools, and the forms in which APIs take it.

use std::sync::{Arc, LazyLock, OnceLock};

use cofferdam_api::text::{clip, suggest};
use cofferdam_api::{Error, Result};
use futures_util::future::BoxFuture;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::arguments::{Arguments, Common, Scope};
use super::call::{Audience, ToolCall};
use super::output::ToolOutput;
use super::session::Session;
use super::{desktop, exec, files, job, lenient, pentagi, platform, read, schema, search, snapshots};

pub static TOOLS: LazyLock<Vec<Tool>> = LazyLock::new(|| {
    use Effect::*;
    use Set::*;
    vec![
        Tool::new::<exec::Exec>("exec", "Run a command", Standard, Anything),
        Tool::new::<job::Job>("job", "Work with a running command", Standard, Anything),
        Tool::new::<read::ReadFile>("read_file", "Read a file", Standard, Reads),
        Tool::new::<files::WriteFile>("write_file", "Write a file", Standard, Replaces),
        Tool::new::<files::EditFile>("edit_file", "Edit a file", Standard, Changes),
        Tool::new::<search::ListFiles>("list_files", "List files", Standard, Reads),
        Tool::new::<search::Grep>("grep", "Search files", Standard, Reads),
        Tool::new::<platform::Platform>("platform", "Describe the sandbox", Standard, Reads),
        Tool::new::<platform::Forward>("forward", "Let the user reach a port", Standard, Adds),
        Tool::new::<desktop::Screenshot>("screenshot", "See the screen", Desktop, Reads),
        Tool::new::<desktop::Desktop>("desktop", "Use the mouse and keyboard", Desktop, Anything),
        Tool::new::<pentagi::Terminal>("terminal", "Run a command on a terminal", Pentagi, Anything),
        Tool::new::<pentagi::File>("file", "Read, write or edit a file", Pentagi, Changes),
        Tool::new::<files::Path>("path", "Look at, make, rename or remove a path", Paths, Changes),
        Tool::new::<snapshots::Snapshot>("snapshot", "Save the files", Snapshots, Keeps),
        Tool::new::<snapshots::Restore>("restore", "Go back to a snapshot", Snapshots, Replaces),
        Tool::new::<snapshots::Undo>("undo", "Take a call's changes back", Snapshots, Changes),
        Tool::new::<snapshots::Diff>("diff", "Show what has changed", Snapshots, Reads),
    ]
});

/// Tools are listed by the set, and accepted whichever is listed.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Set {
    /// exec, job, read_file, write_file, edit_file, list_files, grep, platform and forward
    Standard,
    /// screenshot and desktop, which MCP adds to the standard set where there is a display
    Desktop,
    /// PentAGI's terminal and file
    Pentagi,
    /// path, for images with no shell
    Paths,
    /// snapshot, restore, undo and diff
    Snapshots,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Reads,
    /// It destroys nothing, and a repeat changes nothing more.
    Adds,
    /// It destroys nothing, and each call keeps something more.
    Keeps,
    /// A repeat changes nothing more.
    Replaces,
    Changes,
    /// Whatever a command can do, on the network too.
    Anything,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// OpenAI's Chat Completions API
    Openai,
    /// OpenAI's Responses API
    OpenaiResponses,
    /// Anthropic's Messages API
    Anthropic,
}

type Handler = for<'a> fn(&'a Scope<'a>, Value) -> BoxFuture<'a, Result<Value>>;

pub struct Tool {
    pub name: &'static str,
    pub title: &'static str,
    pub set: Set,
    pub effect: Effect,
    #[cfg_attr(not(feature = "serve"), allow(dead_code))]
    pub result: fn(&mut SchemaGenerator) -> Schema,
    arguments: fn(&mut SchemaGenerator) -> Schema,
    /// With the notes that `lenient` goes by.
    annotated: OnceLock<Map<String, Value>>,
    handler: Handler,
}

pub fn find(name: &str) -> Result<&'static Tool> {
    TOOLS.iter().find(|tool| tool.name.eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
        let names = || TOOLS.iter().map(|tool| tool.name);
        let all = format!("The tools are: {}.", names().collect::<Vec<_>>().join(", "));
        let hint =
            format!("{} {all}", suggest(name, names().filter(|known| known.get(..1) == name.get(..1)), ""));
        Error::invalid(format!("there is no tool {:?}", clip(name, 100)), hint.trim_start())
    })
}

fn typed<A: DeserializeOwned>(arguments: Value) -> Result<A> {
    serde_json::from_value(arguments).map_err(|error| {
        Error::invalid("the arguments do not fit the tool", "See its schema.").with_cause(error)
    })
}

impl Tool {
    fn new<A: Arguments + 'static>(
        name: &'static str,
        title: &'static str,
        set: Set,
        effect: Effect,
    ) -> Self {
        let handler: Handler = |scope, arguments| {
            Box::pin(async move {
                let told = typed::<A>(arguments)?.run(scope).await?;
                Ok(cofferdam_engine::offload::if_large(told.text.len(), move || json!(told)))
            })
        };
        let (arguments, result) = (A::json_schema, ToolOutput::<A::Result>::json_schema);
        Self { name, title, set, effect, arguments, result, annotated: OnceLock::new(), handler }
    }

    pub(super) fn annotated(&self) -> &Map<String, Value> {
        self.annotated.get_or_init(|| schema::of_arguments(self.arguments))
    }

    pub fn description(&self) -> &str {
        self.annotated().get("description").and_then(Value::as_str).unwrap_or_default()
    }

    pub fn input_schema(&self, audience: Audience) -> Map<String, Value> {
        schema::published(self.annotated(), audience)
    }

    #[cfg(feature = "serve")]
    pub fn output_schema(&self) -> Map<String, Value> {
        schema::of_result(self.result)
    }

    pub fn in_format(&self, format: Format) -> Value {
        let (name, description, schema) = (self.name, self.description(), self.input_schema(Audience::Model));
        // Strict mode would make every argument required.
        let mut function =
            json!({"name": name, "description": description, "parameters": schema, "strict": false});
        match format {
            Format::Openai => json!({"type": "function", "function": function}),
            Format::OpenaiResponses => {
                function["type"] = "function".into();
                function
            }
            Format::Anthropic => json!({"name": name, "description": description, "input_schema": schema}),
        }
    }

    /// Bad arguments are refused before `session` is waited for.
    pub async fn call(
        &self,
        session: impl Future<Output = Result<Arc<Session>>>,
        arguments: Value,
        call: &ToolCall,
    ) -> Result<Value> {
        let mut arguments = lenient::read(self.name, self.annotated(), call.rights.audience, arguments)?;
        let common = typed::<Common>(Common::take_from(&mut arguments))?;
        let session = call.unless_cancelled(session).await?;
        (self.handler)(&Scope::new(&session, call, common)?, arguments.into()).await
    }
}
