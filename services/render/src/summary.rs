//! A run's report for the terminal: what happened, why, what it cost and what to do next.

use std::fmt::Write;

use console::{StyledObject, style};
use ropewalk_store::{PullRequestState, QueueState, Store, StoreError};
use ropewalk_topology::{
    Assessment, Digest, PackageId, PackageStatus, Role, Run, StopReason, Verdict, text,
};

use crate::agent_lists::{agent_totals, package_agent_lines};
use crate::escape::{escape_line, indented};
use crate::failure_groups::failures_by_cause;
use crate::hidden_output::HiddenOutput;
use crate::next_steps::next_steps;
use crate::reasons::{evidence_lines, package_note, verdict_reasons};
use crate::time::duration;
use crate::view::RunView;

/// If a plan has more packages than this, only the failed and the running ones are listed.
const MAX_PACKAGES_LISTED: usize = 40;
const MAX_OUTPUT_LINES: usize = 12;
const MAX_OUTPUT_BYTES: usize = 2000;

/// Formats the report that `ropewalk show` prints.
///
/// Fails if the output that explains a failure cannot be read from the store.
pub async fn report_text(
    store: &Store,
    run: &Run,
    view: &RunView,
    hidden: HiddenOutput,
) -> Result<String, StoreError> {
    let failure_output = match failure_output(run, hidden) {
        Some(digest) => last_lines(&store.artifact(digest).await?),
        None => String::new(),
    };
    let running = store.is_claimed(run.id()).then_some(&QueueState::Running);
    let queue_state = view
        .submitted
        .as_ref()
        .and_then(|submitted| submitted.queue.as_ref());
    let causes = if run.plan().item_groups().is_empty() {
        String::new()
    } else {
        failures_by_cause(store, run, hidden).await?
    };
    let mut report = summary(run, view, queue_state.or(running), causes, &failure_output);
    if let Some(line) = delivery_status(view) {
        _ = writeln!(report, "\n{}", escape_line(line));
    }
    Ok(report)
}

/// Says where the result of a run is, such as in a pull request or on a remote.
///
/// Returns `None` if there is nothing to say. The text is not escaped.
pub fn delivery_status(view: &RunView) -> Option<String> {
    let submitted = view.submitted.as_ref();
    if let Some(QueueState::SetAside { reason }) = submitted.and_then(|job| job.queue.as_ref()) {
        return Some(format!("Set aside: {reason}"));
    }
    let line = match view.pull_request() {
        Some(PullRequestState::Opened { url }) => format!("Pull request: {url}"),
        Some(PullRequestState::Cancelled { may_exist: false }) => {
            "Its delivery was cancelled.".to_owned()
        }
        Some(PullRequestState::Cancelled { may_exist: true }) => {
            "Its delivery was cancelled, but a pull request had been asked for. Look for it on the forge."
                .to_owned()
        }
        _ => {
            let submitted = submitted?;
            let remote = submitted.job.remote.as_ref()?;
            match &view.report.branch {
                Some(branch) if submitted.queue.is_none() => {
                    let remote = shlex::try_quote(remote).unwrap_or_default();
                    format!("The branch is on the remote: git fetch {remote} {branch}:{branch}")
                }
                _ => format!("Remote: {remote}"),
            }
        }
    };
    Some(line)
}

/// Names a run by its short id, and by its bundle if it has one.
pub fn run_name(run: &Run) -> String {
    let id = run.id().short();
    match run.bundle() {
        Some(bundle) => format!("run {id} of bundle {}", bundle.short()),
        None => format!("run {id}"),
    }
}

/// Returns the name of a package's status, coloured and padded to a fixed width.
pub fn styled_status(status: PackageStatus) -> StyledObject<String> {
    let name = style(format!("{:<8}", status.name()));
    match status {
        PackageStatus::Passed => name.green(),
        PackageStatus::Failed(_) => name.red(),
        PackageStatus::Running | PackageStatus::Checking => name.cyan(),
        PackageStatus::Waiting | PackageStatus::Skipped(_) => name.dim(),
    }
}

/// Finds the stored output that best explains why a run was not verified.
fn failure_output(run: &Run, hidden: HiddenOutput) -> Option<Digest> {
    if let Some(StopReason::Halted { output, .. }) = run.stop_reason() {
        return *output;
    }
    // A verified run can have failed packages, which it has dropped.
    if run.verdict() == Some(Verdict::Verified) {
        return None;
    }
    let mut packages = run.plan().packages.keys().zip(run.package_statuses());
    if let Some((id, _)) = packages.find(|(_, status)| matches!(status, PackageStatus::Failed(_))) {
        return hidden.of_failure(run.package_state(id).failure.as_ref()?);
    }
    run.evaluation()?
        .gates
        .iter()
        .flat_map(|result| &result.findings)
        .filter(|finding| finding.status != Assessment::Pass)
        .find_map(|finding| hidden.of_finding(run, finding))
}

fn last_lines(output: &[u8]) -> String {
    let output = String::from_utf8_lossy(output);
    let lines: Vec<&str> = output.trim_end().lines().collect();
    let first = lines.len().saturating_sub(MAX_OUTPUT_LINES);
    text::excerpt(&lines[first..].join("\n"), MAX_OUTPUT_BYTES)
}

fn summary(
    run: &Run,
    view: &RunView,
    queue_state: Option<&QueueState>,
    causes: String,
    failure_output: &str,
) -> String {
    let reasons: String = verdict_reasons(run)
        .iter()
        .map(|line| escape_line(line) + "\n")
        .collect();
    let mut sections = vec![
        dropped_line(run) + &headline(run, queue_state),
        package_table(run, !causes.is_empty()),
        causes,
        questions(run),
        cut_off_line(run, queue_state),
        criteria_table(run),
        reasons + &indented(failure_output),
        agent_totals(run) + &totals(run, view.report.wall_ms) + &chain_line(run),
        command_table(&next_steps(run, queue_state)),
    ];
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn headline(run: &Run, queue_state: Option<&QueueState>) -> String {
    let state = match (run.verdict(), queue_state) {
        (Some(Verdict::Verified), _) => style("verified".to_owned()).green(),
        (Some(Verdict::Failed), _) => style("failed".to_owned()).red(),
        (Some(verdict), _) => style(verdict.to_string()).yellow(),
        (None, Some(queue_state)) => style(queue_state.name().to_owned()).yellow(),
        (None, None) if run.is_only_drafted() => style("drafted".to_owned()).yellow(),
        (None, None) => style("interrupted".to_owned()).yellow(),
    };
    let goal = escape_line(text::first_line(&run.plan().goal, 200));
    format!("{}: {goal}\n", state.bold())
}

/// Quotes the open questions that have several lines, which the table of packages cannot show.
fn questions(run: &Run) -> String {
    let mut quoted = String::new();
    for id in run.plan().packages.keys() {
        if let Some(question) = run.question(id)
            && question.text.trim().contains('\n')
        {
            _ = write!(quoted, "Package {id} asks:\n{}", indented(&question.text));
        }
    }
    quoted
}

/// Names the packages that were at work when the run's supervisor exited.
fn cut_off_line(run: &Run, queue_state: Option<&QueueState>) -> String {
    if run.verdict().is_some() || queue_state == Some(&QueueState::Running) {
        return String::new();
    }
    let statuses = run.plan().packages.keys().zip(run.package_statuses());
    let cut_off = statuses.filter_map(|(id, status)| match status {
        PackageStatus::Running => Some(format!("the attempt of {id}")),
        PackageStatus::Checking => Some(format!("the checks of {id}")),
        _ => None,
    });
    match text::list(cut_off, 10) {
        list if list.is_empty() || run.last_at_ms().is_none() => String::new(),
        list => format!("Not finished when the run stopped: {list}\n"),
    }
}

/// Names the packages that the run went on without. It is empty if there are none.
pub fn dropped_line(run: &Run) -> String {
    let dropped = run.dropped();
    if dropped.is_empty() {
        return String::new();
    }
    let total = text::count(run.plan().packages.len(), "package");
    let count = style(format!("Dropped {} of {total}", dropped.len()));
    format!("{}: {}\n", count.yellow().bold(), text::list(&dropped, 10))
}

/// Lists the runs that led to a revision or a rebase, and what they all cost.
fn chain_line(run: &Run) -> String {
    let Some(parent) = run.parent() else {
        return String::new();
    };
    let action = if run.is_rebase() {
        "rebases"
    } else {
        "revises"
    };
    let earlier = run.earlier_runs().iter().map(|earlier| earlier.run.short());
    let chain: Vec<&str> = earlier.chain([run.id().short()]).collect();
    format!(
        "It {action} run {}. The chain {} has cost {}.\n",
        parent.short(),
        chain.join(" → "),
        run.total_cost()
    )
}

fn totals(run: &Run, wall_ms: u64) -> String {
    let cost = run.cost();
    format!(
        "{}, {}, {}, {cost} of {} ({} tokens in, {} out)\n",
        run_name(run),
        duration(wall_ms),
        text::count(run.check_runs() as usize, "check run"),
        run.limits().usd,
        cost.input_tokens,
        cost.output_tokens,
    )
}

/// `has_causes` says that the report also names the failed packages, grouped by cause.
fn package_table(run: &Run, has_causes: bool) -> String {
    let all: Vec<(&PackageId, PackageStatus)> = run
        .plan()
        .packages
        .keys()
        .zip(run.package_statuses())
        .collect();
    let mut listed = all.clone();
    if run.cost_estimate().is_some() {
        listed.retain(|(id, _)| run.package_state(id).launches > 0);
    }
    if listed.len() > MAX_PACKAGES_LISTED {
        listed.retain(|(id, status)| match status {
            PackageStatus::Failed(_) => !has_causes,
            // Most packages of a revision or a rebase are left as they were.
            PackageStatus::Passed if run.parent().is_some() => run.package_state(id).launches > 0,
            status => *status == PackageStatus::Running,
        });
        listed.truncate(MAX_PACKAGES_LISTED);
    }
    let id_widths = listed.iter().map(|(id, _)| id.as_str().chars().count());
    let width = id_widths.max().unwrap_or(0);

    let mut table = String::new();
    for &(id, status) in &listed {
        let attempts = text::count(run.package_state(id).launches as usize, "attempt");
        let cost = run.cost_of(&Role::Worker(id.clone()));
        let mut note = escape_line(package_note(run, id, status));
        if let Some(chosen) = run.package_state(id).choice {
            let candidates = run.plan().packages[id].candidates;
            note += &format!(" (candidate {chosen} of {candidates})");
        }
        let status = styled_status(status);
        _ = writeln!(
            table,
            "  {id:<width$}  {status} {attempts:<10} {cost:>8}  {note}"
        );
        for line in package_agent_lines(run, id) {
            _ = writeln!(table, "  {:<width$}  {line}", "");
        }
    }
    if listed.len() < all.len() {
        let passed = all
            .iter()
            .filter(|(_, status)| *status == PackageStatus::Passed)
            .count();
        _ = writeln!(table, "  {passed} of {} packages passed", all.len());
    }
    table
}

/// Lists each criterion with its status, and its evidence below it.
fn criteria_table(run: &Run) -> String {
    let mut table = String::new();
    for criterion in run.criterion_results() {
        let status = style(format!("{:<7}", criterion.status));
        let status = match criterion.status {
            Assessment::Pass => status.green(),
            Assessment::Unknown => status.yellow(),
            Assessment::Fail => status.red(),
        };
        let text = escape_line(&criterion.text);
        _ = writeln!(table, "  {status}  {}: {text}", criterion.id);
        for line in evidence_lines(&criterion) {
            _ = writeln!(table, "           {}", style(escape_line(line)).dim());
        }
    }
    if !table.is_empty() {
        table.insert_str(0, "Criteria:\n");
    }
    table
}

fn command_table(steps: &[(String, &str)]) -> String {
    let command_widths = steps.iter().map(|(command, _)| command.chars().count());
    let width = command_widths.max().unwrap_or(0);
    let mut table = String::new();
    for (command, purpose) in steps {
        let comment = style(format!("# {purpose}")).dim();
        _ = writeln!(table, "  {command:<width$}  {comment}");
    }
    table
}
