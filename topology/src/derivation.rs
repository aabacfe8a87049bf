//! What a revision or a rebase takes over from the verified run that it is derived from.
//!
//! A rebase gives each package its earlier change as its own, and merges those changes onto a new
//! base. A revision keeps the earlier base, so that proofs and test reports are still compared with
//! it, and merges its packages' new changes onto the earlier result.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Change, CommitId, Cost, Edge, PackageId, RepoPath, ReviewOpinion, RunId, SavedConversation,
    SessionId, Snapshot,
};

/// How a run continues an earlier one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Derivation {
    /// The chain of runs that led to this one, oldest first. The last is the parent.
    pub earlier_runs: Vec<EarlierRun>,
    /// What the user asked to change, or `None` for a rebase.
    pub revision: Option<Revision>,
    /// The work of each package that had passed.
    pub packages: BTreeMap<PackageId, InheritedWork>,
    /// The packages that stay dropped.
    pub dropped: Vec<PackageId>,
    /// The dependencies that the earlier runs added to those of the plan.
    pub edges: Vec<Edge>,
    /// The judge's opinion of the earlier result. It stands for a rebase that launches no agent,
    /// unless a criterion rests on the judge.
    pub judgement: Option<ReviewOpinion>,
    /// Whether the operator accepted the earlier result although it exceeded its risk class.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub is_risk_approved: bool,
    /// The conversation that each session's agent program continues.
    pub conversations: Vec<(SessionId, SavedConversation)>,
}

/// A run from which a later run was derived.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EarlierRun {
    /// The run's id.
    pub run: RunId,
    /// What that run alone cost.
    pub cost: Cost,
}

/// A request to change a verified result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    /// The earlier result, on which the new commits go.
    pub result: Snapshot,
    /// The results before that one in its history, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub older_results: Vec<CommitId>,
    /// What is to change.
    pub request: RevisionRequest,
}

/// What the user wants changed in a revision.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RevisionRequest {
    /// Agents are to act on the user's words.
    Feedback {
        /// The user's words, with secrets redacted.
        text: String,
        /// The packages that must act on the text. If there are none, the planner chooses the
        /// packages, or else every package is offered the text.
        packages: Vec<PackageId>,
    },
    /// The user has made the change by hand.
    Edit {
        /// The package whose allowlist and checks apply.
        package: PackageId,
        /// The change, on top of the earlier result.
        change: Arc<Change>,
    },
}

/// What one package did in the earlier runs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InheritedWork {
    /// All of the package's work as one change.
    pub change: Arc<Change>,
    /// The paths that the user added to the package's allowlist.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approved: Vec<RepoPath>,
    /// What the user has asked of the package beyond its task, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<String>,
    /// Each question that the package's agent has asked, with the user's answer, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub answers: Vec<(String, String)>,
    /// The position of the package's agent in its list of agents. Further work starts there.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub agent_position: usize,
    /// In a rebase, a path at which the change does not apply to the new base.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conflict: Option<RepoPath>,
    /// In a rebase, whether the new base already has the whole change.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub is_in_base: bool,
}

impl Derivation {
    /// Returns the commits that the derived run needs, apart from its base.
    pub fn commits(&self) -> Vec<&CommitId> {
        let changes = self.packages.values().map(|work| &work.change);
        let mut commits: Vec<_> = changes.map(|change| &change.snapshot.commit).collect();
        if let Some(Revision {
            result, request, ..
        }) = &self.revision
        {
            commits.push(&result.commit);
            if let RevisionRequest::Edit { change, .. } = request {
                commits.push(&change.snapshot.commit);
            }
        }
        commits
    }
}

impl Revision {
    /// Returns every earlier result that this revision builds on, oldest first.
    pub fn earlier_results(&self) -> Vec<CommitId> {
        [
            &self.older_results[..],
            std::slice::from_ref(&self.result.commit),
        ]
        .concat()
    }
}

impl RevisionRequest {
    /// Returns the packages that the user named.
    pub fn packages(&self) -> &[PackageId] {
        match self {
            Self::Feedback { packages, .. } => packages,
            Self::Edit { package, .. } => std::slice::from_ref(package),
        }
    }
}
