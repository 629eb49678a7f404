//! A server's life: listening, and draining.

use std::sync::Arc;
use std::time::Duration;

use super::listener::Listener;
use super::service::Service;
use super::{housekeeping, routes};
use crate::CancellationToken;

/// How long calls that were told to leave get to send their answers.
const LAST_WORDS: Duration = Duration::from_secs(3);

/// Serves until `stop`. Calls under way then have `drain` to finish; the commands of the others go on.
pub async fn run(service: Arc<Service>, listener: Listener, stop: &CancellationToken, drain: Duration) {
    housekeeping::renew_secrets(&service).await;
    service.log.write("listening", serde_json::json!({"url": listener.url()}));
    service.tasks.spawn(housekeeping::run(service.clone()));
    for pool in 0..service.fleet.pools.len() {
        service.tasks.spawn(housekeeping::keep_filled(service.clone(), pool));
    }
    let router = routes::router(service.clone());
    stop.run_until_cancelled(listener.accept(router, &service.tasks, &service.draining)).await;
    drop(listener);
    service.log.write("draining", serde_json::json!({}));
    service.draining.cancel();
    service.tasks.close();
    if tokio::time::timeout(drain, service.tasks.wait()).await.is_err() {
        service.leaving.cancel();
        let _ = tokio::time::timeout(LAST_WORDS, service.tasks.wait()).await;
    }
    service.log.write("stopped", serde_json::json!({"unfinished": service.tasks.len()}));
    service.log.flush().await;
}
