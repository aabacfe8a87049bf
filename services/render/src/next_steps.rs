//! Suggests the commands that a user can run next.

use ropewalk_store::QueueState;
use ropewalk_topology::{CostEstimate, FailureReason, Host, PackageStatus, Run};

/// A command, and a few words on what it does.
type Step = (String, &'static str);

/// Returns the commands that make sense for a run, each with a few words on what it does.
///
/// While the run is running, these are only the approvals that its packages are waiting for.
pub fn next_steps(run: &Run, queue_state: Option<&QueueState>) -> Vec<Step> {
    match queue_state {
        Some(QueueState::Running) if run.verdict().is_none() && run.is_amendable() => {
            return approvals(run);
        }
        Some(QueueState::Queued | QueueState::Running) => return Vec::new(),
        _ => {}
    }
    let id = run.id().short();
    if run.verified_result().is_ok() {
        vec![
            (format!("ropewalk diff {id}"), "read the change"),
            (format!("ropewalk revise {id} TEXT"), "ask for changes"),
            (format!("ropewalk merge {id}"), "take it"),
        ]
    } else if run.is_resumable() && run.is_out_of_budget() {
        vec![raise_budget(run)]
    } else if run.is_resumable()
        && let Some(estimate) = run.cost_estimate()
    {
        after_sample(run, &estimate)
    } else if run.is_resumable() {
        vec![(format!("ropewalk resume {id}"), "go on")]
    } else {
        after_failure(run)
    }
}

/// Returns the steps for a run that began with a sample. If its budget would not cover the
/// estimate, it suggests one that does, with a quarter to spare.
fn after_sample(run: &Run, estimate: &CostEstimate) -> Vec<Step> {
    let id = run.id().short();
    let mut steps = Vec::new();
    if run.merged().is_some() {
        steps.push((format!("ropewalk diff {id}"), "read the work that passed"));
    }
    let total = run.cost().usd + estimate.expected;
    if total > run.limits().usd {
        let dollars = (total.micros() + estimate.expected.micros() / 4).div_ceil(1_000_000);
        let command = format!("ropewalk resume {id} --usd {dollars}");
        steps.push((command, "go on, with a budget that covers the rest"));
    } else {
        steps.push((format!("ropewalk resume {id}"), "go on"));
    }
    steps
}

/// Returns the steps for a run that finished without publishing a branch.
fn after_failure(run: &Run) -> Vec<Step> {
    let id = run.id().short();
    let mut steps = vec![(
        format!("ropewalk log {id} --full"),
        "see every step and its output",
    )];
    if run.merged().is_some() {
        steps.push((format!("ropewalk diff {id}"), "read the work that passed"));
    }
    if run.is_amendable() {
        steps.extend(approvals(run));
    }
    if run.recheck_request().is_some() {
        steps.push((format!("ropewalk resume {id}"), "run the checks again"));
    }
    let exhausted_budget = run
        .package_statuses()
        .iter()
        .any(|status| status.reason() == Some(FailureReason::Budget));
    let has_objection = run.has_objection_to_send_back();
    if run.is_amendable() && (exhausted_budget || (has_objection && run.is_out_of_budget())) {
        steps.push(raise_budget(run));
    } else if run.is_amendable() && (run.lacks_attempts() || has_objection) {
        let attempts = run.limits().attempts + 1;
        steps.push((
            format!("ropewalk resume {id} --attempts {attempts}"),
            "try again",
        ));
    }
    if run.is_amendable() {
        steps.extend(ways_past_failed_packages(run));
    }
    steps
}

fn ways_past_failed_packages(run: &Run) -> Vec<Step> {
    let id = run.id().short();
    let mut steps = Vec::new();
    let statuses = run.plan().packages.keys().zip(run.package_statuses());
    let mut failed = statuses.filter(|(package, status)| {
        matches!(status, PackageStatus::Failed(_)) && !run.package_state(package).is_dropped()
    });
    let first_failed = failed.next().map(|(package, _)| package.as_str());
    // If only the judge is not satisfied, the user chooses the package that has to change.
    if let Some(package) = first_failed.or(run.is_stopped_by_judge().then_some("ID")) {
        let tell = format!("ropewalk tell {id} --package {package} TEXT");
        steps.push((tell, "give its agent a hint"));
        let shell = format!("ropewalk shell {id} --package {package}");
        steps.push((shell, "fix it by hand"));
    }
    let droppable = run.failed_packages();
    if run.merged().is_some() && !droppable.is_empty() && !run.dropping_loses_evidence(&droppable) {
        let drop = format!("ropewalk resume {id} --drop-failed");
        steps.push((drop, "go on without what failed"));
    }
    steps
}

/// Returns a command for each question that an agent has asked. These work while the run is
/// running, too.
pub fn answers_to_questions(run: &Run) -> Vec<Step> {
    let id = run.id().short();
    let mut steps = Vec::new();
    for package in run.plan().packages.keys() {
        if run.question(package).is_some() {
            let command = format!("ropewalk approve {id} --package {package} --answer TEXT");
            steps.push((command, "answer its question"));
        }
    }
    steps
}

fn approvals(run: &Run) -> Vec<Step> {
    let id = run.id().short();
    let mut steps = answers_to_questions(run);
    let hosts = run.hosts_awaiting_approval();
    if !hosts.is_empty() {
        // A host's name has only letters, digits and punctuation that a shell leaves alone, apart
        // from the brackets of an IPv6 address.
        let option = |host: &Host| match host.to_string() {
            text if text.contains('[') => format!(" --host '{text}'"),
            text => format!(" --host {text}"),
        };
        let options: String = hosts.iter().map(option).collect();
        steps.push((
            format!("ropewalk approve {id}{options}"),
            "grant that and check again",
        ));
    }
    if run.result_awaiting_approval().is_some() {
        let purpose = "accept the result, which only the operator may do";
        steps.push((format!("ropewalk approve {id}"), purpose));
    }
    let first_approval = run
        .awaiting_approval()
        .into_iter()
        .find_map(|package| run.approval(&package).ok());
    if let Some(approval) = first_approval {
        let purpose = if approval.paths.is_empty() {
            "accept the conflict markers"
        } else {
            "let it keep those paths"
        };
        steps.push((format!("ropewalk approve {id}"), purpose));
    }
    steps
}

/// Suggests a new limit that allows the run to spend its current limit once more.
fn raise_budget(run: &Run) -> Step {
    let dollars = (run.cost().usd + run.limits().usd)
        .micros()
        .div_ceil(1_000_000);
    let command = format!("ropewalk resume {} --usd {dollars}", run.id().short());
    (command, "continue with a larger budget")
}
