//! The document that says who is signed in. Every screen of the live page polls it.

use ropewalk_topology::Tenant;
use serde::Serialize;

use super::document::EscapedJson;
use crate::http::{CallerRunService, Problem};

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Session<'a> {
    tenant: &'a Tenant,
    is_operator: bool,
    /// The number of the tenant's runs that are waiting for an answer or an approval.
    runs_needing_user: u64,
}

pub async fn get_session(
    CallerRunService(service): CallerRunService,
) -> Result<EscapedJson, Problem> {
    let count = service
        .store()
        .count_runs_needing_user(service.tenant_filter());
    Ok(EscapedJson::new(&Session {
        tenant: service.caller(),
        is_operator: service.caller().is_operator(),
        runs_needing_user: count.await?,
    }))
}
