//! Delivers a run from the user's own machine, with the user's remotes, hooks and sign-in.

use ropewalk_actors::Error;
use ropewalk_git::{RemoteAccess, Repository};
use ropewalk_store::{PullRequestState, PullRequestTarget, RunClaim, Store};
use ropewalk_topology::{CommitId, Run, RunId, Verdict};
use tokio::task::block_in_place;

use super::branch::{VerifiedBranch, chain_of, find_proposed, unverified_commits};
use super::forge::ForgeClient;
use super::pull_request::PullRequestDelivery;
use crate::requests::PullRequestOptions;
use crate::stored_run::StoredRun;

/// Records that a run from `base` is to get a pull request once it is verified. It first checks
/// what can be checked before the run starts: the token, and that the target branch has the base.
pub async fn request_pull_request(
    store: &Store,
    repository: &Repository,
    run: &RunId,
    base: &CommitId,
    options: &PullRequestOptions,
) -> Result<(), Error> {
    let target = block_in_place(|| choose_target(repository, base, options))?;
    Ok(store.request_pull_request(run, &target).await?)
}

fn choose_target(
    repository: &Repository,
    base: &CommitId,
    options: &PullRequestOptions,
) -> Result<PullRequestTarget, Error> {
    let (remote, fork) = choose_remotes(repository, options)?;
    complete_target(repository, base, remote, fork, options)
}

/// Checks that there is a remote on a forge, and a token for it. This function blocks.
pub fn require_forge_access(
    repository: &Repository,
    options: &PullRequestOptions,
) -> Result<(), Error> {
    let (remote, fork) = choose_remotes(repository, options)?;
    connectable_target(repository, remote, fork, options).map(drop)
}

/// Opens or updates the pull request of a verified run, if the user asked for one when starting
/// that run or a run that led to it. Otherwise it does nothing.
pub async fn deliver_if_requested(store: &Store, run: &Run) -> Result<(), Error> {
    if run.verdict() != Some(Verdict::Verified) {
        return Ok(());
    }
    let Some(target) = requested_pull_request(store, run).await? else {
        return Ok(());
    };
    let stored = StoredRun::load(store, run.id()).await?;
    let Some(claim) = store.claim(run.id()).await? else {
        // The process that holds the run, or the daemon that will, delivers it.
        return Ok(());
    };
    let options = PullRequestOptions {
        draft: target.is_draft,
        ..PullRequestOptions::default()
    };
    deliver_for_user(store, &claim, &stored, &options).await
}

/// Returns the pull request that the user asked for when they started this run or an earlier one
/// that it continues.
pub(crate) async fn requested_pull_request(
    store: &Store,
    run: &Run,
) -> Result<Option<PullRequestTarget>, Error> {
    for id in chain_of(run).iter().rev() {
        if let Some(target) = store.requested_pull_request(id).await? {
            return Ok(Some(target));
        }
    }
    Ok(None)
}

/// Pushes the claimed run's branch, and opens or updates its pull request.
pub(crate) async fn deliver_for_user(
    store: &Store,
    claim: &RunClaim,
    stored: &StoredRun,
    options: &PullRequestOptions,
) -> Result<(), Error> {
    let run = &stored.run;
    match store.pull_request_state(run.id()).await? {
        Some(PullRequestState::Opened { .. }) => return Ok(()),
        // Asking for a pull request takes back an earlier cancellation of the delivery.
        Some(PullRequestState::Cancelled { may_exist }) => {
            let state = may_exist.then_some(PullRequestState::Requested);
            store.set_pull_request_state(claim, state.as_ref()).await?;
        }
        _ => {}
    }
    let repository = stored.repository()?;
    let proposed = find_proposed(store, run).await?;
    let names_remotes = options.remote.is_some() || options.fork.is_some();
    let known = match &proposed {
        Some(proposed) => {
            require_same_remotes(&proposed.target, options)?;
            Some(proposed.target.clone())
        }
        None if names_remotes => None,
        None => {
            let submitted = stored.entry.job.as_ref();
            let submitted = submitted.and_then(|job| job.pull_request.clone());
            requested_pull_request(store, run).await?.or(submitted)
        }
    };
    let base = VerifiedBranch::of(run)?.base;
    let target = match (known, stored.remote()) {
        (Some(known), _) => PullRequestTarget {
            into: options.into.clone().unwrap_or(known.into),
            is_draft: options.draft,
            ..known
        },
        (None, Some(url)) if !names_remotes => {
            block_in_place(|| complete_target(&repository, &base, url.to_owned(), None, options))?
        }
        (None, _) => block_in_place(|| choose_target(&repository, &base, options))?,
    };
    let delivery = PullRequestDelivery {
        store,
        claim,
        repository: &repository,
        run,
        access: RemoteAccess::AsUser,
        servers: &[],
        is_target_named: options.into.is_some(),
    };
    match delivery.deliver(proposed, target).await {
        Ok(_) => Ok(()),
        Err(failure) => Err(failure.error),
    }
}

fn require_same_remotes(
    target: &PullRequestTarget,
    options: &PullRequestOptions,
) -> Result<(), Error> {
    let differs = |named: &Option<String>, used: &str| named.as_ref().is_some_and(|n| n != used);
    if differs(&options.remote, &target.remote) || differs(&options.fork, target.push_remote()) {
        return Err(Error::refused(
            format!(
                "a pull request on {} has been asked for already",
                target.remote
            ),
            "leave out `--remote` and `--fork` to go on with that one",
        ));
    }
    Ok(())
}

/// Returns the remote that gets the pull request, and the one to push to if that is another.
fn choose_remotes(
    repository: &Repository,
    options: &PullRequestOptions,
) -> Result<(String, Option<String>), Error> {
    let names = repository.remote_names()?;
    let existing = |name: &str| names.iter().find(|known| *known == name).cloned();
    for name in [&options.remote, &options.fork].into_iter().flatten() {
        if existing(name).is_none() {
            let cause = format!("the checkout has no remote named {name:?}");
            return Err(Error::refused(cause, "`git remote` lists its remotes"));
        }
    }
    // `gh repo set-default` marks a remote in this way.
    let mut marked = None;
    for name in &names {
        let mark = repository.config_value(&format!("remote.{name}.gh-resolved"))?;
        if mark.as_deref() == Some("base") {
            marked = Some(name.clone());
        }
    }
    let only = names.first().filter(|_| names.len() == 1).cloned();
    let remote = (options.remote.clone().or(marked))
        .or_else(|| existing("upstream"))
        .or_else(|| existing("origin"))
        .or(only)
        .ok_or_else(|| {
            Error::refused(
                "the checkout has no remote named origin or upstream",
                "add one with `git remote add origin URL`, or name a remote with `--remote`",
            )
        })?;

    let mut fork = options.fork.clone().or(options.remote.clone());
    if fork.is_none() {
        let branch = repository.current_branch()?.unwrap_or_default();
        let configured = match repository.config_value(&format!("branch.{branch}.pushRemote"))? {
            Some(name) => Some(name),
            None => repository.config_value("remote.pushDefault")?,
        };
        fork = existing(configured.as_deref().unwrap_or("origin"));
    }
    let fork = fork.filter(|fork| *fork != remote);
    Ok((remote, fork))
}

/// Returns a target that has no branch yet, after checking that its forge can be used.
fn connectable_target(
    repository: &Repository,
    remote: String,
    fork: Option<String>,
    options: &PullRequestOptions,
) -> Result<PullRequestTarget, Error> {
    let target = PullRequestTarget {
        remote,
        into: String::new(),
        fork,
        is_draft: options.draft,
        issue: None,
    };
    ForgeClient::connect(repository, &target, RemoteAccess::AsUser, &[])
        .map_err(|failure| failure.error)?;
    Ok(target)
}

/// Chooses the branch that the pull request is for. It is the current one if the remote has the
/// base on a branch of that name, and otherwise the remote's default branch.
fn complete_target(
    repository: &Repository,
    base: &CommitId,
    remote: String,
    fork: Option<String>,
    options: &PullRequestOptions,
) -> Result<PullRequestTarget, Error> {
    let mut target = connectable_target(repository, remote, fork, options)?;
    let remote = repository.remote(&target.remote, RemoteAccess::AsUser);
    let current = repository.current_branch()?;
    let current = current.filter(|branch| !branch.starts_with("ropewalk/"));
    let into = match (&options.into, current) {
        (Some(into), _) => into.clone(),
        (None, Some(current)) if remote.branch_contains(&current, base)? => {
            target.into = current;
            return Ok(target);
        }
        (None, current) => remote.default_branch()?.or(current).ok_or_else(|| {
            let cause = "no branch is checked out, and the remote has no default branch";
            Error::refused(cause, "name the pull request's with --into")
        })?,
    };
    if !remote.branch_contains(&into, base)? {
        return Err(unverified_commits(&into, base));
    }
    target.into = into;
    Ok(target)
}
