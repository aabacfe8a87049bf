//! Works out what a revision or a rebase takes over from a verified run's commits.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use ropewalk_actors::{ChangeBuilder, Error, commit_time};
use ropewalk_git::{MergeOutcome, Repository};
use ropewalk_topology::{
    Change, CommitId, PackageId, PathChange, RepoPath, Revision, Run, Snapshot, ValidatedRun,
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
    let start = since.unwrap_or(&run.base().commit);
    let mut final_paths = paths_by_last_writer(run, &passed, git.changes(start, &result.commit)?);

    let mut changes = PackageChanges::new();
    let mut earlier_tip = run.base().commit.clone();
    let mut tip = start.clone();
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
        let final_paths = final_paths.remove(id).unwrap_or_default();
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
            None => run.commit_message(id),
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

/// Gives each path to the last package that changes it.
///
/// A path in `needed` may be in no package's change, because a revision has put it back as it is in
/// the run's base. It goes to the last package that may write it.
fn paths_by_last_writer<'a>(
    run: &Run,
    passed: &'a [PackageId],
    needed: Vec<PathChange>,
) -> HashMap<&'a PackageId, Vec<RepoPath>> {
    let mut last_writer = BTreeMap::new();
    for id in passed {
        let changed = run.package_state(id).changed_paths();
        last_writer.extend(changed.map(|changed| (changed.path.clone(), id)));
    }
    for PathChange { path, .. } in needed {
        if !last_writer.contains_key(&path)
            && let Some(id) = passed.iter().rfind(|id| run.allowlist(id).allows(&path))
        {
            last_writer.insert(path, id);
        }
    }
    let mut paths: HashMap<_, Vec<_>> = HashMap::new();
    for (path, id) in last_writer {
        paths.entry(id).or_default().push(path);
    }
    paths
}

/// If `base` already has `result`, or a result that `run` revised, returns only what came after
/// that. A change would otherwise conflict with a later version of itself.
pub(crate) fn collect_missing_from(
    git: &Repository,
    run: &Run,
    result: &Snapshot,
    base: &CommitId,
) -> Result<Option<PackageChanges>, Error> {
    let mut history = vec![run.base().commit.clone()];
    history.extend(
        run.revision()
            .into_iter()
            .flat_map(Revision::earlier_results),
    );
    history.push(result.commit.clone());
    while let Some(latest) = history.pop().filter(|_| !history.is_empty()) {
        if has_result(git, base, &history, &latest)? {
            return fold_in_revisions(git, run, result, Some(&latest));
        }
    }
    Ok(None)
}

/// Returns whether `base` has `result` in its history or, as after a squash, in its files.
///
/// The files are compared with every `earlier` step, because a revision that undoes a part of one
/// does not show in the difference from the steps before it.
fn has_result(
    git: &Repository,
    base: &CommitId,
    earlier: &[CommitId],
    result: &CommitId,
) -> Result<bool, Error> {
    if git.ref_contains(base.as_str(), result)? {
        return Ok(true);
    }
    for step in earlier {
        if !git.contains_change(base, step, result)? {
            return Ok(false);
        }
    }
    Ok(true)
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
