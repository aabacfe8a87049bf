//! Loads a run from the store, and opens the repository that holds its commits.

use ropewalk_actors::Error;
use ropewalk_git::Repository;
use ropewalk_store::{RunEntry, Store, StoreError};
use ropewalk_topology::{Event, EventRecord, Run, RunId};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use crate::policy;
use crate::remotes::{self, SubmoduleFetcher};

/// A run's state, the events that it was rebuilt from, and its entry in the store's index.
pub struct StoredRun {
    /// The state after the last event in `records`.
    pub run: Run,
    /// Every event, oldest first.
    pub records: Vec<EventRecord>,
    /// The run's summary and its state in the queue. It is never newer than `records`.
    pub entry: RunEntry,
    store: Store,
}

impl StoredRun {
    /// Reads a run's log and replays it.
    pub async fn load(store: &Store, run: &RunId) -> Result<Self, Error> {
        Self::from_entry(store, store.entry(run).await?).await
    }

    /// Reads the log after the entry, so that the log is never behind what the queue says.
    pub(crate) async fn from_entry(store: &Store, entry: RunEntry) -> Result<Self, Error> {
        let (records, _) = store.log(&entry.summary.run).await?;
        Ok(Self {
            run: Run::replay(&records)?,
            records,
            entry,
            store: store.clone(),
        })
    }

    /// Opens the run's repository on this machine, and brings in the commits that the run has made
    /// on other machines. This function blocks.
    pub fn repository(&self) -> Result<Repository, Error> {
        block_in_place(|| {
            let repository = match self.remote() {
                Some(url) => remotes::open_clone(&self.store, url)?,
                None => self.checkout()?,
            };
            self.import_commits(&repository)?;
            Ok(repository)
        })
    }

    /// Like [`Self::repository`], for a caller that makes worktrees. For a run on a remote, this
    /// fetches the submodules too, and returns a notice for each that the policy does not allow.
    pub async fn repository_with_submodules(&self) -> Result<(Repository, Vec<String>), Error> {
        let repository = self.repository()?;
        let Some((job, url)) = self.entry.job.as_ref().zip(self.remote()) else {
            return Ok((repository, Vec::new()));
        };
        let policy = policy::current(&self.store).await?;
        let mut fetcher = SubmoduleFetcher::new(&self.store, &policy, &job.tenant);
        let repository =
            block_in_place(|| fetcher.fetch(repository, url, &self.run.base().commit))?;
        Ok((repository, fetcher.notices))
    }

    /// Like [`Self::repository`], for a caller that only reads commits. Reading needs no checkout,
    /// so this also works if the run was started in a linked worktree that has since been removed.
    pub fn repository_for_reading(&self) -> Result<Repository, Error> {
        if self.remote().is_some() {
            return self.repository();
        }
        block_in_place(|| {
            let repository = self.checkout().or_else(|checkout_error| {
                let git_dir =
                    Handle::current().block_on(self.store.repository_of(self.run.id()))?;
                Repository::open_git_dir(&git_dir).map_err(|_| checkout_error)
            })?;
            self.import_commits(&repository)?;
            Ok(repository)
        })
    }

    /// The URL that the run works on, if it was submitted with one.
    pub fn remote(&self) -> Option<&str> {
        self.entry.job.as_ref()?.remote.as_deref()
    }

    /// Whether the last event was recorded before this time, in milliseconds since the Unix epoch.
    pub(crate) fn is_older_than(&self, cutoff_ms: u64) -> bool {
        self.records
            .last()
            .is_some_and(|last| last.at_ms < cutoff_ms)
    }

    /// Fetches the base and unpacks the commits that other machines stored, under the run's ref.
    fn import_commits(&self, repository: &Repository) -> Result<(), Error> {
        let id = self.run.id();
        let repository = repository.for_run(id)?;
        if let Some(url) = self.remote() {
            repository.fetch_commit(url, &self.run.base().commit)?;
        }
        let runtime = Handle::current();
        for (name, commit) in runtime.block_on(self.store.commit_packs(id))? {
            if !repository.has_commit(&commit)? {
                let stored = runtime.block_on(self.store.commit_pack(id, &name))?;
                repository.unpack(stored.pack)?;
            }
        }
        Ok(())
    }

    fn checkout(&self) -> Result<Repository, Error> {
        let path = self.run.checkout();
        if let Ok(repository) = Repository::discover(path)
            && repository.root() == path
        {
            return Ok(repository);
        }
        Err(Error::refused(
            format!(
                "the checkout that this run was started in is gone: {}",
                path.display()
            ),
            format!(
                "put it back at that path, or end the run with `ropewalk cancel {}`",
                self.run.id().short()
            ),
        ))
    }
}

/// Returns the requests in a run's mailbox, which no process has recorded in its log yet.
pub async fn pending_requests(store: &Store, run: &RunId) -> Result<Vec<Event>, StoreError> {
    let requests = store.requests(run).await?;
    Ok(requests.into_iter().map(|(_, request)| request).collect())
}
