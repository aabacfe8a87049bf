//! `ropewalk approve` shows what packages are asking for, and lets them continue.

use clap::Args;
use ropewalk_runs::{ApproveRequest, PackageApproval};
use ropewalk_topology::{Approval, Host, Run, text};

use crate::args::{IsolationArgs, RunSelector};
use crate::exit::{CommandResult, ExitStatus};
use crate::output::{self, Format};
use crate::{report, service};

const REMOTE_DIFF_NOTE: &str = "The change is on the daemon's machine, and is not shown here.";
const NO_ANSWER_NOTE: &str = "Without `--answer TEXT`, its agent is told only that you approve.";

#[derive(Debug, Args)]
pub struct ApproveArgs {
    #[command(flatten)]
    selector: RunSelector,
    #[command(flatten)]
    isolation: IsolationArgs,
    /// Default: every package that is waiting
    #[arg(long, value_name = "ID")]
    package: Option<String>,
    /// Your answer to an agent's question
    #[arg(long, value_name = "TEXT")]
    answer: Option<String>,
    /// Answer without granting the files that the agent asked for
    #[arg(long, requires = "answer")]
    no_writes: bool,
    /// Let the run reach this host. Default: those that its checks were refused
    #[arg(long = "host", value_name = "HOST[:PORT]")]
    hosts: Vec<Host>,
    /// Do not ask for confirmation on a terminal
    #[arg(long, short)]
    yes: bool,
}

pub async fn run(args: ApproveArgs, format: Format) -> CommandResult {
    let service = service::connect_with_driver(args.isolation).await?;
    let run = args.selector.find(&*service).await?;
    let has_answer = args.answer.is_some();
    let request = ApproveRequest {
        package: args.package,
        answer: args.answer,
        no_writes: args.no_writes,
        hosts: args.hosts,
        ..ApproveRequest::default()
    };
    let approval = service.preview_approval(&run, request).await?;
    for package in &approval.packages {
        output::status_exact(&describe(&approval.run, package));
        if !has_answer && approval.run.question(&package.grant.package).is_some() {
            output::status(NO_ANSWER_NOTE);
        }
    }
    if !approval.hosts.is_empty() {
        output::status_exact(&format!(
            "Every agent and check of this run may then reach {}, and send anything there.",
            text::list(&approval.hosts, usize::MAX)
        ));
    }
    if approval.accepts_risk() {
        output::status_exact(&describe_risk(&approval.run));
    }
    let grants_nothing =
        approval.packages.is_empty() && approval.hosts.is_empty() && !approval.accepts_risk();
    let needs_confirmation = !args.yes && !grants_nothing;
    if needs_confirmation && !output::confirm("Approve?").await {
        return Ok(ExitStatus::Failed);
    }
    let outcome = service.approve(approval).await?;
    report::finish_request(&*service, &run, outcome, format).await
}

/// Describes everything that one package gets, and which other packages that affects.
fn describe(run: &Run, approval: &PackageApproval) -> String {
    let Approval {
        package,
        paths,
        owners,
    } = &approval.grant;
    let mut description = match run.question(package) {
        Some(question) => describe_question(&approval.grant, &question.text),
        None => describe_change(run, approval),
    };
    if paths.is_empty() {
        return description;
    }
    if owners.is_empty() {
        description += "\nNo other package may write there.";
    } else {
        description += &format!(
            "\nThis affects {}, which may write there too. They will be put in order with \
             {package}.",
            text::list(owners, 20)
        );
    }
    if let Some(owner) = run.running_owner(&approval.grant) {
        description +=
            &format!("\nThe approval takes effect once the attempt of {owner} has ended.");
    }
    description
}

fn describe_risk(run: &Run) -> String {
    let mut description = "Every check passes, but the result exceeds its risk class:\n".to_owned();
    for bound in run.exceeded_bounds() {
        description += &format!("  {bound}\n");
    }
    let id = run.id().short();
    format!(
        "{description}`ropewalk diff {id}` shows it. Once approved, it is verified and delivered."
    )
}

fn describe_question(grant: &Approval, question: &str) -> String {
    let mut description = format!("Package {} asks: {question}", grant.package);
    if !grant.paths.is_empty() {
        // No diff shows these paths, so the list must be complete.
        description += &format!(
            "\nIt may then write {}.",
            text::list(&grant.paths, usize::MAX)
        );
    }
    description
}

fn describe_change(run: &Run, approval: &PackageApproval) -> String {
    let Approval { package, paths, .. } = &approval.grant;
    let mut description = String::new();
    let markers = text::list(run.markers_awaiting_approval(package), 50);
    if !markers.is_empty() {
        description += &format!("Package {package} added conflict markers: {markers}\n");
    }
    if !paths.is_empty() {
        let paths = text::list(paths, 50);
        description += &format!("Package {package} wrote outside its allowlist: {paths}\n");
    }
    let diff = approval.diff.as_deref().unwrap_or(REMOTE_DIFF_NOTE);
    format!("{description}\n{diff}")
}
