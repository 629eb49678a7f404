//! The tools as an MCP server, on any transport.

use std::sync::Arc;
use std::time::Duration;

use cofferdam_api::spec::Options;
use cofferdam_api::{Code, Description, Error, Result};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, DiscoverResult, Implementation,
    InitializeRequestParams, InitializeResult, ListToolsResult, PaginatedRequestParams,
    ProgressNotificationParam, ProtocolVersion, ServerCapabilities, ServerConfig, SubscriptionFilter,
    ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::service::SubscriptionContext;
use rmcp::{ErrorData, Peer, RoleServer, ServerHandler};
use serde_json::{Map, Value};
use tokio::time::Instant;

use crate::tools::{self, Audience, Effect, Progress, Rights, Session, Set, TOOLS, Tool, ToolCall};

pub type Context = RequestContext<RoleServer>;

/// How long a handshake waits to learn what the sandbox is like.
pub const HANDSHAKE: Duration = Duration::from_secs(2);
/// Many clients give up on a call after a minute.
const STARTING: Duration = Duration::from_secs(45);
/// How long a list of tools waits for a sandbox whose services may bring a display.
const SERVICES: Duration = Duration::from_secs(10);
/// The field of a result that holds an image, in base64.
const IMAGE: &str = "image";
const PROGRESS_EVERY: Duration = Duration::from_secs(1);

/// Where a transport gets its sandbox.
pub trait Source: Send + Sync + 'static {
    fn session(&self, context: &Context) -> impl Future<Output = Result<Arc<Session>>> + Send;
    /// The session if it comes within moments, so that a pull does not hold up the handshake.
    fn ready(&self, context: &Context) -> impl Future<Output = Option<Arc<Session>>> + Send;
    /// What it is being made from.
    fn spec(&self) -> Options;
    /// What it is busy with, while it is not ready.
    fn activity(&self) -> Option<String>;
    /// What the model's user has to hand, for hints that no tool can follow.
    fn door(&self) -> cofferdam_api::Door;

    /// Adds what the transport knows of the caller.
    fn bind(&self, call: ToolCall) -> ToolCall {
        call
    }
    /// Runs one call.
    fn around(
        &self,
        tool: &'static Tool,
        work: impl Future<Output = Result<Value>> + Send,
    ) -> impl Future<Output = Result<Value>> + Send;
}

pub struct Server<S> {
    pub source: S,
    pub sets: Vec<Set>,
    pub rights: Rights,
}

impl<S: Source> Server<S> {
    async fn instructions(&self, context: &Context) -> Option<String> {
        let session = self.source.ready(context).await;
        let trouble = self.source.activity().filter(|_| session.is_none());
        let trouble = trouble
            .map(|trouble| format!(" It is not ready yet, so this is only what was asked for: {trouble}"));
        Some(tools::instructions(&self.description(session.as_deref()).await) + &trouble.unwrap_or_default())
    }

    async fn description(&self, session: Option<&Session>) -> Description {
        let described = async { session?.description().await.ok() };
        described.await.unwrap_or_else(|| Description::planned(&self.source.spec()))
    }

    async fn session(&self, context: &Context) -> Result<Arc<Session>> {
        tokio::time::timeout(STARTING, self.source.session(context)).await.unwrap_or_else(|_| {
            let error = Error::new(Code::Unresponsive, "the sandbox is still starting, so nothing was done");
            Err(error.with_cause(self.source.activity().unwrap_or_default()).with_hint("Repeat the call."))
        })
    }

    /// Whether the desktop's tools are listed where there is a display, and only there.
    fn follows_display(&self) -> bool {
        self.sets.contains(&Set::Standard) && !self.sets.contains(&Set::Desktop)
    }

    /// Many clients list the tools only once, so a sandbox whose services may bring a display is given a little longer.
    async fn session_to_list(&self, context: &Context) -> Option<Arc<Session>> {
        match self.source.ready(context).await {
            None if self.follows_display() && self.description(None).await.has_services => {
                tokio::time::timeout(SERVICES, self.source.session(context)).await.ok()?.ok()
            }
            session => session,
        }
    }

    async fn report(&self, context: &Context, progress: Option<&Progress>) -> Result<Value> {
        let began = Instant::now();
        while let Some((token, progress)) = context.meta.get_progress_token().zip(progress) {
            tokio::time::sleep(PROGRESS_EVERY).await;
            let mut note = ProgressNotificationParam::new(token, began.elapsed().as_secs_f64());
            note.message = progress.last_line().or_else(|| self.source.activity());
            let _ = context.peer.notify_progress(note).await;
        }
        std::future::pending().await
    }
}

impl<S: Source> ServerHandler for Server<S> {
    fn get_info(&self) -> ServerConfig {
        let mut info = ServerConfig::new(
            ServerCapabilities::builder().enable_tools().enable_tool_list_changed().build(),
        );
        info.server_info = Implementation::new("cofferdam", env!("CARGO_PKG_VERSION"));
        info
    }

    async fn initialize(
        &self,
        request: InitializeRequestParams,
        context: Context,
    ) -> Result<InitializeResult, ErrorData> {
        context.peer.set_peer_info(request.clone());
        let mut greeting = self.negotiate_initialize(&request)?;
        greeting.instructions = self.instructions(&context).await;
        Ok(greeting)
    }

    async fn discover(&self, context: Context) -> Result<DiscoverResult, ErrorData> {
        let mut greeting =
            DiscoverResult::from_server_info(self.supported_protocol_versions().into(), self.get_info());
        greeting.instructions = self.instructions(&context).await;
        Ok(greeting)
    }

    fn accepted_subscription_filter(&self, requested: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(requested.supported_by(&self.get_info().capabilities))
    }

    async fn listen(&self, subscription: SubscriptionContext) -> Result<(), ErrorData> {
        let passing_on = async {
            let session = self.source.session(subscription.request_context()).await.ok()?;
            let mut changes = session.tool_changes.subscribe();
            // It ends with the sandbox, which this must not hold.
            drop(session);
            while changes.changed().await.is_ok()
                && subscription.sink().notify_tool_list_changed().await.is_ok()
            {}
            Some(())
        };
        tokio::select! {
            _ = passing_on => {}
            () = subscription.cancelled() => {}
        }
        Ok(())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: Context,
    ) -> Result<ListToolsResult, ErrorData> {
        let session = self.session_to_list(&context).await;
        let sandbox = self.description(session.as_deref()).await;
        let (shell, has_display) = match session {
            Some(session) => session.look().await,
            None => (None, sandbox.expects_display),
        };
        let (shell, adds_desktop) = (shell.or(sandbox.interpreter), self.follows_display() && has_display);
        let shell = shell.as_deref().unwrap_or(tools::DEFAULT_SHELL);
        let listed = TOOLS
            .iter()
            .filter(|tool| self.sets.contains(&tool.set) || (adds_desktop && tool.set == Set::Desktop));
        let listed = listed.filter(|tool| self.rights.forward || tool.name != "forward");
        let has_network = sandbox.network != "none";
        Ok(ListToolsResult::with_all_items(listed.map(|tool| describe(tool, has_network, shell)).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        let tool = tools::find(&request.name).map_err(|error| {
            ErrorData::invalid_params(format!("{}. {}", error.message(), error.hint()), None)
        })?;
        let mut call = self.source.bind(ToolCall::new(self.rights, context.ct.clone()));
        let progress = context.meta.get_progress_token().map(|_| Arc::<Progress>::default());
        if let Some(progress) = progress.clone() {
            let streams = call.streams.get_mut().unwrap_or_else(std::sync::PoisonError::into_inner);
            streams.sinks = progress.streams().sinks;
        }
        let mut used = None;
        let session = async { self.session(&context).await.inspect(|session| used = Some(session.clone())) };
        let work = tool.call(session, request.arguments.into(), &call);
        let result = tokio::select! {
            biased;
            result = self.source.around(tool, work) => result,
            never = self.report(&context, progress.as_deref()) => never,
        };
        if let Some(session) = used.filter(|_| self.follows_display() && tool.effect == Effect::Anything) {
            let subscribes =
                context.protocol_version().is_some_and(|version| version >= ProtocolVersion::V_2026_07_28);
            tokio::spawn(announce_display(session, Some(context.peer).filter(|_| !subscribes)));
        }
        Ok(result.map_or_else(|error| failed(&error.worded(self.source.door())), succeeded).into())
    }
}

/// A command may have started an X server. A `client` of an older revision is told unasked.
async fn announce_display(session: Arc<Session>, client: Option<Peer<RoleServer>>) {
    let is_wanted = || client.iter().any(|it| !it.is_transport_closed()) || !session.tool_changes.is_closed();
    if session.gains_display(is_wanted).await {
        session.tool_changes.send_replace(());
        if let Some(client) = client {
            let _ = client.notify_tool_list_changed().await;
        }
    }
}

fn describe(tool: &'static Tool, has_network: bool, shell: &str) -> rmcp::model::Tool {
    let annotations = ToolAnnotations::with_title(tool.title)
        .read_only(tool.effect == Effect::Reads)
        .destructive(!matches!(tool.effect, Effect::Reads | Effect::Adds | Effect::Keeps))
        .idempotent(!matches!(tool.effect, Effect::Keeps | Effect::Changes | Effect::Anything))
        .open_world(tool.effect == Effect::Anything && has_network);
    rmcp::model::Tool::new(
        tool.name,
        tool.description().replace(tools::DEFAULT_SHELL, shell),
        tool.input_schema(Audience::Model),
    )
    .with_title(tool.title)
    .with_annotations(annotations)
}

/// The fields go in `_meta`, since clients show a model structured content in place of the text and the image.
fn succeeded(mut result: Value) -> CallToolResult {
    let mut answer =
        CallToolResult::success(vec![ContentBlock::text(result["text"].as_str().unwrap_or_default())]);
    if let Some(Value::String(image)) = result.as_object_mut().and_then(|fields| fields.shift_remove(IMAGE)) {
        answer.content.push(ContentBlock::image(image, result["media_type"].as_str().unwrap_or("image/png")));
    }
    answer.meta = Some(Map::from_iter([("cofferdam/result".into(), result)]).into());
    answer
}

fn failed(error: &Error) -> CallToolResult {
    let mut answer = CallToolResult::error(vec![ContentBlock::text(tools::explain(error))]);
    answer.meta =
        Some(Map::from_iter([("cofferdam/error".into(), tools::failure(error)["error"].take())]).into());
    answer
}
