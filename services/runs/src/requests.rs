//! The requests and responses of the run service.
//!
//! The types that derive `ToSchema` are also the JSON bodies of the HTTP API. Their doc comments
//! appear in the OpenAPI document, and `schema(as = ...)` keeps their released names there.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use ropewalk_actors::{Error, RunInput};
use ropewalk_git::Repository;
use ropewalk_store::RunEntry;
use ropewalk_topology::{
    CommitId, Digest, Event, Host, LimitsChange, Run, RunId, SettingsOrigin, TreeId, Usd,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::ServiceError;
use crate::package_ids::require_package;

/// The longest message or feedback. It goes into the log, and into each later prompt.
const MAX_WORDS_BYTES: usize = 100_000;
const ATTEMPTS_RANGE: RangeInclusive<u32> = 1..=1024;

/// A plan or a goal to start in a checkout on this machine.
pub struct StartRequest {
    /// The checkout whose `ropewalk.toml` and `HEAD` the run starts from.
    pub checkout: Repository,
    /// The plan or the goal.
    pub input: RunInput,
    /// Whether a run for a goal stops once its plan is drafted, so that the user can review the
    /// plan. Resuming the run then starts that plan.
    pub stops_after_draft: bool,
}

/// A plan or a goal to queue.
pub struct SubmitRequest {
    /// The root of a checkout, or the URL of a remote.
    pub repository: String,
    /// The submitter's own checkout. A local store lists the run among that checkout's runs.
    pub checkout: Option<Repository>,
    /// The plan or the goal.
    pub input: RunInput,
    /// How to queue and deliver the run.
    pub options: SubmitOptions,
}

/// How to queue and deliver a run.
#[derive(Debug, Clone, Default)]
pub struct SubmitOptions {
    /// An idempotency key: submitting again with the same key returns the same run.
    pub key: Option<String>,
    /// A run with a higher priority starts before the tenant's other runs.
    pub priority: i16,
    /// Whether to push the verified branch and open a pull request.
    pub pull_request: bool,
    /// The branch that the pull request is for. `None` is the repository's current branch.
    pub into: Option<String>,
    /// Whether to accept the grants in the current content of the repository's `ropewalk.toml`.
    pub trust: bool,
    /// The issue that the pull request closes. It is not sent to a remote daemon.
    pub issue: Option<u64>,
}

/// How to queue a revision or a rebase that a daemon starts by itself for a pull request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FollowUpOptions {
    /// The new run's budget.
    pub usd: Usd,
    /// The branch that the pull request is for at present.
    pub into: String,
    /// Whether a rebase goes onto a commit that a person has pushed to the pull request. Whatever
    /// that commit lacks of the earlier result was removed on purpose, and is not applied again.
    pub is_onto_pushed_commit: bool,
}

/// A plan or a goal to queue.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Submit)]
pub struct SubmitBody {
    /// A git URL, or the absolute path of a checkout on the daemons' machine.
    pub repository: String,
    /// The text of a plan file. Give this or `goal`.
    pub plan: Option<String>,
    /// A goal for the project's planner to draft a plan from.
    pub goal: Option<String>,
    /// Submitting again with this key gives the same run.
    pub key: Option<String>,
    /// Higher goes first among the tenant's own runs.
    #[serde(default)]
    pub priority: i16,
    /// Push the branch if it is verified, and open a pull request.
    #[serde(default)]
    pub pull_request: bool,
    /// The branch that the pull request is for. Default: the repository's current one.
    pub into: Option<String>,
    /// Accept the grants in the repository's ropewalk.toml, as it is now.
    #[serde(default)]
    pub trust: bool,
    /// The plan came with a repository and its sender has not trusted it, so it may not grant
    /// anything or raise a limit.
    #[serde(default)]
    pub untrusted_plan: bool,
}

impl From<SubmitRequest> for SubmitBody {
    fn from(request: SubmitRequest) -> Self {
        let options = request.options;
        let mut body = Self {
            repository: request.repository,
            plan: None,
            goal: None,
            key: options.key,
            priority: options.priority,
            pull_request: options.pull_request,
            into: options.into,
            trust: options.trust,
            untrusted_plan: false,
        };
        match request.input {
            RunInput::Plan(file) => {
                body.plan = Some(file.text.to_string());
                body.untrusted_plan = file.origin != SettingsOrigin::User;
            }
            RunInput::Goal(goal) => body.goal = Some(goal),
        }
        body
    }
}

/// The run that a submission made.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Receipt)]
pub struct SubmitResponse {
    /// The run's full id.
    #[schema(value_type = String)]
    pub run: RunId,
    /// False when the key had made this run before.
    pub is_new: bool,
}

/// How to open the pull request of a verified run.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PullRequestOptions {
    /// Open it as a draft. A pull request that exists stays as it is.
    #[serde(default)]
    pub draft: bool,
    /// The branch that the pull request is for. Default: the repository's current one.
    pub into: Option<String>,
    /// The name of the checkout's remote that gets the pull request.
    #[serde(skip)]
    pub remote: Option<String>,
    /// The name of the checkout's remote that the branch is pushed to.
    #[serde(skip)]
    pub fork: Option<String>,
}

impl PullRequestOptions {
    /// A daemon delivers only to the repository that the run was submitted with.
    pub(crate) fn require_no_remotes(&self) -> Result<(), Error> {
        if self.remote.is_some() || self.fork.is_some() {
            return Err(Error::refused(
                "a daemon opens a pull request only on the run's own repository",
                "leave out `--remote` and `--fork`",
            ));
        }
        Ok(())
    }
}

/// One page of runs, newest first.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Listing)]
pub struct ListResponse {
    /// Each has `run`, `goal`, `verdict`, `admitted_at_ms`, `wall_ms`, `last_at_ms`, `checkout`,
    /// `trial`, `cost`, `parent`, `total_cost`, `job` and `queue`.
    #[schema(value_type = Vec<Object>)]
    pub runs: Vec<RunEntry>,
}

/// An answer to an agent's question, or permission to keep a change, to reach hosts or to exceed
/// a risk class.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Approve)]
pub struct ApproveRequest {
    /// Default: every package that is waiting.
    pub package: Option<String>,
    /// The answer to an agent's question, which must not be empty. Without it, the agent is told
    /// only that the user approves.
    pub answer: Option<String>,
    /// Answers without granting the files that the agent asked for.
    #[serde(default)]
    pub no_writes: bool,
    /// Hosts that every command of the run may then reach, written as in `sandbox.network`. If the
    /// request names nothing and no package is waiting, these are the hosts that checks were
    /// refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub hosts: Vec<Host>,
    /// The digest of the change or the question that the user saw, for each package. Unless this is
    /// empty, the request is refused if it would approve anything else.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub reviewed: BTreeMap<String, Digest>,
    /// The tree of the result that the user saw, which exceeds its risk class. If this is given, the
    /// request is refused unless that very result is waiting.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub tree: Option<TreeId>,
}

/// The user's words for a package's agent.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TellRequest {
    /// The package whose agent gets the text.
    pub package: String,
    /// Up to 100,000 bytes.
    pub text: String,
    /// Discards the agent's edits so far.
    #[serde(default)]
    pub restart: bool,
}

/// A package to stop, while the others go on.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CancelPackageRequest {
    /// The package's id.
    pub package: String,
}

/// How to pause the queue.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PauseRequest {
    /// Also interrupts the runs that are under way.
    pub now: bool,
}

/// Feedback on a verified run's result.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReviseRequest {
    /// What should change, in up to 100,000 bytes.
    pub text: String,
    /// The packages that must act on the text. Default: the planner chooses, or else every package
    /// is offered the text.
    #[serde(default)]
    pub packages: Vec<String>,
}

/// A new base for a verified run's changes.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RebaseRequest {
    /// A revision in the run's repository. Default: the pull request's target, or else `HEAD`.
    pub onto: Option<String>,
    /// Marks `onto` as a snapshot of uncommitted work, which is then never pushed or committed.
    #[serde(default)]
    pub onto_uncommitted: bool,
}

impl RebaseRequest {
    pub(crate) fn onto(commit: &CommitId, is_uncommitted: bool) -> Self {
        Self {
            onto: Some(commit.to_string()),
            onto_uncommitted: is_uncommitted,
        }
    }
}

/// Refuses a message or feedback that is empty or too long.
pub(crate) fn validate_words(text: &str) -> Result<(), Error> {
    if text.trim().is_empty() {
        return Err(Error::refused(
            "the text is empty",
            "say in a sentence what the agent should do",
        ));
    }
    if text.len() > MAX_WORDS_BYTES {
        let cause = format!("the text is longer than {MAX_WORDS_BYTES} bytes");
        return Err(Error::refused(
            cause,
            "shorten it, or name a file that has the details",
        ));
    }
    Ok(())
}

/// How a run is to continue. A limit that is left out stays as it is.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Amendment)]
pub struct ResumeRequest {
    /// The new budget for the whole run, including what it has spent so far.
    #[schema(value_type = Option<u64>)]
    pub usd_micros: Option<Usd>,
    /// The new number of attempts for each package, including those it has used.
    #[schema(minimum = 1, maximum = 1024)]
    pub attempts: Option<u32>,
    /// Packages to go on without. The packages that need them are dropped too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drop: Vec<String>,
    /// Drops every package that has failed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drop_failed: bool,
}

impl ResumeRequest {
    /// Validates the packages to drop against the run. Returns `None` if there are none.
    pub(crate) fn drop_request(&self, run: &Run) -> Result<Option<Event>, ServiceError> {
        let mut packages = Vec::new();
        for id in &self.drop {
            run.check_droppable(packages.push_mut(require_package(run, id)?))?;
        }
        if self.drop_failed && run.is_amendable() {
            packages.extend(run.failed_packages());
        }
        if self.drop_failed && packages.is_empty() {
            let hint = "`ropewalk show` has the state of each package";
            return Err(Error::refused("the run has no failed package to drop", hint).into());
        }
        Ok((!packages.is_empty()).then_some(Event::PackagesDropped { packages }))
    }

    /// Validates the new limits against the run. Returns `None` if no limit is to change.
    pub(crate) fn limits_change(&self, run: &Run) -> Result<Option<LimitsChange>, Error> {
        let Self {
            usd_micros: usd,
            attempts,
            ..
        } = *self;
        if usd.is_none() && attempts.is_none() {
            return Ok(None);
        }
        if !run.is_amendable() {
            return Err(Error::refused(
                "the run is verified or cancelled, so its limits are final",
                "start a new run",
            ));
        }
        let spent = run.cost();
        if let Some(usd) = usd
            && usd <= spent.usd
        {
            return Err(Error::refused(
                format!("the run has spent {spent}, so a budget of {usd} leaves nothing"),
                "--usd is the new total",
            ));
        }
        if attempts.is_some_and(|attempts| !ATTEMPTS_RANGE.contains(&attempts)) {
            return Err(Error::refused(
                "that number of attempts is out of range",
                "give 1 to 1024",
            ));
        }
        Ok(Some(LimitsChange { usd, attempts }))
    }
}
