//! Carries the files of an experiment's hidden checks to the daemons that run its trials.
//!
//! The files are kept in the store. A daemon unpacks them into its state directory, which no
//! sandboxed command can see, and shows them only to a hidden check, at their original paths.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use ropewalk_store::Store;
use ropewalk_topology::{Digest, ExperimentId, Isolation, Plan, Run};
use ropewalk_worktrees::size_bytes;
use tempfile::TempDir;
use tokio::task::spawn_blocking;

use crate::error::Error;
use crate::trial_isolation::base_copies_dir;

/// The kind of the stored record that has the digest of each path's archive, for one experiment.
const RECORD_KIND: &str = "experiment hidden files";
/// The name that a file or a directory has inside its archive.
const NAME_IN_ARCHIVE: &str = "content";
/// The most that one granted path may hold.
const MAX_MIB: u64 = 256;

/// Stores the files that only the hidden checks of these plans may read. They replace the files
/// that were stored for the experiment before.
pub async fn store_hidden_files(
    store: &Store,
    experiment: &ExperimentId,
    plans: &[&Plan],
) -> Result<(), Error> {
    let key = experiment.to_string();
    let paths = BTreeSet::from_iter(plans.iter().copied().flat_map(hidden_paths));
    let mut digests = BTreeMap::new();
    for path in paths {
        let source = path.clone();
        let archive = spawn_blocking(move || pack(&source)).await?;
        let archive = archive.map_err(|problem| {
            Error::refused(
                format!(
                    "a hidden check reads {}, which cannot be copied to the daemons: {problem}",
                    path.display()
                ),
                "name its files by their absolute path; if every machine has them and workers may \
                 read them, grant them in the plan's own `sandbox.reads`",
            )
        })?;
        digests.insert(path, store.add_artifact(&key, &archive).await?);
    }
    Ok(store.put(RECORD_KIND, &key, &digests).await?)
}

/// This machine's copies of the files of one trial's hidden checks. Dropping it removes them.
#[derive(Default)]
pub(crate) struct HiddenFiles {
    /// The directory that each granted path was unpacked into.
    directories: BTreeMap<PathBuf, TempDir>,
}

impl HiddenFiles {
    /// Unpacks the files of a run that came through the queue. Only a trial has any.
    pub async fn unpack(store: &Store, run: &Run, isolation: Isolation) -> Result<Self, Error> {
        let mut files = Self::default();
        let Some(trial) = run.trial() else {
            return Ok(files);
        };
        let key = trial.experiment.to_string();
        let record = store.get(RECORD_KIND, &key).await?;
        let digests: BTreeMap<PathBuf, Digest> = record.map(|it| it.value).unwrap_or_default();
        for path in hidden_paths(run.plan()) {
            let Some(digest) = digests.get(path) else {
                let cause = format!("the store has no copy of {}", path.display());
                return Err(Error::refused(cause, "submit the experiment again"));
            };
            if isolation == Isolation::None {
                return Err(Error::refused(
                    "this daemon has no sandbox, so it cannot keep hidden tests from workers",
                    "start it without `--isolation none`",
                ));
            }
            let archive = store.artifact(*digest).await?;
            let parent = base_copies_dir(store, &trial.experiment);
            let unpacked = spawn_blocking(move || unpack_in(&parent, &archive)).await?;
            let directory = unpacked.map_err(|error| {
                let cause = format!("cannot unpack the copy of {}: {error}", path.display());
                Error::fault(cause, "check the disk that holds ROPEWALK_HOME").with_source(error)
            })?;
            files.directories.insert(path.clone(), directory);
        }
        Ok(files)
    }

    /// Returns each granted path with the path of its copy.
    pub fn copies(&self) -> BTreeMap<PathBuf, PathBuf> {
        let directories = self.directories.iter();
        directories
            .map(|(granted, directory)| (granted.clone(), directory.path().join(NAME_IN_ARCHIVE)))
            .collect()
    }
}

/// Returns the paths that a hidden check is granted, and that no other check is.
fn hidden_paths(plan: &Plan) -> BTreeSet<&PathBuf> {
    let reads_of_checks = |is_hidden: bool| {
        let checks = plan.checks.values();
        checks
            .filter(move |check| check.hidden == is_hidden)
            .flat_map(|check| &check.sandbox.reads)
    };
    let visible = Vec::from_iter(reads_of_checks(false).chain(&plan.sandbox.reads));
    reads_of_checks(true)
        .filter(|path| !visible.iter().any(|other| path.starts_with(other)))
        .collect()
}

/// Returns a tar archive of a file or a directory. Equal content gives an equal archive.
fn pack(path: &Path) -> io::Result<Vec<u8>> {
    if !path.is_absolute() {
        return Err(io::Error::other("it is another path on each machine"));
    }
    let path = path.canonicalize()?;
    if size_bytes(&path) > MAX_MIB << 20 {
        return Err(io::Error::other(format!("it holds over {MAX_MIB} MiB")));
    }
    let mut archive = tar::Builder::new(Vec::new());
    archive.mode(tar::HeaderMode::Deterministic);
    archive.follow_symlinks(false);
    if path.is_dir() {
        archive.append_dir_all(NAME_IN_ARCHIVE, &path)?;
    } else {
        archive.append_path_with_name(&path, NAME_IN_ARCHIVE)?;
    }
    archive.into_inner()
}

fn unpack_in(parent: &Path, archive: &[u8]) -> io::Result<TempDir> {
    fs::create_dir_all(parent)?;
    let directory = TempDir::with_prefix_in("hidden-", parent)?;
    tar::Archive::new(archive).unpack(directory.path())?;
    Ok(directory)
}
