//! Creates a temporary worktree outside any run, for `ropewalk init` and `ropewalk doctor`.

use std::path::Path;
use std::sync::Arc;

use ropewalk_git::Repository;
use ropewalk_topology::{Grants, Limits, PathSet, RunId, Snapshot, WorktreeSpec};
use ropewalk_worktrees::{
    ImageCache, Sandbox, SetupFailure, Worktree, WorktreeConfig, WorktreeError, Worktrees,
};
use tokio_util::sync::CancellationToken;

use crate::error::Abort;

/// Creates temporary worktrees of one commit, in which commands and agents can be tried out.
pub struct ScratchWorktrees<'a> {
    /// The repository that holds `base`.
    pub repository: &'a Repository,
    /// The commit that every worktree checks out.
    pub base: &'a Snapshot,
    /// Ropewalk's state directory, in which the worktrees are created.
    pub state_dir: &'a Path,
    /// The sandbox that setup and all other commands run in.
    pub sandbox: &'a Sandbox,
    /// Cancelling this token stops whatever is running in the worktree.
    pub stop: &'a CancellationToken,
    /// Is called with a description of each step as it starts, to show progress.
    pub on_step: &'a (dyn Fn(&str) + Sync),
}

/// Why [`ScratchWorktrees::with_worktree`] has no result.
#[derive(Debug)]
pub enum ScratchError {
    /// The setup command failed, so the work was not started.
    Setup(SetupFailure),
    /// The work was stopped, or an error occurred.
    Aborted(Abort),
}

impl ScratchWorktrees<'_> {
    /// Creates a worktree, runs setup and then `work` in it, and removes the worktree.
    ///
    /// Each call opens the worktrees afresh, just as a later run will.
    pub async fn with_worktree<T>(
        &self,
        spec: &WorktreeSpec,
        work: impl AsyncFnOnce(&Worktrees, &Worktree) -> Result<T, Abort>,
    ) -> Result<T, ScratchError> {
        let worktrees = self.open(spec).await.map_err(|error| match error {
            WorktreeError::Stopped => ScratchError::Aborted(Abort::Stopped),
            error => ScratchError::Aborted(error.into()),
        })?;
        let created = worktrees
            .create("try", &self.base.commit, &PathSet::default(), self.stop)
            .await;
        let outcome = match created {
            Ok(worktree) => {
                let outcome = work(&worktrees, &worktree).await;
                worktree.discard();
                outcome.map_err(ScratchError::Aborted)
            }
            Err(WorktreeError::Setup(failure)) => Err(ScratchError::Setup(failure)),
            Err(WorktreeError::Stopped) => Err(ScratchError::Aborted(Abort::Stopped)),
            Err(error) => Err(ScratchError::Aborted(error.into())),
        };
        worktrees.discard_resume_state().await;
        worktrees.close().await;
        outcome
    }

    /// Opens the worktrees, and first pulls their image, if they have one.
    async fn open(&self, spec: &WorktreeSpec) -> Result<Worktrees, WorktreeError> {
        let mut config = self.config(spec);
        let Some(image) = &spec.image else {
            return Worktrees::open(config).await;
        };
        self.sandbox.require_image_support()?;
        let (sender, mut lines) = tokio::sync::mpsc::unbounded_channel();
        let cache = ImageCache {
            stop: self.stop.clone(),
            on_progress: Arc::new(move |line| _ = sender.send(line.to_owned())),
            ..ImageCache::new(self.state_dir, self.repository.root())
        };
        // The lines end when this drops the cache.
        let pull = async move {
            let pinned = cache.pin(image).await?;
            cache.open(&pinned).await.map(|cached| (pinned, cached))
        };
        let show_progress = async {
            while let Some(line) = lines.recv().await {
                (self.on_step)(&line);
            }
        };
        let (pulled, ()) = tokio::join!(pull, show_progress);
        let (pinned, _kept_in_cache) = pulled?;
        config.spec.image = Some(pinned);
        Worktrees::open(config).await
    }

    /// The configuration of a run with default settings, so that such a run can reuse the cached
    /// result of this setup.
    fn config(&self, spec: &WorktreeSpec) -> WorktreeConfig {
        WorktreeConfig {
            state_dir: self.state_dir.to_owned(),
            sandbox: self.sandbox.clone(),
            repository: self.repository.clone(),
            run: RunId::random().to_string(),
            base: self.base.commit.clone(),
            spec: spec.clone(),
            grants: Grants::default(),
            protect: PathSet::default(),
            passed_env: Vec::new(),
            extra_secrets: Vec::new(),
            setup_timeout: Limits::default().timeout(),
        }
    }
}
