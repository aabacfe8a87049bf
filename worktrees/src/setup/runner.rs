//! Runs the plan's `setup` or `warmup` in the sandbox.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use ropewalk_sandbox::{CommandResult, Network, Shell, ToolchainWrites};
use ropewalk_types::{CommitId, Exit, Host, RedactedOutput, RepoPath, text};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::inputs::SetupInputs;
use super::output_layers::collect_output;
use crate::blocking::run_blocking;
use crate::error::{IoContext, Result, SetupCause, SetupFailure, WorktreeError};
use crate::fs_util::{as_fs_path, prepare_destination};
use crate::layers::dir_copy::CopyScope;
use crate::layers::layer::{Layer, LayerContent, LayerLifetime, LayerPart, SetupOutputs};
use crate::layers::stack::LayerStack;
use crate::run_context::RunContext;
use crate::storage::layer_cache::CacheGuard;
use crate::work_dirs::WorkDirs;

/// What setup may reach and read, which depends on whose commit it runs on.
pub enum SetupPermissions {
    /// On the user's own commit, setup has the whole network and all carried files.
    Full,
    /// On a worker's commit, setup is restricted.
    Limited {
        /// The hosts that it may reach in addition to the plan's `sandbox.network`.
        hosts: Vec<Host>,
        /// The carried paths that it cannot see.
        hidden_carry: Vec<RepoPath>,
        has_changed_manifest: bool,
    },
}

/// Runs setup or warmup on one commit.
pub struct SetupRunner<'a> {
    pub context: &'a Arc<RunContext>,
    pub permissions: SetupPermissions,
    pub commit: &'a CommitId,
    /// The slot to run in, in a tier without overlays.
    pub slot: Option<&'a Arc<CacheGuard>>,
    pub stop: &'a CancellationToken,
}

/// The result of a successful setup or warmup.
pub struct CompletedSetup {
    pub outputs: SetupOutputs,
    pub inputs: SetupInputs,
    pub reached_hosts: Vec<Host>,
    /// Whether the command succeeded although the proxy refused it a host.
    pub was_refused_a_host: bool,
}

/// A command that has ended, and the directories that contain what it wrote.
struct Execution {
    work_dirs: Arc<WorkDirs>,
    result: Result<CommandResult>,
    output: Vec<u8>,
}

impl SetupRunner<'_> {
    /// Runs the plan's setup on top of `stack`, and stores its output as a layer in `dir`.
    pub async fn run(&self, stack: &LayerStack, dir: &Path) -> Result<CompletedSetup> {
        let script = self
            .context
            .config
            .spec
            .setup
            .as_deref()
            .unwrap_or_default();
        let span = tracing::debug_span!("setup", commit = %self.commit);
        self.run_script(script, stack, dir).instrument(span).await
    }

    /// Like [`Self::run`], but runs the plan's warmup `script`.
    pub async fn run_warmup(
        &self,
        script: &str,
        stack: &LayerStack,
        dir: &Path,
    ) -> Result<CompletedSetup> {
        let span = tracing::debug_span!("warmup", commit = %self.commit);
        self.run_script(script, stack, dir).instrument(span).await
    }

    async fn run_script(
        &self,
        script: &str,
        stack: &LayerStack,
        dir: &Path,
    ) -> Result<CompletedSetup> {
        let mut execution = self.execute(script, stack, true).await?;
        if execution
            .result
            .as_ref()
            .is_ok_and(|result| result.exit != Exit::SUCCESS && result.trace.conflicted_with_tracer)
        {
            tracing::info!(
                "setup may have failed because it was traced, so it runs again without a trace"
            );
            run_blocking(move || execution.work_dirs.clear()).await;
            execution = self.execute(script, stack, false).await?;
        }
        let (outputs, result) = self.finish(execution, dir).await?;
        let context = self.context.clone();
        let commit = self.commit.clone();
        Ok(CompletedSetup {
            outputs,
            inputs: run_blocking(move || SetupInputs::from_trace(&context, &commit, result.trace))
                .await?,
            reached_hosts: result.reached_hosts,
            was_refused_a_host: !result.refused_hosts.is_empty(),
        })
    }

    async fn execute(
        &self,
        script: &str,
        stack: &LayerStack,
        is_traced: bool,
    ) -> Result<Execution> {
        let work_dirs = self.prepare_work_dirs(stack).await?;
        let config = &self.context.config;
        let mut transcript = RedactedOutput::new(self.context.secrets.clone());
        let started = Instant::now();
        let run = async {
            let mut command = {
                let work_dirs = work_dirs.clone();
                let script = script.to_owned();
                run_blocking(move || work_dirs.sandbox_command(&script)).await?
            };
            command.shell = Shell::Strict;
            command.is_traced = is_traced;
            command.has_redirects = is_traced;
            command.timeout = config.setup_timeout;
            command.toolchain_writes = ToolchainWrites::Kept;
            command.grants = config.grants.clone();
            match &self.permissions {
                SetupPermissions::Full => command.network = Network::Everything,
                SetupPermissions::Limited { hosts, .. } => {
                    command.grants.network.extend_from_slice(hosts)
                }
            }
            Ok(config
                .sandbox
                .run(command, self.stop, |_, bytes| transcript.push(bytes))
                .await?)
        };
        let mut result: Result<CommandResult> = run.await;
        if let Ok(result) = &mut result {
            // Setup's direct use of a server on this machine is judged by its trace at the base.
            let by_proxy = &result.refused_by_proxy;
            let counts = |host: &String| !host.starts_with("localhost:") || by_proxy.contains(host);
            result.refused_hosts.retain(counts);
        }
        if let Ok(CommandResult {
            exit,
            refused_hosts,
            ..
        }) = &result
        {
            tracing::debug!(?exit, ?refused_hosts, elapsed = ?started.elapsed(), "command ended");
        }
        Ok(Execution {
            work_dirs,
            result,
            output: transcript.finish(),
        })
    }

    async fn prepare_work_dirs(&self, stack: &LayerStack) -> Result<Arc<WorkDirs>> {
        let hidden = match &self.permissions {
            SetupPermissions::Full => Vec::new(),
            SetupPermissions::Limited { hidden_carry, .. } => hidden_carry.clone(),
        };
        let context = self.context.clone();
        let commit = self.commit.clone();
        let slot = self.slot.cloned();
        let mut stack = stack.clone();
        run_blocking(move || {
            if !hidden.is_empty() {
                stack = stack.with(hiding_layer(&context, hidden)?);
            }
            let work_dirs = WorkDirs::new(
                &context,
                &commit,
                stack,
                context.run_dir.temporary_path(),
                slot,
            );
            work_dirs.populate(&CopyScope::NOTHING)?;
            Ok(Arc::new(work_dirs))
        })
        .await
    }

    /// Moves the output of a successful command to `dir`. The command's directories are cleared
    /// whether it succeeded or not.
    async fn finish(
        &self,
        execution: Execution,
        dir: &Path,
    ) -> Result<(SetupOutputs, CommandResult)> {
        let Execution {
            work_dirs,
            result,
            output,
        } = execution;
        let at_base = matches!(self.permissions, SetupPermissions::Full);
        let has_changed_manifest = matches!(
            self.permissions,
            SetupPermissions::Limited {
                has_changed_manifest: true,
                ..
            }
        );
        let may_change_tracked_files = !at_base && !has_changed_manifest;
        let dir = dir.to_owned();
        let finished = run_blocking(move || {
            let finished = result.and_then(|result| {
                match cause_of_failure(&result, &work_dirs, may_change_tracked_files)? {
                    Some(cause) => Err(WorktreeError::Setup(SetupFailure {
                        cause,
                        at_base,
                        lacks_access: false,
                        has_changed_manifest,
                        output,
                    })),
                    None => Ok((collect_output(&work_dirs, &dir)?, result)),
                }
            });
            work_dirs.clear();
            finished
        });
        let finished = finished.await?;
        tokio::time::sleep(until_next_second()).await;
        Ok(finished)
    }
}

/// Decides whether setup failed. Returns `None` if it succeeded.
fn cause_of_failure(
    result: &CommandResult,
    work_dirs: &WorkDirs,
    may_change_tracked_files: bool,
) -> Result<Option<SetupCause>> {
    match result.exit {
        Exit::SUCCESS => {}
        Exit::Stopped => return Err(WorktreeError::Stopped),
        exit if result.refused_hosts.is_empty() => return Ok(Some(SetupCause::Exited(exit))),
        _ => return Ok(Some(SetupCause::HostRefused(result.refused_hosts.clone()))),
    }
    let changed = work_dirs.changed_tracked_files()?;
    if changed.is_empty() {
        return Ok(None);
    }
    if !may_change_tracked_files {
        return Ok(Some(SetupCause::ChangedTrackedFiles(changed)));
    }
    let paths = text::list(&changed, 10);
    work_dirs.context.notices.lock().push(format!(
        "setup rewrote tracked files after a worker's change. The checks saw the rewritten files, \
         but they are not committed: {paths}"
    ));
    Ok(None)
}

/// Returns the time to wait after setup. Python and other tools compare file times in whole
/// seconds, so they would miss an edit that is made in the second in which setup ended.
fn until_next_second() -> Duration {
    /// File times lag the clock by up to a timer tick.
    const TICK: Duration = Duration::from_millis(20);
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    Duration::from_secs(now.as_secs() + 1) - now + TICK
}

/// Builds a layer in which the given carried paths are deleted.
fn hiding_layer(context: &RunContext, mut hidden: Vec<RepoPath>) -> Result<Layer> {
    let dir = context.run_dir.temporary_path();
    // A directory's whiteout must be created after the whiteouts inside it, and replace them.
    hidden.sort_by(|a, b| b.cmp(a));
    let tree = LayerPart::Tree.path_in(&dir);
    let write = || {
        fs::create_dir_all(&tree)?;
        for path in &hidden {
            let location = prepare_destination(&tree, as_fs_path(path))?;
            context.whiteouts.mark_deleted(&location)?;
        }
        Ok(())
    };
    write().with_path(&dir)?;
    Ok(Layer {
        dir,
        content: LayerContent::Carried,
        lifetime: LayerLifetime::Temporary(context.cleanup.clone()),
    })
}
