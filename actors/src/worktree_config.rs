//! Turns a run's plan into the settings for its worktrees.

use std::num::NonZeroU32;

use ropewalk_git::Repository;
use ropewalk_store::Store;
use ropewalk_topology::Run;
use ropewalk_worktrees::{Sandbox, WorktreeConfig};

use crate::agents::credentials;

/// `name` is the name of the directory that holds the worktrees.
pub(crate) fn worktree_config(
    store: &Store,
    sandbox: &Sandbox,
    repository: &Repository,
    run: &Run,
    name: String,
) -> WorktreeConfig {
    let plan = run.plan();
    WorktreeConfig {
        state_dir: store.state_dir().to_owned(),
        sandbox: sandbox
            .clone()
            .with_cpu_limit(plan.limits.cpus.and_then(NonZeroU32::new)),
        repository: repository.clone(),
        run: name,
        base: run.base().commit.clone(),
        spec: plan.worktree.clone(),
        grants: plan.sandbox.clone(),
        protect: plan.protection(),
        passed_env: plan.passed_env(),
        extra_secrets: credentials(plan),
        setup_timeout: plan.limits.timeout(),
    }
}
