//! Finds what a run or one of its packages has changed, including the edits of a running attempt.

use ropewalk_actors::Error;
use ropewalk_store::Store;
use ropewalk_topology::{
    CaptureResult, CommitId, Digest, Event, EventRecord, PackageId, PathChange, Role, SessionId,
};
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use crate::stored_run::StoredRun;
use crate::watch::{EditsUpdate, WatchOptions, WatchUpdate};
use crate::watch_reader::WatchReader;

/// A change as a patch. Its JSON is the output of `ropewalk diff --json`.
#[derive(Debug, Serialize, Deserialize)]
pub struct RunDiff {
    /// The commit that the patch applies to.
    pub base: Option<CommitId>,
    /// The commit that has the change. A running attempt has none yet.
    pub commit: Option<CommitId>,
    /// The changed files.
    pub paths: Vec<PathChange>,
    /// The patch. In JSON, any bytes that are not UTF-8 are replaced.
    #[serde(with = "lossy_text")]
    pub patch: Vec<u8>,
    /// The session whose agent is still at work on this change, if there is one. Such a patch has
    /// its secrets redacted, and leaves out large and binary content.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub running: Option<SessionId>,
}

/// Returns the edits of the package's running attempt, if it has made any. If several candidates
/// are at work, they are the edits of the first that has any.
pub(crate) async fn of_running_attempt(
    store: &Store,
    stored: &StoredRun,
    package: &PackageId,
) -> Result<Option<RunDiff>, Error> {
    let options = WatchOptions {
        package: Some(package.to_string()),
        after: Some(u64::MAX),
        ..WatchOptions::default()
    };
    let mut reader = WatchReader::new(store.clone(), stored, options)?;
    let mut found = Vec::new();
    while let Some(batch) = reader.next_batch().await? {
        found.extend(batch.into_iter().filter_map(|update| match update {
            WatchUpdate::Edits(update) if update.edits.file_count > 0 => Some(update),
            _ => None,
        }));
    }
    let first = found
        .into_iter()
        .min_by_key(|update| update.session.role.clone());
    let Some(EditsUpdate {
        session,
        started_by,
        edits,
    }) = first
    else {
        return Ok(None);
    };
    let started = stored.records.get(started_by as usize - 1);
    let base = match started.map(|record| &record.event) {
        Some(Event::AttemptStarted { start, .. }) => Some(start.clone()),
        _ => None,
    };
    let patch = edits.patch().into_bytes();
    let paths = edits.files.into_iter().map(|file| PathChange {
        path: file.path,
        kind: file.kind,
    });
    Ok(Some(RunDiff {
        base,
        commit: None,
        paths: paths.collect(),
        patch,
        running: Some(session),
    }))
}

/// Returns one package's last captured change or, without a package, the run's merged result.
pub(crate) async fn of_stored_change(
    store: &Store,
    stored: &StoredRun,
    package: Option<PackageId>,
) -> Result<RunDiff, Error> {
    let run = &stored.run;
    let repository = stored.repository_for_reading()?;
    let commits = match &package {
        None => run
            .merged()
            .map(|merged| (&run.base().commit, &merged.result.commit)),
        Some(id) => {
            let change = run.package_state(id).change.as_ref();
            change.map(|change| (&change.start, &change.snapshot.commit))
        }
    };
    let submodule_patch = package.and_then(|id| last_submodule_patch(&stored.records, id));
    if commits.is_none() && submodule_patch.is_none() {
        return Err(Error::refused(
            "there is no change to show",
            "`ropewalk diff --package ID` shows the last change of a package that has made one",
        ));
    }

    let (mut patch, paths) = match commits {
        Some((from, to)) => block_in_place(|| {
            Ok::<_, Error>((repository.diff(from, to)?, repository.changes(from, to)?))
        })?,
        None => Default::default(),
    };
    if let Some(digest) = submodule_patch {
        patch.extend(store.artifact(digest).await?);
    }
    let (base, commit) = commits.unzip();
    Ok(RunDiff {
        base: base.cloned(),
        commit: commit.cloned(),
        paths,
        patch,
        running: None,
    })
}

/// Finds the stored patch of what the package's last attempt changed inside submodules.
fn last_submodule_patch(records: &[EventRecord], package: PackageId) -> Option<Digest> {
    let worker = Role::Worker(package);
    let last_capture = records.iter().rev().find_map(|record| match &record.event {
        Event::AttemptEnded { capture, .. } if record.role() == worker => Some(capture),
        _ => None,
    });
    match last_capture? {
        CaptureResult::Submodule { patch, .. } => Some(*patch),
        _ => None,
    }
}

/// Serializes bytes as a string.
mod lossy_text {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&String::from_utf8_lossy(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        String::deserialize(deserializer).map(String::into_bytes)
    }
}
