//! Creates and reopens the worktrees of one run.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ropewalk_types::{CommitId, Digest, PathSet, Secrets};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use crate::blocking::run_blocking;
use crate::config::WorktreeConfig;
use crate::error::{IoContext, Result, WorktreeError};
use crate::fs_util::remove_or_warn;
use crate::images::{CachedImage, ImageCache};
use crate::layers::dir_copy::CopyScope;
use crate::layers::layer::LayerPart;
use crate::layers::stack::LayerStack;
use crate::pattern_coverage::owned_dirs;
use crate::prepared_base::PreparedBase;
use crate::prepared_base::find_or_build::find_or_build_base;
use crate::prepared_base::memory_cache::{PreparedBaseCache, RerunCache};
use crate::prepared_base::rerun::{SetupRerun, SetupRerunState};
use crate::run_context::RunContext;
use crate::slots::{WholeWorktreePool, take_slot};
use crate::storage::layer_cache::CacheGuard;
use crate::storage::run_dir::WorktreeRecord;
use crate::work_dirs::WorkDirs;
use crate::worktree::Worktree;

/// If a worktree's owned directories cost more than this to copy, which is about 500 small files,
/// it uses a slot.
const MAX_FRESH_COPY_BYTES: u64 = 16 << 20;

/// A run shorter than this does not sync the layer cache. A sync also waits for what other programs
/// have written, and could take longer than the run itself.
const SHORT_RUN: Duration = Duration::from_secs(20);

/// The source of worktrees for one run. It runs the plan's setup when needed, and reuses its
/// output.
pub struct Worktrees {
    pub(crate) context: Arc<RunContext>,
    /// The tasks that run services, each of which discards its worktree when it ends.
    pub(crate) service_tasks: TaskTracker,
    /// The images that commands have been given, which have to stay in the cache.
    pub(crate) images: Mutex<Vec<CachedImage>>,
    opened: Instant,
    at_base: PreparedBaseCache,
    reruns: RerunCache,
    rerun_state: SetupRerunState,
    pool: WholeWorktreePool,
}

impl Worktrees {
    /// Copies the carried files and finds the secrets. Setup does not run until a worktree needs
    /// it.
    ///
    /// This also pulls the worktrees' image if it is not in the cache. To show progress, open the
    /// image with an [`ImageCache`] first.
    pub async fn open(mut config: WorktreeConfig) -> Result<Self> {
        let mut images = Vec::new();
        if let Some(name) = &config.spec.image {
            config.sandbox.require_image_support()?;
            let image = ImageCache::new(&config.state_dir, config.repository.root())
                .open(name)
                .await?;
            config.sandbox = image.sandbox(config.sandbox, name)?;
            images.push(image);
        }
        let context = Arc::new(run_blocking(move || RunContext::open(config)).await?);
        Ok(Self {
            context,
            service_tasks: TaskTracker::new(),
            images: Mutex::new(images),
            opened: Instant::now(),
            at_base: PreparedBaseCache::default(),
            reruns: RerunCache::default(),
            rerun_state: SetupRerunState::default(),
            pool: WholeWorktreePool::default(),
        })
    }

    /// Returns a digest of everything that a check's result depends on besides the tree: setup, the
    /// toolchains and the user's refs.
    pub fn environment_digest(&self) -> Digest {
        Digest::of_parts([
            self.context.setup_environment,
            self.context.toolchains,
            self.context.refs,
        ])
    }

    /// Returns a digest of the programs that commands can run.
    pub fn toolchains_digest(&self) -> Digest {
        self.context.toolchains
    }

    /// Returns the state directory, which all runs on this machine share.
    pub fn state_dir(&self) -> &Path {
        &self.context.config.state_dir
    }

    /// Returns the messages about setup that have come up since the last call, to show to the user.
    pub fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut self.context.notices.lock())
    }

    /// Returns the secrets that must be redacted from any output of this run.
    pub fn secrets(&self) -> &Secrets {
        &self.context.secrets
    }

    /// Creates a worktree of `commit`, and replaces any other that has this name. `writes` has the
    /// paths that the package may write, and is empty for a check.
    pub async fn create(
        &self,
        name: &str,
        commit: &CommitId,
        writes: &PathSet,
        stop: &CancellationToken,
    ) -> Result<Worktree> {
        self.create_with_setup_for(commit, name, commit, writes, stop)
            .await
    }

    /// Like [`Self::create`], but always uses setup's output for the base, even if `commit` has
    /// changed setup's inputs.
    pub async fn create_with_base_setup(
        &self,
        name: &str,
        commit: &CommitId,
        writes: &PathSet,
        stop: &CancellationToken,
    ) -> Result<Worktree> {
        self.create_with_setup_for(&self.context.config.base, name, commit, writes, stop)
            .await
    }

    /// Creates a worktree of `commit` with the output of setup for `setup_commit`.
    async fn create_with_setup_for(
        &self,
        setup_commit: &CommitId,
        name: &str,
        commit: &CommitId,
        writes: &PathSet,
        stop: &CancellationToken,
    ) -> Result<Worktree> {
        let create = async {
            let started = Instant::now();
            // Without overlays, both setup and the worktree need a slot for a copy of the files.
            let mut taken = None;
            if !self.context.has_overlays() {
                taken = Some(self.pool.take(&self.context, stop).await?);
            }
            let slot = taken.as_ref().map(|taken| taken.slot.clone());
            let prepared = self
                .prepared_base_for(setup_commit, slot.as_ref(), stop)
                .await?;
            if stop.is_cancelled() {
                return Err(WorktreeError::Stopped);
            }
            let new = NewWorktree {
                context: self.context.clone(),
                name: name.to_owned(),
                dir: self.context.run_dir.worktree_path(name),
                commit: commit.clone(),
                writes: writes.clone(),
                slot,
                stop: stop.clone(),
            };
            let worktree = run_blocking(move || new.build(&prepared)).await?;
            if taken.is_some() {
                self.pool.record_size(worktree.copied_bytes());
            }
            tracing::debug!(elapsed = ?started.elapsed(), "the worktree is ready");
            Ok(worktree)
        };
        create
            .instrument(tracing::debug_span!("create_worktree", name, %commit))
            .await
    }

    /// Returns a base on which setup has run with the inputs that `commit` has.
    async fn prepared_base_for(
        &self,
        commit: &CommitId,
        slot: Option<&Arc<CacheGuard>>,
        stop: &CancellationToken,
    ) -> Result<Arc<PreparedBase>> {
        let context = &self.context;
        let entry = slot.map(Arc::as_ref);
        let at_base = self
            .at_base
            .get(
                context,
                entry,
                &context.config.base,
                stop,
                find_or_build_base(context, slot, stop),
            )
            .await?;
        let (Some(changed), Some(base_inputs)) = (
            at_base.changed_inputs(context, commit).await?,
            &at_base.inputs,
        ) else {
            return Ok(at_base);
        };
        let rerun = SetupRerun {
            context,
            base: &at_base.stack,
            base_inputs,
            state: &self.rerun_state,
            slot,
            stop,
        };
        let cache = self.reruns.for_state(context, changed.state);
        cache
            .get(context, entry, commit, stop, rerun.run(commit, &changed))
            .await
    }

    /// Opens the worktree of `commit` that an earlier process left under this name, if there is
    /// one. It can be captured, read and discarded, but commands cannot run in it.
    pub async fn reopen(
        &self,
        name: &str,
        commit: &CommitId,
        writes: &PathSet,
    ) -> Result<Option<Worktree>> {
        let context = self.context.clone();
        let commit = commit.clone();
        let writes = writes.clone();
        let name = name.to_owned();
        run_blocking(move || {
            let left = context
                .run_dir
                .worktrees_named(&name)
                .find(|(_, record)| record.commit == commit);
            match left {
                Some((dir, record)) => Worktree::reopen(&context, dir, &record, writes),
                None => Ok(None),
            }
        })
        .await
    }

    /// Discards what only a resumed run would need: the copy of the user's refs, and the worktrees
    /// of an earlier process that died. No worktree may be in use when this is called.
    pub async fn discard_resume_state(&self) {
        let context = self.context.clone();
        run_blocking(move || context.run_dir.discard_resume_state()).await;
    }

    /// Waits for background cleanup, and removes everything except the worktrees that were never
    /// discarded. Do not create any worktree after this.
    pub async fn close(&self) {
        self.service_tasks.close();
        self.service_tasks.wait().await;
        let context = self.context.clone();
        let at_base = self.at_base.take();
        let may_sync = self.opened.elapsed() > SHORT_RUN;
        let images = std::mem::take(&mut *self.images.lock());
        self.reruns.clear();
        run_blocking(move || {
            let stacks: Vec<_> = at_base
                .into_iter()
                .map(|prepared| prepared.stack.clone())
                .collect();
            // Clearing a worktree drops its layers, which queues their removal behind the first
            // wait. The second wait covers those removals.
            context.cleanup.wait();
            context.cleanup.wait();
            context.run_dir.close();
            let mut entries = stacks
                .iter()
                .flat_map(LayerStack::cache_entries)
                .chain(images.iter().map(|image| &image.entry));
            if may_sync && let Err(error) = entries.try_for_each(CacheGuard::sync_if_old) {
                tracing::warn!(%error, "the base could not be synced, so a reboot will discard it");
            }
        })
        .await;
    }
}

/// A worktree that is about to be built on a blocking thread.
struct NewWorktree {
    context: Arc<RunContext>,
    name: String,
    dir: PathBuf,
    commit: CommitId,
    writes: PathSet,
    /// The slot for a full copy, in a tier without overlays.
    slot: Option<Arc<CacheGuard>>,
    stop: CancellationToken,
}

impl NewWorktree {
    fn build(mut self, prepared: &PreparedBase) -> Result<Worktree> {
        let context = &self.context;
        let stack = prepared.stack_at(context, &self.commit)?;
        let mut scope = CopyScope::Whole;
        if context.has_overlays() {
            scope = owned_dirs(&context.config.repository, &self.commit, &self.writes)?;
            let budget_left = scope
                .remaining_budget(&stack.merged(LayerPart::Tree), MAX_FRESH_COPY_BYTES)
                .with_path(&self.dir)?;
            if budget_left.is_none() {
                let pool = format!("owning {}", self.writes);
                self.slot = Some(take_slot(context, &pool, &self.stop)?);
            }
        }
        for (earlier, _) in context.run_dir.worktrees_named(&self.name) {
            WorktreeRecord::invalidate(&earlier);
            context.cleanup.enqueue(move || remove_or_warn(&earlier));
        }
        let work_dirs = WorkDirs::new(context, &self.commit, stack, self.dir, self.slot);
        work_dirs.populate(&scope)?;
        Worktree::new(work_dirs, self.writes)
    }
}
