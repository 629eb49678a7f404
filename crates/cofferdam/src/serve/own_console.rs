//! `cofferdam console`: the console alone, for the sandboxes that its user has made with no server.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::StatusCode;
use axum::routing::post;
use cofferdam_api::Result;
use cofferdam_engine::lock::locked;

use super::listener::Listener;
use super::routes;
use super::service::Service;
use super::tenants::random_secret;
use crate::CancellationToken;

/// None of them runs a command, or takes a sandbox's options.
const ROUTES: [&str; 18] = [
    "overview",
    "history",
    "call_details",
    "status",
    "stop",
    "wake",
    "remove",
    "platform",
    "jobs",
    "wait",
    "screen",
    "kill",
    "list_files",
    "download_file",
    "screenshot",
    "snapshots",
    "restore",
    "up",
];
const SWEEP_EVERY: Duration = Duration::from_secs(10);

/// A browser's arguments can be seen by other users, so it is started with a ticket that gives the token once.
pub fn ticket() -> Result<String> {
    random_secret()
}

pub async fn run(
    service: Arc<Service>,
    listener: Listener,
    token: String,
    ticket: String,
    stop: &CancellationToken,
) {
    let unused = Arc::new(Mutex::new(Some(ticket)));
    let redeem = async move |shown: String| {
        locked(&unused).take_if(|ticket| *ticket == shown).map(|_| token).ok_or(StatusCode::UNAUTHORIZED)
    };
    let router =
        routes::router_of(service.clone(), |id| ROUTES.contains(&id)).route("/console/ticket", post(redeem));
    // A link from here would keep a sandbox running whose owner was killed.
    let sweeping = async {
        loop {
            service.fleet.home.sweep().await;
            tokio::time::sleep(SWEEP_EVERY).await;
        }
    };
    let accepting = listener.accept(router, &service.tasks, &service.draining);
    stop.run_until_cancelled(futures_util::future::join(accepting, sweeping)).await;
}
