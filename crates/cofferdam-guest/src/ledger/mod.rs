//! The ledger decides whether a request to start a job is its first. It does no I/O and reads no clock.
//!
//! It is bounded in three tiers: whole jobs, then hashes of forgotten ids, then a floor below which every
//! unknown ticket is refused, since it may belong to a job that ran.

pub mod saved;
pub mod table;

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};

use cofferdam_protocol::{Refusal, Start};

pub trait Entry: Clone {
    fn ticket(&self) -> u64;
    /// Nothing ran, so the host may give the id to a later call.
    fn never_ran(&self) -> bool;
    /// An earlier boot ran it, so it is no answer to a call that was made for this one.
    fn is_inherited(&self) -> bool;
}

pub struct Ledger<T> {
    boot: u64,
    entries: HashMap<String, T>,
    forgotten: HashSet<u64>,
    forgotten_in_order: VecDeque<(u64, u64)>,
    max_forgotten: usize,
    floor: u64,
    hasher: RandomState,
}

impl<T: Entry> Ledger<T> {
    pub fn new(boot: u64, max_forgotten: usize) -> Self {
        Self {
            boot,
            entries: HashMap::new(),
            forgotten: HashSet::new(),
            forgotten_in_order: VecDeque::new(),
            max_forgotten,
            floor: 0,
            hasher: RandomState::new(),
        }
    }

    /// The job if it is known; `None` if it is to be started, and then inserted, now.
    pub fn admit(&self, id: &str, start: &Start, now: u64) -> Result<Option<T>, Refusal> {
        let superseded = |known: &&T| {
            (known.never_ran() && known.ticket() < start.ticket)
                || (known.is_inherited() && start.boot == self.boot)
        };
        if !cfg!(no_deduplication)
            && let Some(known) = self.entries.get(id).filter(|known| !superseded(known))
        {
            return Ok(Some(known.clone()));
        }
        if start.boot != self.boot {
            Err(Refusal::OtherBoot)
        } else if start.ticket <= self.floor || self.forgotten.contains(&self.key(id, start.ticket)) {
            Err(Refusal::Forgotten)
        } else if now > start.start_by {
            Err(Refusal::Late { clock_us: now })
        } else {
            Ok(None)
        }
    }

    pub fn insert(&mut self, id: &str, entry: T) {
        self.forget(id);
        self.entries.insert(id.into(), entry);
    }

    pub fn get(&self, id: &str) -> Option<&T> {
        self.entries.get(id)
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &T> {
        self.entries.values()
    }

    pub fn forget(&mut self, id: &str) {
        let Some(entry) = self.entries.remove(id) else { return };
        if self.forgotten_in_order.len() >= self.max_forgotten
            && let Some((key, ticket)) = self.forgotten_in_order.pop_front()
        {
            self.forgotten.remove(&key);
            self.floor = self.floor.max(ticket);
        }
        let key = self.key(id, entry.ticket());
        self.forgotten.insert(key);
        self.forgotten_in_order.push_back((key, entry.ticket()));
    }

    fn key(&self, id: &str, ticket: u64) -> u64 {
        self.hasher.hash_one((id, ticket))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cofferdam_protocol::{Launch, Role};

    #[derive(Clone, Debug, PartialEq)]
    struct Call(u64, bool);

    impl Entry for Call {
        fn ticket(&self) -> u64 {
            self.0
        }
        fn never_ran(&self) -> bool {
            self.1
        }

        fn is_inherited(&self) -> bool {
            self.0 == 0
        }
    }

    fn start(boot: u64, ticket: u64, start_by: u64) -> Start {
        let launch = Launch::default();
        Start {
            boot,
            ticket,
            start_by,
            launch,
            timeout_ms: None,
            open_stdin: false,
            role: Role::Command,
            restart: None,
        }
    }

    #[test]
    fn no_order_of_copies_evictions_and_reboots_starts_a_call_twice() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut ledger = Ledger::new(0, 4);
            let mut sent: Vec<Start> = Vec::new();
            let mut started = HashSet::new();
            for now in 1..400 {
                let old = random.usize(..sent.len().max(1));
                let index = match random.u8(..100) {
                    0 => {
                        ledger = Ledger::new(now, 4);
                        continue;
                    }
                    1..35 => {
                        ledger.forget(&old.to_string());
                        continue;
                    }
                    35..70 if !sent.is_empty() => old,
                    _ => {
                        sent.push(start(ledger.boot, now, u64::MAX));
                        // A first copy may be held up, and overtaken by many others.
                        if random.bool() {
                            continue;
                        }
                        assert_eq!(ledger.admit("fresh", &sent[sent.len() - 1], now), Ok(None));
                        sent.len() - 1
                    }
                };
                if ledger.admit(&index.to_string(), &sent[index], now) == Ok(None) {
                    assert!(started.insert(index), "seed {seed}: call {index} started twice");
                    ledger.insert(&index.to_string(), Call(sent[index].ticket, false));
                }
            }
            assert!(started.len() > 10);
        }
    }

    #[test]
    fn a_saved_job_answers_only_the_calls_of_its_own_boot() {
        let mut ledger = Ledger::new(2, 4);
        ledger.insert("a", Call(0, false));
        assert_eq!(ledger.admit("a", &start(1, 5, 10), 6), Ok(Some(Call(0, false))));
        assert_eq!(ledger.admit("a", &start(2, 5, 10), 6), Ok(None));
    }

    #[test]
    fn a_late_request_starts_nothing_but_still_finds_its_job() {
        let mut ledger = Ledger::new(1, 4);
        assert_eq!(ledger.admit("a", &start(1, 5, 10), 11), Err(Refusal::Late { clock_us: 11 }));
        ledger.insert("a", Call(5, false));
        assert_eq!(ledger.admit("a", &start(1, 5, 10), 11), Ok(Some(Call(5, false))));
    }

    #[test]
    fn an_id_whose_command_never_ran_goes_only_to_a_later_call() {
        let mut ledger = Ledger::new(1, 4);
        ledger.insert("a", Call(5, true));
        assert_eq!(ledger.admit("a", &start(1, 5, 10), 6), Ok(Some(Call(5, true))));
        assert_eq!(ledger.admit("a", &start(1, 6, 10), 6), Ok(None));
    }
}
