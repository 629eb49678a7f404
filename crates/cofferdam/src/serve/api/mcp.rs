//! MCP over HTTP. It keeps no session, so each request shows its own token and a restart loses nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use cofferdam_api::spec::Options;
use cofferdam_api::{Code, Error, Result};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::mcp::{Context, HANDSHAKE, Server, Source};
use crate::serve::fleet::{Order, SandboxEntry};
use crate::serve::gate::{MAX_JSON, RequestContext};
use crate::serve::reply::{Refusal, Reply};
use crate::tools::{Audience, Session, Set, Tool, ToolCall};
use crate::{Action, Loss, Repair};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    /// The sandbox that the tools work in; mcp by default. It is made with the policy's defaults if need be.
    sandbox: Option<String>,
    /// Which tools are listed, with commas: standard, desktop, pentagi or paths.
    tools: Option<String>,
}

pub async fn serve(mut context: RequestContext) -> Reply {
    let Choice { sandbox, tools } = context.query()?;
    let name = sandbox.unwrap_or_else(|| "mcp".into());
    cofferdam_api::spec::check_name(&name)?;
    let sets = tools.as_deref().unwrap_or("standard").split(',').map(|set| {
        <Set as clap::ValueEnum>::from_str(set, true).map_err(|_| {
            Error::invalid(
                format!("{set:?} is no set of tools"),
                "Choose from: standard, desktop, pentagi, paths.",
            )
        })
    });
    let (sets, service) = (sets.collect::<Result<Vec<_>>>()?, context.service.clone());
    let own =
        ["localhost".into(), "127.0.0.1".into(), "::1".into(), service.endpoint.address.ip().to_string()];
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_allowed_hosts(own.into_iter().chain(service.policy.hosts.clone()))
        .with_allowed_origins(service.policy.origins.clone())
        .enforce_origin_validation()
        .with_sse_retry(None::<Duration>)
        .with_max_request_body_bytes(MAX_JSON);
    let body = context.bytes().await?;
    crate::tools::check_values(&body)?;
    let request = Request::from_parts(context.head.clone(), Body::from(body));
    let (rights, context) = (context.rights(Audience::Model), Arc::new(context));
    let server = move || {
        Ok(Server {
            source: Chosen { context: context.clone(), name: name.clone() },
            sets: sets.clone(),
            rights,
        })
    };
    let transport = StreamableHttpService::new(server, Arc::new(NeverSessionManager::default()), config);
    let response = transport.handle(request).await.map(Body::new);
    if response.status().is_success() || response.headers().contains_key(header::CONTENT_TYPE) {
        return Ok(response);
    }
    // The transport gives its own refusals as bare text.
    let (status, why) =
        (response.status(), axum::body::to_bytes(response.into_body(), 4_096).await.unwrap_or_default());
    let error = match status {
        StatusCode::FORBIDDEN => {
            Error::new(Code::Forbidden, "this server does not allow that Host or Origin")
                .with_hint("The operator lists them in the policy, as hosts and origins.")
        }
        _ => Error::invalid("this is not a request of MCP", "Use an MCP client that speaks streamable HTTP."),
    };
    Err(Refusal { status, error: error.with_cause(String::from_utf8_lossy(&why)) })
}

struct Chosen {
    context: Arc<RequestContext>,
    name: String,
}

impl Chosen {
    fn find(&self) -> Result<Arc<SandboxEntry>> {
        self.context.service.fleet.find(&self.context.caller.tenant.name, &self.name)
    }

    async fn find_or_make(&self) -> Result<Arc<SandboxEntry>> {
        match self.find() {
            Err(error) if error.code() == Code::SandboxNotFound => {}
            found => return found,
        }
        let (context, name) = (self.context.clone(), self.name.clone());
        let order = Order {
            spec: context.default_spec(),
            is_blank: true,
            recreate: false,
            exclusive: false,
            lazy: false,
        };
        let making = async move {
            let (fleet, tenant) = (&context.service.fleet, &context.caller.tenant);
            let (entry, is_new) = fleet.up(&fleet.home, tenant, &name, order, &mut Vec::new()).await?;
            if is_new && fleet.store.history(&tenant.name, &name)?.len() > 1 {
                entry.replaces_another.store(true, Ordering::Relaxed);
            }
            Ok(entry)
        };
        // It is finished whether or not anyone still waits for it.
        let made = self.context.service.tasks.spawn(Box::pin(making)).await;
        made.unwrap_or_else(|error| {
            Err(Error::new(Code::GuestUnavailable, "the call failed").with_cause(error))
        })
    }
}

impl Source for Chosen {
    async fn session(&self, _: &Context) -> Result<Arc<Session>> {
        Ok(self.find_or_make().await?.session.clone())
    }

    async fn ready(&self, context: &Context) -> Option<Arc<Session>> {
        tokio::time::timeout(HANDSHAKE, self.session(context)).await.ok()?.ok()
    }

    fn spec(&self) -> Options {
        self.context.default_spec().unwrap_or_default()
    }

    fn door(&self) -> cofferdam_api::Door {
        cofferdam_api::Door::Http
    }

    fn activity(&self) -> Option<String> {
        None
    }

    fn bind(&self, call: ToolCall) -> ToolCall {
        let streams = crate::Streams {
            leave: self.context.caller.endings.waiting.child_token(),
            ..crate::Streams::new()
        };
        self.context.limit(ToolCall { streams: streams.into(), ..call })
    }

    async fn around(
        &self,
        tool: &'static Tool,
        work: impl Future<Output = Result<Value>> + Send,
    ) -> Result<Value> {
        let (entry, result) = match tokio::time::timeout(HANDSHAKE, self.find_or_make()).await {
            Ok(Err(error)) => return Err(error),
            Ok(Ok(entry)) => (entry.clone(), self.context.use_for_tool(&entry, tool, work).await),
            // The call itself waits on for a sandbox that is slow to start.
            Err(_) => {
                let result = work.await;
                let Ok(entry) = self.find() else { return result };
                (entry, result)
            }
        };
        if entry.replaces_another.swap(false, Ordering::Relaxed) { as_replacement(result) } else { result }
    }
}

/// A sandbox that has expired or been removed is not replaced in silence.
fn as_replacement(result: Result<Value>) -> Result<Value> {
    let lost = [Loss::Processes, Loss::FilesOutsideWorkspace, Loss::Workspace];
    let repair = Repair::new(
        Action::Recreated,
        "the sandbox had expired or been removed, and this is a new one",
        &lost,
    );
    let mut result = result.map_err(|error| error.after(vec![repair.clone()]))?;
    crate::tools::put_first(&repair, &mut result);
    Ok(result)
}

impl RequestContext {
    fn default_spec(&self) -> Result<Options> {
        self.service.policy.admit_settings(
            Vec::new(),
            &self.caller.tenant.name,
            Some(&self.service.fleet.home),
        )
    }
}
