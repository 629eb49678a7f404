//! Prometheus metrics. Every tenant can read them, so no label names a tenant or a sandbox.

use std::sync::Mutex;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cofferdam_api::Result;
use cofferdam_api::text::name_of;
use cofferdam_engine::StateFolder;
use cofferdam_engine::lock::locked;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::fleet::Fleet;

type Labels<const N: usize> = [(&'static str, String); N];

pub struct Metrics {
    home: StateFolder,
    requests: Family<Labels<3>, Counter>,
    calls: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    repairs: Family<Labels<1>, Counter>,
    /// Repairs are counted from the journal, where each stands once, whoever made or saw it.
    counted_to: Mutex<u64>,
}

impl Metrics {
    pub fn new(home: &StateFolder) -> Result<Self> {
        Ok(Self {
            home: home.clone(),
            requests: Family::default(),
            calls: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 10))),
            repairs: Family::default(),
            counted_to: home.journal.last_seq()?.into(),
        })
    }

    pub fn count_request(&self, method: &str, route: &str, status: u16) {
        self.requests
            .get_or_create(&[
                ("method", method.into()),
                ("route", route.into()),
                ("status", status.to_string()),
            ])
            .inc();
    }

    pub fn count_call(
        &self,
        tool: &str,
        outcome: Result<Option<String>, &cofferdam_api::Error>,
        took: Duration,
    ) {
        let outcome =
            outcome.map_or_else(|error| error.code().to_string(), |outcome| outcome.unwrap_or("ok".into()));
        self.calls.get_or_create(&[("tool", tool.into()), ("outcome", outcome)]).inc();
        self.durations.get_or_create(&[("tool", tool.into())]).observe(took.as_secs_f64());
    }

    pub fn count_repairs(&self) -> Result<()> {
        let mut counted_to = locked(&self.counted_to);
        let last = self.home.journal.last_seq()?;
        for repair in self.home.journal.repairs_between(*counted_to, last)? {
            self.repairs.get_or_create(&[("action", name_of(repair.action))]).inc();
        }
        *counted_to = last;
        Ok(())
    }

    pub fn render(&self, fleet: &Fleet) -> Result<String> {
        self.count_repairs()?;
        let sandboxes = Gauge::<i64>::default();
        sandboxes.set(fleet.store.living(None)?.len() as i64);
        let (ready, size) = <(Family<Labels<1>, Gauge>, Family<Labels<1>, Gauge>)>::default();
        let requests = Family::<Labels<2>, Counter>::default();
        for pool in &fleet.pools {
            let label = || ("pool", pool.policy.name.clone());
            ready.get_or_create(&[label()]).set(pool.ready() as i64);
            size.get_or_create(&[label()]).set(pool.policy.size as i64);
            for (result, count) in [("hit", &pool.hits), ("miss", &pool.misses)] {
                requests
                    .get_or_create(&[label(), ("result", result.into())])
                    .inc_by(count.load(Ordering::Relaxed));
            }
        }
        let mut registry = Registry::with_prefix("cofferdam");
        registry.register("http_requests", "Requests answered", self.requests.clone());
        registry.register("calls", "Calls, by their outcome or error code", self.calls.clone());
        registry.register("call_duration_seconds", "How long calls took", self.durations.clone());
        registry.register("repairs", "Repairs made", self.repairs.clone());
        registry.register("sandboxes", "Sandboxes that tenants have", sandboxes);
        registry.register("pool_ready", "Sandboxes that wait in a pool", ready);
        registry.register("pool_size", "How many should", size);
        registry.register(
            "pool_requests",
            "New sandboxes of a pool's spec, by whether one was ready",
            requests,
        );
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        Ok(text)
    }
}
