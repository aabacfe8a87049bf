//! The HTTP API. The routes and the OpenAPI document are both generated from the handlers, whose
//! doc comments and function names therefore appear in that document.

mod auth;
mod events;
mod mcp;
mod metrics;
mod queue;
mod runs;
mod steering;
mod watch;
mod webhooks;

use std::num::NonZeroU32;
use std::time::Duration;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use ropewalk_runs::policy;
use ropewalk_store::Store;
use ropewalk_topology::Report;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Info, OpenApi};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::http::{self, CallerRunService, Problem};

const HEALTH_TIMEOUT: Duration = Duration::from_secs(2);

/// Returns the OpenAPI document that describes the HTTP API.
pub fn openapi() -> Value {
    let (_, mut document) = router_and_document();
    document.info = Info::new("Ropewalk", env!("CARGO_PKG_VERSION"));
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("token", bearer);
    let no_scopes: [&str; 0] = [];
    document.security = Some(vec![SecurityRequirement::new("token", no_scopes)]);

    // The report's schemas come from schemars, which utoipa cannot read.
    let mut document = json!(document);
    for (name, schema) in Report::schemas("/components/schemas") {
        document["components"]["schemas"][name] = schema;
    }
    document
}

/// Answers the API's requests forever.
pub(crate) async fn serve(listener: TcpListener, store: Store, requests_per_minute: NonZeroU32) {
    let (router, _) = router_and_document();
    let router = router
        .route("/openapi.json", get(async || Json(openapi())))
        .route("/mcp", post(mcp::answer))
        .layer(middleware::map_response(http::convert_plain_errors))
        .with_state(store);
    http::serve(listener, router, requests_per_minute).await;
}

fn router_and_document() -> (Router<Store>, OpenApi) {
    OpenApiRouter::new()
        .routes(routes!(health))
        .routes(routes!(metrics))
        .routes(routes!(queue::queue_status))
        .routes(routes!(queue::pause_queue))
        .routes(routes!(queue::resume_queue))
        .routes(routes!(runs::submit, runs::list))
        .routes(routes!(runs::show))
        .routes(routes!(runs::cancel))
        .routes(routes!(runs::approve))
        .routes(routes!(runs::resume))
        .routes(routes!(steering::tell))
        .routes(routes!(steering::cancel_package))
        .routes(routes!(steering::revise))
        .routes(routes!(steering::rebase))
        .routes(routes!(runs::pull_request))
        .routes(routes!(runs::export))
        .routes(routes!(events::events))
        .routes(routes!(watch::transcript))
        .routes(routes!(watch::diff))
        .routes(routes!(webhooks::receive_webhook))
        .split_for_parts()
}

/// Says whether this daemon reaches its store.
#[utoipa::path(get, path = "/healthz", security(()), responses(
    (status = 200, description = "It does", body = String),
    (status = 503, description = "It does not", body = Problem),
))]
async fn health(State(store): State<Store>) -> Result<&'static str, Problem> {
    // Any query would do, and reading the policy is a cheap one.
    match tokio::time::timeout(HEALTH_TIMEOUT, policy::text(&store)).await {
        Ok(Ok(_)) => Ok("ok\n"),
        _ => Err(Problem::new(
            503,
            "the store does not answer",
            "check the database",
        )),
    }
}

/// Gives the operator the queue's metrics, for Prometheus.
#[utoipa::path(get, path = "/metrics", responses(
    (status = 200, description = "Prometheus's text format", body = String),
    (status = "4XX", description = "The token is not the operator's", body = Problem),
))]
async fn metrics(
    CallerRunService(service): CallerRunService,
) -> Result<impl IntoResponse, Problem> {
    if !service.caller().is_operator() {
        return Err(Problem::new(
            403,
            "metrics cover every tenant",
            "use the operator's token",
        ));
    }
    let content_type = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    Ok((content_type, metrics::render(service.store()).await?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Generated clients use these names, so renaming a Rust type must not change them.
    const RELEASED_SCHEMAS: &str = "Amendment Approve BundleId CandidatesReport ChangeKind CheckId \
        CheckReport Class CommitId Cost Digest Finding Gate GateResult Isolation Listing PackageId \
        PackageReport PathChange Problem Reason Receipt RepoPath Report RunId SessionId Status \
        Submit TestCounts Topology Usd Verdict";

    #[test]
    fn the_openapi_document_keeps_its_released_schema_names() {
        let schemas = &openapi()["components"]["schemas"];
        for name in RELEASED_SCHEMAS.split(' ') {
            assert!(schemas.get(name).is_some(), "{name} is missing");
        }
    }
}
