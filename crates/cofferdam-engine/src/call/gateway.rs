//! Keeps a sandbox's gateway running through its calls, and tells them what it has refused.

use std::time::Duration;

use cofferdam_api::{Action, Loss, Repair, Result};
use futures_util::future::{BoxFuture, select};

use super::sandbox::Sandbox;
use crate::gateway;
use crate::job::Connection;
use crate::support::patience::Patience;

/// How soon a call that is under way notices that the gateway has died. The guest holds new connections for longer.
const LOOK_EVERY: Duration = Duration::from_secs(1);

impl Sandbox {
    /// False if the link broke meanwhile.
    pub(super) async fn tend_gateway(
        &self,
        Connection { link, record }: &Connection,
        patience: &mut Patience,
        repairs: &mut Vec<Repair>,
    ) -> Result<bool> {
        if !gateway::is_needed(self.home(), record) {
            return Ok(true);
        }
        let attaching: BoxFuture<'_, _> = Box::pin(gateway::attach(self.home(), record, link, patience));
        let Some(attached) = attaching.await? else {
            return Ok(false);
        };
        if attached.was_started {
            let repair = Repair::new(
                Action::GatewayRestarted,
                "its gateway had died, or did not answer",
                &[Loss::Connections],
            );
            let _ = self.home().journal.note_repair(self.key(), &repair, record.generation);
            repairs.push(repair);
        }
        Ok(true)
    }

    pub(super) fn lacks_gateway(&self) -> bool {
        let record = self.record();
        record.has_gateway() && !gateway::is_running(self.home(), &record)
    }

    pub(super) async fn watching_gateway<T>(
        &self,
        connection: &Connection,
        repairs: &mut Vec<Repair>,
        work: BoxFuture<'_, T>,
    ) -> T {
        let watching: BoxFuture<'_, T> = Box::pin(self.watch_gateway(connection, repairs));
        select(work, watching).await.factor_first().0
    }

    /// Never ends.
    async fn watch_gateway<T>(&self, connection: &Connection, repairs: &mut Vec<Repair>) -> T {
        while connection.record.has_gateway() {
            tokio::time::sleep(LOOK_EVERY).await;
            // A gateway also ends with its sandbox, and then the link tells of that.
            if !gateway::is_running(self.home(), &connection.record) && connection.link.broken().is_none() {
                let _ = self.tend_gateway(connection, &mut Patience::new(self.patience()), repairs).await;
            }
        }
        std::future::pending().await
    }
}
