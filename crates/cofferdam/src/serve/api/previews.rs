//! Makes a preview's URL.

use axum::http::StatusCode;
use cofferdam_api::CreatePreview;

use super::typed::{Answered, TenantCall};

pub async fn create(
    TenantCall { context, request, .. }: TenantCall<CreatePreview>,
) -> Answered<CreatePreview> {
    Ok((StatusCode::OK, crate::serve::previews::issue(&context, &request).await?))
}
