//! A sandboxed worktree of one package, in which the user works by hand.
//!
//! It needs no claim on the run. The user's change reaches the run as a request, like an approval.

use std::sync::Arc;
use std::time::Duration;

use ropewalk_git::{CapturedChange, MergeOutcome, Repository};
use ropewalk_store::Store;
use ropewalk_topology::{Change, CommitId, Exit, Item, PackageId, Run, RunId, text};
use ropewalk_worktrees::{
    CommandInput, OutputStream, Sandbox, Shell, Worktree, WorktreeCommand, WorktreeError, Worktrees,
};
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use crate::changes::ChangeBuilder;
use crate::context::commit_time;
use crate::error::Error;
use crate::worktree_config::worktree_config;

const WORKTREE_NAME: &str = "shell";
/// The user ends the shell, so it has no real time limit.
const NO_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// Says which package's worktree to open.
pub struct ShellTarget<'a> {
    /// The run that the package belongs to.
    pub run: &'a Run,
    /// The package whose files, allowlist and grants apply.
    pub package: &'a PackageId,
    /// The user's own edits from an earlier shell, to open in place of the package's last change.
    pub earlier_edits: Option<Arc<Change>>,
}

/// An open worktree. Call [`Self::close`] to remove it.
pub struct PackageShell<'a> {
    run: &'a Run,
    package: &'a PackageId,
    repository: Repository,
    worktrees: Worktrees,
    worktree: Worktree,
    /// The commit that the package's change is made on.
    start: CommitId,
    /// The commit with the files that the user found, unless those were the user's own edits.
    unedited: Option<CommitId>,
    /// The files that the worktree was created with.
    files: CommitId,
}

/// What the user has done in a [`PackageShell`].
pub enum ShellEdits {
    /// Every file is as the user found it.
    None,
    /// The package's whole change, with the user's edits in it.
    Change(Arc<Change>),
    /// The files cannot be committed, for this reason.
    Refused(String),
}

impl<'a> PackageShell<'a> {
    /// Creates the worktree, with the package's last change and with setup's output.
    pub async fn open(
        store: &Store,
        sandbox: &Sandbox,
        repository: &Repository,
        target: ShellTarget<'a>,
        stop: &CancellationToken,
    ) -> Result<Self, Error> {
        let ShellTarget { run, package, .. } = target;
        let repository = repository.for_run(run.id())?;
        let start = block_in_place(|| start_of(&repository, run, package))?;
        let files = block_in_place(|| files_of(&repository, &target, &start))?;

        // The directory has a name of its own, because another process may be driving the run.
        let name = RunId::random().to_string();
        let config = worktree_config(store, sandbox, &repository, run, name);
        let worktrees = Worktrees::open(config).await?;
        let writable = run.allowlist(package).writable();
        let worktree = match worktrees
            .create(WORKTREE_NAME, &files, &writable, stop)
            .await
        {
            // The user needs a worktree in which to fix a manifest that breaks setup.
            Err(WorktreeError::Setup(failure)) if !failure.at_base => {
                let created =
                    worktrees.create_with_base_setup(WORKTREE_NAME, &files, &writable, stop);
                created.await?
            }
            created => created?,
        };
        Ok(Self {
            run,
            package,
            repository,
            worktrees,
            worktree,
            start,
            unedited: target.earlier_edits.is_none().then(|| files.clone()),
            files,
        })
    }

    /// Runs a script with the grants of the package's agent, but without access to a model.
    pub async fn run(
        &self,
        script: &str,
        stdin: CommandInput,
        mut env: Vec<(String, String)>,
        output: &mut (dyn FnMut(OutputStream, &[u8]) + Send),
        stop: &CancellationToken,
    ) -> Result<Exit, Error> {
        let plan = self.run.plan();
        let agent = self.run.agent_for(self.package);
        env.push(("ROPEWALK_PACKAGE".to_owned(), self.package.to_string()));
        let item = plan.packages[self.package].item.as_ref();
        env.extend(item.map(|item| Item::variable(&item.path)));
        let services =
            self.worktrees
                .start_services(&self.worktree, &self.files, &agent.services, stop);
        // The user may have come to repair a service, so one that fails does not end the shell.
        let services = Box::pin(services).await?;
        if let Err(failure) = &services {
            output(
                OutputStream::Stderr,
                format!("note: {failure}\r\n").as_bytes(),
            );
        }
        let command = WorktreeCommand {
            script,
            shell: Shell::Posix,
            stdin,
            env,
            grants: &plan.sandbox.merged_with(&agent.sandbox),
            timeout: NO_TIMEOUT,
            stop,
            output,
            home_files: Vec::new(),
            service: None,
        };
        Ok(self.worktree.run(command).await?)
    }

    /// Commits the files as they are now. The commit is durable, and the run's ref keeps it.
    pub async fn capture(&self) -> Result<ShellEdits, Error> {
        let message = self.run.commit_message(self.package);
        let time = commit_time(self.run);
        let files = match self.worktree.capture(&message, time).await? {
            CapturedChange::Unchanged => self.files.clone(),
            CapturedChange::Changed { snapshot, .. } => snapshot.commit,
            CapturedChange::InSubmodule { paths, .. } => {
                let paths = text::list(paths, 5);
                let cause = format!("a commit cannot hold a change inside a submodule: {paths}");
                return Ok(ShellEdits::Refused(cause));
            }
            CapturedChange::Secret { name, path } => {
                return Ok(ShellEdits::Refused(format!(
                    "{path} holds the secret {name}"
                )));
            }
            CapturedChange::Refused { cause, .. } => return Ok(ShellEdits::Refused(cause)),
        };
        if self.unedited.as_ref() == Some(&files) {
            return Ok(ShellEdits::None);
        }
        let paths = block_in_place(|| self.repository.changes(&self.start, &files))?;
        let builder = ChangeBuilder {
            git: &self.repository,
            message: &self.run.user_commit_message(self.package, &paths),
            time,
        };
        let change = block_in_place(|| builder.change_between(&self.start, &files))?;
        block_in_place(|| self.repository.flush())?;
        if change.paths.is_empty() {
            let cause = "your edits undo the package's whole change; `ropewalk resume --drop` \
                         leaves a package out";
            return Ok(ShellEdits::Refused(cause.to_owned()));
        }
        Ok(ShellEdits::Change(Arc::new(change)))
    }

    /// Removes the worktree.
    pub async fn close(self) {
        self.worktree.discard();
        self.worktrees.discard_resume_state().await;
        self.worktrees.close().await;
    }
}

/// Returns the commit that the user's change goes on: the result of a verified run, and otherwise
/// the merged work of the package's ancestors.
fn start_of(git: &Repository, run: &Run, package: &PackageId) -> Result<CommitId, Error> {
    if let Ok(result) = run.verified_result() {
        return Ok(result.commit.clone());
    }
    let mut commits = Vec::new();
    for ancestor in run.ancestors(package) {
        let state = run.package_state(&ancestor);
        if !state.has_passed() {
            return Err(Error::refused(
                format!("package {package} starts from {ancestor}, which has not passed"),
                format!("`ropewalk shell --package {ancestor}` opens that package"),
            ));
        }
        let change = state
            .change
            .iter()
            .filter(|change| !change.paths.is_empty());
        commits.extend(change.map(|change| change.snapshot.commit.clone()));
    }
    match git.merge_changes(&run.starting_point().commit, &commits, commit_time(run))? {
        MergeOutcome::Clean(merged) => Ok(merged.commit),
        MergeOutcome::Conflict { path, .. } => Err(Error::refused(
            format!("the packages that {package} starts from conflict at {path}"),
            "`ropewalk resume` puts them in order",
        )),
    }
}

/// Returns `start` with the package's last edits, including those outside its allowlist.
fn files_of(git: &Repository, target: &ShellTarget, start: &CommitId) -> Result<CommitId, Error> {
    let ShellTarget { run, package, .. } = target;
    let state = run.package_state(package);
    let is_in_start = run.verified_result().is_ok() && state.has_passed();
    let last_change = state.change.as_ref().filter(|_| !is_in_start);
    let Some(change) = target.earlier_edits.as_ref().or(last_change) else {
        return Ok(start.clone());
    };
    let builder = ChangeBuilder {
        git,
        message: "The package's last edits",
        time: commit_time(run),
    };
    let paths = change.paths.iter().map(|changed| changed.path.clone());
    let files = builder.reapply(change, paths.collect(), start)?;
    Ok(files.map_or_else(|| start.clone(), |files| files.commit))
}
