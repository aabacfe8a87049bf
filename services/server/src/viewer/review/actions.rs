//! Says what the caller can do with a reviewed change, and passes each action to the run service.
//!
//! Every request names the commit that the user has reviewed, and is refused if the run's result is
//! another commit.

use ropewalk_actors::Error;
use ropewalk_git::Repository;
use ropewalk_runs::{
    CheckoutState, LocalRunService, Merger, PullRequestOptions, RebaseRequest, ReviseRequest,
    RunService, ServiceError, StoredRun, rebase_onto_checkout,
};
use ropewalk_store::{PullRequestState, QueueState};
use ropewalk_topology::RunId;
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use crate::http::Problem;

/// What the caller can do with a run's result, and how far earlier actions have got.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct AvailableActions {
    /// Why the run can be neither revised, rebased, merged nor proposed in a pull request.
    refusal: Option<String>,
    /// How the checkout relates to the run. This is missing if the caller cannot merge.
    checkout: Option<CheckoutState>,
    /// Why the caller cannot merge.
    merge_refusal: Option<String>,
    /// Whether the run started from uncommitted work, which is never committed or pushed.
    has_uncommitted_base: bool,
    pull_request: Option<PullRequestState>,
    /// Whether a daemon is to open a pull request for this run.
    is_pull_request_queued: bool,
    /// Why a daemon has given up on delivering the run.
    set_aside_reason: Option<String>,
}

impl AvailableActions {
    pub async fn load(service: &LocalRunService, stored: &StoredRun) -> Result<Self, Error> {
        let StoredRun { run, entry, .. } = stored;
        let refusal = run.verified_result().err().map(|cause| cause.to_string());
        let checkout = match refusal {
            Some(_) => None,
            None => Some(
                checkout_to_merge_into(service, stored)
                    .and_then(|checkout| block_in_place(|| CheckoutState::of(&checkout, run))),
            ),
        };
        let (checkout, merge_refusal) = match checkout.transpose() {
            Ok(state) => (state, None),
            Err(error) => (None, Some(Problem::from(error).message())),
        };
        let wants_pull_request = entry.job.iter().any(|job| job.pull_request.is_some());
        let (is_pull_request_queued, set_aside_reason) = match &entry.queue_state {
            Some(QueueState::SetAside { reason }) => (false, Some(reason.clone())),
            Some(QueueState::Queued | QueueState::Running) => (wants_pull_request, None),
            None => (false, None),
        };
        Ok(Self {
            refusal,
            checkout,
            merge_refusal,
            has_uncommitted_base: run.has_uncommitted_base(),
            pull_request: service.store().pull_request_state(run.id()).await?,
            is_pull_request_queued,
            set_aside_reason,
        })
    }
}

/// Opens the checkout that the run was started in. Only the operator may change it.
fn checkout_to_merge_into(
    service: &LocalRunService,
    stored: &StoredRun,
) -> Result<Repository, Error> {
    let hint = format!(
        "open a pull request, or run `ropewalk merge {}` in your own clone",
        stored.run.id().short()
    );
    if !service.caller().is_operator() {
        let cause = "only the operator can merge on this machine";
        return Err(Error::refused(cause, hint));
    }
    if stored.remote().is_some() {
        let cause = "the run works on a remote, and has no checkout to merge into";
        return Err(Error::refused(cause, hint));
    }
    stored.repository()
}

/// The body of a request to act on a reviewed change.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ActionBody {
    /// The commit that the page showed.
    commit: String,
    action: Action,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Action {
    Revise(ReviseRequest),
    Rebase,
    Merge {
        /// The branch that the page offered to merge into.
        branch: String,
        squash: bool,
    },
    PullRequest(PullRequestOptions),
}

/// The response to an action.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct StartedRun {
    /// The revision or the rebase that the action has started.
    run: Option<RunId>,
}

/// Carries out an action on the run whose id starts with `prefix`.
pub async fn perform(
    service: &LocalRunService,
    prefix: &str,
    body: ActionBody,
) -> Result<StartedRun, Problem> {
    let stored = service.load(prefix).await?;
    let id = stored.run.id();
    let result = stored.run.verified_result().map_err(ServiceError::from)?;
    if result.commit.as_str() != body.commit {
        let cause = "the run's result is not the change that is on your screen";
        return Err(Problem::new(409, cause, "load the page again"));
    }
    let run = match body.action {
        Action::Revise(request) => Some(service.revise(id, request).await?.run),
        Action::Rebase => {
            let request = match checkout_to_merge_into(service, &stored) {
                Ok(checkout) => block_in_place(|| rebase_onto_checkout(&checkout, &stored.run))?,
                Err(_) => RebaseRequest {
                    onto: None,
                    onto_uncommitted: false,
                },
            };
            Some(service.rebase(id, request).await?.run)
        }
        Action::Merge { branch, squash } => {
            merge(service, &stored, &branch, squash)?;
            None
        }
        Action::PullRequest(options) => {
            service.open_pull_request(id, options).await?;
            None
        }
    };
    Ok(StartedRun { run })
}

/// `ropewalk merge` rebases if it has to. This never does, because a rebase can make a change that
/// the user has not seen.
fn merge(
    service: &LocalRunService,
    stored: &StoredRun,
    branch: &str,
    squash: bool,
) -> Result<(), Problem> {
    let checkout = checkout_to_merge_into(service, stored).map_err(|error| Problem {
        status: 403,
        ..error.into()
    })?;
    let merger = Merger {
        service,
        checkout: &checkout,
        squash,
        on_step: &|_| {},
    };
    match merger.merge_unless_moved(&stored.run, branch)? {
        Some(_) => Ok(()),
        None => Err(Problem::new(
            409,
            "your checkout has moved since the run started, so nothing was merged",
            "rebase the run, and review its result",
        )),
    }
}
