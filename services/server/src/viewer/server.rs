//! The HTTP server of `ropewalk ui`.
//!
//! The page itself contains no data, and every document requires a bearer token. The server sets
//! no cookie, so a browser attaches no credentials to a request that another site makes.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, Query, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Router, middleware};
use ropewalk_runs::{BackgroundProcess, LocalRunService};
use ropewalk_store::Store;
use ropewalk_topology::{Digest, Tenant};
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;

use super::actions::{self, PageActions};
use super::document::EscapedJson;
use super::lanes::LaneDetails;
use super::live::LiveStream;
use super::output_search::{OutputSearch, SearchQuery};
use super::overview::{Overview, RunStatus};
use super::page::live_page;
use super::review;
use super::run_cache::{CachedRun, RunCache};
use super::same_origin::{cross_origin_problem, require_same_origin};
use super::{drafts, experiments, queue_list, run_list, session};
use crate::http::{self, CallerRunService, Problem, sse};
use crate::tokens;

/// Serves the viewer's page and the documents that the page fetches.
pub struct Server {
    store: Store,
    /// The digest of the operator's token, which is valid for as long as this process runs.
    operator_token: Digest,
    cache: RunCache,
    pub(super) actions: PageActions,
    /// Drives the runs that the page starts.
    background: BackgroundProcess,
}

type ServerState = State<Arc<Server>>;

impl Server {
    /// Creates a server at which `token` grants the operator's permissions.
    pub fn new(
        store: Store,
        token: &str,
        actions: PageActions,
        background: BackgroundProcess,
    ) -> Self {
        Self {
            store,
            operator_token: Digest::of(token),
            cache: RunCache::default(),
            actions,
            background,
        }
    }

    /// Serves until `stop` is cancelled, and then waits for the runs that this process drives to
    /// record their interruption. `listening_on` must be the address of `listener`.
    pub async fn serve(self, listener: TcpListener, listening_on: IpAddr, stop: CancellationToken) {
        let page_actions = self.actions.clone();
        let router = Router::new()
            .route("/", get(async || Html(live_page())))
            .route("/ui/session", get(session::get_session))
            .route("/ui/queue", get(queue_list::list_queue))
            .route("/ui/runs", get(run_list::list_runs))
            .route("/ui/runs/{run}/dismiss", post(run_list::dismiss))
            .route("/ui/runs/{run}/overview", get(get_overview))
            .route("/ui/runs/{run}/lanes/{lane}", get(get_lane))
            .route("/ui/runs/{run}/texts/{key}", get(get_text))
            .route("/ui/runs/{run}/live", get(stream_live_state))
            .route("/ui/runs/{run}/search", get(search_output))
            .route("/ui/experiments", get(experiments::list_experiments))
            .route("/ui/experiments/{id}", get(experiments::get_experiment))
            .merge(actions::routes())
            .merge(drafts::routes())
            .merge(review::routes())
            .layer(middleware::from_fn_with_state(
                listening_on,
                require_same_origin,
            ))
            .with_state(Arc::new(self));
        let serving = http::serve(listener, router, http::DEFAULT_REQUESTS_PER_MINUTE);
        stop.run_until_cancelled(serving).await;
        page_actions.wait_for_runs().await;
    }

    /// Lets the operator's service drive runs, each in a process that outlives this one. Another
    /// tenant's requests wait for a daemon.
    pub(super) fn in_background(&self, service: LocalRunService) -> LocalRunService {
        if !service.caller().is_operator() {
            return service;
        }
        service.in_background(self.background.clone())
    }

    /// Returns the run whose id starts with `prefix`, if the caller may see it.
    pub(super) async fn find_run(
        &self,
        service: &LocalRunService,
        prefix: &str,
    ) -> Result<OwnedMutexGuard<CachedRun>, Problem> {
        let id = service.find_entry(prefix).await?.summary.run;
        Ok(self.cache.get(&self.store, id).await?)
    }
}

impl FromRequestParts<Arc<Server>> for CallerRunService {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, Problem> {
        let fetch_site = parts.headers.get("sec-fetch-site");
        if fetch_site.is_some_and(|site| site != "same-origin") {
            return Err(cross_origin_problem());
        }
        let tenant = match http::bearer_token(&parts.headers) {
            Some(secret) if Digest::of(secret) == server.operator_token => Some(Tenant::operator()),
            Some(secret) => tokens::tenant_of(&server.store, secret).await?,
            None => None,
        };
        let hint = "open the address that `ropewalk ui` printed, or give a token of the HTTP API";
        let tenant = tenant.ok_or_else(|| Problem::new(401, "a valid token is needed", hint))?;
        Ok(Self(LocalRunService::new(server.store.clone(), tenant)))
    }
}

fn not_found(what: &str) -> Problem {
    Problem::new(
        404,
        format!("there is no such {what}"),
        "load the page again",
    )
}

/// What the page already knows about a run: the number of its events, and the overview's version.
#[derive(Deserialize)]
struct Cursor {
    #[serde(default)]
    events: usize,
    version: Option<Digest>,
}

/// Responds with 204 if nothing has changed since the cursor.
async fn get_overview(
    State(server): ServerState,
    CallerRunService(service): CallerRunService,
    Path(run): Path<String>,
    Query(cursor): Query<Cursor>,
) -> Result<Response, Problem> {
    let run = server.find_run(&service, &run).await?;
    let CachedRun { stored, index, .. } = &*run;
    let action_failure = server.actions.last_failure(&service, &stored.run);
    let status = RunStatus::load(service.store(), stored, action_failure).await?;
    if cursor.version == Some(status.version(stored)) {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let overview = Overview::load(service.store(), stored, index, status, cursor.events).await?;
    Ok(EscapedJson::new(&overview).into_response())
}

async fn get_lane(
    State(server): ServerState,
    CallerRunService(service): CallerRunService,
    Path((run, lane)): Path<(String, usize)>,
) -> Result<EscapedJson, Problem> {
    let run = server.find_run(&service, &run).await?;
    let lane = run
        .index
        .lanes
        .get(lane)
        .ok_or_else(|| not_found("session"))?;
    Ok(EscapedJson::new(&LaneDetails::new(&run.stored, lane)))
}

async fn get_text(
    State(server): ServerState,
    CallerRunService(service): CallerRunService,
    Path((run, name)): Path<(String, String)>,
) -> Result<EscapedJson, Problem> {
    let mut run = server.find_run(&service, &run).await?;
    let key = run.text_key(&name).ok_or_else(|| not_found("text"))?;
    let text = key
        .load(service.store(), || run.stored.repository_for_reading())
        .await?;
    Ok(EscapedJson::new(&text))
}

async fn stream_live_state(
    State(server): ServerState,
    CallerRunService(service): CallerRunService,
    Path(run): Path<String>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let stream = LiveStream::open(&service, &run).await?;
    if http::bearer_token(&headers).map(Digest::of) == Some(server.operator_token) {
        return Ok(sse::respond_without_token_checks(stream));
    }
    Ok(sse::respond(server.store.clone(), headers, stream))
}

async fn search_output(
    State(server): ServerState,
    CallerRunService(service): CallerRunService,
    Path(run): Path<String>,
    Query(query): Query<SearchQuery>,
) -> Result<EscapedJson, Problem> {
    // The run is unlocked after this statement, so that a long search does not hold up the page.
    let search = OutputSearch::new(&server.find_run(&service, &run).await?.stored, &query);
    Ok(EscapedJson::new(&search.finish(service.store()).await?))
}
