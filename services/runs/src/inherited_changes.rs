//! Works out what a revision or a rebase takes over from a verified run's commits.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use ropewalk_actors::{ChangeBuilder, Error, commit_time};
use ropewalk_git::{MergeOutcome, Repository};
use ropewalk_topology::{
    Change, CommitId, PackageId, RepoPath, Revision, Run, Snapshot, ValidatedRun,
};

/// The whole work of each package that has changed anything.
pub(crate) type PackageChanges = BTreeMap<PackageId, Arc<Change>>;

/// Returns one change for each package. Merged in order onto the base, they give the run's result.
pub(crate) fn collect(
    git: &Repository,
    run: &Run,
    result: &Snapshot,
) -> Result<PackageChanges, Error> {
    if run.revision().is_some() {
        let folded = fold_in_revisions(git, run, result, None)?;
        return folded
            .ok_or_else(|| Error::bug("the packages' changes do not add up to the result"));
    }
    let changes = run.passed().into_iter().map(|id| {
        let change = match &run.package_state(&id).change {
            Some(change) => change.clone(),
            None => Arc::new(Change::empty(run.base().clone())),
        };
        (id, change)
    });
    Ok(changes.collect())
}

/// Folds each package's revision into its earlier change.
///
/// A revision is made on top of every package's work, so it may not apply at its package's place in
/// the merge order. Each file therefore takes its final content in the last package that changes
/// it, and its earlier content in any package before that.
///
/// With `since`, which is an earlier result, the changes have only what came after that result.
/// Returns `None` if the changes do not add up to `result`.
fn fold_in_revisions(
    git: &Repository,
    run: &Run,
    result: &Snapshot,
    since: Option<&CommitId>,
) -> Result<Option<PackageChanges>, Error> {
    let time = commit_time(run);
    let passed = run.passed();
    let mut last_writer: HashMap<&RepoPath, &PackageId> = HashMap::new();
    for id in &passed {
        let changed = run.package_state(id).changed_paths();
        last_writer.extend(changed.map(|changed| (&changed.path, id)));
    }

    let mut changes = PackageChanges::new();
    let mut earlier_tip = run.base().commit.clone();
    let mut tip = since.unwrap_or(&run.base().commit).clone();
    for id in &passed {
        let state = run.package_state(id);
        let earlier = state
            .inherited
            .as_ref()
            .filter(|change| !change.paths.is_empty());
        let mut files = tip.clone();
        if let Some(earlier) = earlier.filter(|_| since.is_none()) {
            earlier_tip = merge_cleanly(git, run, &earlier_tip, earlier)?;
            let paths: Vec<_> = earlier
                .paths
                .iter()
                .map(|changed| changed.path.clone())
                .collect();
            files = git
                .pick_paths(&files, &earlier_tip, &paths, "", time)?
                .commit;
        }
        let final_paths: Vec<_> = state
            .changed_paths()
            .filter(|changed| last_writer[&changed.path] == id)
            .map(|changed| changed.path.clone())
            .collect();
        files = git
            .pick_paths(&files, &result.commit, &final_paths, "", time)?
            .commit;

        let revised = state
            .change
            .as_ref()
            .filter(|change| !change.paths.is_empty());
        let first = if since.is_some() {
            revised.or(earlier)
        } else {
            earlier.or(revised)
        };
        let message = match first {
            Some(first) => git.message_of(&first.snapshot.commit)?,
            None => String::new(),
        };
        let builder = ChangeBuilder {
            git,
            message: &message,
            time,
        };
        let change = builder.change_between(&tip, &files)?;
        tip = change.snapshot.commit.clone();
        changes.insert(id.clone(), Arc::new(change));
    }
    Ok((git.snapshot(&tip)?.tree == result.tree).then_some(changes))
}

/// If `base` already has a result that `run` revised, returns only what came after that result. A
/// folded change would conflict with its own first version.
pub(crate) fn collect_missing_from(
    git: &Repository,
    run: &Run,
    result: &Snapshot,
    base: &CommitId,
) -> Result<Option<PackageChanges>, Error> {
    let earlier_results = run.revision().map(Revision::earlier_results);
    for earlier in earlier_results.iter().flatten().rev() {
        if git.ref_contains(base.as_str(), earlier)?
            || git.contains_change(base, &run.base().commit, earlier)?
        {
            return fold_in_revisions(git, run, result, Some(earlier));
        }
    }
    Ok(None)
}

fn merge_cleanly(
    git: &Repository,
    run: &Run,
    onto: &CommitId,
    change: &Change,
) -> Result<CommitId, Error> {
    let commit = std::slice::from_ref(&change.snapshot.commit);
    match git.merge_changes(onto, commit, commit_time(run))? {
        MergeOutcome::Clean(merged) => Ok(merged.commit),
        MergeOutcome::Conflict { .. } => Err(Error::bug("changes that were merged now conflict")),
    }
}

/// Describes a rebase of `run`. Each change is tried on the new base first, so that the packages
/// that conflict can be redone side by side.
pub(crate) fn rebase(
    git: &Repository,
    run: &Run,
    changes: PackageChanges,
    base: Snapshot,
    has_earlier_result: bool,
) -> Result<ValidatedRun, Error> {
    let mut tip = base.commit.clone();
    run.rebased(changes, base, has_earlier_result, |work| {
        let commit = &work.change.snapshot.commit;
        if work.change.paths.is_empty() {
            work.is_in_base = has_earlier_result;
            return Ok(());
        }
        if git.contains_change(&tip, &work.change.start, commit)? {
            work.is_in_base = true;
            return Ok(());
        }
        match git.merge_changes(&tip, std::slice::from_ref(commit), commit_time(run))? {
            MergeOutcome::Clean(merged) => tip = merged.commit,
            MergeOutcome::Conflict { path, .. } => work.conflict = Some(path),
        }
        Ok(())
    })
}
