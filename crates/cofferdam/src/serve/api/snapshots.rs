//! The snapshot operations that concern a tenant's whole store, or the policy.

use axum::http::StatusCode;
use cofferdam_api::{Apply, Code, Error, ListAllSnapshots, RemoveSnapshot};

use super::typed::{Answered, TenantCall, pass_on};

pub async fn list(TenantCall { context, .. }: TenantCall<ListAllSnapshots>) -> Answered<ListAllSnapshots> {
    let (fleet, tenant) = (&context.service.fleet, &context.caller.tenant.name);
    let (mut snapshots, names) = (fleet.home.snapshots(Some(tenant)).await?, fleet.store.names(tenant)?);
    for snapshot in &mut snapshots {
        snapshot.sandbox = snapshot.sandbox.take().and_then(|place| names.get(&place).cloned());
    }
    Ok((StatusCode::OK, snapshots))
}

pub async fn remove(
    TenantCall { context, request, .. }: TenantCall<RemoveSnapshot>,
) -> Answered<RemoveSnapshot> {
    let (home, tenant) = (&context.service.fleet.home, &context.caller.tenant.name);
    Ok((StatusCode::OK, home.remove_snapshot(Some(tenant), &request.snapshot).await?))
}

pub async fn apply(call: TenantCall<Apply>) -> Answered<Apply> {
    if !call.context.service.policy.apply {
        let error = Error::new(
            Code::Forbidden,
            "this server does not allow apply, which would write its own folders",
        );
        return Err(error
            .with_hint("Give the sandbox's diff to `git apply`, or ask the operator to allow it.")
            .into());
    }
    pass_on(call).await
}
