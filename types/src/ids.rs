//! The ids of runs, sessions, packages and checks.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Defines an id type that wraps a string and is cheap to clone.
macro_rules! string_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, JsonSchema)]
        pub struct $name(Arc<str>);

        impl $name {
            /// The id as it is stored and displayed.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(name: &str) -> Self {
                Self(name.into())
            }
        }

        impl std::borrow::Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}
pub(crate) use string_id;

string_id! {
    /// The id that a plan gives to a work package.
    PackageId
}

string_id! {
    /// The key that a plan gives to a check.
    CheckId
}

string_id! {
    /// The id of a run. It is random from the first character, so a short prefix tells runs apart.
    RunId
}

impl RunId {
    /// Generates a new id of 32 hexadecimal digits.
    pub fn random() -> Self {
        Self(Uuid::new_v4().simple().to_string().into())
    }

    /// The first eight characters, which is how messages refer to a run.
    pub fn short(&self) -> &str {
        self.0.get(..8).unwrap_or(&self.0)
    }
}

/// The participant in a run that a session belongs to. Every other session descends from the
/// lead's.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// Schedules the run's work.
    Lead,
    /// The agent that splits a goal into packages.
    Planner,
    /// The agent that decides which packages are attempted next, under the `manager` topology.
    Manager,
    /// Makes the change for one package.
    Worker(PackageId),
    /// The one session that all workers share under the `single` topology.
    SharedWorker,
    /// One of several competing attempts at a package, numbered from 1. It is a child of the
    /// package's worker.
    Candidate(PackageId, u32),
    /// The judge's agent, when it compares a package's equally good candidates. It is a child of
    /// the package's worker.
    Comparer(PackageId),
    /// The agent that reviews a package's change. It is a child of the package's worker.
    Reviewer(PackageId),
    /// The agent that revises a package's change after a review. It is a child of the package's
    /// worker.
    Reviser(PackageId),
    /// The merge gate, which merges the packages' changes and runs checks on the result.
    MergeGate,
    /// Decides whether the run's result is verified.
    Evaluator,
    /// The agent that gives the evaluator its opinion of the result.
    Judge,
}

impl Role {
    /// The package that this role works on, or `None` if the role is not tied to one package.
    pub fn package(&self) -> Option<&PackageId> {
        match self {
            Self::Worker(id)
            | Self::Candidate(id, _)
            | Self::Comparer(id)
            | Self::Reviewer(id)
            | Self::Reviser(id) => Some(id),
            Self::Lead
            | Self::Planner
            | Self::Manager
            | Self::SharedWorker
            | Self::MergeGate
            | Self::Evaluator
            | Self::Judge => None,
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lead => f.pad("lead"),
            Self::Planner => f.pad("planner"),
            Self::Worker(package) => f.pad(&format!("worker/{package}")),
            Self::Manager => f.pad("manager"),
            Self::SharedWorker => f.pad("worker"),
            Self::Candidate(package, number) => f.pad(&format!("worker/{package}/{number}")),
            Self::Comparer(package) => f.pad(&format!("worker/{package}/comparer")),
            Self::Reviewer(package) => f.pad(&format!("worker/{package}/reviewer")),
            Self::Reviser(package) => f.pad(&format!("worker/{package}/reviser")),
            Self::MergeGate => f.pad("gate"),
            Self::Evaluator => f.pad("evaluator"),
            Self::Judge => f.pad("judge"),
        }
    }
}

/// Identifies a session. It is written as `<run>` for the lead, and as `<run>/<role>` for any other
/// role.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct SessionId {
    /// The run that the session is part of.
    pub run: RunId,
    /// The participant that the session belongs to.
    pub role: Role,
}

impl From<SessionId> for String {
    fn from(session: SessionId) -> Self {
        match session.role {
            Role::Lead => session.run.to_string(),
            role => format!("{}/{role}", session.run),
        }
    }
}

/// Text that cannot be parsed as a [`SessionId`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a session")]
pub struct SessionIdError(String);

impl TryFrom<String> for SessionId {
    type Error = SessionIdError;

    fn try_from(text: String) -> Result<Self, SessionIdError> {
        let parts: Vec<&str> = text.split('/').collect();
        let role = match parts[1..] {
            [] => Role::Lead,
            ["planner"] => Role::Planner,
            ["worker", package] => Role::Worker(package.into()),
            ["manager"] => Role::Manager,
            ["worker"] => Role::SharedWorker,
            ["worker", package, "comparer"] => Role::Comparer(package.into()),
            ["worker", package, "reviewer"] => Role::Reviewer(package.into()),
            ["worker", package, "reviser"] => Role::Reviser(package.into()),
            ["worker", package, number] if let Ok(number) = number.parse() => {
                Role::Candidate(package.into(), number)
            }
            ["gate"] => Role::MergeGate,
            ["evaluator"] => Role::Evaluator,
            ["judge"] => Role::Judge,
            _ => return Err(SessionIdError(text)),
        };
        Ok(Self {
            run: parts[0].into(),
            role,
        })
    }
}
