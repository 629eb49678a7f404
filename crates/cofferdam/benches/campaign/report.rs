//! The campaign's result, as Markdown.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::check::{Breach, Violation};
use crate::records::{Records, Reply};
use crate::stage::Setting;

const VIOLATIONS_SHOWN: usize = 20;

pub fn print(seed: u64, settings: &[Setting], time: Duration, records: &Records, violations: &[Violation]) {
    let calls = || records.commands.iter().flat_map(|command| &command.calls);
    let faults = || records.faults.iter().filter(|record| record.landed);
    let settings = settings.iter().map(|setting| match setting {
        Setting::Local => "local",
        Setting::Podman => "Podman",
        Setting::RemoteDocker => "Docker 26 over TLS and SSH",
        Setting::Ssh => "SSH",
        Setting::Kubernetes => "Kubernetes",
        Setting::Docker { live_restore: true } => "Docker with live restore",
        Setting::Docker { live_restore: false } => "Docker without live restore",
    });
    println!(
        "Seed {seed}; {}; {} build: {} commands in {} calls, under {} faults, in {time:.0?}.",
        settings.collect::<Vec<_>>().join(", "),
        if cfg!(debug_assertions) { "debug" } else { "release" },
        records.commands.len(),
        calls().count(),
        faults().count(),
    );

    let count = |breach| violations.iter().filter(|violation| violation.breach == breach).count();
    let [processes, containers, volumes] =
        [Breach::LeakedProcess, Breach::LeakedContainer, Breach::LeakedVolume].map(count);
    println!("\n| Broken promise | Count |\n|---|--:|");
    println!("| doubles | {} |", count(Breach::Double));
    println!("| false results | {} |", count(Breach::FalseResult));
    println!("| calls past their deadline | {} |", count(Breach::PastDeadline));
    println!(
        "| leaks ({processes} processes, {containers} containers, {volumes} volumes) | {} |",
        processes + containers + volumes
    );

    tally("Fault", faults().map(|record| record.fault.name().into()));
    tally("Reply", calls().map(|call| describe(&call.reply)));
    let receipts = || {
        calls().filter_map(|call| match &call.reply {
            Reply::Receipt(receipt) => Some(receipt),
            _ => None,
        })
    };
    tally(
        "Repair in a receipt",
        receipts().flat_map(|receipt| &receipt.repairs).map(|repair| repair.action.clone()),
    );

    let succeeded = receipts().filter(|receipt| receipt.outcome != "lost").count();
    let answered = calls().filter(|call| !matches!(call.reply, Reply::Killed)).count();
    println!(
        "\n{:.2}% of calls succeeded: {succeeded} of the {answered} whose caller was not killed got a receipt \
         other than `lost`. The longest call took {:.1?}.",
        100.0 * succeeded as f64 / answered as f64,
        calls().map(|call| call.span.length()).max().unwrap_or_default(),
    );

    let errors = calls().filter_map(|call| match &call.reply {
        Reply::Error(error) => Some((&error.code, error)),
        _ => None,
    });
    for (code, error) in errors.collect::<BTreeMap<_, _>>() {
        eprintln!(
            "\nan example of {code}: {} ({})",
            error.message,
            error.cause.as_deref().unwrap_or("no cause")
        );
    }
    for violation in violations.iter().take(VIOLATIONS_SHOWN) {
        eprintln!("\nviolation: {}", violation.detail);
    }
}

fn describe(reply: &Reply) -> String {
    match reply {
        Reply::Receipt(receipt) => format!("`{}`", receipt.outcome),
        Reply::Error(error) => format!("error `{}`, ran: {}", error.code, error.ran),
        Reply::Killed => "none: the caller was killed".into(),
        Reply::Silence => "none in time".into(),
        Reply::Garbage(_) => "unreadable".into(),
    }
}

fn tally(heading: &str, items: impl Iterator<Item = String>) {
    let mut counts: BTreeMap<String, u64> = BTreeMap::new();
    for item in items {
        *counts.entry(item).or_default() += 1;
    }
    println!("\n| {heading} | Count |\n|---|--:|");
    for (item, count) in counts {
        println!("| {item} | {count} |");
    }
}
