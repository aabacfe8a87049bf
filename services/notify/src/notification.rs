//! What a receiver is told about a run.

use ropewalk_render::{duration, escape_line};
use ropewalk_store::{RunSummary, WaitsFor, now_ms};
use ropewalk_topology::{PackageId, RunId, Tenant, Usd, Verdict, text};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

const MAX_REASON_CHARS: usize = 500;
const MAX_LISTED_HOSTS: usize = 5;

/// Why a notification is sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NotificationEvent {
    /// The run has its verdict.
    Finished,
    /// The run has stopped early, and goes on if a user resumes it.
    Halted,
    /// The run is waiting for an answer or an approval.
    NeedsYou,
    /// A user has asked for a test notification. It is about no real run.
    Test,
}

/// The JSON object that a receiver gets. It has no nested values, which Slack's message metadata
/// does not allow.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notification {
    /// The run's full id.
    pub run: RunId,
    /// What happened.
    pub event: NotificationEvent,
    /// Identifies this notification. It stays the same when a webhook is tried again.
    pub id: String,
    /// When it happened, in milliseconds since the Unix epoch.
    pub at_ms: u64,
    /// The tenant that the run belongs to.
    pub tenant: Tenant,
    /// One line for a person, with no control characters.
    pub message: String,
    /// The beginning of the run's goal.
    pub goal: String,
    /// What the run has cost so far.
    pub usd_micros: Usd,
    /// The verdict, if the run has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// The branch of a verified run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// The package that is waiting for an answer or an approval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub package: Option<PackageId>,
}

impl Notification {
    /// Makes a notification with which a user can try a receiver.
    pub fn test(tenant: Tenant) -> Self {
        Self {
            run: Uuid::nil().simple().to_string().as_str().into(),
            event: NotificationEvent::Test,
            id: Uuid::new_v4().to_string(),
            at_ms: now_ms(),
            tenant,
            message: "This is a test notification from Ropewalk.".to_owned(),
            goal: String::new(),
            usd_micros: Usd::ZERO,
            verdict: None,
            branch: None,
            package: None,
        }
    }

    pub(crate) fn finished(summary: &RunSummary, verdict: Verdict, branch: Option<&str>) -> Self {
        let state = match verdict {
            Verdict::Verified => "is verified",
            Verdict::Failed => "has failed",
            Verdict::Inconclusive => "is inconclusive",
            Verdict::Cancelled => "was cancelled",
        };
        let time = duration(summary.wall_ms);
        let mut news = format!("{state} after {time} and {}.", summary.cost);
        if let Some(branch) = branch {
            news += &format!(" Its branch is {branch}.");
        }
        Self {
            branch: branch.map(str::to_owned),
            ..Self::about(summary, NotificationEvent::Finished, &news)
        }
    }

    pub(crate) fn halted(summary: &RunSummary, cause: &str) -> Self {
        let cause = text::first_line(cause, MAX_REASON_CHARS);
        let news = format!("has halted: {cause}");
        Self::about(summary, NotificationEvent::Halted, &news)
    }

    pub(crate) fn needs_you(summary: &RunSummary, waits_for: &WaitsFor) -> Self {
        let (package, need) = match waits_for {
            WaitsFor::Answer { package, question } => (
                Some(package),
                format!("The agent of package {package} asks: {question}"),
            ),
            WaitsFor::ChangeApproval { package } => (
                Some(package),
                format!("The change of package {package} passes only if you approve it."),
            ),
            WaitsFor::HostApproval { hosts } => {
                let hosts = text::list(hosts, MAX_LISTED_HOSTS);
                (
                    None,
                    format!("A check needs your approval to reach {hosts}."),
                )
            }
            WaitsFor::RiskApproval { reason } => (
                None,
                format!("The operator has to approve it, because {reason}."),
            ),
        };
        let news = format!("needs you. {need}");
        Self {
            package: package.cloned(),
            ..Self::about(summary, NotificationEvent::NeedsYou, &news)
        }
    }

    /// A summary does not name the run's tenant, so the dispatcher fills that in later.
    fn about(summary: &RunSummary, event: NotificationEvent, news: &str) -> Self {
        let RunSummary { run, goal, .. } = summary;
        Self {
            run: run.clone(),
            event,
            id: Uuid::new_v4().to_string(),
            at_ms: now_ms(),
            tenant: Tenant::operator(),
            message: escape_line(format!("Run {} ({goal}) {news}", run.short())),
            goal: goal.clone(),
            usd_micros: summary.cost.usd,
            verdict: summary.verdict,
            branch: None,
            package: None,
        }
    }
}
