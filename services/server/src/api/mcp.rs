//! The handler of `/mcp`, where an agent calls the Model Context Protocol tools with a token.

use axum::http::request::Parts;
use axum::response::Response;
use serde_json::value::RawValue;

use super::auth::authenticate;
use crate::http::{CallerRunService, JsonBody, Problem};

pub async fn answer(
    CallerRunService(service): CallerRunService,
    head: Parts,
    JsonBody(message): JsonBody<Box<RawValue>>,
) -> Result<Response, Problem> {
    let headers = head.headers.clone();
    let response = crate::mcp::serve_http(service.clone(), head, message).await;
    // A call can wait for minutes, and the token may have been revoked meanwhile.
    authenticate(service.store(), &headers).await?;
    Ok(response)
}
