//! `call` and `mcp`: the tools on stdin and stdout.

use std::sync::{Arc, Mutex};

use clap::{Args, Subcommand};
use cofferdam_api::{Error, Result};
use cofferdam_engine::lock::locked;
use rmcp::ServiceExt;
use rmcp::transport::async_rw::AsyncRwTransport;
use serde_json::Value;
use tokio::io::{BufReader, stdin, stdout};
use tokio::sync::RwLock;

use super::context::Context;
use super::options::SandboxOptions;
use crate::tools::{Audience, Format, MAX_REQUEST, Opening, Rights, Session, Set, TOOLS, Tool};
use crate::{CancellationToken, lines, mcp};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum AgentAction {
    /// Serve tool calls, one JSON line in and one out
    #[command(after_help = r#"Examples:
  echo '{"id": 1, "tool": "exec", "args": {"command": "ls"}}' | cofferdam call dev
  cofferdam call --schemas anthropic"#)]
    Call {
        /// Print the tools' schemas as this API takes them, and exit
        #[arg(long, value_name = "API")]
        schemas: Option<Format>,
        #[command(flatten)]
        door: Door,
    },
    /// Serve the tools to an MCP client, on stdio
    #[command(
        after_help = "Example:\n  cofferdam mcp --image debian:bookworm -v /home/me/project:/workspace"
    )]
    Mcp {
        /// Let the model choose any user, root too, where the sandbox's own is not root
        #[arg(long)]
        any_user: bool,
        #[command(flatten)]
        door: Door,
    },
}

#[derive(Args)]
pub struct Door {
    /// The sandbox's name; it is made if need be, and stays. With no name, one is made and removed at the end
    name: Option<String>,
    /// Which tools are listed
    #[arg(long, value_name = "SET", value_delimiter = ',', default_value = "standard")]
    tools: Vec<Set>,
    #[command(flatten)]
    sandbox: SandboxOptions,
}

type Activity = Arc<Mutex<Option<String>>>;

impl Door {
    fn open(&self, context: &Context, activity: Activity) -> Result<Arc<Opening>> {
        let console = context.console;
        let home = context.home()?.with_notices(move |notice| {
            console.notice(&notice);
            *locked(&activity) = Some(notice.text);
        });
        context.interrupt.catch_signals();
        context.interrupt.watch_stdout();
        Ok(Opening::begin(home, self.name.clone(), self.sandbox.spec()?)?.into())
    }
}

pub async fn perform(context: &Context, action: AgentAction) -> Result<u8> {
    let stop = context.interrupt.token.child_token();
    match action {
        AgentAction::Call { schemas: Some(format), door } => {
            let listed = TOOLS.iter().filter(|tool| door.tools.contains(&tool.set));
            context.console.print_json(&listed.map(|tool| tool.in_format(format)).collect::<Vec<_>>());
        }
        AgentAction::Call { schemas: None, door } => {
            let opening = door.open(context, Activity::default())?;
            super::console::written(
                lines::serve(opening.clone(), BufReader::new(stdin()), stdout(), stop).await,
            );
            if !opening.close().await {
                return Ok(125);
            }
        }
        AgentAction::Mcp { any_user, door } => {
            let (activity, calls) = (Activity::default(), Arc::new(RwLock::new(())));
            let opening = door.open(context, activity.clone())?;
            let source = Own { opening: opening.clone(), activity, calls: calls.clone() };
            let rights = Rights { audience: Audience::Model, any_user, forward: true, max_output: u64::MAX };
            let served = serve_mcp(mcp::Server { source, sets: door.tools, rights }, &stop).await;
            stop.cancel();
            let (was_made, _) = tokio::join!(opening.close(), calls.write());
            served?;
            if !was_made {
                return Ok(125);
            }
        }
    }
    Ok(context.interrupt.cause().map_or(0, |_| context.interrupt.exit_status()))
}

async fn serve_mcp(server: mcp::Server<Own>, stop: &CancellationToken) -> Result<()> {
    use rmcp::service::ServerInitializeError::{Cancelled, ConnectionClosed};
    let transport = AsyncRwTransport::new_server(stdin(), stdout()).with_max_line_length(MAX_REQUEST);
    match server.serve_with_ct(transport, stop.child_token()).await {
        Ok(running) => drop(running.waiting().await),
        Err(Cancelled | ConnectionClosed(_)) => {}
        Err(error) => {
            let hint = "An MCP client starts this command. For plain JSON lines, use `cofferdam call`.";
            return Err(Error::invalid("the client did not begin as MCP asks", hint).with_cause(error));
        }
    }
    Ok(())
}

/// The one sandbox that the operator's flags fix.
struct Own {
    opening: Arc<Opening>,
    activity: Activity,
    /// Each call holds it shared, so that the exit can wait until cancelled commands have ended.
    calls: Arc<RwLock<()>>,
}

impl mcp::Source for Own {
    async fn session(&self, _: &mcp::Context) -> Result<Arc<Session>> {
        let session = self.opening.session().await;
        locked(&self.activity).take();
        session
    }

    async fn ready(&self, _: &mcp::Context) -> Option<Arc<Session>> {
        tokio::time::timeout(mcp::HANDSHAKE, self.opening.outcome()).await.ok()?.ok()
    }

    fn door(&self) -> cofferdam_api::Door {
        cofferdam_api::Door::CommandLine
    }

    fn spec(&self) -> cofferdam_api::spec::Options {
        self.opening.spec.options().clone()
    }

    fn activity(&self) -> Option<String> {
        locked(&self.activity).clone()
    }

    async fn around(
        &self,
        _: &'static Tool,
        work: impl Future<Output = Result<Value>> + Send,
    ) -> Result<Value> {
        let _running = self.calls.read().await;
        work.await
    }
}
