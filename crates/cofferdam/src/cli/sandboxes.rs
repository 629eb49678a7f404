//! The commands that manage sandboxes.

use clap::Args;
use cofferdam_api::text::printable;
use cofferdam_api::{Error, Result, Spec, Started, Status, Stop, Update, spec, units};
use serde::Serialize;

use super::console::{BAD, GOOD, table};
use super::context::Context;
use super::options::value;

fn place(status: &Status) -> String {
    let container = status.container.as_ref().map(|id| format!("container {id:.12}"));
    let place = status.image.clone().or(container).unwrap_or_else(|| status.backend.clone());
    status.location.as_ref().map(|location| format!("{place} on {location}")).unwrap_or(place)
}

pub fn summary(status: &Status) -> String {
    let ports: String = status.ports.iter().map(|port| format!(", port {port}")).collect();
    let networks =
        status.group.as_ref().map(|group| group.networks.join(", ")).filter(|names| !names.is_empty());
    let networks = networks.map(|names| format!(" [{names}]")).unwrap_or_default();
    let main = status.group.as_ref().filter(|group| group.name == status.name);
    let service = main.map(|group| format!("service {}, ", group.service)).unwrap_or_default();
    format!(
        "{} is {} ({service}{}, workspace {}, network {}{networks}{ports})",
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

/// For a person who asks about a group's main sandbox: a line for each other member.
async fn others(context: &Context, status: &Status) -> Result<String> {
    let group = status.group.iter().filter(|group| group.name == status.name && !context.console.json);
    let mut lines = String::new();
    for name in group.flat_map(|group| group.members.values()).filter(|name| **name != status.name) {
        lines += &format!("\n{}", summary(&context.home()?.sandbox(name)?.status().await?));
    }
    Ok(lines)
}

pub async fn plan(context: &Context, spec: Spec) -> Result<u8> {
    context.console.report(&context.home()?.plan(&spec).await?, |plan| {
        let cells = |planned: &crate::PlannedService| {
            let built = planned.build.as_ref().map(|folder| format!("(built from {})", folder.display()));
            let network = format!("{} {}", planned.network, planned.networks.join(","));
            [
                planned.service.clone(),
                planned.image.clone().or(built).unwrap_or_default(),
                network,
                planned.depends_on.join(","),
            ]
        };
        table(["SERVICE", "IMAGE", "NETWORK", "AFTER"], plan.services.iter().map(cells))
    });
    Ok(0)
}

pub async fn up(context: &Context, name: &str, spec: Spec, recreate: bool) -> Result<u8> {
    let home = context.home()?;
    context.interrupt.catch_signals();
    let making = home.start(name, spec, recreate);
    let Some(started) = context.interrupt.token.run_until_cancelled(making).await.transpose()? else {
        match home.folder() {
            Some(folder) => folder.abandon_start(name).await?,
            None => home.settle().await,
        }
        return Ok(context.interrupt.exit_status());
    };
    context.console.repairs(&started.repairs);
    let others = others(context, &started.status).await?;
    context.console.report(&started, |Started { status, .. }| {
        let caveat = status.caveat.as_ref().map(|caveat| format!("\n  {caveat}"));
        printable(&(summary(status) + &caveat.unwrap_or_default() + &others))
    });
    Ok(0)
}

/// A sandbox in a listing. On a server's own state folder, it also has whose it is.
#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<String>,
    /// What the tenant calls it.
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant_name: Option<String>,
    /// Whether it waits in a pool.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pooled: bool,
}

pub async fn list(context: &Context, wanted: &[String]) -> Result<u8> {
    let home = context.home()?;
    let statuses = home.list(&as_strs(wanted)).await?;
    #[allow(unused_mut)]
    let mut rows: Vec<Row> = statuses
        .into_iter()
        .map(|status| Row { status, tenant: None, tenant_name: None, pooled: false })
        .collect();
    #[cfg(feature = "serve")]
    if let Some(mut owners) = home.folder().map(crate::serve::Store::owners).transpose()? {
        for row in &mut rows {
            let Some(owner) = owners.remove(&row.status.name) else { continue };
            (row.pooled, (row.tenant, row.tenant_name)) = (owner.is_none(), owner.unzip());
        }
    }
    let cells = |Row { status, tenant, tenant_name, pooled }: &Row| {
        let tenant = if *pooled { "(pool)".into() } else { tenant.clone().unwrap_or_default() };
        let (state, generation) = (status.state.to_string(), status.generation.to_string());
        [
            status.name.clone(),
            tenant,
            tenant_name.clone().unwrap_or_default(),
            state,
            place(status),
            generation,
            labels(status),
        ]
    };
    context.console.report(&rows, |rows| match rows.iter().any(|row| row.pooled || row.tenant.is_some()) {
        true => table(
            ["NAME", "TENANT", "TENANT'S NAME", "STATE", "PLACE", "GENERATION", "LABELS"],
            rows.iter().map(cells),
        ),
        false => {
            let own = |[name, _, _, state, place, generation, labels]: [String; 7]| {
                [name, state, place, generation, labels]
            };
            table(["NAME", "STATE", "PLACE", "GENERATION", "LABELS"], rows.iter().map(cells).map(own))
        }
    });
    Ok(0)
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct UpdateOptions {
    /// The sandbox's name
    name: String,
    /// Remove it this long from now, or `none`
    #[arg(long, value_name = "DURATION", group = "change", allow_negative_numbers = true)]
    ttl: Option<String>,
    /// Stop it when unused this long, or `none`
    #[arg(long, value_name = "DURATION", group = "change", allow_negative_numbers = true)]
    idle: Option<String>,
    /// Add a label, or give it another value
    #[arg(short, long, value_name = "KEY[=VALUE]", group = "change")]
    label: Vec<String>,
    /// Take a label off
    #[arg(long, value_name = "KEY", group = "change")]
    remove_label: Vec<String>,
    /// Let it reach this host too
    #[arg(long, value_name = "HOST[:PORT]", group = "change")]
    allow: Vec<String>,
    /// Take a host off its allow-list, and cut its connections
    #[arg(long, value_name = "HOST[:PORT]", group = "change")]
    disallow: Vec<String>,
}

pub async fn update(context: &Context, options: UpdateOptions) -> Result<u8> {
    let update = Update {
        ttl: value("ttl", options.ttl.as_deref(), units::limit)?,
        idle: value("idle", options.idle.as_deref(), units::limit)?,
        label: options.label.iter().map(|text| spec::label(text)).collect::<Result<_>>()?,
        remove_label: options.remove_label,
        allow: options.allow,
        disallow: options.disallow,
    };
    context.console.report(&context.home()?.sandbox(&options.name)?.update(update).await?, details);
    Ok(0)
}

pub async fn status(context: &Context, name: &str) -> Result<u8> {
    let status = context.home()?.sandbox(name)?.status().await?;
    let others = others(context, &status).await?;
    context.console.report(&status, |status| details(status) + &printable(&others));
    Ok(0)
}

fn details(status: &Status) -> String {
    let listed = |hosts: &std::collections::BTreeSet<String>| Vec::from_iter(hosts.iter().cloned()).join(",");
    let secrets = Vec::from_iter(
        status.allowed.secrets.iter().map(|(name, hosts)| format!("{name}@{}", listed(hosts))),
    );
    let facts = [
        ("cause", status.cause.clone()),
        ("caveat", status.caveat.clone()),
        (
            "service",
            status.group.as_ref().map(|group| format!("{} of the group {}", group.service, group.name)),
        ),
        ("generation", Some(status.generation.to_string())),
        ("container", status.container.clone()),
        ("user", status.user.clone()),
        ("allow", Some(listed(&status.allowed.allow)).filter(|hosts| !hosts.is_empty())),
        ("secrets", Some(secrets.join(" ")).filter(|secrets| !secrets.is_empty())),
        ("labels", Some(labels(status)).filter(|labels| !labels.is_empty())),
        ("created", Some(status.created.clone())),
        ("expires", status.expires.clone()),
        ("idle", status.idle.map(|seconds| format!("stops after {seconds}s of no use"))),
    ];
    let lines = facts.into_iter().filter_map(|(fact, value)| Some(format!("\n  {fact:12}{}", value?)));
    printable(&(summary(status) + &lines.collect::<String>()))
}

pub async fn stop(context: &Context, name: &str) -> Result<u8> {
    let status = context.home()?.sandbox(name)?.call(Stop {}).await?;
    context.console.report(&status, |status| format!("{} is {}", status.name, status.state));
    Ok(0)
}

pub async fn remove(context: &Context, mut names: Vec<String>, labels: &[String]) -> Result<u8> {
    let home = context.home()?;
    if !labels.is_empty() {
        names = home.names(&as_strs(labels)).await?;
        if names.is_empty() && !context.console.json {
            context.console.note(format_args!("no sandbox has {}", printable(&labels.join(" and "))));
        }
    }
    let missing = |error: &Error| {
        if !context.console.json {
            context.console.note(format_args!("{}. {}", error.message(), error.hint()));
        }
    };
    let removals = home.remove_all(names, missing).await?;
    context.console.report(&removals, |removals| {
        let removed = removals.iter().filter(|removal| removal.removed);
        removed.map(|removal| format!("removed {}", removal.name)).collect::<Vec<_>>().join("\n")
    });
    Ok(0)
}

pub async fn gc(context: &Context, keep: Option<std::time::Duration>) -> Result<u8> {
    context.refuse_url("gc")?;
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
    let works = if context.url.is_some() {
        checks.iter().all(|check| check.ok)
    } else {
        checks.iter().any(crate::Check::found_a_place)
    };
    Ok(if works { 0 } else { 125 })
}

fn as_strs(strings: &[String]) -> Vec<&str> {
    strings.iter().map(String::as_str).collect()
}
