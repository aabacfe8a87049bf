//! The HTTP routes of the review screen.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::routing::get;
use axum::{Extension, Router};
use ropewalk_actors::Error;
use ropewalk_runs::{LocalRunService, StoredRun};
use tokio::sync::Mutex;
use tokio::task::block_in_place;

use super::actions::{self, ActionBody, AvailableActions};
use super::files::{LoadedReview, Review};
use crate::http::{CallerRunService, JsonBody, Problem};
use crate::viewer::document::EscapedJson;
use crate::viewer::server::Server;

const MAX_CACHED_REVIEWS: usize = 4;

/// Returns the routes under `/ui/runs/{run}/review`.
pub fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route("/ui/runs/{run}/review", get(get_review))
        .route("/ui/runs/{run}/review/{from}/{to}/{index}", get(get_file))
        .route("/ui/runs/{run}/review/actions", get(get_actions).post(act))
        .layer(Extension(ReviewCache::default()))
}

/// Keeps the latest reviews, so that a request for one file does not compare all the others.
#[derive(Clone, Default)]
struct ReviewCache(Arc<Mutex<VecDeque<Arc<LoadedReview>>>>);

impl ReviewCache {
    /// Returns the review of the run's present result, if the run has one and the caller may see it.
    async fn get(
        &self,
        server: &Server,
        service: &LocalRunService,
        prefix: &str,
    ) -> Result<Option<Arc<LoadedReview>>, Problem> {
        let run = server.find_run(service, prefix).await?;
        if let Some(cached) = self.find(&run.stored).await {
            return Ok(Some(cached));
        }
        let loaded = LoadedReview::load(&run.stored)?.map(Arc::new);
        if let Some(loaded) = &loaded {
            let mut reviews = self.0.lock().await;
            reviews.push_front(loaded.clone());
            reviews.truncate(MAX_CACHED_REVIEWS);
        }
        Ok(loaded)
    }

    async fn find(&self, StoredRun { run, .. }: &StoredRun) -> Option<Arc<LoadedReview>> {
        let from = run.base().commit.as_str();
        let to = run.merged()?.result.commit.as_str();
        let reviews = self.0.lock().await;
        let mut of_run = reviews.iter().filter(|review| review.run == *run.id());
        of_run
            .find(|review| review.comparison(from, to).is_some())
            .cloned()
    }
}

async fn get_review(
    State(server): State<Arc<Server>>,
    Extension(cache): Extension<ReviewCache>,
    CallerRunService(service): CallerRunService,
    Path(run): Path<String>,
) -> Result<EscapedJson, Problem> {
    Ok(match cache.get(&server, &service, &run).await? {
        Some(loaded) => EscapedJson::new(&loaded.review),
        None => EscapedJson::new(&Review::default()),
    })
}

/// A client can load only the files of the run's own change, and nothing else in the repository.
async fn get_file(
    State(server): State<Arc<Server>>,
    Extension(cache): Extension<ReviewCache>,
    CallerRunService(service): CallerRunService,
    Path((run, from, to, index)): Path<(String, String, String, usize)>,
) -> Result<EscapedJson, Problem> {
    let not_found = || {
        Problem::new(
            404,
            "the run's change has no such file",
            "load the page again",
        )
    };
    let loaded = cache.get(&server, &service, &run).await?;
    let loaded = loaded.ok_or_else(not_found)?;
    let comparison = loaded.comparison(&from, &to).ok_or_else(not_found)?;
    let file = comparison.files.get(index).ok_or_else(not_found)?;
    Ok(EscapedJson::new(&block_in_place(|| loaded.content(file))?))
}

async fn get_actions(
    State(server): State<Arc<Server>>,
    CallerRunService(service): CallerRunService,
    Path(run): Path<String>,
) -> Result<EscapedJson, Problem> {
    let run = server.find_run(&service, &run).await?;
    let available = AvailableActions::load(&service, &run.stored).await?;
    Ok(EscapedJson::new(&available))
}

async fn act(
    State(server): State<Arc<Server>>,
    CallerRunService(service): CallerRunService,
    Path(run): Path<String>,
    JsonBody(body): JsonBody<ActionBody>,
) -> Result<EscapedJson, Problem> {
    let service = server.in_background(service);
    // In a task of its own, the action goes on even if the user closes the page.
    let task = tokio::spawn(async move { actions::perform(&service, &run, body).await });
    Ok(EscapedJson::new(&task.await.map_err(Error::from)??))
}
