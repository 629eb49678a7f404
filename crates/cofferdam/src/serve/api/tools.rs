//! Tool calls, with one answer or with their output as events.

use std::sync::Arc;
use std::time::Instant;

use axum::http::StatusCode;
use cofferdam_api::{DescribeJob, Flow, Result, Streams};
use cofferdam_engine::offload;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::answer::{Plan, answer};
use crate::serve::fleet::SandboxEntry;
use crate::serve::gate::{MAX_OUTPUT, RequestContext};
use crate::serve::reply::{Refusal, Reply, Success};
use crate::tools::{self, Audience, Rights, Tool, ToolCall};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Following {
    /// Skip this many bytes of stdout.
    #[serde(default)]
    since: u64,
    /// Skip this many bytes of stderr.
    #[serde(default)]
    since_stderr: u64,
    /// Go on until all its processes have ended. True by default.
    follow: Option<bool>,
}

pub async fn call(mut context: RequestContext) -> Reply {
    context.sandbox()?;
    let tool = tools::find(context.parameter("tool"))
        .map_err(|error| Refusal { status: StatusCode::NOT_FOUND, error })?;
    let arguments = context.json().await?;
    let events_since =
        context.events_since(["since", "since_stderr"].map(|name| arguments[name].as_u64().unwrap_or(0)))?;
    run(
        context,
        tool,
        arguments,
        Plan { flow: Flow::Job, only_looks: tool.name == "job", follows: false, events_since },
    )
    .await
}

pub async fn output(context: RequestContext) -> Reply {
    let (query, id) = (context.query::<Following>()?, context.parameter("id"));
    context.sandbox()?.session.sandbox.call(DescribeJob { job: id.into() }).await?;
    let since = context.resumed([query.since, query.since_stderr])?;
    let arguments = json!({
        "action": "output", "id": id, "follow": query.follow.unwrap_or(true), "wait": "none",
        "since": since[0], "since_stderr": since[1], "max_output": 0,
    });
    let plan = Plan { flow: Flow::Job, only_looks: true, follows: true, events_since: Some(since) };
    run(context, tools::find("job")?, arguments, plan).await
}

async fn run(context: RequestContext, tool: &'static Tool, arguments: Value, plan: Plan) -> Reply {
    let (key, key_is_for_retries) = context.key(None)?;
    let work = move |context: Arc<RequestContext>, streams: Streams<'static>, _| {
        Box::pin(async move {
            let call =
                context.limit(ToolCall::new(context.rights(Audience::Program), streams.cancel.clone()));
            let (entry, call) =
                (context.sandbox()?, ToolCall { key, key_is_for_retries, streams: streams.into(), ..call });
            let calling = tool.call(std::future::ready(Ok(entry.session.clone())), arguments, &call);
            let result = context.use_for_tool(&entry, tool, calling).await?;
            Ok(offload::if_large(tools::size_of(&result), move || Success::new(StatusCode::OK, &result)))
        }) as _
    };
    answer(context, plan, Box::new(work)).await
}

impl RequestContext {
    /// A tenant's program chose the sandbox's user, and so may choose another. A model may not.
    pub fn rights(&self, audience: Audience) -> Rights {
        Rights {
            audience,
            any_user: audience == Audience::Program,
            forward: self.service.policy.forward,
            max_output: MAX_OUTPUT,
        }
    }

    /// Ties a call to its tenant's limits.
    pub fn limit(&self, call: ToolCall) -> ToolCall {
        ToolCall { large_results: Some(self.caller.tenant.large_results.clone()), ..call }
    }

    pub async fn use_for_tool(
        &self,
        entry: &Arc<SandboxEntry>,
        tool: &Tool,
        work: impl Future<Output = Result<Value>>,
    ) -> Result<Value> {
        let (began, _use) = (Instant::now(), entry.begin_use().await);
        let result = work.await;
        let outcome = result.as_ref().map(|result| result["outcome"].as_str().map(String::from));
        self.service.metrics.count_call(tool.name, outcome, began.elapsed());
        result
    }
}
