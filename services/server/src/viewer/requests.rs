//! Lists what a run is asking its user, and what the user has sent that the run has not recorded.

use ropewalk_render::describe_event;
use ropewalk_topology::{Digest, Event, PackageId, RepoPath, Run};
use serde::Serialize;

/// Listing a request means examining every other package, so the page gets only this many. The rest
/// appear as these are answered.
const MAX_REQUESTS: usize = 10;

/// A package that has asked a question, or whose change needs the user's approval.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Request {
    package: PackageId,
    /// Identifies this very change or question. An approval names it, so that nothing that the user
    /// has not seen can be approved.
    digest: Digest,
    question: Option<String>,
    /// The paths that an approval grants.
    paths: Vec<RepoPath>,
    /// The conflict markers that an approval accepts, as `path:line`.
    markers: Vec<String>,
    /// The other packages that may write the same paths.
    owners: Vec<PackageId>,
    /// An owner whose attempt has to end before an approval takes effect.
    running_owner: Option<PackageId>,
    /// Why the paths that a question asks for cannot be granted.
    refusal: Option<String>,
}

/// A request of the user's that is in the run's mailbox, and not yet in its log.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SentRequest {
    description: String,
    #[serde(flatten)]
    kind: SentKind,
}

/// Tells the page which of its buttons to show as pressed.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "kind", rename_all = "snake_case")]
enum SentKind {
    Approval { digest: Option<Digest> },
    Cancel,
    CancelPackage { package: PackageId },
    HostApproval,
    Other,
}

impl SentRequest {
    pub fn new(run: &Run, request: &Event) -> Self {
        let kind = match request {
            Event::AllowlistAmended { reviewed, .. } | Event::QuestionAnswered { reviewed, .. } => {
                SentKind::Approval { digest: *reviewed }
            }
            Event::RunCancelled => SentKind::Cancel,
            Event::PackageCancelled { package } => SentKind::CancelPackage {
                package: package.clone(),
            },
            Event::HostsGranted { .. } => SentKind::HostApproval,
            _ => SentKind::Other,
        };
        Self {
            description: describe_event(run, request),
            kind,
        }
    }
}

/// Lists the requests that the user can answer.
pub fn pending_approvals(run: &Run) -> Vec<Request> {
    let packages = run.plan().packages.keys();
    let with_question = packages.filter(|id| run.question(id).is_some()).cloned();
    run.awaiting_approval()
        .into_iter()
        .chain(with_question)
        .filter_map(|package| request_of(run, package))
        .take(MAX_REQUESTS)
        .collect()
}

fn request_of(run: &Run, package: PackageId) -> Option<Request> {
    let markers = run.markers_awaiting_approval(&package);
    let mut request = Request {
        digest: run.approval_digest(&package),
        question: run.question(&package).map(|question| question.text.clone()),
        paths: Vec::new(),
        markers: markers.iter().map(ToString::to_string).collect(),
        owners: Vec::new(),
        running_owner: None,
        refusal: None,
        package: package.clone(),
    };
    match run.approval_requests(Some(package), None, true) {
        Ok(mut approvals) => {
            let (approval, _) = approvals.pop()?;
            request.running_owner = run.running_owner(&approval).cloned();
            request.paths = approval.paths;
            request.owners = approval.owners;
        }
        // A question can still be answered without granting its paths.
        Err(refusal) if request.question.is_some() && run.is_amendable() => {
            request.refusal = Some(refusal.to_string());
        }
        Err(_) => return None,
    }
    Some(request)
}
