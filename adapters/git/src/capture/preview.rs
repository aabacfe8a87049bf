//! Describes the edits of a worker that is still running.
//!
//! Unlike a capture, a preview stores no object, runs no filter and changes no permission. It reads
//! a file again only if the file has changed since the last preview.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, SystemTime};

use git2::Oid;
use ropewalk_types::{ChangeKind, CommitId, EditedFile, Edits, RedactedOutput, RepoPath, Secrets};

use super::scope::Scope;
use super::{CaptureAbort, CaptureRequest, status_scan};
use crate::Repository;
use crate::convert::{Attributes, looks_binary};
use crate::error::Result;
use crate::objects::{Mode, TreeEntry};
use crate::patch::diff_texts;
use crate::read_beneath::read_beneath;

/// Further files are counted, and not read.
const MAX_FILES: usize = 1000;
/// The content of a larger file is not shown.
const MAX_FILE_BYTES: u64 = 1 << 20;
/// Once the patch has this size, the content of further files is not shown.
const MAX_PATCH_BYTES: usize = 1 << 20;
/// File times come from a coarse clock, so a file that has changed this recently could change again
/// and keep its time.
const CLOCK_RESOLUTION: Duration = Duration::from_millis(20);

/// Makes successive previews of one attempt's edits.
pub struct EditPreview {
    repository: Repository,
    secrets: Secrets,
    since: CommitId,
    /// What was found out about each version of a file. `None` means that it does not differ.
    known: BTreeMap<RepoPath, (Version, Option<EditedFile>)>,
    fingerprint: u64,
}

/// Identifies a file's current content without reading it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Version {
    Deleted,
    Committed(TreeEntry),
    OnDisk {
        mode: Mode,
        bytes: u64,
        changed_at: SystemTime,
    },
}

impl Version {
    fn hash_metadata(self, hasher: &mut DefaultHasher) {
        let metadata = match self {
            Self::OnDisk {
                bytes, changed_at, ..
            } => Some((bytes, changed_at)),
            Self::Deleted | Self::Committed(_) => None,
        };
        metadata.hash(hasher);
    }
}

/// One side of a file's diff.
enum Content {
    Missing,
    TooLarge,
    Bytes(Vec<u8>),
}

impl EditPreview {
    /// Prepares previews that show what differs from the commit `since`, with `secrets` redacted.
    pub fn new(repository: Repository, secrets: Secrets, since: CommitId) -> Self {
        Self {
            repository,
            secrets,
            since,
            known: BTreeMap::new(),
            fingerprint: 0,
        }
    }

    /// Returns a hash of the edits in the last preview, or 0 if there were none. A file whose
    /// content is not shown is represented by its size and the time of its last change.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    /// Describes the files of a commit.
    pub fn of_commit(&mut self, commit: &CommitId) -> Result<Edits> {
        let versions = self.committed_versions(commit)?;
        self.describe_all(versions, None)
    }

    /// Describes the files that [`Repository::capture`] would commit, except for those inside
    /// submodules. Returns `None` if they cannot be listed at the moment.
    pub fn of_worktree(&mut self, request: &CaptureRequest<'_>) -> Result<Option<Edits>> {
        let scope = Scope {
            is_worker_running: true,
            ..Scope::top_level(&self.repository, request)?
        };
        let status = match status_scan::scan(&scope) {
            Ok((status, _)) => status,
            Err(CaptureAbort::Failed(error)) => return Err(error),
            Err(CaptureAbort::Refused { .. } | CaptureAbort::Secret { .. }) => return Ok(None),
        };
        let mut versions = self.committed_versions(request.start)?;
        let deleted = status.deleted.into_iter();
        versions.extend(deleted.map(|path| (path, Version::Deleted)));
        for (path, file) in status.files {
            let version = Version::OnDisk {
                mode: file.mode,
                bytes: file.bytes,
                changed_at: file.changed_at,
            };
            versions.insert(path, version);
        }
        self.describe_all(versions, Some(&scope)).map(Some)
    }

    fn committed_versions(&self, commit: &CommitId) -> Result<BTreeMap<RepoPath, Version>> {
        let repository = &self.repository;
        let old = repository.tree_of(&self.since)?;
        let new = repository.tree_of(commit)?;
        let changes = repository.objects.diff_trees(old, new)?.into_iter();
        let version = |entry: Option<TreeEntry>| entry.map_or(Version::Deleted, Version::Committed);
        Ok(changes
            .map(|change| (change.path, version(change.new)))
            .collect())
    }

    fn describe_all(
        &mut self,
        versions: BTreeMap<RepoPath, Version>,
        scope: Option<&Scope<'_>>,
    ) -> Result<Edits> {
        let tree = self.repository.tree_of(&self.since)?;
        let mut attributes = self.repository.attributes_of(tree);
        let settled_before = SystemTime::now() - CLOCK_RESOLUTION;
        let mut earlier = std::mem::take(&mut self.known);
        let mut known = BTreeMap::new();
        let mut edits = Edits::default();
        let mut patch_bytes = 0;
        let mut hasher = DefaultHasher::new();
        for (path, version) in versions {
            if edits.files.len() == MAX_FILES {
                version.hash_metadata(&mut hasher);
                edits.file_count += 1;
                continue;
            }
            let file = match earlier.remove(&path) {
                Some((known_version, file)) if known_version == version => file,
                _ => {
                    let room = MAX_PATCH_BYTES.saturating_sub(patch_bytes);
                    self.describe(tree, &mut attributes, scope, &path, version, room)?
                }
            };
            if let Some(file) = &file {
                file.patch.hash(&mut hasher);
                if file.added + file.removed == 0 {
                    version.hash_metadata(&mut hasher);
                }
                patch_bytes += file.patch.len();
                edits.file_count += 1;
                edits.files.push(file.clone());
            }
            if !matches!(version, Version::OnDisk { changed_at, .. } if changed_at > settled_before)
            {
                known.insert(path, (version, file));
            }
        }
        drop(attributes);
        self.known = known;
        self.fingerprint = match edits.file_count {
            0 => 0,
            _ => hasher.finish(),
        };
        Ok(edits)
    }

    /// Compares one file with its state in `tree`. The file's patch may take `room` bytes.
    fn describe(
        &self,
        tree: Oid,
        attributes: &mut Attributes<'_>,
        scope: Option<&Scope<'_>>,
        path: &RepoPath,
        version: Version,
        room: usize,
    ) -> Result<Option<EditedFile>> {
        let old_entry = self.repository.objects.leaf(tree, path)?;
        let old = self.read_committed(old_entry)?;
        let conversion = attributes.conversion(path)?;
        let (new_mode, new) = match (version, scope) {
            (Version::Committed(entry), _) => (Some(entry.mode), self.read_committed(Some(entry))?),
            (Version::OnDisk { mode, bytes, .. }, _) if bytes > MAX_FILE_BYTES => {
                (Some(mode), Content::TooLarge)
            }
            (Version::OnDisk { mode, .. }, Some(scope)) => {
                // The worker may have removed or replaced the file since it was listed.
                let Ok(bytes) = read_beneath(scope.request.dir, path, mode, MAX_FILE_BYTES) else {
                    return Ok(None);
                };
                let eol = match &old {
                    Content::Bytes(old) => conversion.eol.replacing(old),
                    _ => conversion.eol,
                };
                (Some(mode), Content::Bytes(eol.clean(bytes)))
            }
            _ => (None, Content::Missing),
        };
        let old_mode = old_entry.map(|entry| entry.mode);
        let (kind, modes) = match (old_mode, new_mode) {
            (None, None) => return Ok(None),
            (None, Some(new)) => (ChangeKind::Added, mode_line("new file", new)),
            (Some(old), None) => (ChangeKind::Deleted, mode_line("deleted file", old)),
            (Some(old), Some(new)) if old == new => (ChangeKind::Modified, String::new()),
            (Some(old), Some(new)) => (
                ChangeKind::Modified,
                mode_line("old", old) + &mode_line("new", new),
            ),
        };
        if matches!((&old, &new), (Content::Bytes(old), Content::Bytes(new)) if old == new)
            && modes.is_empty()
        {
            return Ok(None);
        }

        let path = RepoPath::from_bytes(self.secrets.redact(path.as_bytes()));
        let mut file = EditedFile {
            patch: format!("diff --git a/{path} b/{path}\n{modes}"),
            path,
            kind,
            added: 0,
            removed: 0,
        };
        // A filter may be one that encrypts, and then the content must not reach the store.
        let reason = if conversion.filter.is_some() {
            "it has a git filter"
        } else {
            match self.add_hunks(&mut file, old, new, room)? {
                Some(reason) => reason,
                None => return Ok(Some(file)),
            }
        };
        file.patch += &format!("The content is not shown while the agent runs, as {reason}.\n");
        Ok(Some(file))
    }

    /// Adds the differing lines to the file's patch, or returns the reason for leaving them out.
    fn add_hunks(
        &self,
        file: &mut EditedFile,
        old: Content,
        new: Content,
        room: usize,
    ) -> Result<Option<&'static str>> {
        let mut sides = Vec::new();
        for (prefix, content) in [("a", old), ("b", new)] {
            sides.push(match content {
                Content::TooLarge => return Ok(Some("it is larger than 1 MiB")),
                Content::Missing => ("/dev/null".to_owned(), Vec::new()),
                Content::Bytes(bytes) if looks_binary(&bytes) => return Ok(Some("it is binary")),
                // The texts are redacted and not the patch, which could split a secret that has
                // several lines. A file that is being written may end in the middle of a secret.
                Content::Bytes(bytes) => (
                    format!("{prefix}/{}", file.path),
                    RedactedOutput::redact_unfinished(&self.secrets, &bytes),
                ),
            });
        }
        let hunks = diff_texts((&sides[0].0, &sides[0].1), (&sides[1].0, &sides[1].1))?;
        if hunks.len() > room {
            return Ok(Some("the diff would be larger than 1 MiB"));
        }
        let hunks = String::from_utf8_lossy(&hunks);
        let count = |sign| {
            let after_header = hunks.lines().skip(2);
            after_header.filter(|line| line.starts_with(sign)).count()
        };
        (file.added, file.removed) = (count('+'), count('-'));
        file.patch += &hunks;
        Ok(None)
    }

    fn read_committed(&self, entry: Option<TreeEntry>) -> Result<Content> {
        let Some(entry) = entry.filter(|entry| entry.mode.is_blob()) else {
            return Ok(Content::Missing);
        };
        self.repository.objects.with_content(entry.id, |blob| {
            if blob.len() as u64 > MAX_FILE_BYTES {
                return Content::TooLarge;
            }
            Content::Bytes(blob.to_vec())
        })
    }
}

fn mode_line(label: &str, mode: Mode) -> String {
    format!("{label} mode {:06o}\n", mode as u32)
}
