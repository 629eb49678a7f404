//! What all sessions of one server share.

use std::cell::Cell;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::jobs::{Job, SpoolUsage};
use crate::ledger::table::JobTable;
use crate::lifetime::SharedLifetime;
use crate::network::Network;
use crate::system::{self, OomCounter};
use crate::workers::keeper::KeeperPool;
use crate::workers::shell::Shells;
use crate::workers::{Resources, runner};
use cofferdam_protocol::{EDITION, Hello, Open, Refusal, Role, Settings, VERSION, exit, names};

/// An owner whose link can only break by its death is not waited for long.
const DIRECT_OWNER_GRACE: Duration = Duration::from_secs(3);
/// By then its spare keepers have gone, and a guest with no limit to watch need not wake each second.
const SETTLED: Duration = Duration::from_secs(3);
const RESTING: Duration = Duration::from_secs(30);

pub struct Server {
    pub resources: Rc<Resources>,
    pub jobs: JobTable,
    pub network: Rc<Network>,
    shells: Shells,
    pub lifetime: SharedLifetime,
    boot: u64,
    predecessor: Option<String>,
    links: Cell<u32>,
    last_used: Cell<Instant>,
    used: Notify,
    /// When the last link closed, and whether it was a direct one.
    last_link: Cell<(Instant, bool)>,
}

impl Server {
    pub fn new(
        settings: Settings,
        folder: PathBuf,
        lifetime: SharedLifetime,
        predecessor: Option<String>,
    ) -> Self {
        let (boot, keepers) = (system::random(), KeeperPool::new(&settings, &folder));
        let usage = SpoolUsage { folder: folder.join(names::PRIVATE), ..SpoolUsage::default() };
        Self {
            jobs: JobTable::new(boot, usage),
            resources: Rc::new(Resources { settings, folder, keepers, oom: OomCounter::open() }),
            network: Rc::default(),
            shells: Shells::default(),
            lifetime,
            boot,
            predecessor,
            links: Cell::new(0),
            last_used: Instant::now().into(),
            used: Notify::new(),
            last_link: (Instant::now(), false).into(),
        }
    }

    pub fn find_or_start(self: &Rc<Self>, open: &mut Open) -> Result<Rc<Job>, Refusal> {
        let Some(start) = open.start.take() else { return self.jobs.find(&open.job).ok_or(Refusal::Unknown) };
        if let Some(known) = self.jobs.admit(&open.job, &start)? {
            return Ok(known);
        }
        let job = self.jobs.create(open, &start);
        let (server, started, is_a_use) = (self.clone(), job.clone(), open.is_passive.is_none());
        let is_followed = open.from.is_some();
        tokio::task::spawn_local(async move {
            let result = match server.jobs.check_limit() {
                Ok(()) => runner::run(&server.resources, &server.shells, &started, start, is_followed).await,
                refused => refused,
            };
            server.jobs.finish(&started, result);
            is_a_use.then(|| server.note_use());
        });
        Ok(job)
    }

    pub fn hello(&self) -> Hello {
        Hello {
            version: VERSION,
            boot: self.boot,
            clock_us: system::clock_us(),
            predecessor: self.predecessor.clone(),
            is_root: rustix::process::geteuid().is_root(),
            has_uncollected: !self.jobs.uncollected().is_empty(),
            edition: Some(EDITION),
        }
    }

    pub fn note_use(&self) {
        self.last_used.set(Instant::now());
        self.used.notify_waiters();
    }

    pub fn link_opened(&self) {
        self.links.update(|links| links + 1);
    }

    /// A gateway is no owner, and keeps no sandbox from being abandoned.
    pub fn link_became_tunnel(&self) {
        self.links.update(|links| links - 1);
    }

    pub fn link_closed(&self, direct: bool) {
        self.links.update(|links| links - 1);
        self.last_link.set((Instant::now(), direct));
    }

    /// Gives the exit code, once the server is idle or abandoned.
    pub async fn watch_lifetime(&self) -> i32 {
        loop {
            let period =
                self.lifetime.get().idle_ms.map_or(Duration::MAX, |idle| Duration::from_millis(idle / 4));
            tokio::time::sleep(period.clamp(Duration::from_millis(50), Duration::from_secs(1))).await;
            self.resources.keepers.trim();
            cofferdam_protocol::memory::release_freed();
            let lifetime = self.lifetime.get();
            let [idle, abandoned] =
                [lifetime.idle_ms, lifetime.abandoned_ms].map(|ms| ms.map(Duration::from_millis));
            let (closed, direct) = self.last_link.get();
            let grace = abandoned.map(|grace| if direct { grace.min(DIRECT_OWNER_GRACE) } else { grace });
            if self.links.get() == 0 && grace.is_some_and(|grace| closed.elapsed() > grace) {
                return exit::ABANDONED;
            }
            let busy =
                |job: &Job| job.state().followers > 0 || (job.state().alive && job.role != Role::Service);
            if idle.is_some_and(|idle| self.last_used.get().elapsed() > idle)
                && self.jobs.select(busy).is_empty()
            {
                return exit::IDLE;
            }
            if idle.or(abandoned).is_none() && self.last_used.get().elapsed() > SETTLED {
                let _ = tokio::time::timeout(RESTING, self.used.notified()).await;
            }
        }
    }
}
