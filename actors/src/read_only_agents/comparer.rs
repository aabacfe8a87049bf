//! The comparer: the judge's agent, when it chooses among a package's equally good candidates.

use std::sync::Arc;

use ropewalk_topology::{CandidateComparison, Change, Event, PackageId, PackagePhase, Role, Run};

use super::{Answer, ReadOnlyAgent};
use crate::context::Context;
use crate::error::{Abort, Error};

/// Shows the diffs of the candidates with the numbers `shown`, and records which one the comparer
/// prefers. If it gives no usable answer, the run goes on without its preference.
pub(crate) async fn compare_candidates(
    context: &Context,
    package: &PackageId,
    shown: Vec<u32>,
) -> Result<(), Abort> {
    let journal = &context.journal;
    let plan = context.plan();
    let changes = journal.read(|run| changes_of(run, package, &shown));
    let Some((agent, changes)) = plan.judge().zip(changes) else {
        return Err(Error::bug("there is no judge, or no change to compare").into());
    };
    let comparer = ReadOnlyAgent {
        context,
        role: Role::Comparer(package.clone()),
        agent,
        // The tree of any one candidate would give that candidate an advantage.
        commit: changes[0].start.clone(),
    };
    let diffs: Vec<Vec<u8>> = context
        .git(move |git| {
            let diff = |change: &Arc<Change>| git.diff(&change.start, &change.snapshot.commit);
            changes.iter().map(diff).collect()
        })
        .await?;
    let prompt = journal.read(|run| run.comparer_prompt(package, &diffs));
    let answer = comparer
        .consult(&prompt, |answer| Ok(parse(answer, &shown)))
        .await?;

    // An approval can end the round of candidates while they are being compared.
    let phase = journal.read(|run| run.package_state(package).phase.clone());
    if phase != PackagePhase::Choosing {
        return Ok(());
    }
    let comparison = match answer {
        Answer::Accepted(comparison) => comparison,
        Answer::Rejected(reason) => {
            let text = format!(
                "the judge did not compare the candidates of package {package}, so the one with \
                 the lowest number among the best was chosen: {reason}"
            );
            journal.record_notice(&comparer.role, text)?;
            CandidateComparison {
                shown,
                preferred: None,
                reasons: reason,
            }
        }
    };
    Ok(comparer.record(Event::CandidatesCompared(comparison))?)
}

fn changes_of(run: &Run, package: &PackageId, numbers: &[u32]) -> Option<Vec<Arc<Change>>> {
    let change = |number: &u32| {
        let candidate = run.role_state(&Role::Candidate(package.clone(), *number))?;
        candidate.change.clone()
    };
    numbers.iter().map(change).collect()
}

fn parse(answer: &str, shown: &[u32]) -> Answer<CandidateComparison> {
    match CandidateComparison::read(answer, shown) {
        Some(comparison) => Answer::Accepted(comparison),
        None => Answer::Rejected(
            "its last line is not `BEST: <letter>`, with the letter of one of the changes".into(),
        ),
    }
}
