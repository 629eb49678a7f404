//! The handlers. They only translate.

pub mod calls;
mod events;
pub mod files;
pub mod mcp;
pub mod ports;
pub mod sandboxes;
pub mod transcript;

use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;

use super::Service;
use super::fleet::Held;
use super::gate::Asked;
use super::tenants::Caller;
use crate::CancellationToken;
use crate::error::{Code, Error, Result};
use crate::tools::{Audience, Call, Rights};

const MAX_OUTPUT: u64 = 16 << 20;

impl Service {
    /// A tenant's program chose the sandbox's user, and so may choose another. A model may not.
    fn rights(&self, audience: Audience) -> Rights {
        Rights {
            audience,
            any_user: audience == Audience::Program,
            forward: self.policy.forward,
            max_output: MAX_OUTPUT,
        }
    }

    /// Every call on a sandbox goes through here.
    async fn perform(
        &self,
        held: &Arc<Held>,
        name: &str,
        work: impl Future<Output = Result<Value>>,
    ) -> Result<Value> {
        let (began, _use) = (Instant::now(), held.begin_use().await);
        let result = held.claim.publish(work.await);
        self.metrics.count_call(name, &result, began.elapsed());
        result
    }
}

impl Asked {
    /// Nothing cancels it: a client that has gone may come back for the result.
    fn call(&self) -> Result<Call> {
        let call = self.bind(Call::new(self.service.rights(Audience::Program), CancellationToken::new()));
        // The header's draft standard has it in quotes, and most clients send it bare.
        let key = self.header("idempotency-key")?.map(|key| key.trim_matches('"').to_owned());
        let key_is_for_retries =
            key.is_some() && self.header("idempotency-scope")?.is_some_and(|scope| scope == "retry");
        Ok(Call { key, key_is_for_retries, ..call })
    }

    /// Ties a call to its caller's token and limits.
    fn bind(&self, call: Call) -> Call {
        let Caller { endings, tenant, .. } = &self.caller;
        Call {
            leave: endings.waiting.child_token(),
            large_results: Some(tenant.large_results.clone()),
            ..call
        }
    }

    /// A transfer, which is broken off when its token is revoked or the drain is over.
    async fn transfer(
        &self,
        held: &Arc<Held>,
        name: &str,
        work: impl Future<Output = Result<Value>>,
    ) -> Result<Value> {
        let broken_off = || Err(Error::new(Code::Cancelled, "the transfer was broken off"));
        let work =
            async { self.caller.endings.waiting.run_until_cancelled(work).await.unwrap_or_else(broken_off) };
        self.service.perform(held, name, work).await
    }
}
