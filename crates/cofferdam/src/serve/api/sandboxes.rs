//! The operations that concern a tenant's names, quotas or policy.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::http::StatusCode;
use cofferdam_api::spec::has_labels;
use cofferdam_api::units::{millis, now_ms};
use cofferdam_api::{
    CallOptions, Code, Error, Leases, ListSandboxes, Notifier, Remove, Repair, Result, Started, State,
    Status, Up, Update,
};

use super::typed::{Answered, TenantCall, pass_on};
use crate::CancellationToken;
use crate::serve::fleet::Order;
use crate::serve::gate::RequestContext;
use crate::serve::reply::Refusal;

pub async fn list(TenantCall { context, request, .. }: TenantCall<ListSandboxes>) -> Answered<ListSandboxes> {
    let (fleet, wanted) = (&context.service.fleet, Vec::from_iter(request.label.iter().map(String::as_str)));
    let claims = fleet.store.living(Some(&context.caller.tenant.name))?;
    let entry =
        claims.into_iter().filter_map(|claim| fleet.hold(claim).transpose()).collect::<Result<Vec<_>>>()?;
    let mut statuses = Vec::new();
    for looked in futures_util::future::join_all(entry.iter().map(|entry| entry.status())).await {
        match looked {
            Err(error) if error.code() == Code::SandboxNotFound => {}
            looked => statuses.extend(Some(looked?).filter(|status| has_labels(&status.labels, &wanted))),
        }
    }
    Ok((StatusCode::OK, statuses))
}

/// A `stop` or an `rm` that overtakes it counts as having come first.
pub async fn up(mut call: TenantCall<Up>) -> Answered<Up> {
    if call.context.service.fleet.is_own {
        return fork_own(call).await;
    }
    let mut repairs = Vec::new();
    for _ in 0..2 {
        match up_once(
            &call.context,
            call.request.clone(),
            &call.options,
            &call.streams.cancel,
            &call.notifier,
            &mut repairs,
        )
        .await?
        {
            (code, Ok(status))
                if call.request.lazy || matches!(status.state, State::Running | State::Unreachable) =>
            {
                return Ok((code, Started { status, repairs }));
            }
            (_, Err(error)) if error.code() != Code::SandboxNotFound => return Err(error.into()),
            _ => (call.request.recreate, call.request.exclusive) = (false, false),
        }
    }
    let (code, status) = up_once(
        &call.context,
        call.request,
        &call.options,
        &call.streams.cancel,
        &call.notifier,
        &mut repairs,
    )
    .await?;
    Ok((code, Started { status: status?, repairs }))
}

/// No policy judges options there, so all that can be asked for is a fork.
async fn fork_own(TenantCall { context, request, .. }: TenantCall<Up>) -> Answered<Up> {
    let (home, name) = (&context.service.fleet.home, context.parameter("name"));
    let snapshot =
        request.options.get("snapshot").and_then(|it| it.as_str()).filter(|_| request.options.len() == 1);
    let refusal =
        || Error::new(Code::Forbidden, "the console makes only forks").with_hint("Use `cofferdam up`.");
    let spec = crate::Spec::local().with("snapshot", snapshot.ok_or_else(refusal)?)?;
    if home.find_sandbox(name)?.is_some() {
        return Err(Error::name_taken(name).into());
    }
    let status = home.up(name, spec.options().clone()).await?.status().await?;
    Ok((StatusCode::CREATED, Started { status, repairs: Vec::new() }))
}

/// Gives what a look just afterwards has found.
async fn up_once(
    context: &RequestContext,
    request: Up,
    options: &CallOptions,
    cancel: &CancellationToken,
    notifier: &Notifier,
    repairs: &mut Vec<Repair>,
) -> Result<(StatusCode, Result<Status>), Refusal> {
    let Up { options: given, recreate, exclusive, lazy, lease } = request;
    if lease.is_some_and(|lease| lease < Duration::from_secs(1)) {
        return Err(Error::invalid("lease is less than a second", "Give 1 or more.").into());
    }
    let (fleet, tenant, name) = (&context.service.fleet, &context.caller.tenant, context.parameter("name"));
    let is_blank = given.values().all(serde_json::Value::is_null);
    let spec = match context.service.policy.admit(given, &tenant.name, &fleet.home).await {
        Err(error) if error.code() == Code::LimitExceeded => {
            return Err(Refusal { status: StatusCode::PAYLOAD_TOO_LARGE, error });
        }
        spec => spec,
    };
    // With less, an error would blame the backend.
    let patience =
        options.patience.map_or(fleet.home.patience, |patience| patience.max(Duration::from_secs(1)));
    let home = fleet.home.clone().with_notifier(notifier.clone()).with_patience(patience);
    let making = fleet.up(&home, tenant, name, Order { spec, is_blank, recreate, exclusive, lazy }, repairs);
    let (entry, is_new) = match cancel.run_until_cancelled(making).await {
        Some(Err(error)) if error.code() == Code::LimitExceeded => {
            return Err(Refusal { status: StatusCode::TOO_MANY_REQUESTS, error });
        }
        Some(made) => made?,
        None => {
            fleet.abandon_start(&tenant.name, name).await?;
            return Err(Error::new(Code::Cancelled, "the call was cancelled").into());
        }
    };
    if let Some(lease) = lease {
        entry.lease(millis(lease)).await?;
    }
    let status = match entry.status().await {
        Ok(status) if status.state == State::Removing => Err(fleet.not_found(&tenant.name, name)),
        status => status,
    };
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, status))
}

pub async fn update(call: TenantCall<Update>) -> Answered<Update> {
    let entry = call.context.sandbox()?;
    let created_ms = call.context.service.fleet.home.load(entry.sandbox.key())?.created_ms;
    call.context.service.policy.admit_update(&call.request, now_ms().saturating_sub(created_ms))?;
    pass_on(call).await
}

pub async fn remove(TenantCall { context, options, .. }: TenantCall<Remove>) -> Answered<Remove> {
    let entry = context.sandbox()?;
    Ok((StatusCode::OK, context.service.fleet.remove(&entry, options).await?))
}

pub async fn renew(TenantCall { context, request, .. }: TenantCall<Leases>) -> Answered<Leases> {
    let (wanted, fleet) = (BTreeSet::<String>::from_iter(request.sandboxes), &context.service.fleet);
    let mut sandboxes = Vec::new();
    for name in wanted {
        if let Some(claim) = fleet.store.find(&context.caller.tenant.name, &name)?
            && let Some(entry) = fleet.hold(claim)?
        {
            entry.unrenewed.store(0, Ordering::Relaxed);
            sandboxes.push(entry.claim.name.clone());
        }
    }
    Ok((StatusCode::OK, Leases { sandboxes }))
}
