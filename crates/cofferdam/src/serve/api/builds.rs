//! A tenant's build contexts.

use axum::http::StatusCode;
use cofferdam_api::{BuildContext, FindContext, UploadContext};

use super::typed::{Answered, TenantCall};

pub async fn find(TenantCall { context, request, .. }: TenantCall<FindContext>) -> Answered<FindContext> {
    context.service.policy.check_building()?;
    let found = context.service.fleet.home.uploaded(&context.caller.tenant.name, &request.context);
    Ok((StatusCode::OK, BuildContext { context: found.and(Some(request.context)) }))
}

pub async fn upload(
    TenantCall { context, streams, .. }: TenantCall<UploadContext>,
) -> Answered<UploadContext> {
    context.service.policy.check_building()?;
    let (tenant, tar) = (&context.caller.tenant, streams.stdin.unwrap_or(Box::new(tokio::io::empty())));
    let name = context.service.fleet.home.take_upload(&tenant.name, tar, tenant.quota.upload).await?;
    Ok((StatusCode::OK, BuildContext { context: Some(name) }))
}
