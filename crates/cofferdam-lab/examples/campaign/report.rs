//! The result of any number of rounds, as Markdown.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::check::{Breach, Violation};
use crate::plan::Door;
use crate::records::{CallRecord, Records, Reply};
use crate::stage::Setting;

const VIOLATIONS_SHOWN: usize = 20;

type Counts = BTreeMap<String, u64>;

#[derive(Default)]
struct KindCounts {
    operations: u64,
    by_cli: u64,
    by_library: u64,
    succeeded: u64,
}

#[derive(Default)]
pub struct Report {
    pub violations: Vec<Violation>,
    kinds: BTreeMap<&'static str, KindCounts>,
    faults: Counts,
    hazards: Counts,
    replies: Counts,
    repairs: Counts,
    killed: u64,
    longest: Duration,
    /// An example of each code.
    errors: BTreeMap<String, String>,
}

impl Report {
    pub fn count(&mut self, records: &Records) {
        for record in records.faults.iter().filter(|record| record.landed) {
            *self.faults.entry(record.fault.name().into()).or_default() += 1;
        }
        for (_, calls) in records.operations() {
            self.kinds.entry(calls[0].kind).or_default().operations += 1;
            calls.iter().for_each(|call| self.count_call(call));
        }
    }

    pub fn count_hazard(&mut self, name: &str) {
        *self.hazards.entry(name.into()).or_default() += 1;
    }

    fn count_call(&mut self, call: &CallRecord) {
        let kind = self.kinds.entry(call.kind).or_default();
        *(if call.door == Door::Cli { &mut kind.by_cli } else { &mut kind.by_library }) += 1;
        kind.succeeded += u64::from(call.reply.is_success());
        self.killed += u64::from(matches!(call.reply, Reply::Killed));
        self.longest = self.longest.max(call.span.length());
        *self.replies.entry(describe(&call.reply)).or_default() += 1;
        for repair in call.reply.repairs() {
            *self.repairs.entry(repair.action.clone()).or_default() += 1;
        }
        if let Reply::Error(error) = &call.reply {
            let example = format!("{} ({})", error.message, error.cause.as_deref().unwrap_or("no cause"));
            self.errors.insert(error.code.clone(), example);
        }
    }

    pub fn print(&self, seed: u64, settings: &[Setting], time: Duration) {
        let total = |count: fn(&KindCounts) -> u64| self.kinds.values().map(count).sum::<u64>();
        let (calls, succeeded) = (total(|kind| kind.by_cli + kind.by_library), total(|kind| kind.succeeded));
        println!(
            "Seed {seed}; {}; {} build: {} operations in {calls} calls, under {} faults, in {time:.0?}.",
            settings.iter().map(|setting| name(*setting)).collect::<Vec<_>>().join(", "),
            if cfg!(debug_assertions) { "debug" } else { "release" },
            total(|kind| kind.operations),
            self.faults.values().sum::<u64>(),
        );
        self.print_breaches();

        println!(
            "\n| Operation | Count | Calls by process | Calls by handle | Succeeded |\n|---|--:|--:|--:|--:|"
        );
        for (kind, KindCounts { operations, by_cli, by_library, succeeded }) in &self.kinds {
            println!("| {kind} | {operations} | {by_cli} | {by_library} | {succeeded} |");
        }
        for (heading, counts) in [
            ("Fault", &self.faults),
            ("Hazard", &self.hazards),
            ("Reply", &self.replies),
            ("Repair", &self.repairs),
        ] {
            println!("\n| {heading} | Count |\n|---|--:|");
            counts.iter().for_each(|(item, count)| println!("| {item} | {count} |"));
        }
        let answered = calls - self.killed;
        println!(
            "\n{:.2}% of calls succeeded: {succeeded} of the {answered} whose caller was not killed got a result \
             other than `lost` or an error. The longest call took {:.1?}.",
            100.0 * succeeded as f64 / answered as f64,
            self.longest,
        );

        for (code, example) in &self.errors {
            eprintln!("\nan example of {code}: {example}");
        }
        for violation in self.violations.iter().take(VIOLATIONS_SHOWN) {
            eprintln!("\nviolation: {}", violation.detail);
        }
    }

    fn print_breaches(&self) {
        let count = |breach| self.violations.iter().filter(|violation| violation.breach == breach).count();
        let [processes, containers, volumes] =
            [Breach::LeakedProcess, Breach::LeakedContainer, Breach::LeakedVolume].map(count);
        println!("\n| Broken promise | Count |\n|---|--:|");
        println!("| doubles | {} |", count(Breach::Double));
        println!("| false results | {} |", count(Breach::FalseResult));
        println!("| torn files | {} |", count(Breach::TornFile));
        println!("| calls past their deadline | {} |", count(Breach::PastDeadline));
        println!(
            "| leaks ({processes} processes, {containers} containers, {volumes} volumes) | {} |",
            processes + containers + volumes
        );
    }
}

fn name(setting: Setting) -> &'static str {
    match setting {
        Setting::Local => "local",
        Setting::Podman => "Podman",
        Setting::RemoteDocker => "Docker 26 over TLS and SSH",
        Setting::Ssh => "SSH",
        Setting::Kubernetes => "Kubernetes",
        Setting::Docker { live_restore: true } => "Docker with live restore",
        Setting::Docker { live_restore: false } => "Docker without live restore",
    }
}

fn describe(reply: &Reply) -> String {
    match reply {
        Reply::Receipt(receipt) => format!("`{}`", receipt.outcome),
        Reply::Done(_) => "done: a file call or a send".into(),
        Reply::Error(error) => format!("error `{}`, ran: {}", error.code, error.ran),
        Reply::Killed => "none: the caller was killed".into(),
        Reply::Silence => "none in time".into(),
        Reply::Garbage(_) => "unreadable".into(),
    }
}
