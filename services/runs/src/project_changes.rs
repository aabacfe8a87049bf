//! Carries the changes that a new base makes to the project's checks and setup into a rebase.
//!
//! Without this, a merge would land a tree that the project's current checks have never seen.

use ropewalk_actors::{Error, GitBaseCommit, PROJECT_FILE};
use ropewalk_git::Repository;
use ropewalk_topology::{
    CommitId, LayeredPlan, Plan, RepoPath, SettingsFile, SettingsLayer, SettingsOrigin,
};

/// Updates `plan` with whatever the committed `ropewalk.toml` changes between the two bases.
pub(crate) fn follow(
    git: &Repository,
    plan: &mut Plan,
    old_base: &CommitId,
    new_base: &CommitId,
) -> Result<(), Error> {
    let path = RepoPath::from_bytes(PROJECT_FILE);
    let old_file = git.read_file(old_base, &path)?;
    let Some(new_file) = git.read_file(new_base, &path)? else {
        return Ok(());
    };
    if old_file.as_ref() == Some(&new_file) {
        return Ok(());
    }
    // The run may have used a corrected copy of a committed file that is not valid.
    let old = old_file.and_then(|content| settings_in(git, &content, old_base).ok());
    let new = settings_in(git, &new_file, new_base)?;
    plan.follow_project(&old.unwrap_or_default(), &new);
    Ok(())
}

/// The file is read as the user's own so that its grants do not make it invalid. None of them is
/// taken over.
fn settings_in(git: &Repository, content: &[u8], commit: &CommitId) -> Result<Plan, Error> {
    let file = SettingsFile::new(PROJECT_FILE, content, SettingsOrigin::User)?;
    let base = GitBaseCommit {
        repository: git,
        commit,
    };
    LayeredPlan::for_goal(&[SettingsLayer::parse(file)?], "")?.validate(&base)
}
