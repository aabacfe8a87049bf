//! Identifies the tenant that is calling the API.

use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::request::Parts;
use ropewalk_runs::LocalRunService;
use ropewalk_store::Store;
use ropewalk_topology::Tenant;

use crate::http::{CallerRunService, Problem, bearer_token};
use crate::tokens;

const HINT: &str = "send `Authorization: Bearer TOKEN`; the command line takes ROPEWALK_TOKEN";

impl FromRequestParts<Store> for CallerRunService {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, store: &Store) -> Result<Self, Problem> {
        let tenant = authenticate(store, &parts.headers).await?;
        Ok(Self(LocalRunService::new(store.clone(), tenant)))
    }
}

/// Returns the tenant whose token is in the headers.
pub async fn authenticate(store: &Store, headers: &HeaderMap) -> Result<Tenant, Problem> {
    let secret =
        bearer_token(headers).ok_or_else(|| Problem::new(401, "a token is needed", HINT))?;
    let tenant = tokens::tenant_of(store, secret).await?;
    tenant.ok_or_else(|| Problem::new(401, "the token is unknown or revoked", HINT))
}
