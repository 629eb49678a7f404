//! `serve` and `token`.

use std::path::PathBuf;
use std::process::Stdio;

use clap::Subcommand;
use cofferdam_api::{Error, Result, units};
use cofferdam_engine::StateFolder;
use serde_json::json;

use super::console::table;
use super::context::Context;
use crate::builder::apply;
use crate::serve::{
    DEFAULT_TENANT, Listener, Policy, PreviewHosts, Service, Store, Token, issue_token, own_console,
};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum ServeAction {
    /// Serve the HTTP API, MCP and the console
    #[command(after_help = "\
Example:
  cofferdam serve --policy policy.toml
  curl -X PUT -H \"Authorization: Bearer $TOKEN\" localhost:7411/v1/sandboxes/dev
COFFERDAM_TOKEN sets the token of the tenant `default`. With no token at all, one is made and shown at the first start.")]
    Serve {
        /// IP:PORT, or a port on loopback; 0 is any free one
        #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7411")]
        listen: String,
        /// The TOML that says what tenants may ask for
        #[arg(long, value_name = "FILE")]
        policy: Option<PathBuf>,
        /// Serve HTTPS, with this PEM certificate chain
        #[arg(long, value_name = "FILE", requires = "tls_key")]
        tls_cert: Option<PathBuf>,
        /// Its PEM private key
        #[arg(long, value_name = "FILE", requires = "tls_cert")]
        tls_key: Option<PathBuf>,
        /// After SIGTERM, how long calls may take before they return and their commands go on as jobs
        #[arg(long, value_name = "DURATION", default_value = "20s")]
        drain: String,
        /// A wildcard name that leads to this server, such as 'https://*.preview.example.com', for previews
        #[arg(long, value_name = "URL", conflicts_with = "preview_listen")]
        preview_url: Option<String>,
        /// Without one, where previews are served [default: any free port, opened at the first preview]
        #[arg(long, value_name = "ADDR")]
        preview_listen: Option<String>,
    },
    /// Watch this machine's sandboxes in a browser
    Console {
        /// A port on loopback; 0 is any free one
        #[arg(long, default_value = "0")]
        port: u16,
        /// Only print the link
        #[arg(long)]
        no_open: bool,
    },
    /// Print the HTTP API's OpenAPI document
    Openapi,
    /// Make, list and revoke the server's tokens, while it runs or not
    #[command(subcommand)]
    Token(TokenAction),
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum TokenAction {
    /// Make a token, and show it this once
    New {
        /// Whose it is; a tenant sees only its own sandboxes
        #[arg(default_value = DEFAULT_TENANT)]
        tenant: String,
    },
    /// List tokens
    Ls,
    /// Refuse a token from now on, and end its streams
    Revoke {
        /// Its id, from `token ls`
        id: String,
    },
}

pub async fn perform(context: Context, action: ServeAction) -> Result<u8> {
    let console = context.console;
    match (&action, &context.url) {
        // A shell that is set up for a server may well be the one that starts it.
        (ServeAction::Serve { .. }, Some((_, false))) => console
            .note("`cofferdam serve` acts on this machine's state folder, whatever COFFERDAM_URL names"),
        (ServeAction::Serve { .. }, _) => context.refuse_url("serve")?,
        (ServeAction::Openapi, _) => {
            console.print_json(crate::serve::description());
            return Ok(0);
        }
        (ServeAction::Console { .. }, _) => context.refuse_url("console")?,
        (ServeAction::Token(_), _) => context.refuse_url("token")?,
    }
    let home = apply(StateFolder::open()?, context.patience, StateFolder::with_patience);
    match action {
        ServeAction::Serve { listen, policy, tls_cert, tls_key, drain, preview_url, preview_listen } => {
            let previews = PreviewHosts::new(preview_url.as_deref(), preview_listen.as_deref())?;
            let drain = units::duration(&drain).map_err(|error| error.at("--drain"))?;
            let policy = policy.as_deref().map(Policy::read).transpose()?.unwrap_or_default();
            let listener = Listener::bind(&listen, tls_cert.as_deref().zip(tls_key.as_deref())).await?;
            let (service, token) = Service::open(home, policy, &listener, previews)?;
            crate::serve::reopen_previews(&service).await?;
            context.interrupt.catch_signals();
            if listener.shows_tokens_to_the_network() {
                console
                    .note("tokens will cross the network in clear; use --tls-cert, or a proxy that has TLS");
            }
            let url = listener.url();
            console.report(&json!({"url": url, "token": token}), |_| {
                let token = token.iter().map(|token| format!("\nYour token, shown this once: {token}"));
                format!("Listening on {url}{}", token.collect::<String>())
            });
            crate::serve::run(service, listener, &context.interrupt.token, drain).await;
        }
        ServeAction::Console { port, no_open } => {
            let listener = Listener::on_loopback(port).await?;
            let ((service, token), ticket) = (Service::open_own(home, &listener)?, own_console::ticket()?);
            context.interrupt.catch_signals();
            let link = format!("{}/#token={token}", listener.url());
            console.report(&json!({"url": link}), |_| format!("The console is at {link}\nCtrl-C closes it."));
            if !no_open && !console.json {
                open_in_browser(&format!("{}/#ticket={ticket}", listener.url()));
            }
            own_console::run(service, listener, token, ticket, &context.interrupt.token).await;
        }
        ServeAction::Openapi => {}
        ServeAction::Token(TokenAction::New { tenant }) => {
            let (id, token) = issue_token(&Store::open(&home)?, &tenant)?;
            console.report(&json!({"id": id, "tenant": tenant, "token": token}), |_| token.clone());
        }
        ServeAction::Token(TokenAction::Ls) => console.report(&Store::open(&home)?.tokens()?, |tokens| {
            let row = |Token { id, tenant, created, revoked }: &Token| {
                [id.clone(), tenant.clone(), created.clone(), revoked.clone().unwrap_or_default()]
            };
            table(["ID", "TENANT", "CREATED", "REVOKED"], tokens.iter().map(row))
        }),
        ServeAction::Token(TokenAction::Revoke { id }) => {
            if !Store::open(&home)?.revoke_token(&id)? {
                return Err(Error::invalid("no token has that id", "`cofferdam token ls` lists the ids."));
            }
            console.report(&json!({"id": id, "revoked": true}), |_| format!("{id} is revoked"));
        }
    }
    Ok(0)
}

/// If that fails, the link has been printed. In a group of its own, the browser outlives Ctrl-C.
fn open_in_browser(url: &str) {
    let mut opener =
        tokio::process::Command::new(if cfg!(target_os = "macos") { "open" } else { "xdg-open" });
    let _ = opener
        .arg(url)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn();
}
