//! Ends a run: records its verdict, publishes its branch, and cleans up.

use ropewalk_topology::{CommitId, Event, Role, Run, Snapshot, Verified, text};

use crate::context::Context;
use crate::error::Error;
use crate::evaluator::EvaluatorReply;

/// The most files that one notice lists.
const MAX_LISTED_FILES: usize = 50;

/// Records the verdict, and publishes the branch of a verified run.
///
/// Each step looks at the log first, because a resumed run may have taken some steps already.
pub(super) async fn finish(context: &Context, reply: EvaluatorReply) -> Result<(), Error> {
    let journal = &context.journal;
    wait_for_background_tasks(context).await;
    context.worktrees.discard_resume_state().await;
    if journal.read(|run| run.evaluation().is_none()) {
        report_notable_additions(context).await?;
        journal.record(&Role::Evaluator, Event::VerdictGiven(reply.evaluation))?;
    }
    let is_trial = journal.read(|run| run.trial().is_some());
    if !is_trial && let Some(verified) = reply.verified {
        publish_branch(context, verified).await?;
        context.propose_lessons().await?;
    }
    journal.record(&Role::Lead, Event::RunFinished)
}

/// Commits the last events, closes the worktrees and returns the run's state.
///
/// Call this once the lead has no children left. The run has then finished, been drafted, been
/// interrupted, or failed with `error`.
pub(super) async fn shut_down(context: &Context, error: Option<Error>) -> Result<Run, Error> {
    let journal = &context.journal;
    let was_cut_short = context.stop.is_cancelled() || error.is_some();
    context.stop.cancel();
    wait_for_background_tasks(context).await;
    if was_cut_short && journal.read(Run::verdict).is_none() {
        journal.record(&Role::Lead, Event::RunInterrupted)?;
    }
    let (synced, ()) = tokio::join!(journal.sync(), context.worktrees.close());
    if let Some(error) = error {
        return Err(error);
    }
    synced?;
    Ok(journal.read(Run::clone))
}

/// Records a notice for each kind of addition that a reader of the diff could overlook.
async fn report_notable_additions(context: &Context) -> Result<(), Error> {
    let journal = &context.journal;
    let result = journal.read(|run| run.merged().map(|merged| merged.result.commit.clone()));
    let Some(result) = result else {
        return Ok(());
    };
    let base = context.base.commit.clone();
    let additions = context
        .git(move |git| git.notable_additions(&base, &result))
        .await?;
    let report = |what: &str, files: String| {
        if files.is_empty() {
            return Ok(());
        }
        journal.record_notice(&Role::Lead, format!("the change {what}: {files}"))
    };
    let credentials = additions.credentials.iter();
    let credentials = credentials.map(|(path, kind)| format!("{path} ({kind})"));
    report(
        "adds text that looks like a credential",
        text::list(credentials, MAX_LISTED_FILES),
    )?;
    report(
        "adds or changes binary files",
        text::list(&additions.binaries, MAX_LISTED_FILES),
    )?;
    report(
        "adds executable files",
        text::list(&additions.executables, MAX_LISTED_FILES),
    )
}

/// Creates the run's branch at the very commit that the checks ran on, or at its signed copy. The
/// branch's name and commit are durable before the branch exists, so a resumed run uses the same.
async fn publish_branch(context: &Context, verified: Verified) -> Result<(), Error> {
    let journal = &context.journal;
    let mut commit = verified.result().commit.clone();
    let branch = match journal.read(|run| run.branch().map(str::to_owned)) {
        Some(branch) => branch,
        None => {
            let branch = journal.read(Run::branch_name);
            let signed = sign(context, &commit).await?;
            if let Some(signed) = &signed {
                commit = signed.commit.clone();
            }
            let started = Event::PublishStarted {
                branch: branch.clone(),
                signed,
            };
            journal.record(&Role::Lead, started)?;
            branch
        }
    };
    journal.sync().await?;
    let base = context.base.commit.clone();
    context
        .git(move |git| git.create_branch(&branch, &commit, &base))
        .await
}

/// Signs the commits that this run adds, if git's settings say so. This happens only now, and
/// outside any sandbox, so that the user's key signs nothing but verified work.
async fn sign(context: &Context, result: &CommitId) -> Result<Option<Snapshot>, Error> {
    let journal = &context.journal;
    let onto = journal.read(|run| run.starting_point().commit.clone());
    let tip = result.clone();
    let signed = context
        .git(move |git| git.sign_commits(&onto, &tip))
        .await?;
    if let Some(signed) = &signed {
        journal.share_commit("signed", &signed.commit);
    }
    Ok(signed)
}

async fn wait_for_background_tasks(context: &Context) {
    context.stop_preflight.cancel();
    context.background_tasks.close();
    context.background_tasks.wait().await;
}
