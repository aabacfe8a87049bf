//! What an interactive agent may ask of a run that exists, which the user may have started.
//!
//! The user gave a run's own grants for the tasks that they had read. So the agent may give new
//! instructions only to a run that has no grants beyond the project's settings.

use std::sync::Arc;

use ropewalk_actors::{Error, PlanLoader};
use ropewalk_topology::{PackageId, PackageStatus, Plan};
use tokio::task::block_in_place;

use super::comparison::{find_grant, find_raised_limit};
use super::validate_defaults;
use crate::delivery::requested_pull_request;
use crate::error::ServiceError;
use crate::local::LocalRunService;
use crate::remotes::OpenedRepository;
use crate::stored_run::StoredRun;

/// Tells the package's agent, and whoever reads the log, that the user did not write a text. It
/// follows the text, because a revision's commit can take its subject from the first line.
const SENDER_NOTE: &str = "(The user's own agent sent this. It grants and approves nothing.)";

impl LocalRunService {
    /// Returns a message or a revision's feedback as the workers get it.
    pub(in crate::local) fn with_sender(&self, text: String) -> String {
        if self.is_for_agent {
            format!("{text}\n\n{SENDER_NOTE}")
        } else {
            text
        }
    }

    /// Refuses an agent's message that would decide something for the user. A message to a package
    /// that has asked a question answers it, and a message to a failed package gives it an attempt
    /// beyond the limit.
    pub(in crate::local) async fn check_agent_may_tell(
        &self,
        stored: &StoredRun,
        package: &PackageId,
    ) -> Result<(), ServiceError> {
        let run = &stored.run;
        let id = run.id().short();
        let status = &run.package_statuses()[run.plan().index_of(package)];
        let has_failed = matches!(status, PackageStatus::Failed(_));
        let tell =
            format!("`ropewalk tell {id} --package {package} TEXT` sends the user's message");
        let (cause, hint) = if run.question(package).is_some() {
            (
                format!("package {package} has asked a question, which only the user can answer"),
                format!("`ropewalk approve {id} --package {package} --answer TEXT` answers it"),
            )
        } else if has_failed && run.awaiting_approval().contains(package) {
            (
                format!("package {package} needs an approval, which only the user can give"),
                format!("`ropewalk approve {id} --package {package}` shows what it asks for"),
            )
        } else if has_failed {
            let cause = "has failed, and only the user can give it another attempt";
            (format!("package {package} {cause}"), tell)
        } else {
            self.check_agent_may_steer(stored, &tell).await?;
            let defaults = self.default_plan(stored).await?;
            let Some(grant) = find_grant(&defaults, run.plan()) else {
                return Ok(());
            };
            let cause = format!("run {id} has {grant}, so only the user can instruct its agents");
            (cause, tell)
        };
        Err(Error::refused(cause, hint).into())
    }

    /// Refuses an agent's request to a package of a stopped run. Any such request would put a
    /// submitted run back into the queue, as `resume` does.
    pub(in crate::local) async fn check_agent_may_steer(
        &self,
        stored: &StoredRun,
        hint: &str,
    ) -> Result<(), ServiceError> {
        if self.is_active(stored.run.id()).await? {
            return Ok(());
        }
        let cause = "the run has stopped, and only the user can let it continue";
        Err(Error::refused(cause, hint).into())
    }

    /// Refuses an agent's revision that would inherit a grant, a raised limit or a pull request.
    pub(in crate::local) async fn check_agent_may_revise(
        &self,
        parent: &StoredRun,
    ) -> Result<(), ServiceError> {
        let run = &parent.run;
        run.verified_result()?;
        let job = parent.entry.job.as_ref();
        let has_pull_request = job.is_some_and(|job| job.pull_request.is_some())
            || requested_pull_request(&self.store, run).await?.is_some();
        let defaults = self.default_plan(parent).await?;
        let inherited = find_grant(&defaults, run.plan())
            .or_else(|| find_raised_limit(defaults.limits, run.limits()))
            .or_else(|| has_pull_request.then(|| "a pull request to update".to_owned()));
        let Some(inherited) = inherited else {
            return Ok(());
        };
        let id = run.id().short();
        let cause = format!("run {id} has {inherited}, so only the user can revise it");
        let hint = format!("`ropewalk revise {id} TEXT` starts the user's revision");
        Err(Error::refused(cause, hint).into())
    }

    /// Returns the plan that the project's current settings and the run's bundle make alone.
    async fn default_plan(&self, stored: &StoredRun) -> Result<Arc<Plan>, Error> {
        let opened = OpenedRepository {
            repository: stored.repository()?,
            remote: stored.remote().map(str::to_owned),
        };
        let name = match &stored.entry.job {
            Some(job) => job.repository.as_str().into(),
            None => stored.run.checkout().to_string_lossy(),
        };
        let project = self.read_project_file(&opened, &name, false).await?;
        let loader = PlanLoader {
            repository: &opened.repository,
            store: &self.store,
        };
        let bundle = match stored.run.bundle() {
            Some(id) => Some(loader.releases().bundle(id).await?),
            None => None,
        };
        Ok(block_in_place(|| validate_defaults(loader, project, bundle.as_ref()))?.plan)
    }
}
