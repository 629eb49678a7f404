//! The commands that manage sandboxes.

use serde::Serialize;

use super::console::{BAD, GOOD, table};
use super::{Context, as_strs};
use crate::error::Result;
use crate::text::printable;
use crate::{Repair, Spec, Status};

fn place(status: &Status) -> String {
    let container = status.container.as_ref().map(|id| format!("container {id:.12}"));
    let place = status.image.clone().or(container).unwrap_or_else(|| status.backend.clone());
    status.location.as_ref().map(|location| format!("{place} on {location}")).unwrap_or(place)
}

fn summary(status: &Status) -> String {
    let ports: String = status.ports.iter().map(|port| format!(", port {port}")).collect();
    format!(
        "{} is {} ({}, workspace {}, network {}{ports})",
        status.name,
        status.state,
        place(status),
        status.workspace,
        status.network
    )
}

fn labels(status: &Status) -> String {
    status.labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

pub async fn up(context: &Context, name: &str, spec: Spec, recreate: bool) -> Result<u8> {
    #[derive(Serialize)]
    struct Up {
        #[serde(flatten)]
        status: Status,
        repairs: Vec<Repair>,
    }
    let (home, mut repairs) = (context.home()?, Vec::new());
    context.interrupt.catch_signals();
    let making = home.up_with_status(name, spec, recreate, &mut repairs);
    let Some(status) = context.interrupt.token.run_until_cancelled(making).await.transpose()? else {
        if let Ok(sandbox) = home.sandbox(name) {
            home.remove_if_unmade(sandbox.key()).await?;
        }
        return Ok(context.interrupt.exit_status());
    };
    context.console.repairs(&repairs);
    context.console.report(&Up { status, repairs }, |Up { status, .. }| {
        let caveat = status.caveat.as_ref().map(|caveat| format!("\n  {caveat}"));
        printable(&(summary(status) + &caveat.unwrap_or_default()))
    });
    Ok(0)
}

pub async fn list(context: &Context, wanted: &[String]) -> Result<u8> {
    let statuses = context.home()?.list(&as_strs(wanted)).await?;
    let row = |status: &Status| {
        [
            status.name.clone(),
            status.state.to_string(),
            place(status),
            status.generation.to_string(),
            labels(status),
        ]
    };
    context.console.report(&statuses, |all| {
        table(["NAME", "STATE", "PLACE", "GENERATION", "LABELS"], all.iter().map(row))
    });
    Ok(0)
}

pub async fn status(context: &Context, name: &str) -> Result<u8> {
    context.console.report(&context.home()?.sandbox(name)?.status().await?, |status| {
        let facts = [
            ("cause", status.cause.clone()),
            ("caveat", status.caveat.clone()),
            ("generation", Some(status.generation.to_string())),
            ("container", status.container.clone()),
            ("user", status.user.clone()),
            ("labels", Some(labels(status)).filter(|labels| !labels.is_empty())),
            ("created", Some(status.created.clone())),
            ("expires", status.expires.clone()),
        ];
        let lines = facts.into_iter().filter_map(|(fact, value)| Some(format!("\n  {fact:12}{}", value?)));
        printable(&(summary(status) + &lines.collect::<String>()))
    });
    Ok(0)
}

pub async fn stop(context: &Context, name: &str) -> Result<u8> {
    let status = context.home()?.sandbox(name)?.stop_reporting().await?;
    context.console.report(&status, |status| format!("{} is {}", status.name, status.state));
    Ok(0)
}

pub async fn remove(context: &Context, mut names: Vec<String>, labels: &[String]) -> Result<u8> {
    #[derive(Serialize)]
    struct Removal {
        name: String,
        removed: bool,
    }
    let home = context.home()?;
    if !labels.is_empty() {
        names = home.labelled(&as_strs(labels))?.into_iter().map(|record| record.name).collect();
    }
    // One failure does not keep the others from being removed.
    let removals =
        names.into_iter().map(async |name| Ok(Removal { removed: home.remove(&name).await?, name }));
    let removals = futures_util::future::join_all(removals).await.into_iter().collect::<Result<Vec<_>>>()?;
    for absent in removals.iter().filter(|removal| !removal.removed && !context.console.json) {
        let error = home.not_found(&absent.name);
        context.console.note(format_args!("{}. {}", error.message(), error.hint()));
    }
    context.console.report(&removals, |removals| {
        let removed = removals.iter().filter(|removal| removal.removed);
        removed.map(|removal| format!("removed {}", removal.name)).collect::<Vec<_>>().join("\n")
    });
    Ok(0)
}

pub async fn gc(context: &Context, keep: Option<std::time::Duration>) -> Result<u8> {
    let home = context.home()?;
    let collected = match keep {
        Some(retention) => home.gc_keeping(retention).await?,
        None => home.gc().await?,
    };
    context.console.report(&collected, |collected| {
        let pruned = (collected.pruned_entries > 0)
            .then(|| format!("pruned {} transcript entries", collected.pruned_entries));
        let removed =
            collected.sandboxes.iter().chain(&collected.leftovers).map(|name| format!("removed {name}"));
        let lines: Vec<String> = removed
            .chain(pruned)
            .chain(collected.skipped.iter().map(|why| format!("skipped: {why}")))
            .collect();
        if lines.is_empty() { "nothing to remove".into() } else { printable(&lines.join("\n")) }
    });
    Ok(0)
}

/// Fails only if no backend works.
pub async fn doctor(context: &Context) -> Result<u8> {
    let checks = context.home()?.doctor().await;
    context.console.report(&checks, |checks| {
        let lines = checks.iter().map(|check| {
            let (style, verdict) = if check.ok { (GOOD, "works") } else { (BAD, "fails") };
            let remedy =
                check.remedy.as_ref().map(|remedy| format!("\n{:19}{remedy}", "")).unwrap_or_default();
            format!("{:12}{style}{verdict}{style:#}  {}{remedy}", check.backend, printable(&check.detail))
        });
        lines.collect::<Vec<_>>().join("\n")
    });
    Ok(if checks.iter().any(crate::Check::found_a_place) { 0 } else { 125 })
}
