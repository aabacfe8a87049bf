//! Works out exactly what an approval grants, so that the user can review it first.

use ropewalk_actors::Error;
use ropewalk_git::{CommitTime, Repository};
use ropewalk_topology::{Approval, ApprovalError, Event, EventRecord, Host, Run, text};

use crate::error::ServiceError;
use crate::package_ids::{find_package, require_package};
use crate::requests::{ApproveRequest, validate_words};

const MAX_DIFF_BYTES: usize = 20_000;

/// An approval that has been checked against one state of a run, and not yet given.
#[derive(Debug)]
pub struct PreparedApproval {
    /// The state that the approval was checked against.
    pub run: Run,
    /// What each package gets. A remote daemon decides for itself what can be approved, so for a
    /// remote run this is empty if nothing seems to be waiting.
    pub packages: Vec<PackageApproval>,
    /// The hosts that every command of the run gets.
    pub hosts: Vec<Host>,
    /// The event that grants `hosts`, or that accepts a result which exceeds its risk class.
    run_event: Option<Event>,
    pub(crate) request: ApproveRequest,
    /// How many events the log had in that state.
    pub(crate) log_len: usize,
}

/// One package's part of an approval.
#[derive(Debug)]
pub struct PackageApproval {
    /// The paths that the package gets, and the other packages that may write them.
    pub grant: Approval,
    /// The part of the package's change that needs approval, which is empty for a question. It is
    /// `None` if the repository was not read, as when the run is on a remote daemon.
    pub diff: Option<String>,
    /// The event that records the approval.
    pub(crate) event: Event,
}

impl PreparedApproval {
    /// Works out what `request` grants. Unless a package is waiting, a request that names nothing
    /// grants the hosts that the checks were refused, or accepts a result that exceeds its class.
    pub(crate) fn new(
        run: Run,
        mut request: ApproveRequest,
        log_len: usize,
    ) -> Result<Self, ServiceError> {
        if let Some(answer) = &request.answer {
            validate_words(answer)?;
        }
        check_reviewed(&run, &request)?;
        let names_package = request.package.is_some() || request.answer.is_some();
        let names_nothing =
            !names_package && request.hosts.is_empty() && request.reviewed.is_empty();
        if names_nothing && let Some(tree) = run.result_awaiting_approval().cloned() {
            request.tree = Some(tree.clone());
            return Ok(Self {
                run_event: Some(Event::RiskApproved { tree }),
                ..Self::unchecked(run, request, log_len)
            });
        }
        let packages = match PackageApproval::all(&run, &request) {
            _ if !request.hosts.is_empty() && !names_package => Vec::new(),
            Err(ServiceError::CannotApprove(ApprovalError::NothingWaits))
                if !names_package && !run.hosts_awaiting_approval().is_empty() =>
            {
                // The request names them, so that a daemon grants exactly what the user was shown.
                request.hosts = run.hosts_awaiting_approval();
                Vec::new()
            }
            packages => packages?,
        };
        let was_reviewed = !request.reviewed.is_empty();
        for package in packages.iter().map(|approval| &approval.grant.package) {
            // From here on the request names what it approves, so that neither a daemon nor a later
            // state of the run applies it to anything else.
            let digest = run.approval_digest(package);
            if request
                .reviewed
                .insert(package.to_string(), digest)
                .is_none()
                && was_reviewed
            {
                let cause = ApprovalError::Replaced(package.clone());
                return Err(ServiceError::CannotApprove(cause));
            }
        }
        let hosts = request.hosts.clone();
        let mut run_event = None;
        if !hosts.is_empty() {
            let event = run.host_grant_request(hosts.clone());
            run_event = Some(event.map_err(ServiceError::CannotApprove)?);
        }
        Ok(Self {
            run,
            packages,
            hosts,
            run_event,
            request,
            log_len,
        })
    }

    /// Prepares to pass `request` on to a daemon, although it seems to grant nothing.
    pub(crate) fn unchecked(run: Run, request: ApproveRequest, log_len: usize) -> Self {
        Self {
            run,
            packages: Vec::new(),
            hosts: request.hosts.clone(),
            run_event: None,
            request,
            log_len,
        }
    }

    /// Whether the approval accepts a result that exceeds its risk class.
    pub fn accepts_risk(&self) -> bool {
        matches!(self.run_event, Some(Event::RiskApproved { .. }))
    }

    /// Fails if a later state of the run no longer waits with what the user saw.
    pub(crate) fn check_applies_to(&self, run: &Run) -> Result<(), ServiceError> {
        check_reviewed(run, &self.request)
    }

    /// The events to put in the run's mailbox.
    pub(crate) fn events(&self) -> Vec<Event> {
        // Hosts can be granted only to a finished run, and the other events reopen it.
        let of_packages = self.packages.iter().map(|package| &package.event);
        self.run_event.iter().chain(of_packages).cloned().collect()
    }

    /// Whether a later version of the log has recorded every part of the approval.
    pub(crate) fn is_recorded_in(&self, log: &[EventRecord]) -> bool {
        let new_records = &log[self.log_len..];
        let is_recorded = |event: &Event| new_records.iter().any(|record| record.event == *event);
        self.run_event.iter().all(is_recorded)
            && self.packages.iter().all(|package| {
                new_records
                    .iter()
                    .any(|record| package.is_recorded_by(&record.event))
            })
    }
}

fn check_reviewed(run: &Run, request: &ApproveRequest) -> Result<(), ServiceError> {
    if request.tree.is_some() && request.tree.as_ref() != run.result_awaiting_approval() {
        return Err(ServiceError::CannotApprove(ApprovalError::ResultReplaced));
    }
    for (package, reviewed) in &request.reviewed {
        run.check_reviewed(&require_package(run, package)?, *reviewed)
            .map_err(ServiceError::CannotApprove)?;
    }
    Ok(())
}

impl PackageApproval {
    /// Lists what `request` grants to each package that it applies to.
    fn all(run: &Run, request: &ApproveRequest) -> Result<Vec<Self>, ServiceError> {
        let only = find_package(run, request.package.as_deref())?;
        let approvals = run
            .approval_requests(only, request.answer.as_deref(), !request.no_writes)
            .map_err(ServiceError::CannotApprove)?;
        Ok(approvals
            .into_iter()
            .map(|(grant, event)| Self {
                grant,
                diff: None,
                event,
            })
            .collect())
    }

    /// Reads what the package wrote in the granted paths and in files with conflict markers.
    pub(crate) fn read_diff(&self, run: &Run, repository: &Repository) -> Result<String, Error> {
        let Approval { package, paths, .. } = &self.grant;
        let change = match &run.package_state(package).change {
            Some(change) if run.question(package).is_none() => change,
            _ => return Ok(String::new()),
        };
        let marked_paths = change.conflict_markers.iter().map(|marker| &marker.path);
        let paths: Vec<_> = paths.iter().chain(marked_paths).cloned().collect();
        let time = CommitTime { seconds: 0 };
        let picked =
            repository.pick_paths(&change.start, &change.snapshot.commit, &paths, "", time)?;
        let diff = repository.diff(&change.start, &picked.commit)?;
        Ok(text::excerpt(
            &String::from_utf8_lossy(&diff),
            MAX_DIFF_BYTES,
        ))
    }

    fn is_recorded_by(&self, recorded: &Event) -> bool {
        match (&self.event, recorded) {
            // The answers are not compared, because the process that drives the run may have
            // redacted a secret from the answer.
            (
                Event::QuestionAnswered { reviewed: sent, .. },
                Event::QuestionAnswered { reviewed, .. },
            ) => sent == reviewed,
            _ => self.event == *recorded,
        }
    }
}
