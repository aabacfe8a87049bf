//! Reads a request's JSON body, with limits on its size and on the time that it takes to arrive.

use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::extract::{FromRequest, Request};
use serde::de::DeserializeOwned;

use super::{Problem, READ_TIMEOUT};

const MAX_BODY_BYTES: usize = 4 << 20;
/// Some Windows tools start a UTF-8 file with this.
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// Extracts a JSON object, and treats an empty body as `{}`. Axum runs a body's extractor last, so
/// the caller is authenticated before any of the body is read.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let bytes = read_body(request.into_body(), MAX_BODY_BYTES, too_large).await?;
        let mut json = bytes
            .strip_prefix(BYTE_ORDER_MARK.as_bytes())
            .unwrap_or(&bytes);
        if json.is_empty() {
            json = b"{}";
        }
        serde_json::from_slice(json).map(Self).map_err(|error| {
            let cause = format!("the body cannot be read: {error}");
            Problem::new(400, cause, "/openapi.json describes it")
        })
    }
}

/// Reads a whole body. If it is longer than `max_bytes`, the error is the one from `too_large`.
pub async fn read_body(
    body: Body,
    max_bytes: usize,
    too_large: fn() -> Problem,
) -> Result<Bytes, Problem> {
    if body.size_hint().lower() > max_bytes as u64 {
        return Err(too_large());
    }
    tokio::time::timeout(READ_TIMEOUT, to_bytes(body, max_bytes))
        .await
        .map_err(|_| Problem::new(408, "the body did not arrive in time", "send it again"))?
        .map_err(|_| too_large())
}

fn too_large() -> Problem {
    Problem::new(
        413,
        "the body is larger than 4 MiB",
        "split the work into several plans",
    )
}
